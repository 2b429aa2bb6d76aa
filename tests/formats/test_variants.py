"""Models of every solver and gate, and work in progress, as earlier releases stored them."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lmkl_dask import load, read, retrain, train
from lmkl_dask.errors import InputError
from lmkl_dask.kernels import Gaussian
from tests.formats.make_joint import JOINT, SAME_FUSION, without_fusion
from tests.formats.make_variants import (
    JOB,
    NARROW,
    NIGHT,
    SHAPED,
    VARIANTS,
    answers,
    shaped_answers,
)

ARCHIVES = sorted(Path(__file__).parent.glob("variants/*.tar.xz"))
RELEASES_WITH_POOLS = [path.name.removesuffix(".tar.xz") for path in ARCHIVES if path.name > "0.4"]


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def release(request):
    return request.param.name.removesuffix(".tar.xz")


@pytest.fixture
def data(release, tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parent / "variants" / f"{release}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return read("data.npz")


def as_released(model, name, release):
    """The model and its expected answers. Of format 2, those of the joint model are compared."""
    if "0.1.0" < release < SAME_FUSION:
        return without_fusion(model), np.load(JOINT)[f"variants/{release}/{name}"]
    return model, np.load("expected.npz")[name]


def test_models_answer_as_they_did_also_when_saved_again(data, release):
    for name in sorted(VARIANTS.keys() & np.load("expected.npz").keys()):
        load(f"{name}.zarr").save("again.zarr")
        model, expected = as_released(load("again.zarr"), name, release)
        tolerance = 1e-4 if name == "soft" else 1e-6  # float32 rounds by processor
        assert_allclose(answers(model, data), expected, 0, tolerance, err_msg=name)
        if hasattr(model, "classes_"):
            then = np.load("expected.npz")[name][:180].reshape(60, 3).argmax(axis=1)
            now = load("again.zarr").posterior(data)["latent_mean"].argmax("class_name")
            assert np.mean(now == then) >= 0.95, name  # three of 60 samples
    for name in sorted(SHAPED.keys() & np.load("expected.npz").keys()):
        load(f"{name}.zarr").save("again.zarr")
        model, expected = as_released(load("again.zarr"), name, release)
        found = shaped_answers(model, read(f"{name}.data.zarr"))
        assert_allclose(found, expected, 1e-4, 1e-5, err_msg=name)


@pytest.mark.parametrize("release", RELEASES_WITH_POOLS)
def test_pools_regions_and_stores_that_grew(data, release):
    grown = read("grown.zarr")
    assert grown.sizes["sample"] == 159 and grown["label"].notnull().sum() == 79
    assert grown["b"].attrs["version"].endswith(".2")
    for name in NARROW:
        load(f"{name}.zarr").save("again.zarr")
        assert_allclose(
            load("again.zarr").predict_proba(grown), np.load("expected.npz")[name], 0, 1e-3
        )
    assert load("pool.zarr").model_.pool.term and load("regions.zarr").model_.kernel.rounded
    assert retrain(grown, "nights", verbose=False)["outcome"] == "unchanged"


@pytest.mark.slow
def test_runs_go_on(data, release):
    model, expected = as_released(train(data, "finished", **JOB), "run", release)
    assert_allclose(answers(model, data), expected, atol=1e-6)
    with pytest.raises(InputError, match="differs in kernels"):
        train(data, "unfinished", **JOB | {"kernels": Gaussian()})
    found = train(data, "unfinished", **JOB)
    assert_allclose(found.weights_, train(data, "today", **JOB).weights_, atol=1e-6)
    # The priors on the weights are today's.
    assert_allclose(found.weights_, load("finished").weights_, atol=5e-3)
    assert not Path("unfinished/checkpoints").exists()


@pytest.mark.slow
def test_held_weights_go_on(data):
    assert retrain(data.isel(sample=slice(50)), "held", **NIGHT)["outcome"] == "unchanged"
    assert retrain(data, "held", **NIGHT)["weights"] == "held"
    assert_allclose(load("held").weights_, load("held/versions/1").weights_)
