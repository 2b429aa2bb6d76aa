"""Looks for labels that are among the features, or spelt in two ways."""

import unicodedata
import warnings
from typing import Any

import numpy as np
import pandas as pd

from lmkl_dask.arrays import Array, dense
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
