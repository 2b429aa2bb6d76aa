"""The runs and retraining folders of earlier releases take today's changes."""

import tarfile
from pathlib import Path

import numpy as np
import pytest

from lmkl_dask import convert, load, read, remove_samples, retrain, train
from lmkl_dask.errors import DataWarning, InputError

ARCHIVES = sorted(Path(__file__).parents[1].glob("formats/0.[13].0.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name, autouse=True)
def unpacked(request, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_a_retraining_folder(lmkl):
    def night(**settings):
        return retrain("job.toml", "nights", verbose=False, max_iter=2, **settings)

    recorded = lmkl("versions", "nights")["versions"][0]["scores"]["accuracy"]
    sound = read("data.zarr").compute().drop_vars("label")
    rng = np.random.default_rng(0)
    noise = sound.copy(data={name: rng.random(view.shape) for name, view in sound.items()})
    convert(noise, "data.zarr", "replace_views")
    worse = night()
    assert (worse["outcome"], worse["compared"]["current"]) == ("rejected", recorded)

    convert(sound, "data.zarr", "replace_views")
    convert(noise[["a"]].rename(a="c", a_feature="c_feature"), "data.zarr", "add_views")
    remove_samples("data.zarr", [f"s{row}" for row in range(6)])
    assert night()["outcome"] == "promoted"
    trusted = read("data.zarr").isel(sample=slice(24))
    assert night(test=trusted)["judged_on"] == "test"
    lmkl("versions", "nights", "--use=1")
    with pytest.warns(DataWarning, match="left the data"):
        assert list(load("nights").view_attributes_) == ["a", "b"]


@pytest.mark.slow
def test_a_run_is_overwritten_only_by_a_whole_one():
    data = read("data.zarr")
    before = load("run").predict_proba(data)
    with pytest.raises(InputError, match="typo"):
        train(data, "run", overwrite=True, scaling={"typo": "standard"}, verbose=False)
    np.testing.assert_array_equal(load("run").predict_proba(data), before)
    train(data.drop_vars("b"), "run", overwrite=True, max_iter=0, verbose=False)
    assert list(load("run").view_attributes_) == ["a"]
