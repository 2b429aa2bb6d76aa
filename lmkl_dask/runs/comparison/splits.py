"""Divides the samples into training and test sets. No group is ever on both sides."""

import os
import warnings
from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lmkl_dask.arrays import Array
from lmkl_dask.data.labels import group_codes
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.mkl.holdout import deal, hold_out
from lmkl_dask.runs.comparison.pool import Pool
from lmkl_dask.validation import require_between, require_number

_SPLITS, _TRAIN_FRACTION = 5, 0.7
_INNER_FOLDS = 3
_TOLERATED_COPIES = 0.05


class Split(NamedTuple):
    train: Array
    test: Array


def make_splits(
    pool: Pool,
    splits: Any,
    train_fraction: float | None,
    per_class: int | None,
    rng: np.random.Generator,
) -> list[Split]:
    """`splits` is a count, a file, a scikit-learn splitter, or pairs of row numbers."""
    if train_fraction is not None and per_class is not None:
        raise InputError("Give train_fraction or per_class, not both.")
    if isinstance(splits, Iterable | os.PathLike) or hasattr(splits, "split"):
        if train_fraction is not None or per_class is not None:
            raise InputError("train_fraction and per_class do not apply to splits that are given.")
        pairs = list(_given(pool, splits))
        if not pairs:
            raise InputError("The given splits are empty.")
        return [_checked(pool, pair, number) for number, pair in enumerate(pairs)]
    require_number("splits", splits, Integral, 1, (None,))
    if per_class is not None:
        require_number("per_class", per_class, Integral, 1)
        return [_per_class(pool, per_class, rng) for _ in range(splits or _SPLITS)]
    fraction = _TRAIN_FRACTION if train_fraction is None else train_fraction
    require_between("train_fraction", fraction, 0, 1)
    return [_by_fraction(pool, fraction, rng) for _ in range(splits or _SPLITS)]


def inner_folds(pool: Pool, rows: Array, rng: np.random.Generator) -> list[Split]:
    folds = deal(pool.classes[rows], pool.groups_of(rows), rng) % _INNER_FOLDS
    return [Split(rows[folds != fold], rows[folds == fold]) for fold in np.unique(folds)]


def subsample(pool: Pool, rows: Array, count: int, rng: np.random.Generator) -> Array:
    if len(rows) <= count:
        return rows
    return rows[~hold_out(pool.classes[rows], None, 1 - count / len(rows), rng)]


def without_empty_samples(pool: Pool, tested: Pool, splits: list[Split]) -> list[Split]:
    """A sample without any view, such as a photo that could not be read, tells no methods apart."""
    trainable, testable = (one.present.sum(axis=1) > 0 for one in (pool, tested))
    if count := (~trainable).sum() + (tested is not pool) * (~testable).sum():
        warnings.warn(f"Samples without any view are left out: {count}.", DataWarning, stacklevel=3)
    kept = [Split(train[trainable[train]], test[testable[test]]) for train, test in splits]
    if not all(len(part) for split in kept for part in split):
        raise InputError("In a split, every training sample or every test sample lacks all views.")
    return kept


def warn_of_copies(pool: Pool, tested: Pool, split: Split) -> None:
    share = np.isin(tested.hashes[split.test], pool.hashes[split.train]).mean()
    if share > _TOLERATED_COPIES:
        warnings.warn(
            f"{share:.0%} of the test samples have an exact copy in training, which flatters every "
            "method. Give the copies one group to keep them together.",
            DataWarning,
            stacklevel=3,
        )


def _by_fraction(pool: Pool, fraction: float, rng: np.random.Generator) -> Split:
    held = hold_out(pool.classes, pool.groups, 1 - fraction, rng)
    if not held.any():
        raise InputError("No sample is left to test on: there are too few samples or groups.")
    return Split(np.flatnonzero(~held), np.flatnonzero(held))


def _per_class(pool: Pool, count: int, rng: np.random.Generator) -> Split:
    """What is left over of a training group is not used."""
    sizes = np.bincount(pool.classes)
    if len(sizes) == 1 or pool.labels.ndim > 1:
        raise InputError(
            "per_class needs two classes or more. For regression and tags use train_fraction."
        )
    if sizes.min() < count:
        smallest = pool.labels[pool.classes == sizes.argmin()].tolist()[0]
        raise InputError(f"per_class is {count}, but class {smallest!r} has only {sizes.min()}.")
    draws = deal(np.zeros(len(pool), int), pool.groups, rng)
    chosen = pd.Series(draws).groupby(pool.classes).rank(method="first").to_numpy() <= count
    untouched = ~np.isin(draws, draws[chosen])
    if not untouched.any():
        raise InputError(f"per_class={count} leaves no sample to test on.")
    return Split(np.flatnonzero(chosen), np.flatnonzero(untouched))


def _given(pool: Pool, splits: Any) -> Iterable[Any]:
    if isinstance(splits, str | os.PathLike):
        return _read_splits(pool, splits)
    if hasattr(splits, "split"):
        groups = None if pool.groups is None else group_codes(pool.groups)
        return splits.split(np.zeros((len(pool), 1)), pool.labels, groups)
    return splits


def _read_splits(pool: Pool, path: Any) -> list[Split]:
    form = "It needs a header, a row per sample and a column per split, holding train or test."
    try:
        table = pd.read_csv(path, sep="[,;\t]", engine="python", dtype=str, encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the splits in {path}: {error}. {form}") from None
    table = (
        table.fillna("").map(lambda cell: cell.strip(' "')).rename(columns=lambda c: c.strip('"'))
    )
    if "sample" in table:
        ids, named = pool.data["sample"].to_numpy().astype(str), table["sample"]
        for odd in named[named.duplicated() | ~named.isin(ids)][:1]:
            raise InputError(f"{path}: sample {odd!r} is listed twice, or is not in the data.")
        table = table.set_index("sample").reindex(ids, fill_value="")
    if len(table) != len(pool):
        raise InputError(f"{path} has {len(table)} rows for {len(pool)} samples. {form}")
    cells = table.map(str.lower).to_numpy(str)
    for row, column in np.argwhere(~np.isin(cells, ["train", "test", ""]))[:1]:
        raise InputError(
            f"{path}: {table.columns[column]!r} holds {table.iat[row, column]!r}. {form}"
        )
    return [Split(np.flatnonzero(one == "train"), np.flatnonzero(one == "test")) for one in cells.T]


def _checked(pool: Pool, pair: Any, number: int) -> Split:
    parts = [np.asarray(part) for part in pair] if isinstance(pair, Iterable) else []
    parts = [np.flatnonzero(p) if p.dtype == bool and p.size == len(pool) else p for p in parts]
    if len(parts) != 2 or not all(
        part.ndim == 1
        and part.size
        and part.dtype.kind in "iu"
        and 0 <= part.min() <= part.max() < len(pool)
        for part in parts
    ):
        raise InputError(
            f"Split {number} needs training rows and test rows, neither empty, numbered from 0 to "
            f"{len(pool) - 1}."
        )
    train, test = parts
    for row in np.intersect1d(train, test)[:1]:
        raise InputError(f"Split {number} has row {row} in both training and test.")
    if pool.groups is not None:
        codes = group_codes(pool.groups)
        for group in pool.groups[test][np.isin(codes[test], codes[train])][:1].tolist():
            raise InputError(f"Split {number} has group {group!r} in both training and test.")
    return Split(train, test)
