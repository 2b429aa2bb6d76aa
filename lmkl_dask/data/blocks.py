"""Hands blocks of rows to tasks. Lazy views are read by the tasks themselves."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from lmkl_dask.arrays import Array, Rows, spans, stack_rows
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.recovery import retrying
from lmkl_dask.execution.session import Session

_BLOCKS_PER_CORE = 4


class RowBlocks:
    """The chosen rows of all views (by default every row), cut into blocks of `size`."""

    def __init__(
        self, session: Session, views: Mapping[str, Any], size: int, rows: Array | None = None
    ) -> None:
        self.session = session
        self._views = list(views.values())
        total = self._views[0].shape[0]
        self._rows = None if rows is None or np.array_equal(rows, np.arange(total)) else rows
        self.spans = spans(total if rows is None else len(rows), size)
        self._lazy = {
            index: self._lazy_blocks(view, size)
            for index, view in enumerate(self._views)
            if isinstance(view, da.Array)
        }

    def __len__(self) -> int:
        return len(self.spans)

    def _lazy_blocks(self, view: da.Array, size: int) -> tuple[dict[Any, Any], list[Any]]:
        chosen = view if self._rows is None else view[self._rows]
        (blocks,) = dask.optimize(chosen.rechunk((size, -1)))
        tasks = dict(blocks.__dask_graph__())
        return tasks, [row[0] for row in blocks.__dask_keys__()]

    def block(self, graph: Graph, number: int) -> list[Ref]:
        """One ref per view."""
        span = self.spans[number]
        rows = span if self._rows is None else self._rows[span]
        in_memory = [view[rows] for at, view in enumerate(self._views) if at not in self._lazy]
        shared = iter(self.session.share(in_memory))
        return [
            graph.adopt(self._lazy[at][0], self._lazy[at][1][number])
            if at in self._lazy
            else next(shared)
            for at in range(len(self._views))
        ]

    def waves(self, per_core: int = _BLOCKS_PER_CORE) -> list[range]:
        """Block numbers, a few per core at a time: what bounds the memory of a pass."""
        width = per_core * self.session.resources().cores
        return [range(span.start, span.stop) for span in spans(len(self), width)]

    def map(self, function: Any, *args: Any, stage: str) -> Iterator[Any]:
        """The results of `function(views of a block, *args)`, in order."""

        def compute(wave: range) -> list[Any]:
            graph = Graph()
            tasks = [graph.add(function, self.block(graph, number), *args) for number in wave]
            return self.session.compute(graph, tasks)

        with self.session.progress.stage(stage, len(self)) as advance:
            for wave in self.waves():
                yield from retrying(self.session, partial(compute, wave))
                advance(len(wave))


def block_size(views: Mapping[str, Any]) -> int:
    """Rows per block for a plain pass: at most 32 MB once they are float64."""
    width = sum(stored_width(view) for view in views.values())
    return int(np.clip(2 ** np.floor(np.log2(2**22 / width)), 16, 8192))


def stored_width(view: Any) -> float:
    """Numbers stored per row."""
    return max(1.5 * view.nnz / view.shape[0], 1) if hasattr(view, "nnz") else view.shape[1]


def gather_rows(session: Session, views: Mapping[str, Any], rows: Array) -> list[Rows]:
    """A bounded choice of rows, in the order given, on the driver. One array per view."""
    lazy = {name: view for name, view in views.items() if isinstance(view, da.Array)}
    found = {name: view[rows] for name, view in views.items() if name not in lazy}
    if lazy:
        order = np.argsort(rows)
        blocks = RowBlocks(session, lazy, block_size(lazy), rows[order])
        parts = list(blocks.map(list, stage="read"))
        for name, pieces in zip(lazy, zip(*parts, strict=True), strict=True):
            found[name] = stack_rows(pieces)[np.argsort(order)]
    return [found[name] for name in views]
