"""Finds cells far from all others in their column, such as a -9999 that stands for a gap."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array, Rows, dense
from lmkl_dask.gp.selection.relevance import chance_of_likeness

_SHARE = 0.1
"""At most so much of a column, at either end, can be wild."""
_GAP = 5.0
"""A gap this many times the range of the other cells sets wild cells apart."""
_FEWEST_VALUES = 8
"""Among few distinct values, as in counts, a large one is no surprise."""
_FEWEST_TELLING, _FALSE_TELLING = 3, 1e-3


class WildCells(NamedTuple):
    """Their places and values, and the gap beside each in ranges of the column's other cells."""

    rows: Array
    columns: Array
    values: Array
    gaps: Array


def wild_cells(rows: Rows) -> WildCells:
    count = rows.shape[0]
    most = max(int(_SHARE * rows.shape[0]), 1)
    columns = np.arange(rows.shape[1])
    totals = np.asarray(rows.sum(axis=1))
    if rows.min() >= 0 and np.ptp(totals) < 0.1 * totals.mean():
        columns = columns[:0]  # in a histogram, any bin may hold the whole
    elif sparse.issparse(rows):
        columns = np.flatnonzero((rows != 0).sum(axis=0) > most)
    cells = dense(rows[:, columns]).T.astype(float, order="C")
    ordered = np.sort(cells, axis=1)
    gaps = np.zeros(cells.shape)
    core = ordered[:, most : count - most]
    varied = (np.diff(core, axis=1) > 0).sum(axis=1) >= _FEWEST_VALUES
    if count > 2 * most:
        suspect = varied & (np.ptp(ordered, axis=1) > _GAP * np.ptp(core, axis=1))
        for at in np.flatnonzero(suspect):
            gaps[at] = np.maximum(_above(cells[at], most), _above(-cells[at], most))
    wild = np.nonzero(gaps)
    return WildCells(wild[1], columns[wild[0]], cells[wild], gaps[wild])


def without_telling(wild: WildCells, y: Array) -> WildCells:
    """Leave out far cells that go with the labels, as those of a rare class do.

    They must differ from each other, since one repeated value marks a gap.
    """
    columns, of_cells = np.unique(wild.columns, return_inverse=True)
    distinct = np.unique(np.column_stack([of_cells, wild.values]), axis=0)[:, 0].astype(int)
    varied = np.bincount(distinct) >= _FEWEST_TELLING
    if not varied.any():
        return wild
    marks = np.zeros((len(y), len(columns)))
    marks[wild.rows, of_cells] = 1
    telling = varied & (chance_of_likeness(marks, y) * varied.sum() < _FALSE_TELLING)
    return WildCells(*(part[~telling[of_cells]] for part in wild))


def _above(cells: Array, most: int) -> Array:
    """The gap below each wild cell at the upper end, and 0 for the other cells."""
    ordered = np.sort(cells)
    top = ordered[-most - 1 :]
    gaps = np.diff(top) / (top[:-1] - ordered[most])
    first = np.argmax(gaps > _GAP)
    return np.where(cells > top[first], gaps[first] * (gaps[first] > _GAP), 0)
