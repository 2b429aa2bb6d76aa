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
