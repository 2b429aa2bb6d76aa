"""Samples in blocks on the workers, with the group and cluster that the user gave each."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.data.blocks import RowBlocks
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session


class RowCodes(NamedTuple):
    """Each sample's row in the user's data, and its group and cluster as a code, or -1."""

    rows: Array
    groups: Array
    clusters: Array

    @classmethod
    def new(cls, clusters: Array) -> "RowCodes":
        """Of new samples, which are in no training group."""
        return cls(np.arange(len(clusters)), np.full(len(clusters), -1), clusters)

    def take(self, entries: Array | slice) -> "RowCodes":
        return RowCodes(*(column[entries] for column in self))


class SampleBlocks(RowBlocks):
    """The rows that `codes` lists, in blocks of `size`."""

    def __init__(
        self, session: Session, views: Mapping[str, Any], size: int, codes: RowCodes
    ) -> None:
        super().__init__(session, views, size, codes.rows)
        self._codes = codes

    def samples(self, graph: Graph, number: int) -> tuple[list[Ref], RowCodes]:
        """A block's views and codes, as two arguments of a task."""
        return self.block(graph, number), self._codes.take(self.spans[number])
