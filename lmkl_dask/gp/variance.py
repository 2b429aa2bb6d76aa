"""Latent variances, by triangular solves: k** - |L⁻¹ k*|², plus the landmarks' own uncertainty."""

import numpy as np
from upath import UPath

from lmkl_dask.arrays import Array, spans
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.exact import covariance_tiles
from lmkl_dask.gp.landmarks import LEAST_JITTER, Wave, landmark_root, summarize
from lmkl_dask.gp.localized_kernel import LocalizedKernel, Points, kernel_tile
from lmkl_dask.gp.posterior import Posterior
from lmkl_dask.storage.paths import resolve_path
from lmkl_dask.tiles.cholesky import cholesky
from lmkl_dask.tiles.factor_store import read_tiles, usable_tiles
from lmkl_dask.tiles.jitter import with_jitter
from lmkl_dask.tiles.layout import Tiles, add_up, keep_tiles, lower_pairs
from lmkl_dask.tiles.solve import solve_rows

EXACT_UP_TO = 8192
"""Up to here the factor is made again when it is needed, which takes seconds and stores nothing."""
_LANDMARKS = 2048


class Variances:
    """Gets the factors ready once, for any number of blocks. `source` is "exact" or "landmarks"."""

    def __init__(self, session: Session, posterior: Posterior, kernel: Ref, remake: bool) -> None:
        self._session, self._posterior, self._kernel = session, posterior, kernel
        self._precision = posterior.precision
        self._stored: UPath | None = None
        self._roots: list[Tiles] = []
        self._inner: Tiles | None = None
        self.source = "exact"
        count, noise = len(posterior.gates), posterior.site_noise
        path = resolve_path(posterior.factor_path) if posterior.factor_path else None
        whole = set(lower_pairs(len(posterior.fingerprints)))
        if noise is None:
            self._from_summary()
        elif path and usable_tiles(path, posterior.fingerprints) == whole:
            session.require_access(path)
            self._basis, self._stored = self._share(posterior.basis), path
        elif count <= (EXACT_UP_TO if remake or noise.shape[1] > 1 else _LANDMARKS):
            self._precision = "float64"
            self._basis = self._share(posterior.basis.astype(np.float64))
            self._roots = [self._remade(column) for column in noise.T]
        else:
            self._from_new_landmarks(noise[:, 0])

    def task(self, graph: Graph, points: Ref) -> Ref:
        """(sample, 1), or (sample, class) where each class has its own factor."""
        points = graph.add(Points.astype, points, self._precision)
        row = [graph.add(kernel_tile, self._kernel, points, block) for block in self._basis]
        explained = []
        for root in self._roots or [self._read(graph)]:
            whitened = solve_rows(graph, root, row)
            parts = [graph.add(_squares, tile, 1.0) for tile in whitened]
            if self._inner:
                inner = solve_rows(graph, self._inner, whitened)
                parts += [graph.add(_squares, tile, -1.0) for tile in inner]
            explained.append(add_up(graph, parts))
        return graph.add(_remaining, self._kernel, points, explained)

    def _read(self, graph: Graph) -> Tiles:
        assert self._stored is not None
        return read_tiles(graph, self._stored, lower_pairs(len(self._basis)))

    def _remade(self, noise: Array) -> Tiles:
        blocks = [noise[span] for span in spans(len(noise), self._posterior.tile_size)]

        def attempt(jitter: float) -> Tiles:
            graph = Graph()
            matrix = covariance_tiles(graph, self._kernel, self._basis, blocks, jitter)
            return keep_tiles(self._session, graph, cholesky(graph, matrix))

        return with_jitter(attempt, self._posterior.jitter)[0]

    def _use_landmarks(self, landmarks: Points, jitter: float) -> None:
        self.source, self._basis = "landmarks", self._share(landmarks)
        root, _ = with_jitter(
            lambda amount: landmark_root(
                self._session, self._kernel, self._basis, amount, self._precision
            ),
            jitter,
        )
        self._roots = [root]

    def _from_summary(self) -> None:
        self._use_landmarks(self._posterior.basis, self._posterior.jitter)
        tiles = self._posterior.landmark_factor or {}
        self._inner = dict(zip(tiles, self._session.share(list(tiles.values())), strict=True))

    def _from_new_landmarks(self, noise: Array) -> None:
        basis = self._posterior.basis._replace(noise=noise)
        chosen = np.linspace(0, len(noise) - 1, _LANDMARKS).astype(int)
        self._use_landmarks(basis.take(chosen), LEAST_JITTER[self._precision])
        cuts = spans(len(noise), _LANDMARKS)

        def wave(numbers: slice) -> Wave:
            blocks = [basis.take(cut) for cut in cuts[numbers]]
            return lambda _: [
                (*self._session.share([block]), np.ones((len(block.noise), 2))) for block in blocks
            ]

        waves = [wave(numbers) for numbers in spans(len(cuts), 2 * self._session.resources().cores)]
        self._inner, _ = summarize(self._session, self._kernel, self._basis, self._roots[0], waves)

    def _share(self, points: Points) -> list[Ref]:
        cuts = spans(len(points.gates), self._posterior.tile_size)
        return self._session.share([points.take(cut) for cut in cuts])


def _squares(tile: Array, sign: float) -> Array:
    return sign * np.einsum("ij,ij->i", tile, tile, dtype=np.float64)


def _remaining(kernel: LocalizedKernel, points: Points, explained: list[Array]) -> Array:
    return np.maximum(kernel.diagonal(points)[:, None] - np.column_stack(explained), 0)
