"""AUC and average precision of each class against the rest, from a bounded number of scores."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lmkl_dask.arrays import Array

_MOST_CELLS, _CELLS_PER_SAMPLE = 4_000_000, 4
"""All scores are kept if they are within either limit."""


class Cells(NamedTuple):
    """Entries of a (sample, class) array. A `member` belongs to the class."""

    sample: Array
    column: Array
    score: Array
    member: Array

    def take(self, chosen: Array | slice) -> "Cells":
        return Cells(*(part[chosen] for part in self))


class Score(NamedTuple):
    """A class's score, and its derivative by the weight of each of some `samples`."""

    value: float
    samples: Array
    slopes: Array


@dataclass(frozen=True)
class Ranking:
    """The scores of `count` samples, sorted by class.

    A class has those of all its members, and all above its `floor`. The rest are a random draw.
    """

    count: int
    cells: Cells
    floor: Array

    def take(self, chosen: Array) -> "Ranking":
        cells = self.cells.take(chosen[self.cells.sample])
        places = (np.cumsum(chosen) - 1).astype(cells.sample.dtype)
        cells = cells._replace(sample=places[cells.sample])
        return replace(self, count=int(chosen.sum()), cells=cells)

    def scores(self, column: int) -> dict[str, Score]:
        """`auc` and `average_precision` of a class that some samples have, and some lack."""
        edges = np.array([column, column + 1], self.cells.column.dtype)
        sample, _, score, member = self.cells.take(slice(*self.cells.column.searchsorted(edges)))
        drawn = ~member & (score <= self.floor[column])
        weight = np.where(drawn, (self.count - (~drawn).sum()) / max(drawn.sum(), 1), 1.0)
        # Samples with equal scores share a step of the curve. The highest comes first.
        step = np.unique(-score, return_inverse=True)[1]
        hits, misses = np.bincount(step, member), np.bincount(step, weight * ~member)
        members, others = hits.sum(), self.count - hits.sum()
        found, false = hits.cumsum(), misses.cumsum()

        beats, beaten = 1 - (false - misses / 2) / others, (found - hits / 2) / members
        auc = hits @ beats / members
        by_auc = np.where(member, (beats[step] - auc) / members, (beaten[step] - auc) / others)

        precision = found / (found + false)
        average = hits @ precision / members
        # A sample also moves the precision at each member that it is not below.
        pull = hits / (found + false)
        up, down = (np.cumsum((pull * one)[::-1])[::-1] for one in (1 - precision, precision))
        by_average = np.where(member, (precision - average + up)[step], -down[step]) / members
        return {
            "auc": Score(float(auc), sample, weight * by_auc),
            "average_precision": Score(float(average), sample, weight * by_average),
        }


class Ranker:
    """Collects a `Ranking` from batches."""

    def __init__(self, count: int, columns: int) -> None:
        room = max(_MOST_CELLS, _CELLS_PER_SAMPLE * count) // columns
        self._whole = count <= room
        # Half of the room is for a class's highest scores, which decide its average precision.
        self._top = count if self._whole else max(room // 2, 1)
        self._drawn = np.random.default_rng(0).permutation(count) < self._top
        self._floor = np.full(columns, -np.inf)
        self._parts: list[Cells] = []
        self._added = 0

    def add(self, rows: slice, scores: Array, members: Array) -> None:
        """Both arrays are (sample, class)."""
        height = max(self._top // 4, 1)
        for start in range(0, len(scores), height):
            part = slice(start, start + height)
            self._add(rows.start + start, scores[part], members[part])

    def ranking(self) -> Ranking:
        cells = self._joined()
        order = np.argsort(cells.column, kind="stable")
        return Ranking(len(self._drawn), cells.take(order), self._floor)

    def _add(self, first: int, scores: Array, members: Array) -> None:
        drawn = self._drawn[first : first + len(scores), None]
        kept = members | drawn | (scores > self._floor)
        sample, column = (at.astype(np.int32) for at in np.nonzero(kept))
        self._parts.append(Cells(sample + np.int32(first), column, scores[kept], members[kept]))
        self._added += len(sample)
        if not self._whole and self._added > self._top * len(self._floor):
            self._raise_floor()

    def _raise_floor(self) -> None:
        cells, self._added = self._joined(), 0
        order = np.argsort(cells.column, kind="stable")
        sizes = np.bincount(cells.column, minlength=len(self._floor))
        for column, own in enumerate(np.split(order, sizes.cumsum()[:-1])):
            if len(others := cells.score[own][~cells.member[own]]) > self._top:
                self._floor[column] = max(self._floor[column], np.sort(others)[-self._top - 1])
        above = cells.score > self._floor[cells.column]
        self._parts = [cells.take(cells.member | self._drawn[cells.sample] | above)]

    def _joined(self) -> Cells:
        self._parts = [Cells(*map(np.concatenate, zip(*self._parts, strict=True)))]
        return self._parts[0]
