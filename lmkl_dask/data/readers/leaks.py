"""Looks for labels and ids that are among the features, and for labels spelt in two ways."""

import unicodedata
import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from lmkl_dask.arrays import Array, dense
from lmkl_dask.data.readers.vocabulary import may_be_id
from lmkl_dask.data.sparse_view import SparseView
from lmkl_dask.errors import DataWarning

_LEAST_SAMPLES = 10
_TRIAL_ROWS = 256
_EDGE_COLUMNS = 4


def find_leak(view: Any, labels: Array) -> int | None:
    """A column that repeats the labels, perhaps under other numbers.

    A few rows rule out most columns. Of a view that is sparse or on disk, only a few of the
    others, at its edges, are then read in full.
    """
    if labels.ndim > 1 or len(labels) < _LEAST_SAMPLES:
        return None
    in_memory = isinstance(view, np.ndarray)
    step = max(len(labels) // _TRIAL_ROWS, 1)
    rows = slice(None, None, step) if in_memory or sparse.issparse(view) else slice(_TRIAL_ROWS)
    columns = np.arange(view.shape[1])
    if sparse.issparse(view):
        columns = _edges(columns)
    trial, codes = np.asarray(dense(view[rows][:, columns])), pd.factorize(labels[rows])[0]
    _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
    peers = trial[first[inverse]]
    steady = (trial == peers) | np.isnan(trial) | np.isnan(peers) | (codes < 0)[:, None]
    columns = columns[steady.all(axis=0)]
    if not len(columns):
        return None
    columns = columns if in_memory else _edges(columns)
    candidates = np.asarray(dense(view[:, columns]))
    for column, values in zip(columns, candidates.T, strict=True):
        if _repeats(values, labels):
            return int(column)
    return None


def _edges(columns: Array) -> Array:
    return np.union1d(columns[:_EDGE_COLUMNS], columns[-_EDGE_COLUMNS:])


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
        if f"{view}_feature" not in dataset.coords or isinstance(values.data, SparseView):
            continue
        for name in [name for name in dataset[f"{view}_feature"].data if may_be_id(name)][:1]:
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
