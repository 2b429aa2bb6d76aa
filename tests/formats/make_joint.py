"""Writes what the fixtures of model format 2 answer without their fusion, which is now replaced.

It was run with release 0.3.0 installed: python -m tests.formats.make_joint
"""

import contextlib
import tarfile
import tempfile
from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np

from lmkl_dask import load, read
from lmkl_dask.images import extract
from tests.formats import make_fixtures, make_variants

HERE = Path(__file__).absolute().parent
JOINT = HERE / "joint.npz"
SAME_FUSION = "0.4.0"
"""From this release on, stored models answer exactly as they did."""


def without_fusion(estimator):
    joint = copy(estimator)
    joint.model_ = replace(estimator.model_, fusion=None)
    return joint


@contextlib.contextmanager
def inside(archive):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        with tarfile.open(HERE / f"{archive}.tar.xz") as packed:
            packed.extractall(filter="data")
        yield read("data.npz")


def joint_answers(release):
    with inside(release) as data:
        for name in ("run", "nights", "landmarks.zarr"):
            yield f"{release}/{name}", make_fixtures.answers(without_fusion(load(name)), data)
        model = without_fusion(load("photos.run"))
        yield f"{release}/photos", model.predict_proba(extract("photos", like=model))
    with inside(archive := f"variants/{release}") as data:
        for name in np.load("expected.npz"):
            model = without_fusion(load("finished" if name == "run" else f"{name}.zarr"))
            if name in make_variants.SHAPED:
                found = make_variants.shaped_answers(model, read(f"{name}.data.zarr"))
            else:
                found = make_variants.answers(model, data)
            yield f"{archive}/{name}", found


if __name__ == "__main__":
    assert not JOINT.exists(), "Fixtures are never remade."
    np.savez_compressed(JOINT, **dict([*joint_answers("0.2.0"), *joint_answers("0.3.0")]))
