"""The manual's web handler answers, refuses bad requests, and follows promotions and rollbacks."""

import json
import time
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest

from lmkl_dask import retrain
from tests.docs.test_examples import ROOT, blocks, write_inputs
from tests.problems import blobs


def promote(classes):
    views, labels = blobs(80 * classes, classes, spread=0.1)
    np.savez("train.npz", y=labels, **views)
    assert retrain("train.npz", "models", max_iter=0)["outcome"] == "promoted"
    return {name: view[classes - 1].tolist() for name, view in views.items()}


@pytest.mark.slow
def test_the_handler_follows_the_current_version(tmp_path, monkeypatch, lmkl):
    monkeypatch.chdir(tmp_path)
    sample, names = promote(2), {}
    exec(next(code for kind, code in blocks(ROOT / "docs/serving.md") if kind == "python"), names)

    def ask(body):
        connection = HTTPConnection(*names["server"].server_address)
        connection.request("POST", "/", json.dumps(body))
        with connection.getresponse() as response:
            return response.status, json.load(response)

    def wait_for(holds):
        assert any(holds() or time.sleep(0.1) for _ in range(600))

    try:
        assert ask(sample) == (200, {"prediction": [1]})
        for bad in ("train.npz", 3, {}, sample | {"a": [1, 2]}, sample | {"a": {"x": 1}}):
            assert ask(bad)[0] == 400
        np.save("a.npy", [sample["a"]])
        assert "could not convert" in ask(sample | {"a": "a.npy"})[1]["error"]
        assert ask(sample | {"a": None})[0] == 200
        sample = promote(3)
        wait_for(lambda: ask(sample) == (200, {"prediction": [2]}))
        lmkl("versions", "models", "--rollback")
        wait_for(lambda: ask(sample)[1]["prediction"] != [2])
    finally:
        names["stop"].set()
        names["server"].shutdown()
        names["server"].server_close()


@pytest.mark.slow
def test_the_handler_takes_photos_and_refuses_junk(tmp_path, monkeypatch, lmkl):
    monkeypatch.chdir(tmp_path)
    write_inputs()
    lmkl("retrain", "photos", "--features=hog", "--out=models")
    names, photo = {}, min(Path("photos/1").iterdir()).read_bytes()
    exec(next(code for kind, code in blocks(ROOT / "docs/serving.md") if kind == "python"), names)

    def ask(body):
        connection = HTTPConnection(*names["server"].server_address)
        connection.request("POST", "/", body, {"Content-Type": "image/png"})
        with connection.getresponse() as response:
            return response.status, json.load(response)

    try:
        assert ask(photo) == (200, {"prediction": ["1"]})
        assert ask(b"junk")[0] == ask(photo[:100])[0] == 400
    finally:
        names["stop"].set()
        names["server"].shutdown()
        names["server"].server_close()
