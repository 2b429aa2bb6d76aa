"""Models of every solver and gate, and work in progress, as earlier releases stored them."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lmkl_dask import load, read, retrain, train
from lmkl_dask.errors import InputError
from lmkl_dask.kernels import Gaussian
from tests.formats.make_variants import JOB, NIGHT, SHAPED, VARIANTS, answers, shaped_answers

ARCHIVES = sorted(Path(__file__).parent.glob("variants/*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def data(request, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return read("data.npz")


def test_models_answer_as_they_did_also_when_saved_again(data):
    for name in sorted(VARIANTS.keys() & np.load("expected.npz").keys()):
        load(f"{name}.zarr").save("again.zarr")
        tolerance = 1e-4 if name == "soft" else 1e-6  # float32 rounds by processor
        expected = np.load("expected.npz")[name]
        assert_allclose(answers(load("again.zarr"), data), expected, 0, tolerance, err_msg=name)
    for name in sorted(SHAPED.keys() & np.load("expected.npz").keys()):
        load(f"{name}.zarr").save("again.zarr")
        found = shaped_answers(load("again.zarr"), read(f"{name}.data.zarr"))
        assert_allclose(found, np.load("expected.npz")[name], 1e-4, 1e-5, err_msg=name)


@pytest.mark.slow
def test_runs_go_on(data):
    expected = np.load("expected.npz")["run"]
    assert_allclose(answers(train(data, "finished", **JOB), data), expected, atol=1e-6)
    with pytest.raises(InputError, match="differs in kernels"):
        train(data, "unfinished", **JOB | {"kernels": Gaussian()})
    found = train(data, "unfinished", **JOB)
    assert_allclose(found.weights_, load("finished").weights_, atol=1e-6)
    assert not Path("unfinished/checkpoints").exists()


@pytest.mark.slow
def test_held_weights_go_on(data):
    assert retrain(data.isel(sample=slice(50)), "held", **NIGHT)["outcome"] == "unchanged"
    assert retrain(data, "held", **NIGHT)["weights"] == "held"
    assert_allclose(load("held").weights_, load("held/versions/1").weights_)
