"""Writes a model of each solver and gate, and unfinished runs, with the installed release:

python tests/formats/make_variants.py NAME
"""

import contextlib
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

from lmkl_dask import (
    LocalizedGPClassifier,
    LocalizedGPRegressor,
    convert,
    kernels,
    make_dataset,
    read,
    remove_samples,
    retrain,
    train,
)

JOB = {"kernels": kernels.Gaussian(relative_width=2), "tile_size": 32, "verbose": False}
NIGHT = {"weights": "hold", "holdout": 0.3, "tolerance": 1, "tile_size": 16, "verbose": False}


class Shifted(kernels.Linear):
    def fit(self, reference):
        self.shift_ = reference[0] + 1
        return self

    def prepare(self, rows):
        return rows + self.shift_


MIXED = {"a": ["chi2", "laplacian", Shifted()], "b": kernels.Repaired(kernels.Intersection()) + 1}
VARIANTS = {
    "probit": LocalizedGPClassifier(likelihood="probit"),
    "paper": LocalizedGPClassifier(recipe="paper", clustering="spectral", tol=0.1),
    "soft": LocalizedGPClassifier(soft_clusters=True, rank=2, precision="float32"),
    "landmarks": LocalizedGPClassifier(solver="nystrom", n_landmarks=30, tile_size=16),
    "iterative": LocalizedGPClassifier(solver="iterative", tile_size=16),
    "targets": LocalizedGPRegressor(scaling="sqrt+pareto+damp+unit"),
    "kernels": LocalizedGPClassifier(kernels=MIXED),
}


# These have data of their own, on which the fit weighs columns and adds linear terms.
SHAPED = {
    "levels": LocalizedGPRegressor(),
    "levels_on_landmarks": LocalizedGPRegressor(solver="nystrom", n_landmarks=40),
    "tags": LocalizedGPClassifier(),
    "conformal": LocalizedGPClassifier(kernels="heavy_tailed"),
}


# These are in float32, on views that are wide enough to be rounded.
NARROW = {
    "pool": LocalizedGPClassifier(),
    "regions": LocalizedGPClassifier(solver="regions", n_landmarks=8, precision="int8"),
}


def growing_store(path):
    """With labels by id for half of the samples, a removal, and a view that was replaced."""
    random, codes = np.random.default_rng(0), np.arange(160) % 3
    ids = [f"s{n}" for n in range(160)]
    a, b, better = random.normal(np.eye(3, 20)[codes] * 3, size=(3, 160, 20))
    convert(make_dataset({"a": a, "b": b}, ids=ids), path)
    convert(
        dict(zip(ids[:80], np.array(["owl", "café", "fox"])[codes], strict=False)), path, "labels"
    )
    convert(make_dataset({"b": better}, ids=ids), path, "replace_views")
    remove_samples(path, ["s5"])
    return read(path)


def shaped_data(name):
    random = np.random.default_rng(0)
    a, b, noise = random.normal(size=(3, 100, 12))
    a[1], b[1] = a[0], b[0]
    y = np.c_[np.sin(2 * a[:, 0]) + b[:, 0], b[:, 1]] + noise[:, :2] * [0.01, 1]
    labels = {"tags": (y > 0).astype(int), "conformal": np.where(y[:, 0] > 0, "up", "down")}
    return make_dataset({"a": a, "b": b}, labels.get(name, y), ids=[f"s{n}" for n in range(100)])


def shaped_answers(model, data):
    """All that rests on a stored field: posterior, sets or intervals, audit and neighbours."""
    seen, new = data.isel(sample=slice(80)), data.isel(sample=slice(80, None))
    unsure = model.predict_set if hasattr(model, "classes_") else model.predict_interval
    audit = model.audit(seen if model.plan_.n_landmarks else None)
    neighbours = [int(one[1:]) for one in model.explain(new, k=1)["neighbour"].values.ravel()]
    parts = answers(model, new), unsure(new, 0.8), audit["label_error"], neighbours
    return np.concatenate([np.ravel(part) for part in parts])


def answers(model, data):
    found = model.posterior(data)
    parts = found["latent_mean"], found["latent_variance"], model.view_weights(data)
    return np.concatenate([np.ravel(part) for part in parts])


def write():
    random, codes = np.random.default_rng(0), np.arange(60) % 3
    views = {name: np.abs(random.normal(np.eye(3)[codes] * 2, 0.8)) for name in ("a", "b")}
    np.savez("data.npz", y=codes, **views)
    data, expected = read("data.npz"), {}
    for name, model in VARIANTS.items():
        y = np.c_[codes, codes % 2] if name == "targets" else codes
        model.set_params(random_state=0).fit(data, y).save(f"{name}.zarr")
        expected[name] = answers(model, data)
    for name, model in SHAPED.items():
        own = shaped_data(name)
        model.set_params(random_state=0).fit(own.isel(sample=slice(80)))
        if name == "conformal":
            model.conformalize(own.isel(sample=slice(80, None)))
        model.save(f"{name}.zarr")
        convert(own, f"{name}.data.zarr")
        expected[name] = shaped_answers(model, own)
    grown = growing_store("grown.zarr")
    for name, model in NARROW.items():
        model.set_params(random_state=0).fit(grown).save(f"{name}.zarr")
        expected[name] = model.predict_proba(grown)
    retrain(grown, "nights", verbose=False)
    retrain(data.isel(sample=slice(50)), "held", **NIGHT)
    expected["run"] = answers(train(data, "finished", **JOB), data)
    killed = mock.patch.object(LocalizedGPClassifier, "save", side_effect=KeyboardInterrupt)
    with killed, contextlib.suppress(KeyboardInterrupt):
        train(data, "unfinished", **JOB)
    np.savez("expected.npz", **expected)


if __name__ == "__main__":
    archive = (Path(__file__).parent / "variants" / sys.argv[1]).absolute()
    assert not Path(f"{archive}.tar.xz").exists(), "Fixtures are never remade."
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write()
        for status in Path().rglob("status.json"):  # it names this host
            status.unlink()
        shutil.make_archive(str(archive), "xztar", ".")
