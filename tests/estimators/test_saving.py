import json
import pickle
import time
from typing import Annotated

import numpy as np
import pytest
import xarray as xr

from lmkl_dask import load
from lmkl_dask.errors import InputError
from lmkl_dask.storage import schema
from tests.problems import blobs, classifier

KINDS = [
    {},
    {"recipe": "paper", "clustering": "spectral", "soft_clusters": True, "tol": 1},
    {"solver": "nystrom", "n_landmarks": 40, "tile_size": 32},
    {"likelihood": "probit"},
    {"keep_factor": True, "tile_size": 32},
]


@pytest.mark.parametrize("settings", KINDS)
def test_a_loaded_model_answers_as_the_saved_one(tmp_path, settings):
    views, codes = blobs()
    model = classifier(**settings).fit(views, np.array(["a", "längere", "猫"])[codes])
    model.save(tmp_path / "model.zarr")
    loaded = load(tmp_path / "model.zarr")
    xr.testing.assert_allclose(loaded.posterior(views), model.posterior(views), 0, 1e-10)
    xr.testing.assert_identical(loaded.cluster_weights_, model.cluster_weights_)
    assert loaded.get_params() == model.get_params()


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


@pytest.mark.parametrize("damage", ["newer", "cut", "lost"])
def test_a_model_that_cannot_be_read_whole_is_refused(tmp_path, damage):
    classifier().fit(*blobs()).save(path := tmp_path / "model.zarr")
    chunk = max(path.glob("arrays0/**/c/*/*"), key=lambda file: file.stat().st_size)
    if damage == "newer":
        manifest = json.loads((path / "zarr.json").read_text())
        manifest["attributes"]["lmkl_format"] += 1
        (path / "zarr.json").write_text(json.dumps(manifest))
    elif damage == "cut":
        chunk.write_bytes(chunk.read_bytes()[:-9])
    else:
        chunk.unlink()
    with pytest.raises(InputError, match="Upgrade" if damage == "newer" else "damaged"):
        load(path)


def test_xarray_opens_every_group_of_a_model(tmp_path):
    model = classifier(kernels={"b": ["rbf", "laplacian"]}, clustering="spectral").fit(*blobs())
    model.save(path := tmp_path / "model.zarr")
    arrays = xr.open_zarr(path, consolidated=False).attrs["arrays"]
    groups = xr.open_groups(path, engine="zarr", consolidated=False)
    alpha = groups[f"/{arrays}/model/kernel/weights/clusters"]["alpha"]
    assert alpha.sizes == {"layer": 4, "cluster": 4, "rank": 1}
    assert groups[f"/{arrays}/model/posterior"]["coefficients"].sizes == {"basis": 90, "output": 3}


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
