"""Orders the samples so that neighbours follow each other, and deals them out in panels.

A *region* is a run of that order, and a *panel* is some regions that one task works on.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lmkl_dask.arrays import Array, spans
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.kernel.covariance import (
    Covariance,
    PointKernel,
    Points,
    join_points,
    joined_in_order,
)

_ANCHORS = 256
_COMPONENTS = 32
_DRAWN_PER_REGION, _FEWEST_DRAWN = 32, 8192


class _Split(NamedTuple):
    """A tree of hyperplanes over `regions` regions. A leaf has no halves."""

    regions: int
    direction: Array
    threshold: float
    halves: tuple["_Split", ...] = ()


def neighbour_order(covariance: Covariance, points: Sequence[Ref], regions: int) -> Array:
    """By recursive two-means on kernel principal components. `points` are cut at the spans."""
    session, kernel, graph = covariance.session, covariance.shared_kernel, Graph()
    if regions == 1:
        return np.arange(len(covariance))
    drawn = covariance.data.draw(max(_DRAWN_PER_REGION * regions, _FEWEST_DRAWN))
    anchors = gather(graph, points, covariance.spans, drawn[:_ANCHORS])
    basis = graph.add(_principal_directions, kernel, anchors)
    places = session.keep(graph, [graph.add(_place, kernel, block, basis) for block in points])
    graph = Graph()
    parts = [
        graph.add(np.take, block, rows, 0)
        for block, rows in zip(places, _by_span(drawn, covariance.spans), strict=True)
    ]
    tree = graph.add(_grow, graph.add(np.concatenate, parts), regions)
    keys = session.compute(graph, [graph.add(_keys, tree, block) for block in places])
    # Ties go by content, so that the order of the rows does not matter.
    return np.lexsort((covariance.data.hashes, np.concatenate(keys)))


def gather(graph: Graph, blocks: Sequence[Ref], cuts: Sequence[slice], rows: Array) -> Ref:
    """The points at `rows`, in that order, of `blocks` that are cut at `cuts`."""
    wanted = zip(blocks, _by_span(rows, cuts), strict=True)
    parts = [graph.add(Points.take, block, own) for block, own in wanted if len(own)]
    return graph.add(joined_in_order, parts, rows.argsort().argsort())


def deal(session: Session, blocks: list[Ref], size: int, order: Array, panel: int) -> list[Ref]:
    """Move blocks of `size` points into panels in this `order`. It empties `blocks`."""
    graph, together = Graph(), max(panel // size, 1)
    # Blocks are joined first, or the pieces would be too many for the scheduler.
    joined = [graph.add(join_points, blocks[at]) for at in spans(len(blocks), together)]
    sources, cuts = session.keep(graph, joined), spans(len(order), together * size)
    blocks.clear()
    graph = Graph()
    panels = [gather(graph, sources, cuts, order[cut]) for cut in spans(len(order), panel)]
    return session.keep(graph, panels)


def _by_span(rows: Array, cuts: Sequence[slice]) -> list[Array]:
    rows = np.sort(rows)
    parts = np.split(rows, np.searchsorted(rows, [cut.start for cut in cuts[1:]]))
    return [part - cut.start for part, cut in zip(parts, cuts, strict=True)]


def _principal_directions(kernel: PointKernel, anchors: Points) -> tuple[Points, Array]:
    tile = kernel.tile(anchors, anchors).astype(np.float64)
    values, vectors = np.linalg.eigh(tile - tile.mean(0) - tile.mean(1)[:, None] + tile.mean())
    values, vectors = values[-_COMPONENTS:], vectors[:, -_COMPONENTS:]
    return anchors, vectors / np.sqrt(values.clip(1e-6 * max(values[-1], 1e-30)))


def _place(kernel: PointKernel, points: Points, basis: tuple[Points, Array]) -> Array:
    return (kernel.tile(points, basis[0]) @ basis[1]).astype(np.float32)


def _grow(places: Array, regions: int) -> _Split:
    centred = places - places.mean(axis=0)
    direction = np.linalg.eigh(centred.T.astype(float) @ centred)[1][:, -1]
    direction *= np.sign(direction[np.abs(direction).argmax()])
    if regions == 1 or len(places) < 4:
        return _Split(regions, direction, float(np.median(places @ direction)))
    lower = regions // 2
    count = int(np.clip(round(len(places) * lower / regions), 1, len(places) - 1))
    for _ in range(5):
        halves = np.split(places[np.argsort(places @ direction)], [count])
        direction = (halves[1].mean(axis=0) - halves[0].mean(axis=0)).astype(float)
    halves = np.split(places[np.argsort(places @ direction)], [count])
    threshold = float((halves[0][-1] + halves[1][0]) @ direction / 2)
    grown = _grow(halves[0], lower), _grow(halves[1], regions - lower)
    return _Split(regions, direction, threshold, grown)


def _keys(tree: _Split, places: Array) -> Array:
    """The number of each sample's leaf, and as a fraction its place along the leaf."""
    side = places @ tree.direction - tree.threshold
    if not tree.halves or not len(places):
        return 0.5 + np.arctan(side) / 4
    keys, (lower, upper) = np.empty(len(places)), tree.halves
    keys[side <= 0] = _keys(lower, places[side <= 0])
    keys[side > 0] = lower.regions + _keys(upper, places[side > 0])
    return keys
