"""Small data for the tests of several rooms."""

import numpy as np

from lmkl_dask import LocalizedGPClassifier, LocalizedGPRegressor
from lmkl_dask.data.dataset import make_dataset


def blobs(count=90, classes=3, seed=0, spread=1.0, widths=(4, 3)):
    """Views a, b, ... in each of which the classes have other centres. The seed draws samples."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % classes
    views = {}
    for at, width in enumerate(widths):
        centres = np.random.default_rng(100 + at).normal(size=(max(classes, 8), width))
        views["abcdefgh"[at]] = centres[labels] + spread * rng.normal(size=(count, width))
    return views, labels


def waves(count=120, seed=0, noise=0.2):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, count, 2))
    return {"a": a, "b": b}, np.sin(a[:, 0]) + b[:, 1] / 2 + noise * rng.normal(size=count)


def tagged(count=150, seed=0, bars=(0.0, 0.5, 1.2)):
    """Three views that share three causes, and a 0/1 column for each cause that passes its bar."""
    rng = np.random.default_rng(seed)
    causes, mixing = rng.normal(size=(count, 3)), np.random.default_rng(100).normal(size=(3, 3, 5))
    views = {
        n: causes @ m + rng.normal(size=(count, 5)) / 2 for n, m in zip("abc", mixing, strict=True)
    }
    return views, (causes + 0.4 * rng.normal(size=causes.shape) > bars).astype(int)


def take(views, rows):
    return {name: view[rows] for name, view in views.items()}


def classifier(**settings):
    return LocalizedGPClassifier(**{"random_state": 0, "verbose": False} | settings)


def regressor(**settings):
    return LocalizedGPRegressor(**{"random_state": 0, "verbose": False} | settings)


def blob_dataset(count=300, first=0, **shape):
    """With ids that count from `first`, which is also the seed."""
    views, labels = blobs(count, seed=first, **shape)
    return make_dataset(views, labels, ids=[f"s{row}" for row in range(first, first + count)])
