"""Latent variances, by triangular solves: k** - |L⁻¹ k*|², plus the landmarks' own uncertainty."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from lmkl_dask.arrays import Array, spans
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.kernel.covariance import PointKernel, Points, covariance_tiles, kernel_tile
from lmkl_dask.gp.solvers.projection import LEAST_JITTER, Wave, landmark_root, summarize
from lmkl_dask.tiles.cholesky import cholesky
from lmkl_dask.tiles.jitter import with_jitter
from lmkl_dask.tiles.layout import Tiles, add_up, keep_tiles
from lmkl_dask.tiles.solve import solve_rows

LANDMARKS = 2048


class VarianceSource(Protocol):
    """What prediction asks of a posterior's variances. `source` is told to the user."""

    @property
    def source(self) -> str: ...

    def of_function(self, graph: Graph, points: Ref) -> Ref: ...


@dataclass(frozen=True)
class Variances:
    """Factors on the workers, from which tasks take the variances of blocks of points.

    `roots` gives the factor L on the `basis`: one for all columns of Y, or one for each. With
    landmarks, L has no noise, and `inner` is the factor of I + ΦᵀΦ.
    """

    kernel: Ref
    basis: list[Ref]
    precision: str
    roots: Callable[[Graph], Sequence[Tiles]]
    inner: Tiles | None = None

    @property
    def source(self) -> str:
        return "landmarks" if self.inner else "exact"

    def of_function(self, graph: Graph, points: Ref) -> Ref:
        """The variance of the latent function, as (sample, 1) or (sample, column)."""
        points = graph.add(Points.astype, points, self.precision)
        explained = []
        for whitened in self._whitened(graph, points):
            parts = [graph.add(_squares, tile, 1.0) for tile in whitened]
            explained.append(add_up(graph, parts + self._uncertain(graph, whitened)))
        return graph.add(_remaining, self.kernel, points, explained)

    def _whitened(self, graph: Graph, points: Ref) -> list[list[Ref]]:
        row = [graph.add(kernel_tile, self.kernel, points, block) for block in self.basis]
        return [solve_rows(graph, root, row) for root in self.roots(graph)]

    def _uncertain(self, graph: Graph, whitened: list[Ref]) -> list[Ref]:
        inner = solve_rows(graph, self.inner, whitened) if self.inner else []
        return [graph.add(_squares, tile, -1.0) for tile in inner]


@dataclass(frozen=True)
class ByColumn:
    """Column c of Y takes its variances from `sources[of_columns[c]]`."""

    sources: Sequence[VarianceSource]
    of_columns: Array

    @property
    def source(self) -> str:
        return max((one.source for one in self.sources), key=lambda name: name != "exact")

    def of_function(self, graph: Graph, points: Ref) -> Ref:
        each = graph.add(np.hstack, [one.of_function(graph, points) for one in self.sources])
        return graph.add(np.take, each, self.of_columns, 1)


def factor_bytes(count: int, tile_size: int) -> int:
    """Of the lower tiles of a factor in float64."""
    return 4 * count * (count + min(tile_size, count))


def share_points(session: Session, points: Points, size: int) -> list[Ref]:
    return [
        session.share([points.take(cut).with_norms()])[0] for cut in spans(len(points.gates), size)
    ]


def exact_variances(
    session: Session, kernel: Ref, basis: Points, noises: Sequence[Array], size: int, jitter: float
) -> Variances:
    """Factorize K again in float64, once for each of `noises`."""
    wide = basis.take(slice(None)).astype(np.float64)
    roots = []
    for noise in noises:
        blocks = share_points(session, wide._replace(noise=noise), size)

        def attempt(amount: float, blocks: list[Ref] = blocks) -> Tiles:
            graph = Graph()
            matrix = covariance_tiles(graph, kernel, blocks, amount)
            return keep_tiles(session, graph, cholesky(graph, matrix))

        roots.append(with_jitter(attempt, jitter)[0])
    return Variances(kernel, blocks, "float64", lambda _: roots)


def landmark_variances(session: Session, kernel: Ref, basis: Points, size: int) -> Variances:
    """Approximate the variances of an exact posterior from evenly spaced landmarks of its basis."""
    count = len(basis.gates)
    precision = str(basis.features[0].dtype)
    chosen = basis.take(np.linspace(0, count - 1, LANDMARKS).astype(int))
    landmarks = share_points(session, chosen, size)
    cuts = spans(count, LANDMARKS)
    root, _ = landmark_root(session, kernel, landmarks, LEAST_JITTER[precision], precision)

    def wave(numbers: slice) -> Wave:
        blocks = [basis.take(cut) for cut in cuts[numbers]]
        return lambda _: [(*session.share([one]), np.ones((len(one.noise), 1))) for one in blocks]

    waves = [wave(numbers) for numbers in spans(len(cuts), 2 * session.resources().cores)]
    inner, _ = summarize(session, kernel, landmarks, root, waves)
    return Variances(kernel, landmarks, precision, lambda _: [root], inner)


def _squares(tile: Array, sign: float) -> Array:
    return sign * np.einsum("ij,ij->i", tile, tile, dtype=np.float64)[:, None]


def _remaining(kernel: PointKernel, points: Points, explained: list[Array]) -> Array:
    return np.maximum(kernel.diagonal(points)[:, None] - np.hstack(explained), 0)
