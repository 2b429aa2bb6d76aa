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

from lmkl_dask import LocalizedGPClassifier, LocalizedGPRegressor, kernels, read, retrain, train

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
