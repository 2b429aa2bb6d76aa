"""What earlier releases stored must open whole, and give the same answers."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lmkl_dask import load, read, read_gram
from lmkl_dask.images import extract
from tests.formats.make_fixtures import answers

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def data(request, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return read("data.npz")


def test_there_are_fixtures():
    assert ARCHIVES


def test_models_predict_as_they_did(data):
    complete, labels = data["b"].notnull().all(axis=1).to_numpy(), data["label"].to_numpy()
    for name, expected in np.load("expected.npz").items():
        model = load(name)
        found, same = answers(model, data), complete | (not hasattr(model, "view_health"))
        assert_allclose(found[same], expected[same], atol=1e-6, err_msg=name)
        # A Gaussian process of format 1 answers samples that lack a view by the fusion now.
        if hasattr(model, "classes_"):
            now, then = (
                np.mean(model.classes_[one.argmax(1)] == labels) for one in (found, expected)
            )
            assert now >= then
        else:
            truth = np.arange(len(labels)) % 3 + data["a"].to_numpy()[:, 0]
            now, then = (np.std(one[:, 0] - truth) for one in (found, expected))
            assert now <= 1.05 * then, name
    model = load("photos.run")
    assert_allclose(model.predict_proba(extract("photos", like=model)), np.load("photos.npy"), 1e-4)


def test_the_dataset_and_the_run(data):
    stored = read("data.zarr")
    for name in ("a", "b", "label"):
        assert_array_equal(stored[name], data[name])
    assert_allclose(np.diagonal(read_gram("run").sel(view="a")), 1)
    assert load("run").posterior(data).attrs["variance"] == "exact"


def test_the_jobs_are_still_known_as_the_same(data, lmkl):
    assert lmkl("status", "run")["state"] == "finished"
    assert lmkl("train", "data.zarr", "--out=run", "--set=keep_factor=true")["converged"]
    assert lmkl("retrain", "job.toml", "--out=nights")["outcome"] == "unchanged"
    Path("gone.txt").write_text("s3\n")
    lmkl("convert", "gone.txt", "--out=data.zarr", "--remove")
    night = lmkl("retrain", "job.toml", "--out=nights", "--set=tolerance=0.3")
    assert night["compared"]["samples"] == night["scores"]["samples"]
