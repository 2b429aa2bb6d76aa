"""Built-in data for the demo, the notebooks and the experiments."""

import numpy as np
import xarray as xr
from sklearn.datasets import load_digits

from lmkl_dask.arrays import Array
from lmkl_dask.data.dataset import make_dataset


def digits() -> xr.Dataset:
    """scikit-learn's 1,797 handwritten digits (Alpaydın and Kaynak, UCI) in four views."""
    source = load_digits()
    images = source.images / 16
    down, across = np.gradient(images, axis=(1, 2))
    views = {
        "pixels": images,
        "edges": np.hypot(down, across),
        "profile": np.stack([images.sum(axis=1), images.sum(axis=2)], axis=1),
        "spectrum": np.abs(np.fft.rfft2(images)),
    }
    flat = {name: view.reshape(len(images), -1) for name, view in views.items()}
    return make_dataset(flat, source.target)


def four_gaussians(per_centre: int = 200, seed: int = 0) -> xr.Dataset:
    """Two 1-D views, each useless alone: opposite corners of a square share a class."""
    centres = np.repeat([[1, 1], [1, 2], [2, 1], [2, 2]], per_centre, axis=0)
    points = np.random.default_rng(seed).normal(centres, 0.25)
    labels = (centres[:, 0] != centres[:, 1]).astype(int)
    return make_dataset({"x": points[:, :1], "y": points[:, 1:]}, labels)


def spoil(
    dataset: xr.Dataset, kind: str, share: float = 0.7, seed: int = 0
) -> tuple[xr.Dataset, Array]:
    """Spoil some but not all views of a share of the samples. Also returns which: (sample, view).

    "babble" is the mean of 8 random samples, "scramble" takes each feature from another sample,
    and "missing" is a row of NaN.
    """
    rng, count, names = np.random.default_rng(seed), dataset.sizes["sample"], list(dataset)
    how_many = rng.integers(1, len(names), count) * (rng.random(count) < share)
    spoiled = rng.random((count, len(names))).argsort(axis=1).argsort(axis=1) < how_many[:, None]
    result = dataset.copy()
    for name, chosen in zip(names, spoiled.T, strict=True):
        clean = np.asarray(dataset[name], float)
        view, shape = clean.copy(), (chosen.sum(), clean.shape[1])
        if kind == "babble":
            view[chosen] = sum(clean[rng.integers(count, size=shape[0])] for _ in range(8)) / 8
        elif kind == "scramble":
            view[chosen] = np.take_along_axis(clean, rng.integers(count, size=shape), axis=0)
        else:
            view[chosen] = {"missing": np.nan}[kind]
        result[name] = dataset[name].copy(data=view)
    return result, spoiled
