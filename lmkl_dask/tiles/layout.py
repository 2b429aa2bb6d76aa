"""A symmetric or triangular matrix is a map from (i, j), j <= i, to its tiles."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session

Tiles: TypeAlias = dict[tuple[int, int], Ref]

PANEL = 4
"""Products fused into one task. It bounds a task's inputs, and spreads the cost of its copy."""


def lower_pairs(count: int) -> Iterator[tuple[int, int]]:
    return ((i, j) for j in range(count) for i in range(j, count))


def side(tiles: Tiles) -> int:
    """Tiles along one side."""
    return max(tiles)[0] + 1


def keep_tiles(session: Session, graph: Graph, tiles: Tiles, stage: str | None = None) -> Tiles:
    return dict(zip(tiles, session.keep(graph, list(tiles.values()), stage), strict=True))


def fold(
    graph: Graph,
    step: Callable[..., Any],
    start: Ref,
    terms: Sequence[Any],
    last: Callable[..., Any] | None = None,
    *last_args: Any,
) -> Ref:
    """Chain `step(total, a panel of terms)`; the final panel goes to `last`, if one is given."""
    panels = [list(terms[at : at + PANEL]) for at in range(0, len(terms), PANEL)]
    final = panels.pop() if last and panels else []
    for panel in panels:
        start = graph.add(step, start, panel)
    return graph.add(last, start, final, *last_args) if last else start


def add_up(graph: Graph, parts: Sequence[Ref]) -> Ref:
    """A tree of sums."""
    level = list(parts)
    while len(level) > 1:
        width = 2 * PANEL
        level = [graph.add(_add, level[at : at + width]) for at in range(0, len(level), width)]
    return level[0]


def _add(parts: list[Any]) -> Any:
    return sum(parts[1:], parts[0])
