"""The matrix K + noise of the training samples, as a solver sees it: tiles, products, diagonal."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from lmkl_dask.arrays import Array, Rows, spans, stack_rows, with_norms
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.blocks import RowCodes
from lmkl_dask.gp.kernel.mixture import TermTiles
from lmkl_dask.gp.training_set import TrainingSet
from lmkl_dask.storage.schema import digest
from lmkl_dask.tiles.jitter import add_to_diagonal
from lmkl_dask.tiles.layout import Tiles, add_up, lower_pairs


class Points(NamedTuple):
    """Samples as a kernel takes them, and the noise variance of each."""

    features: list[Rows]
    gates: Array
    noise: Array

    def take(self, rows: Array | slice) -> "Points":
        return Points([part[rows] for part in self.features], self.gates[rows], self.noise[rows])

    def astype(self, dtype: Any) -> "Points":
        return self._replace(features=[part.astype(dtype, copy=False) for part in self.features])

    def with_norms(self) -> "Points":
        """For points that many others will be compared with."""
        return self._replace(features=[with_norms(part) for part in self.features])


def join_points(parts: Sequence[Points]) -> Points:
    features, gates, noise = zip(*parts, strict=True)
    stacked = [stack_rows(layer) for layer in zip(*features, strict=True)]
    return Points(stacked, np.concatenate(gates), np.concatenate(noise))


def fetch_points(session: Session, blocks: Sequence[Ref]) -> Points:
    """One block at a time: a worker that spills has no room to send all of its blocks at once."""
    return join_points([session.fetch([block])[0] for block in blocks])


def joined_in_order(parts: Sequence[Points], order: Array) -> Points:
    return join_points(parts).take(order)


class PointKernel(Protocol):
    """All that solvers and posteriors know of a kernel."""

    def embed(self, views: Sequence[Rows], codes: RowCodes, dtype: Any) -> Points: ...

    def tile(self, rows: Points, cols: Points) -> Array: ...

    def terms(self, rows: Points, cols: Points, block: Array) -> Array: ...

    def term_tiles(self, rows: Points, cols: Points) -> TermTiles: ...

    def diagonal(self, points: Points) -> Array: ...


class Covariance:
    """K + noise over `data`, cut at `spans`. Nothing is computed until it is asked for.

    A sample's noise is divided by its weight, which is counted in `weight_unit`s. The `points` of
    the samples are made from their views, unless they are given.
    """

    def __init__(
        self,
        session: Session,
        kernel: PointKernel,
        data: TrainingSet,
        tile_size: int,
        weight_unit: float = 1.0,
        points: Points | None = None,
    ) -> None:
        self.session = session
        self.kernel = kernel
        self.data = data
        self.tile_size = tile_size
        self.spans = spans(len(data), tile_size)
        self._weights = data.weights / weight_unit
        self._given = points
        (self.shared_kernel,) = session.share([kernel])
        self._kept: dict[str, list[Ref]] = {}

    def __len__(self) -> int:
        return len(self.data)

    def with_noise(self, factor: float) -> Self:
        """The same matrix with `factor` times the noise."""
        if factor == 1:
            return self
        other = copy(self)
        other._weights = self._weights / factor
        other._kept = {}
        return other

    def embedder(
        self, size: int, precision: str, entries: Array | slice = slice(None)
    ) -> Callable[[Graph, int], Ref]:
        """A function that adds the points of one block of these samples to a graph."""
        chosen = np.arange(len(self))[entries]
        given = self._given
        cuts = spans(len(chosen), size)
        if given is None:
            blocks = self.data.blocks(self.session, size, entries)

        def embed(graph: Graph, number: int) -> Ref:
            own = chosen[cuts[number]]
            if given is None:
                views, codes = blocks.samples(graph, number)
                points = graph.add(_embed, self.shared_kernel, views, codes, precision)
            else:
                (points,) = self.session.share([given.take(own).astype(precision)])
            return graph.add(_weighed, points, self._weights[own])

        return embed

    def gathered(self, graph: Graph, entries: Array, precision: str) -> Ref:
        """The points of some samples as one block, in the order of `entries`."""
        embed = self.embedder(self.tile_size, precision, np.sort(entries))
        blocks = [embed(graph, at) for at in range(len(spans(len(entries), self.tile_size)))]
        return graph.add(joined_in_order, blocks, entries.argsort().argsort())

    def points(self, precision: str = "float64") -> list[Ref]:
        """The points of all samples, one block for each span, kept on the workers."""
        if precision not in self._kept:
            self._kept = {}
            kept = []
            embed = self.embedder(self.tile_size, precision)
            numbers = range(len(self.spans))
            with self.session.progress.stage("weigh", len(numbers)) as advance:
                for wave in spans(len(numbers), 4 * self.session.resources().cores):
                    graph = Graph()
                    kept += self.session.keep(graph, [embed(graph, at) for at in numbers[wave]])
                    advance(len(numbers[wave]))
            self._kept[precision] = kept
        return self._kept[precision]

    def forget_points(self) -> None:
        """Let the workers free them."""
        self._kept = {}

    def basis(self, precision: str = "float64") -> Points:
        """The points of all samples, on the driver."""
        return fetch_points(self.session, self.points(precision))

    def tiles(self, graph: Graph, precision: str = "float64", jitter: float = 0.0) -> Tiles:
        """The lower tiles, as tasks of `graph`. A task that nothing needs is never run."""
        return covariance_tiles(graph, self.shared_kernel, self.points(precision), jitter)

    def matmul(self, block: Array, rows: Points | None = None, precision: str = "float64") -> Array:
        """(K + noise) @ block, or k(rows, samples) @ block for some other points, in float64."""
        graph = Graph()
        points = self.points(precision)
        pairs = list(zip(points, self.share(block), strict=True))
        products = [
            add_up(graph, [graph.add(_product, self.shared_kernel, left, *pair) for pair in pairs])
            for left in (points if rows is None else self.session.share([rows]))
        ]
        product = np.concatenate(self.session.compute(graph, products))
        return product + self.noise(precision)[:, None] * block if rows is None else product

    def diagonal(self, precision: str = "float64") -> Array:
        """The diagonal, with the noise."""
        return self._map(_diagonal, precision) + self.noise(precision)

    def noise(self, precision: str = "float64") -> Array:
        return self._map(_noise, precision)

    def share(self, array: Array) -> list[Ref]:
        """Hand an array with one row for each sample to the workers, cut at `spans`."""
        return self.session.share([array[span] for span in self.spans])

    def fingerprints(self, *settings: Any) -> list[str]:
        """For each row of tiles, a fingerprint of `settings` and of the matrix up to that row."""
        columns = (self.data.hashes, self.data.groups, self.data.clusters, self._weights)
        chain = [digest([self.kernel, self.tile_size, *settings])]
        for span in self.spans:
            chain.append(digest([chain[-1], *(column[span] for column in columns)]))
        return chain[1:]

    def _map(self, function: Callable[[PointKernel, Points], Array], precision: str) -> Array:
        graph = Graph()
        tasks = [graph.add(function, self.shared_kernel, one) for one in self.points(precision)]
        return np.concatenate(self.session.compute(graph, tasks))


def covariance_tiles(
    graph: Graph, kernel: Ref, points: Sequence[Ref], jitter: float, noisy: bool = True
) -> Tiles:
    """The lower tiles of the kernel among blocks of points, by default with their noise."""
    return {
        (i, j): graph.add(_diagonal_tile, kernel, points[i], noisy, jitter)
        if i == j
        else graph.add(kernel_tile, kernel, points[i], points[j])
        for i, j in lower_pairs(len(points))
    }


def kernel_tile(kernel: PointKernel, rows: Points, cols: Points) -> Array:
    return kernel.tile(rows, cols)


def _diagonal_tile(kernel: PointKernel, points: Points, noisy: bool, jitter: float) -> Array:
    return add_to_diagonal(kernel.tile(points, points), points.noise * noisy, jitter)


def _embed(kernel: PointKernel, views: Sequence[Rows], codes: RowCodes, dtype: Any) -> Points:
    return kernel.embed(views, codes, dtype)


def _weighed(points: Points, weights: Array) -> Points:
    return points._replace(noise=points.noise / weights)


def _product(kernel: PointKernel, rows: Points, cols: Points, block: Array) -> Array:
    return kernel.tile(rows.astype(np.float64), cols.astype(np.float64)) @ block


def _diagonal(kernel: PointKernel, points: Points) -> Array:
    return kernel.diagonal(points)


def _noise(kernel: PointKernel, points: Points) -> Array:
    return points.noise
