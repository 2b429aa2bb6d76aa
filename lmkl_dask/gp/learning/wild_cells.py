"""Finds cells far from all others in their column, such as a -9999 that stands for a gap."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array, Rows, dense

_SHARE = 0.1
"""At most so much of a column, at either end, can be wild."""
_GAP = 5.0
"""A gap this many times the range of the other cells sets wild cells apart."""
_FEWEST_VALUES = 8
"""Among few distinct values, as in counts, a large one is no surprise."""


class WildCells(NamedTuple):
    """Their places and values, and the gap beside each in ranges of the column's other cells."""

    rows: Array
    columns: Array
    values: Array
    gaps: Array


def wild_cells(rows: Rows) -> WildCells:
    count, most = rows.shape[0], max(int(_SHARE * rows.shape[0]), 1)
    columns = np.arange(rows.shape[1])
    if sparse.issparse(rows):
        columns = np.flatnonzero((rows != 0).sum(axis=0) > most)
    cells = dense(rows[:, columns]).T.astype(float, order="C")
    ordered, gaps = np.sort(cells, axis=1), np.zeros(cells.shape)
    core = ordered[:, most : count - most]
    varied = (np.diff(core, axis=1) > 0).sum(axis=1) >= _FEWEST_VALUES
    if count > 2 * most:
        suspect = varied & (np.ptp(ordered, axis=1) > _GAP * np.ptp(core, axis=1))
        for at in np.flatnonzero(suspect):
            gaps[at] = np.maximum(_above(cells[at], most), _above(-cells[at], most))
    wild = np.nonzero(gaps)
    return WildCells(wild[1], columns[wild[0]], cells[wild], gaps[wild])


def _above(cells: Array, most: int) -> Array:
    """The gap below each wild cell at the upper end, and 0 for the other cells."""
    ordered = np.sort(cells)
    top = ordered[-most - 1 :]
    gaps = np.diff(top) / (top[:-1] - ordered[most])
    first = np.argmax(gaps > _GAP)
    return np.where(cells > top[first], gaps[first] * (gaps[first] > _GAP), 0)
