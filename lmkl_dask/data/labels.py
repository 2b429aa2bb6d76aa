"""Checks labels, targets, groups and sample weights, and turns them into numbers."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import column_or_1d

from lmkl_dask.arrays import Array
from lmkl_dask.data.dataset import per_sample
from lmkl_dask.errors import DataWarning, InputError


def class_labels(labels: Array) -> Array:
    """1-D, with none missing, and of one type whatever container they came in."""
    labels = column_or_1d(labels, warn=True)
    _require_given(labels, "label")
    if labels.dtype.kind == "O" and not all(isinstance(label, str) for label in labels):
        labels = pd.Series(labels).infer_objects().to_numpy()
        if labels.dtype.kind == "O":
            raise InputError("Unknown label type: the labels mix text with other values.")
    if labels.dtype.kind == "f" and type_of_target(labels) == "continuous":
        raise InputError(
            "Unknown label type: continuous. For such targets use a regressor, or "
            'task = "regression".'
        )
    return labels


def encode_classes(labels: Array) -> tuple[Array, Array]:
    """The sorted classes, and each sample's place among them."""
    classes, codes, sizes = np.unique(class_labels(labels), return_inverse=True, return_counts=True)
    if len(classes) < 2:
        raise InputError(f"There is only one class, {classes.tolist()[0]!r}; training needs two.")
    if (sizes == 1).any():
        warnings.warn(
            f"Only one sample of class {_some(classes[sizes == 1])}; no split can score it.",
            DataWarning,
            stacklevel=2,
        )
    return classes, codes


def regression_targets(labels: Array) -> Array:
    _require_given(labels, "target")
    if labels.dtype.kind == "c":
        raise InputError("Complex data not supported as targets.")
    try:
        return labels.astype(np.float64)
    except ValueError as error:
        raise InputError(f"Regression needs numbers as targets: {error}") from None


def group_codes(groups: Array) -> Array:
    """Hashes, so a group keeps its code as data grows. A sample without one is its own group."""
    names = pd.Series(groups).replace("", None)
    codes = (pd.util.hash_array(names.map(str).to_numpy(object)) >> np.uint64(1)).astype(np.int64)
    return np.where(names.isna(), np.arange(len(names)), codes)


def sample_weights(weights: Any, count: int) -> Array:
    if weights is None or np.isscalar(weights):
        weights = np.full(count, 1.0 if weights is None else weights)
    column = per_sample(weights, "sample weight", count).astype(np.float64)
    for row in np.flatnonzero(~(np.isfinite(column) & (column >= 0)))[:1]:
        raise InputError(f"The sample weight in row {row} is {column[row]}; it must be 0 or more.")
    if not column.any():
        raise InputError("Every sample weight is zero.")
    return column


def _require_given(values: Array, what: str) -> None:
    faulty = ~np.isfinite(values) if values.dtype.kind == "f" else pd.isna(values)
    if values.dtype.kind in "OU":
        faulty |= np.where(faulty, "", values) == ""
    for row in np.argwhere(faulty)[:1, 0]:
        raise InputError(f"The {what} y in row {row} is missing, NaN or infinity: {values[row]}")


def _some(values: Array) -> str:
    return ", ".join(map(repr, values[:5].tolist())) + (", ..." if len(values) > 5 else "")
