"""Orders the samples so that neighbours follow each other, and deals them out in panels.

A *region* is a run of that order, and a *panel* is some regions that one task works on.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from lmkl_dask.arrays import Array, spans, squared_norms
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.kernel.covariance import (
    Covariance,
    PointKernel,
    Points,
    join_points,
    joined_in_order,
)

ANCHORS = 256
_COMPONENTS = 64
_DRAWN_PER_REGION, _FEWEST_DRAWN = 64, 8192
_ROUNDS, _BIDS = 10, 15
"""Of k-means, and of the prices in each."""
MOST_SOURCES = 64
"""The most blocks to deal from, since each gives every panel a piece."""
_CHOICES = 4
"""The regions that a sample bids for."""


class _Regions(NamedTuple):
    """A sample prefers the region with the largest place · centre - price."""

    origin: Array
    centres: Array
    prices: Array


def neighbour_order(covariance: Covariance, points: Sequence[Ref], size: int) -> Array:
    """Order the samples so that each run of `size` is a cluster of neighbours.

    The clusters are of k-means on the kernel's principal components. `points` are cut at the
    covariance's spans.
    """
    session = covariance.session
    kernel = covariance.shared_kernel
    graph = Graph()
    sizes = np.array([cut.stop - cut.start for cut in spans(len(covariance), size)])
    if len(sizes) == 1:
        return np.arange(len(covariance))
    drawn = covariance.data.draw(max(_DRAWN_PER_REGION * len(sizes), _FEWEST_DRAWN))
    anchors = gather(graph, points, covariance.spans, drawn[:ANCHORS])
    basis = graph.add(_principal_directions, kernel, anchors)
    places = session.keep(graph, [graph.add(_place, kernel, block, basis) for block in points])
    graph = Graph()
    parts = [
        graph.add(np.take, block, rows, 0)
        for block, rows in zip(places, _by_span(drawn, covariance.spans), strict=True)
    ]
    in_drawn_order = graph.add(
        np.take, graph.add(np.concatenate, parts), drawn.argsort().argsort(), 0
    )
    regions = graph.add(_balanced_k_means, in_drawn_order, sizes)
    bids = session.compute(graph, [graph.add(_bids, regions, block) for block in places])
    # Ties go by content, so that the order of the rows does not matter.
    by_content = np.argsort(covariance.data.hashes)
    choices, values = (np.concatenate(field)[by_content] for field in zip(*bids, strict=True))
    return by_content[_auction(choices, values, sizes)[0]]


def gather(graph: Graph, blocks: Sequence[Ref], cuts: Sequence[slice], rows: Array) -> Ref:
    """The points at `rows`, in that order, of `blocks` that are cut at `cuts`."""
    wanted = zip(blocks, _by_span(rows, cuts), strict=True)
    parts = [graph.add(Points.take, block, own) for block, own in wanted if len(own)]
    return graph.add(joined_in_order, parts, rows.argsort().argsort())


def deal(session: Session, blocks: list[Ref], size: int, order: Array, panel: int) -> list[Ref]:
    """Move blocks of `size` points into panels in this `order`. It empties `blocks`."""
    graph = Graph()
    together = max(panel // size, math.ceil(len(blocks) / MOST_SOURCES))
    # Blocks are joined first, or the pieces would be too many for the scheduler.
    joined = [graph.add(join_points, blocks[at]) for at in spans(len(blocks), together)]
    sources = session.keep(graph, joined)
    cuts = spans(len(order), together * size)
    blocks.clear()
    session.release_memory()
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


def _balanced_k_means(places: Array, sizes: Array) -> _Regions:
    """Cluster the places into regions of about these relative `sizes`, starting from halvings."""
    origin = places.mean(axis=0)
    ends = np.round(np.cumsum(sizes) * len(places) / sizes.sum()).astype(int)
    shares = np.diff(ends, prepend=0)
    directions = _directions(places, origin)
    order = _halved(directions, shares)
    prices = np.zeros(len(sizes))
    for _ in range(_ROUNDS):
        sums = [part.sum(axis=0) for part in np.split(directions[order], ends[:-1])]
        regions = _Regions(
            origin, np.array(sums) / shares.clip(1)[:, None].astype(np.float32), prices
        )
        order, raised = _auction(*_bids(regions, places), shares)
        prices = prices + raised
    return regions._replace(prices=prices)


def _directions(places: Array, origin: Array) -> Array:
    """Unit vectors from the origin, at which samples far from all others would else gather."""
    return normalize(places - origin)


def _halved(places: Array, sizes: Array) -> Array:
    """An order by recursive two-means, in which the regions have these `sizes`."""
    lower, upper = np.split(sizes, [len(sizes) // 2])
    if not (lower.sum() and upper.sum()):
        return np.arange(len(places))
    centred = places - places.mean(axis=0)
    direction = np.linalg.eigh(centred.T.astype(float) @ centred)[1][:, -1]
    direction *= np.sign(direction[np.abs(direction).argmax()])
    for _ in range(5):
        first, second = np.split(np.argsort(places @ direction), [lower.sum()])
        direction = places[second].mean(axis=0) - places[first].mean(axis=0)
    return np.append(first[_halved(places[first], lower)], second[_halved(places[second], upper)])


def _bids(regions: _Regions, places: Array) -> tuple[Array, Array]:
    """As (sample, choice): each sample's best regions, and what they are worth to it."""
    values = _directions(places, regions.origin) @ regions.centres.T
    values -= squared_norms(regions.centres) / 2 + regions.prices
    count = min(_CHOICES, len(regions.centres))
    choices = np.argpartition(values, -count, axis=1)[:, -count:].astype(np.int32)
    return choices, np.take_along_axis(values, choices, axis=1)


def _auction(choices: Array, values: Array, sizes: Array) -> tuple[Array, Array]:
    """The samples in the order of their regions, and the prices that nearly give these `sizes`.

    A region that still has too many gives those that care least to the regions that have too few.
    """
    prices = np.zeros(len(sizes), values.dtype)
    step = np.ptp(values, axis=1).mean() / 5
    for _ in range(_BIDS):
        offers = values - prices[choices]
        won = choices[np.arange(len(choices)), offers.argmax(axis=1)]
        counts = np.bincount(won, minlength=len(sizes))
        prices += step * (counts - sizes) / (counts + sizes).clip(1) * 2
    second, best = np.sort(offers, axis=1)[:, -2:].T
    order = np.lexsort((second - best, won))
    ranks = np.arange(len(order)) - (np.cumsum(counts) - counts)[won[order]]
    won[order[ranks >= sizes[won[order]]]] = np.arange(len(sizes)).repeat((sizes - counts).clip(0))
    return np.argsort(won, kind="stable"), prices
