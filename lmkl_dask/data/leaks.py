"""Looks for labels and ids that are among the features, and for labels spelt in two ways."""

import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from lmkl_dask.arrays import Array, dense, spans
from lmkl_dask.data.limits import require_classes
from lmkl_dask.data.reading import advice, warn
from lmkl_dask.data.sparse_view import SparseView, missing_sparse_rows
from lmkl_dask.data.vocabulary import is_label_name, is_time_name, names_things

_LEAST_SAMPLES = 10
_TRIAL_ROWS = 256
_CELLS_AT_ONCE = 2**24
_FEWEST_GROUPS = 10


def find_leak(view: Any, labels: Array) -> int | None:
    """A column that repeats the labels, perhaps under other numbers.

    A few rows of at least two labels rule out most columns, and only the others are read in full.
    """
    if labels.ndim > 1:
        return None
    usable = np.flatnonzero(pd.notna(labels) & _present(view))
    codes = pd.factorize(labels[usable])[0]
    if len(usable) < _LEAST_SAMPLES or not codes.any():
        return None
    other = int(codes.astype(bool).argmax())
    rows = np.union1d(usable[:_TRIAL_ROWS], usable[other : other + _TRIAL_ROWS])
    columns = np.arange(view.shape[1])
    if sparse.issparse(view):  # such a column cannot be 0 for two labels
        columns = np.unique(sparse.csr_array(view)[usable[[0, other]]].indices)
    trial = np.asarray(dense(view[rows][:, columns]), float)
    columns = columns[_may_repeat(trial, labels[rows])]
    for span in spans(len(columns), max(_CELLS_AT_ONCE // len(labels), 1)):
        candidates = np.asarray(dense(view[:, columns[span]]))[usable]
        for column, values in zip(columns[span], candidates.T, strict=True):
            if _repeats(values, labels[usable]):
                return int(column)
    return None


def _present(view: Any) -> Array:
    """Marks the rows that have the view. On disk, all do if the first ones do."""
    if sparse.issparse(view):
        return ~missing_sparse_rows(sparse.csr_array(view))
    present = ~np.isnan(view).all(axis=1)
    if not isinstance(view, np.ndarray) and present[:_TRIAL_ROWS].all():
        return np.ones(len(view), bool)
    return np.asarray(present)


def _may_repeat(trial: Array, labels: Array) -> Array:
    """Marks the columns with a value of its own for each label: a whole number, or the label."""
    codes = pd.factorize(labels)[0]
    by_label = trial[np.unique(codes, return_index=True)[1]]
    with np.errstate(invalid="ignore"):
        is_steady = (trial == by_label[codes]) | np.isnan(trial - by_label[codes])
        is_distinct = np.diff(np.sort(by_label, axis=0), axis=0) != 0
        is_code = ~(trial % 1 > 0)
    if labels.dtype.kind == "f":
        is_code |= trial == labels[:, None]
    return (is_steady & is_code).all(axis=0) & is_distinct.all(axis=0)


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


def warn_of_suspect_features(dataset: xr.Dataset) -> None:
    """Warn of features that are named like labels or ids, or that rise like row numbers.

    Files are often sorted by class, and then a number that names rows gives the class away.
    """
    for view, values in dataset.data_vars.items():
        if isinstance(values.data, SparseView) or values.attrs.get("kernel") == "precomputed":
            continue
        named = f"{view}_feature" in dataset.coords
        names: Array = dataset[f"{view}_feature"].data if named else np.arange(values.shape[1]) + 1
        rising = names[_rising(np.asarray(values.data[:_TRIAL_ROWS]))].tolist()
        suspects = [name for name in rising if not is_time_name(str(name))]
        suspects += [name for name in names if names_things(str(name))] if named else []
        for name in suspects[:1]:
            warn(
                f"The column {name!r} is a feature of view {view!r}. If it names or counts "
                "samples, set id, group or ignore to it; listing views confirms it."
            )
        for name in [name for name in names if named and is_label_name(str(name))][:1]:
            warn(
                f"The column {name!r} is a feature of view {view!r}. If it is another labelling, "
                "set ignore to it; listing views confirms it."
            )


def _rising(rows: Array) -> Array:
    """The columns of whole numbers that rise from each row to the next."""
    with np.errstate(invalid="ignore"):
        rising = (rows[1:] > rows[:-1]).all(axis=0) & (rows % 1 == 0).all(axis=0)
    return np.flatnonzero(rising & (len(rows) >= _LEAST_SAMPLES))


def groups_hide_classes(groups: Array, labels: Array) -> bool:
    """Whether each class lies in one group, so that leaving a group out leaves none of it."""
    if labels.ndim > 1 or (labels.dtype.kind == "f" and (labels % 1 > 0).any()):
        return False  # a target that each group has one value of is no class
    pairs = pd.DataFrame({"label": labels, "group": groups}).dropna()
    classes = pairs["label"].nunique()
    return 1 < classes <= len(pairs) / 2 and len(pairs.drop_duplicates()) == classes


def usable_groups(groups: Array, labels: Array | None, origin: str) -> bool:
    """Judge groups that only their name marks as such: they may be a study's arms."""
    settle = advice("group", "to it to confirm that, or to none to make it a feature")
    if labels is not None and groups_hide_classes(groups, labels):
        warn(
            f"Left unused: {origin}, which holds each class in a single group. As groups, it "
            "would leave nothing of a class to predict it from. Set ignore to it to confirm, or "
            "group to use it."
        )
        return False
    if (count := pd.Series(groups).nunique()) < _FEWEST_GROUPS:
        warn(f"Taken as {count} groups of samples that are left out together: {origin}. {settle}")
    return True


def is_copy(values: Array, labels: Array) -> bool:
    """Whether a column of numbers holds the labels, perhaps under other numbers."""
    same = labels.ndim == 1 and np.array_equal(pd.factorize(values)[0], pd.factorize(labels)[0])
    recurs = len(pd.unique(values)) < len(values)
    return labels.ndim == 1 and ((same and recurs) or _repeats(values.astype(float), labels))


def names_the_classes(cells: Array, labels: Array) -> bool:
    """Whether a column of categories has one value for each class."""
    codes = pd.factorize(cells)[0]
    return labels.ndim == 1 and _repeats(np.where(codes < 0, np.nan, codes), labels)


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


def check_text_labels(labels: Array) -> None:
    """Refuse too many classes, and warn of two that differ only in spelling."""
    if labels.dtype.kind != "O":
        return
    classes = pd.Series(labels).dropna().unique()
    require_classes(len(classes))
    if pair := two_spellings(map(str, classes)):
        warn(f"The labels {pair[0]!r} and {pair[1]!r} are taken as different classes.")


def two_spellings(names: Iterable[str]) -> tuple[str, str] | None:
    """The first two names that differ only in case, in width or by a full stop."""
    seen: dict[str, str] = {}
    for name in names:
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if (earlier := seen.setdefault(plain, name)) != name and len(name) > 1:
            return earlier, name
    return None
