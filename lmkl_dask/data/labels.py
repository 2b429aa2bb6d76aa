"""Checks labels, targets, groups and sample weights, and turns them into numbers."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import column_or_1d

from lmkl_dask.arrays import Array
from lmkl_dask.data.dataset import has_own_ids, per_sample
from lmkl_dask.data.names import gaps_in, names, typed
from lmkl_dask.data.reading import OWN_IDS, some, warn
from lmkl_dask.data.tags import are_tags
from lmkl_dask.errors import InputError

_MOST_CLASSES = 100_000


def without_unlabelled(dataset: xr.Dataset) -> xr.Dataset:
    """The samples that have a label, and all of their targets. A warning names the others."""
    return labelled_and_pool(dataset, takes_pool=False)[0]


def labelled_and_pool(
    dataset: xr.Dataset, takes_pool: bool
) -> tuple[xr.Dataset, xr.Dataset | None]:
    """Split the samples into the labelled ones and, if the caller `takes_pool`, the others.

    A warning names the pool too while it is the smaller part: its labels may be lost by mistake.
    """
    if "label" not in dataset.variables:
        return dataset, None
    dataset = _without_unreadable_classes(dataset)
    labels = dataset["label"].transpose("sample", ...).to_numpy()
    gaps = gaps_in(labels).reshape(len(labels), -1).any(axis=1)
    if not gaps.any():
        return dataset, None
    if gaps.all():
        hint = " A sample needs all its label columns; write 0 where it lacks a tag."
        raise InputError("Every label y is missing or NaN." + hint * (labels.ndim == 2))
    found = f"{gaps.sum():,} of {len(labels):,} samples have no label: "
    found += some(dataset["sample"].to_numpy()[gaps].tolist())
    found += "" if has_own_ids(dataset) else " (rows, from 0)"
    if any(view.attrs.get("kernel") == "precomputed" for view in dataset.values()):
        raise InputError(f"{found}. Label them, or remove their rows and columns from the kernels.")
    if not takes_pool:
        warn(f"{found}. They are left out.")
    elif gaps.mean() < 0.5:
        warn(f"{found}. They count as unlabelled samples.")
    dataset = dataset.assign_attrs({OWN_IDS: has_own_ids(dataset)})
    pool = dataset.isel(sample=gaps).drop_vars("label") if takes_pool else None
    kept = dataset.isel(sample=~gaps)
    labels = labels[~gaps]
    # Whole numbers had turned into floats only to hold the gaps.
    if labels.dtype.kind == "f" and (np.abs(labels) < 2**53).all() and not (labels % 1).any():
        kept["label"] = kept["label"].astype(np.int64)
    elif are_tags(labels):
        kept["label"] = kept["label"].astype(bool)
    return kept, pool


def labelled_rows(labels: Array | None, count: int) -> Array:
    """Whether each of `count` samples has a label in any column."""
    if labels is None:
        return np.zeros(count, bool)
    return np.count_nonzero(~gaps_in(labels).reshape(count, -1), axis=1) > 0


def _without_unreadable_classes(dataset: xr.Dataset) -> xr.Dataset:
    if "problem" not in dataset.coords or dataset["label"].ndim > 1:
        return dataset
    labels = dataset["label"].to_series()
    readable = (dataset["problem"].to_series().fillna("") == "").to_numpy()
    lost = (labels.notna() & ~labels.isin(labels[readable])).to_numpy()
    if not (lost.any() and readable.any()):
        return dataset
    warn(f"No photo of {some(labels[lost].unique())} can be read, so the class is left out.")
    return dataset.isel(sample=~lost)


def class_labels(labels: Array) -> Array:
    """1-D, with none missing, and of one type whatever container they came in."""
    if labels.ndim == 2 and labels.shape[1] > 1:
        raise InputError(
            f"y should be a 1d array of classes, but has shape {labels.shape}. Choose one column "
            'as label, or use a regressor (task = "regression") for several targets. Only the '
            'localized Gaussian process learns tags (task = "multilabel").'
        )
    labels = column_or_1d(labels, warn=True)
    _require_given(labels, "label")
    if labels.dtype.kind == "O" and not _is_text(labels):
        labels = pd.Series(labels).infer_objects().to_numpy()
    if labels.dtype.kind == "O" and any(map(pd.api.types.is_list_like, labels)):
        raise InputError(
            "Unknown label type: lists. For tags, fit on read(frame, label=COLUMN, tags=True), or "
            "give y a column for each."
        )
    if labels.dtype.kind in "Mm" or (labels.dtype.kind == "O" and not _is_text(labels)):
        labels = typed(labels)
    if labels.dtype.kind == "f" and type_of_target(labels) == "continuous":
        raise InputError(
            "Unknown label type: continuous. For such targets use a regressor, or "
            'task = "regression".'
        )
    return labels


def _is_text(labels: Array) -> bool:
    return pd.api.types.infer_dtype(labels) == "string"


def encode_classes(labels: Array) -> tuple[Array, Array]:
    """The sorted classes, and each sample's place among them."""
    classes, codes, sizes = np.unique(class_labels(labels), return_inverse=True, return_counts=True)
    if len(classes) < 2:
        raise InputError(f"There is only one class, {classes.tolist()[0]!r}; training needs two.")
    if len(classes) > _MOST_CLASSES or (len(classes) > 1000 and len(classes) > 0.9 * len(codes)):
        raise InputError(
            f"There are {len(classes):,} different labels among {len(codes):,} samples, too many "
            'for classes. For numbers, use a regressor (task = "regression"). If these are ids, '
            "name another column as the label."
        )
    if (sizes == 1).any():
        warn(f"Only one sample of class {some(classes[sizes == 1])}; no split can score it.")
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
    found = names(groups)
    codes = (pd.util.hash_array(found) >> np.uint64(1)).astype(np.int64)
    return np.where(pd.isna(found), np.arange(len(found)), codes)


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
    faulty = ~np.isfinite(values) if values.dtype.kind == "f" else gaps_in(values)
    for row in np.argwhere(faulty)[:1, 0]:
        raise InputError(f"The {what} y in row {row} is missing, NaN or infinity: {values[row]}")
