"""Looks for labels and ids that are among the features, and for labels spelt in two ways."""

import unicodedata
import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lmkl_dask.arrays import Array, dense
from lmkl_dask.data.readers.vocabulary import may_be_id
from lmkl_dask.data.sparse_view import SparseView
from lmkl_dask.errors import DataWarning

_LEAST_SAMPLES = 10
_TRIAL_ROWS = 256


def find_leak(view: Any, labels: Array) -> int | None:
    """A column that repeats the labels, perhaps under other numbers.

    Of a view that is sparse or on disk, only the first and the last column are looked at.
    """
    if labels.ndim > 1 or len(labels) < _LEAST_SAMPLES:
        return None
    columns = np.unique([0, view.shape[1] - 1])
    if isinstance(view, np.ndarray):
        trial = view[:: max(len(view) // _TRIAL_ROWS, 1)]
        known = labels[:: max(len(view) // _TRIAL_ROWS, 1)]
        codes = pd.factorize(known)[0]
        _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
        peers = trial[first[inverse]]
        steady = (trial == peers) | np.isnan(trial) | np.isnan(peers) | (codes < 0)[:, None]
        columns = np.flatnonzero(steady.all(axis=0))
    candidates = np.asarray(dense(view[:, columns]))
    for column, values in zip(columns, candidates.T, strict=True):
        if _repeats(values, labels):
            return int(column)
    return None


def is_one_hot(view: Any, labels: Array) -> bool:
    """Whether the view is the labels again, with a column for each class."""
    if labels.ndim > 1 or len(labels) < _LEAST_SAMPLES:
        return False
    classes, names = pd.factorize(labels)
    if view.shape[1] != len(names) or not 1 < len(names) <= len(labels) / 2:
        return False
    if not np.isin(np.asarray(dense(view[:_LEAST_SAMPLES])), (-1, 0, 1)).all():
        return False
    marks = np.asarray(dense(view)) == 1
    columns = pd.factorize(marks.argmax(axis=1))[0]
    return bool((marks.sum(axis=1) == 1).all()) and np.array_equal(columns, classes)


def warn_of_id_columns(dataset: xr.Dataset) -> None:
    """Files are often sorted by class, and then a number that names rows gives the class away."""
    for view, values in dataset.data_vars.items():
        titles = dataset.coords.get(f"{view}_feature")
        names = [] if titles is None or isinstance(values.data, SparseView) else titles.data
        for name in [name for name in names if may_be_id(name)][:1]:
            message = (
                f"The column {name!r} is a feature of view {view!r}. If it names samples, set id, "
                "group or ignore to it."
            )
            warnings.warn(message, DataWarning, stacklevel=2)


def _repeats(values: Array, labels: Array) -> bool:
    known = np.isfinite(values) & ~pd.isna(labels)
    values, labels = values[known], labels[known]
    if len(values) < _LEAST_SAMPLES or (values == values[0]).all():
        return False
    if labels.dtype.kind in "fiub" and np.array_equal(values, labels):
        return True
    if (values % 1).any():
        return False
    classes, codes = pd.factorize(labels)[0], pd.factorize(values)[0]
    return classes.max() < len(labels) / 2 and np.array_equal(classes, codes)


def warn_of_near_labels(labels: Array) -> None:
    if labels.dtype.kind != "O":
        return
    seen: dict[str, str] = {}
    for label in map(str, pd.Series(labels).dropna().unique()):
        plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        if (earlier := seen.setdefault(plain, label)) != label and len(label) > 1:
            message = f"The labels {earlier!r} and {label!r} are taken as different classes."
            warnings.warn(message, DataWarning, stacklevel=2)
            return
