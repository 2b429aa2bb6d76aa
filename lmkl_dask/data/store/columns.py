"""A coordinate of a store in memory: its values, its gaps, and a type that follows the values."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from lmkl_dask.arrays import Array
from lmkl_dask.data.gaps import ABSENT
from lmkl_dask.data.names import gaps_in, names, typed

HOLDS = "holds"
"""An attribute of a stored array that cannot have the type of its values. It names that type, or
is "numbers" for text that is read as numbers whenever all of it is."""

_EXACT = 2**53
"""Floats hold every whole number below this."""


@dataclass(frozen=True)
class Column:
    """The cells of a coordinate, and a mask of its gaps, at which `values` have no meaning.

    Text has the type `object`. `numeric` marks numbers that are text only for their neighbours.
    """

    dims: tuple[str, ...]
    values: Array
    gaps: Array
    numeric: bool = False

    @classmethod
    def of(cls, dims: tuple[Any, ...], values: Any) -> "Column":
        """From the values of a Dataset, in which None, NaN and "" are gaps."""
        values = np.asarray(values)
        if values.dtype.kind in "SUT":
            values = (np.char.decode(values) if values.dtype.kind == "S" else values).astype(object)
        gaps = gaps_in(values)
        known = values[~gaps]
        if known.dtype.kind == "O" and pd.api.types.infer_dtype(known) != "string":
            known = pd.Series(known, dtype=object).infer_objects().to_numpy()
            known = names(known) if known.dtype.kind == "O" else known
        # Whole numbers are floats only to hold a gap.
        whole = known.dtype.kind == "f" and gaps.any() and _are_exact(known)
        if (whole and not (known % 1).any()) or known.dtype.kind in "iu":
            known = known.astype(np.int64) if known.max(initial=0) < 2**63 else names(known)
        return cls(tuple(map(str, dims)), _spread(known, gaps), gaps)

    @classmethod
    def from_stored(cls, dims: tuple[str, ...], values: Array, holds: str | None) -> "Column":
        gaps = gaps_in(values)
        if holds in (None, "numbers"):
            return cls(dims, values, gaps, numeric=holds is not None)
        return cls(dims, _spread(values[~gaps].astype(holds), gaps), gaps)

    def to_stored(self) -> tuple[Array, dict[str, Any]]:
        """The values for Zarr, and the array's attributes."""
        kind = self.values.dtype.kind
        if kind == "O":
            return np.where(self.gaps, "", self.values), {HOLDS: "numbers"} if self.numeric else {}
        if not self.gaps.any():
            return self.values, {}
        if kind in "bi" and not _are_exact(self.values[~self.gaps]):
            return self._as_text().to_stored()
        gap = self.values.dtype.type("NaT") if kind in "mM" else np.nan
        attributes = {HOLDS: self.values.dtype.name} if kind in "bi" else {}
        return np.where(self.gaps, gap, self.values), attributes

    def to_values(self, text_gap: str | None = None) -> Array:
        """The values as a Dataset holds them."""
        column = self._as_numbers() if self.numeric else self
        kind = column.values.dtype.kind
        if kind == "O":
            return _with_gap(column.values, self.gaps, text_gap)
        is_rounded = kind == "i" and not _are_exact(column.values[~self.gaps])
        if self.gaps.any() and (kind == "b" or is_rounded):
            return _with_gap(column.values.astype(object), self.gaps, None)
        return column.to_stored()[0]

    def __len__(self) -> int:
        return len(self.values)

    @property
    def width(self) -> int:
        return int(np.prod(self.values.shape[1:]))

    @property
    def is_text(self) -> bool:
        return self.values.dtype.kind == "O" and not self.gaps.all()

    def take(self, rows: Array) -> "Column":
        """Select rows. The row `ABSENT` is a gap."""
        there = rows != ABSENT
        values = np.zeros((len(rows), *self.values.shape[1:]), self.values.dtype)
        gaps = np.ones(values.shape, bool)
        values[there] = self.values[rows[there]]
        gaps[there] = self.gaps[rows[there]]
        return replace(self, values=values, gaps=gaps)

    def take_columns(self, places: Array) -> "Column":
        turned = replace(self, values=self.values.T, gaps=self.gaps.T).take(places)
        return replace(self, values=turned.values.T, gaps=turned.gaps.T)

    def blank(self, count: int) -> "Column":
        return self.take(np.full(count, ABSENT))

    def followed_by(self, other: "Column") -> "Column":
        first, second = _of_one_type(self, other)
        values = np.concatenate([first.values, second.values])
        return replace(first, values=values, gaps=np.concatenate([self.gaps, other.gaps]))

    def with_rows(self, rows: Array, other: "Column") -> "Column":
        """With the cells of `other` in these rows, but for its gaps."""
        first, second = _of_one_type(self, other)
        values = first.values.copy()
        gaps = self.gaps.copy()
        values[rows] = np.where(other.gaps, values[rows], second.values)
        gaps[rows] &= other.gaps
        return replace(first, values=values, gaps=gaps)

    def differs_from(self, other: "Column") -> Array:
        """Marks the cells that differ."""
        first, second = _of_one_type(self, other)
        return (self.gaps != other.gaps) | (~self.gaps & (first.values != second.values))

    def _as_type(self, dtype: np.dtype) -> "Column":
        return replace(self, values=_spread(self.values[~self.gaps].astype(dtype), self.gaps))

    def _as_text(self) -> "Column":
        if self.values.dtype.kind == "O":
            return self
        text = _spread(names(self.values[~self.gaps]), self.gaps)
        return replace(self, values=text, numeric=self.values.dtype.kind in "bif")

    def _as_numbers(self) -> "Column":
        """The text as numbers, if every cell is written as a number writes itself."""
        text = self.values[~self.gaps]
        numbers = typed(text)
        if numbers.dtype.kind == "O":
            try:
                numbers = text.astype(np.float64)
            except ValueError:
                return replace(self, numeric=False)
            if not (np.isfinite(numbers).all() and np.array_equal(names(numbers), text)):
                return replace(self, numeric=False)
        return Column(self.dims, _spread(numbers, self.gaps), self.gaps)


def _with_gap(values: Array, gaps: Array, gap: Any) -> Array:
    return np.where(gaps, gap, values)


def _spread(known: Array, gaps: Array) -> Array:
    values = np.zeros(gaps.shape, known.dtype)
    values[~gaps] = known
    return values


def _are_exact(numbers: Array) -> bool:
    return bool((np.abs(numbers.astype(np.float64)) < _EXACT).all())


def _of_one_type(old: Column, new: Column) -> tuple[Column, Column]:
    """Both in the narrowest type that changes no value of either."""
    if new.gaps.all():
        return old, new._as_type(old.values.dtype)
    if old.gaps.all():
        return replace(old._as_type(new.values.dtype), numeric=new.numeric), new
    kinds = old.values.dtype.kind + new.values.dtype.kind
    if kinds[0] == "b" and kinds[1] in "if" and np.isin(new.values[~new.gaps], (0, 1)).all():
        return old, new._as_type(old.values.dtype)
    whole = [one.values[~one.gaps] for one in (old, new) if one.values.dtype.kind == "i"]
    numbers = set(kinds) <= set("bif") and ("f" not in kinds or all(map(_are_exact, whole)))
    if numbers or (kinds[0] == kinds[1] != "O"):
        dtype = np.result_type(old.values.dtype, new.values.dtype)
        return old._as_type(dtype), new._as_type(dtype)
    first = old._as_text()
    second = new._as_text()
    if second.numeric and not first.numeric:
        # Words that numbers replace one by one were placeholders. Digits among them were names.
        words = pd.Series(pd.unique(first.values[~first.gaps]))
        first = replace(first, numeric=bool(pd.to_numeric(words, errors="coerce").isna().all()))
    return first, second
