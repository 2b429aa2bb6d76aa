"""Draws the rows that scalings and kernels are fitted on, without those that have wild cells."""

import warnings
from typing import NamedTuple

import numpy as np

from lmkl_dask.arrays import Array, Rows, stack_rows
from lmkl_dask.data.blocks import gather_rows
from lmkl_dask.data.checks import MISSING, row_states
from lmkl_dask.errors import DataWarning
from lmkl_dask.gp.plan import REFERENCE_SAMPLES
from lmkl_dask.gp.problem import Problem
from lmkl_dask.gp.selection.wild_cells import wild_cells, without_telling

_SCREENED, _SCREENED_CELLS = 4000, 2**22
"""The most samples, and cells, that columns are tested on."""
_MOST_WILD = 0.25
_TOLD_GAP = 15.0
"""Lesser gaps, in ranges of the other cells, are common in heavy tails."""


class SampledRows(NamedTuple):
    """Some entries, and their raw rows in every view.

    The reference set is the first `size` of them, filled up with the `unlabelled` rows.
    """

    entries: Array
    rows: list[Rows]
    size: int
    unlabelled: list[Rows]

    def reference(self) -> list[Rows]:
        pairs = zip(self.rows, self.unlabelled, strict=True)
        return [stack_rows([own[: self.size], more]) for own, more in pairs]


def draw_rows(problem: Problem) -> SampledRows:
    """The reference set, and then more samples, on which weak columns show."""
    data, features = problem.data, problem.inputs.shape.features
    entries = data.draw_reference(REFERENCE_SAMPLES)
    count = len(entries)
    if problem.settings.scaling != "none":
        more = data.draw(int(min(_SCREENED, _SCREENED_CELLS / features)))
        entries = np.concatenate([entries, more[~np.isin(more, entries)]])
    rows = gather_rows(problem.session, data.views, data.rows[entries])
    tame = _tame(problem, entries, rows)
    if not problem.likelihood.has_classes:
        _warn_of_wild_targets(problem, entries[:REFERENCE_SAMPLES])
    unlabelled = _unlabelled(problem, REFERENCE_SAMPLES - count) or [one[:0] for one in rows]
    if tame.all():
        return SampledRows(entries, rows, count, unlabelled)
    # The tests of columns go by ranks, so there the wild samples do no harm, and may tell much.
    kept = np.argsort(~tame, kind="stable")
    size = int(tame[:count].sum())
    return SampledRows(entries[kept], [one[kept] for one in rows], size, unlabelled)


def _unlabelled(problem: Problem, count: int) -> list[Rows]:
    """Up to `count` rows of the pool, without those that have wild cells."""
    is_wanted = problem.settings.unlabelled_weight != 0 and not problem.inputs.precomputed
    if not (problem.pool and is_wanted and count > 0):
        return []
    views = [rows[:count] for rows in problem.pool.views]
    tame = np.ones(views[0].shape[0], bool)
    for rows in views:
        if len(present := np.flatnonzero(row_states(rows) < MISSING)):
            wild = np.unique(wild_cells(rows[present]).rows)
            if len(wild) <= _MOST_WILD * len(present):
                tame[present[wild]] = False
    return [rows[tame] for rows in views]


def _tame(problem: Problem, entries: Array, views: list[Rows]) -> Array:
    data = problem.data
    tame = np.ones(len(entries), bool)
    euclidean = {view for view, kernel in problem.inputs.kernels.values() if kernel.euclidean}
    for name, rows, present in zip(data.views, views, data.present[entries].T, strict=True):
        if name not in euclidean or not present.any():
            continue
        wild = wild_cells(rows[present])
        places = np.flatnonzero(present)
        if len(wild.rows):
            wild = without_telling(wild, problem.observed(entries[present]).y)
        left = tame & ~np.isin(np.arange(len(tame)), places[wild.rows])
        # Where many rows have such cells, they are the nature of the data.
        if not len(wild.rows) or left.mean() < 1 - _MOST_WILD:
            continue
        if (data.present[entries[left]].any(axis=0) == data.present[entries].any(axis=0)).all():
            tame = left
        if wild.gaps[worst := wild.gaps.argmax()] > _TOLD_GAP:
            text = (
                f"View {name!r} has a cell far from all others in its column: "
                f"{wild.values[worst]:g} in row {data.rows[entries[places[wild.rows[worst]]]]}, "
                f"column {wild.columns[worst]} (both from 0). Such samples do not count in the "
                "scaling, and teach little. If the value marks a gap, read it with missing_value."
            )
            warnings.warn(text, DataWarning, stacklevel=2)
    return tame


def _warn_of_wild_targets(problem: Problem, entries: Array) -> None:
    wild = wild_cells(problem.data.targets[entries])
    if len(wild.rows) and wild.gaps[worst := wild.gaps.argmax()] > _TOLD_GAP:
        row = problem.data.rows[entries[wild.rows[worst]]]
        text = (
            f"The target {wild.values[worst]:g} in row {row} (from 0) is far from all others, and "
            "will dominate the fit. If it marks a gap, leave that sample out."
        )
        warnings.warn(text, DataWarning, stacklevel=2)
