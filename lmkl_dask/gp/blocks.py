"""Samples in blocks on the workers, with the group and cluster that the user gave each."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.data.blocks import RowBlocks
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session


class Origin(NamedTuple):
    """Each sample's row in the user's data, and its group and cluster as a code, or -1."""

    rows: Array
    groups: Array
    clusters: Array

    @classmethod
    def unknown(cls, rows: Array) -> "Origin":
        return cls(rows, np.full(len(rows), -1), np.full(len(rows), -1))

    def take(self, entries: Array | slice) -> "Origin":
        return Origin(*(column[entries] for column in self))


class SampleBlocks(RowBlocks):
    """The rows that `origin` lists, in blocks of `size`."""

    def __init__(
        self, session: Session, views: Mapping[str, Any], size: int, origin: Origin
    ) -> None:
        super().__init__(session, views, size, origin.rows)
        self._origin = origin

    def samples(self, graph: Graph, number: int) -> tuple[list[Ref], Origin]:
        """A block's views and origin, as two arguments of a task."""
        return self.block(graph, number), self._origin.take(self.spans[number])
