import json
import pickle
import time
from typing import Annotated

import numpy as np
import pytest
import xarray as xr

from lmkl_dask import load
from lmkl_dask.errors import DamageError, InputError
from lmkl_dask.estimators import saving
from lmkl_dask.storage import schema
from tests.problems import blobs, classifier

KINDS = [
    {},
    {"recipe": "paper", "clustering": "spectral", "soft_clusters": True, "tol": 1},
    {"solver": "nystrom", "n_landmarks": 40, "tile_size": 32},
    {"likelihood": "probit"},
    {"keep_factor": True, "tile_size": 32},
]


@pytest.fixture(scope="module")
def fitted():
    return classifier().fit(*blobs())


@pytest.mark.parametrize("settings", KINDS)
def test_a_loaded_model_answers_as_the_saved_one(tmp_path, settings):
    views, codes = blobs()
    model = classifier(**settings).fit(views, np.array(["a", "längere", "猫"])[codes])
    model.save(tmp_path / "model.zarr")
    loaded = load(tmp_path / "model.zarr")
    xr.testing.assert_allclose(loaded.posterior(views), model.posterior(views), 0, 1e-10)
    xr.testing.assert_identical(loaded.cluster_weights_, model.cluster_weights_)
    assert loaded.get_params() == model.get_params()


@pytest.mark.slow
def test_a_fit_leaves_nothing_on_the_cluster_and_holds_nothing_of_it(client):
    views, labels = blobs()
    model = classifier(tile_size=48, tol=1).fit(views, labels)
    expected, deadline = model.predict_proba(views), time.monotonic() + 20
    while any(client.has_what().values()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(client.has_what().values())
    frozen = pickle.dumps(model)
    assert b"distributed" not in frozen
    np.testing.assert_allclose(pickle.loads(frozen).predict_proba(views), expected)


@pytest.mark.parametrize("part", ["*/small.npz", "**/coefficients/c/0/0"])
@pytest.mark.parametrize("damage", ["cut", "flipped", "lost"])
def test_a_model_that_cannot_be_read_whole_is_refused(tmp_path, fitted, part, damage):
    fitted.save(path := tmp_path / "model.zarr")
    (file,) = path.glob(part)
    content = bytearray(file.read_bytes())
    content[200] ^= 1
    file.write_bytes(content if damage == "flipped" else file.read_bytes()[:-30])
    if damage == "lost":
        file.unlink()
    with pytest.raises(DamageError, match="damaged"):
        load(path)


def test_a_newer_format_is_refused(tmp_path, fitted):
    fitted.save(tmp_path / "model.zarr")
    manifest = json.loads((file := tmp_path / "model.zarr/zarr.json").read_text())
    manifest["attributes"]["lmkl_format"] += 1
    file.write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="Upgrade"):
        load(file.parent)


@pytest.mark.parametrize("step", ["_read_archive", "_read_array", "_read"])
@pytest.mark.parametrize("saves", [1, 2])
def test_a_load_during_saves_gives_one_whole_model(tmp_path, monkeypatch, fitted, step, saves):
    views, labels = blobs(seed=1)
    other = classifier(recipe="paper", max_iter=0).fit(views, labels)
    fitted.save(path := tmp_path / "model.zarr")
    original, due = getattr(saving, step), [other] * saves

    def overtaken(*arguments):
        while due:
            due.pop().save(path)
        return original(*arguments)

    monkeypatch.setattr(saving, step, overtaken)
    np.testing.assert_allclose(load(path).predict_proba(views), other.predict_proba(views))


def test_small_arrays_share_a_file_and_xarray_opens_the_others(tmp_path, monkeypatch, fitted):
    fitted.save(path := tmp_path / "model.zarr")
    assert sum(file.is_file() for file in path.rglob("*")) < 10
    arrays = xr.open_zarr(path, consolidated=False).attrs["arrays"]
    posterior = xr.open_zarr(path, f"{arrays}/model/posterior", consolidated=False)
    assert posterior["coefficients"].sizes == {"basis": 90, "output": 3}
    monkeypatch.setattr(saving, "_SMALL", 2000)
    fitted.save(path)
    assert sum(file.is_file() for file in path.rglob("*")) > 10
    views = blobs()[0]
    np.testing.assert_allclose(load(path).predict_proba(views), fitted.predict_proba(views))


def test_the_names_of_classes_and_attributes_are_not_stored(monkeypatch):
    def step(class_name, attribute):
        monkeypatch.delitem(schema.KINDS, "scaling_step")
        hints = {"__annotations__": {attribute: Annotated[str, "operation"]}}
        body = hints | {"__module__": "lmkl_dask.elsewhere"}
        made = type(class_name, (schema.Stored,), body, kind="scaling_step")()
        setattr(made, attribute, "sqrt")
        return made

    first, stored = (
        schema.digest(step("One", "this")),
        {"kind": "scaling_step", "operation": "sqrt"},
    )
    assert schema.digest(step("Other", "that")) == first
    assert schema.decode(stored, None).that == "sqrt"
