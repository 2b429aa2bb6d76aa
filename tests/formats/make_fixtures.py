"""Writes today's formats to a new archive: python tests/formats/make_fixtures.py NAME"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from lmkl_dask import LocalizedGPRegressor, load, read, retrain, train
from lmkl_dask.data.convert import convert
from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.images import extract
from lmkl_dask.runs.methods import METHOD_NAMES, estimator_class

JOB = '[data]\npath = "data.zarr"\n\n[model]\ntile_size = 32\n\n[retrain]\nholdout = 0.4\n'


def write() -> None:
    random, codes = np.random.default_rng(0), np.arange(60) % 3
    views = {name: np.abs(random.normal(np.eye(3)[codes] * 2, 0.5)) for name in ("a", "b")}
    views["b"][::7] = np.nan
    labels = np.array(["owl", "café", "fox"])[codes]
    data = make_dataset(views, labels, ids=[f"s{row}" for row in range(60)])
    convert(data.isel(sample=slice(50)), "data.zarr")
    convert(data.isel(sample=slice(45, None)), "data.zarr", "update")
    Path("job.toml").write_text(JOB)
    train(read("data.zarr"), "run", tile_size=32, keep_factor=True)
    retrain(read("data.zarr"), "nights", tile_size=32, holdout=0.4)
    LocalizedGPRegressor(solver="nystrom", n_landmarks=20, kernels={"b": "chi2"}).fit(
        views, codes + views["a"][:, 0]
    ).save("landmarks.zarr")
    for method in METHOD_NAMES[1:]:
        model = estimator_class(method, "classification")(missing="mean", random_state=0)
        model.fit(data).save(f"{method}.zarr")
    models = ["run", "nights", "landmarks.zarr", *(f"{method}.zarr" for method in METHOD_NAMES[1:])]
    expected = {name: answers(load(name), data) for name in models}
    np.savez("expected.npz", **expected)
    np.savez("data.npz", y=labels, **views)
    for number in range(8):
        (folder := Path("photos") / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = random.integers(0, 128 << number % 2, (8, 8, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    photos = extract("photos", features="colour:hues=2:levels=2,lbp:size=16")
    np.save("photos.npy", train(photos, "photos.run").predict_proba(photos))


def answers(model, data):
    if isinstance(model, LocalizedGPRegressor):
        return np.column_stack(model.predict(data, return_std=True))
    return model.decision_function(data)


if __name__ == "__main__":
    archive = Path(__file__).with_name(sys.argv[1]).absolute()
    assert not Path(f"{archive}.tar.xz").exists(), "Fixtures are never remade."
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write()
        shutil.make_archive(str(archive), "xztar", ".")
