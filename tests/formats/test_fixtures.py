"""What earlier releases stored must open whole, and give the same answers."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lmkl_dask import load, read, read_gram
from lmkl_dask.images import extract
from tests.formats.make_fixtures import answers
from tests.formats.make_joint import JOINT, SAME_FUSION, without_fusion

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def release(request):
    return request.param.name.removesuffix(".tar.xz")


@pytest.fixture
def data(release, tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name(f"{release}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return read("data.npz")


def test_there_are_fixtures():
    assert ARCHIVES


def test_models_predict_as_they_did(data, release):
    for name, expected in np.load("expected.npz").items():
        model = load(name)
        found = answers(model, data)
        if not hasattr(model, "view_health") or release >= SAME_FUSION:
            assert_allclose(found, expected, atol=1e-6, err_msg=name)
            continue
        if release == "0.1.0":  # it judged no view of a complete sample
            complete = data["b"].notnull().all(axis=1).to_numpy()
            assert_allclose(found[complete], expected[complete], atol=1e-6, err_msg=name)
        else:
            joint = np.load(JOINT)[f"{release}/{name}"]
            assert_allclose(answers(without_fusion(model), data), joint, atol=1e-6, err_msg=name)
        labels = data["label"].to_numpy()
        if hasattr(model, "classes_"):
            now, then = found.argmax(axis=1), expected.argmax(axis=1)
            assert np.mean(now == then) >= 0.97
            assert np.mean(model.classes_[now] == labels) >= np.mean(model.classes_[then] == labels)
        else:
            truth = np.arange(len(labels)) % 3 + data["a"].to_numpy()[:, 0]
            now, then = (np.std(one[:, 0] - truth) for one in (found, expected))
            assert now <= 1.15 * then, name
    model = load("photos.run")
    found, expected = model.predict_proba(extract("photos", like=model)), np.load("photos.npy")
    if "0.1.0" < release < SAME_FUSION:
        assert_array_equal(found.argmax(axis=1), expected.argmax(axis=1))
        found = without_fusion(model).predict_proba(extract("photos", like=model))
        expected = np.load(JOINT)[f"{release}/photos"]
    assert_allclose(found, expected, 1e-4)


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
