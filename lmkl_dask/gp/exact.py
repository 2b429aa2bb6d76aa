"""The exact final solve. Each tile of K is made from the features when the factor needs it."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from upath import UPath

from lmkl_dask.arrays import Array, spans
from lmkl_dask.errors import NumericalWarning
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.gp.localized_kernel import LocalizedKernel, Points, join_points, locate
from lmkl_dask.gp.posterior import Posterior
from lmkl_dask.gp.problem import Problem
from lmkl_dask.storage.state import digest
from lmkl_dask.tiles.blas import NotPositiveDefiniteError
from lmkl_dask.tiles.cholesky import cholesky
from lmkl_dask.tiles.factor_store import (
    DamagedTileError,
    carry_over,
    checkpoint,
    create_factor,
    read_tiles,
    usable_tiles,
)
from lmkl_dask.tiles.jitter import add_to_diagonal, with_jitter
from lmkl_dask.tiles.layout import Tiles, add_up, keep_tiles, lower_pairs
from lmkl_dask.tiles.solve import solve

RESIDUAL_LIMIT = 2e-3
"""Of the targets' size. The residual Y - K a is the error of the means at the training samples."""
_CHECKED_ROWS = 128


def solve_exact(
    problem: Problem,
    kernel: LocalizedKernel,
    precisions: Sequence[str],
    store: UPath | None,
    earlier: UPath | None,
) -> Posterior:
    """In the first of `precisions` that passes the residual check.

    Finished tiles go to `store`. Those of the factor at `earlier` are used where they are the same.
    """
    for precision in precisions[:-1]:
        try:
            posterior = _Solver(problem, kernel, precision, store, earlier).solve(0.0)
            if posterior.residual <= RESIDUAL_LIMIT:
                return posterior
        except NotPositiveDefiniteError:
            pass
        problem.session.progress.say(f"{precision} is too coarse for this matrix")
    posterior, _ = with_jitter(_Solver(problem, kernel, precisions[-1], store, earlier).solve)
    if posterior.residual > RESIDUAL_LIMIT:
        text = f"The {precisions[-1]} solve has a relative residual of {posterior.residual:.1e}."
        warnings.warn(f"{text} Raise noise, or use float64.", NumericalWarning, stacklevel=2)
    return posterior


def locate_all(problem: Problem, kernel: Ref, precision: str) -> tuple[list[Ref], Points]:
    """All training samples, in blocks on the workers and joined on the driver."""
    blocks, located = problem.blocks(problem.plan.tile_size), []
    with problem.session.progress.stage("weigh", len(blocks)) as advance:
        for wave in blocks.waves():
            graph = Graph()
            tasks = [graph.add(locate, kernel, blocks.block(graph, at), precision) for at in wave]
            located += problem.session.keep(graph, tasks)
            advance(len(wave))
    return located, join_points(problem.session.fetch(located))


def covariance_tiles(
    graph: Graph, kernel: Ref, points: Sequence[Ref], noise: Sequence[Any], jitter: float
) -> Tiles:
    """K with its noise. A task that nothing needs is never run."""
    return {
        (i, j): graph.add(_covariance, kernel, points[i], points[j], noise[i], jitter)
        if i == j
        else graph.add(_covariance, kernel, points[i], points[j])
        for i, j in lower_pairs(len(points))
    }


def _covariance(
    kernel: LocalizedKernel, rows: Points, cols: Points, noise: Any = None, jitter: float = 0.0
) -> Array:
    tile = kernel.tile(rows, cols)
    return tile if noise is None else add_to_diagonal(tile, noise, jitter)


class _Solver:
    def __init__(
        self,
        problem: Problem,
        kernel: LocalizedKernel,
        precision: str,
        store: UPath | None,
        earlier: UPath | None,
    ) -> None:
        self._problem, self._session, self._kernel = problem, problem.session, kernel
        self._precision, self._store, self._earlier = precision, store, earlier
        (self._shared,) = self._session.share([kernel])
        self._points, self._basis = locate_all(problem, self._shared, precision)
        self._observed = problem.targets.observed(problem.data, slice(None))
        self._noise = self._basis.noise / self._observed.weights
        self._spans = spans(len(self._noise), problem.plan.tile_size)

    def solve(self, jitter: float) -> Posterior:
        fingerprints = self._fingerprints(jitter) if self._store or self._earlier else []
        damaged: set[tuple[int, int]] = set()
        while True:
            try:
                factor = self._factorize(jitter, fingerprints, damaged)
                break
            except DamagedTileError as error:
                damaged.add(error.args[1])
        graph = Graph()
        solved = solve(graph, factor, self._share(self._observed.y))
        coefficients = np.concatenate(self._session.compute(graph, solved))
        size = self._problem.plan.tile_size
        posterior = Posterior(self._kernel, self._basis, coefficients, size, jitter)
        posterior.site_noise, posterior.fingerprints = self._noise[:, None], fingerprints
        if self._precision == "float32":
            posterior.residual = self._residual(posterior.coefficients)
        return posterior

    def _factorize(self, jitter: float, fingerprints: list[str], damaged: set[Any]) -> Tiles:
        graph, store = Graph(), None
        if self._store:
            shape = (len(self._noise), self._problem.plan.tile_size, self._precision)
            store = create_factor(self._store, fingerprints, *shape)
            self._session.require_access(self._store)

        def finish(tile: Ref, i: int, j: int) -> Ref:
            return graph.add(checkpoint, tile, store, i, j) if store else tile

        known: Tiles = {}
        if self._earlier:
            reused = usable_tiles(self._earlier, fingerprints) - damaged
            known = read_tiles(graph, self._earlier, reused)
        if self._store:
            for at, tile in known.items():
                known[at] = graph.add(carry_over, tile, store, *at, self._earlier)
            known |= read_tiles(
                graph, self._store, usable_tiles(self._store, fingerprints) - damaged
            )
        if known:
            self._session.progress.say(f"{len(known)} tiles of the factor are already made")
        noise = self._share(self._noise)
        matrix = covariance_tiles(graph, self._shared, self._points, noise, jitter)
        return keep_tiles(self._session, graph, cholesky(graph, matrix, known, finish), "factorize")

    def _fingerprints(self, jitter: float) -> list[str]:
        data, size = self._problem.data, self._problem.plan.tile_size
        chain = [digest([self._kernel, self._precision, jitter, size])]
        for span in self._spans:
            columns = (data.hashes, data.groups, data.clusters, self._observed.weights)
            chain.append(digest([chain[-1], *(column[span] for column in columns)]))
        return chain[1:]

    def _residual(self, coefficients: Array) -> float:
        """On evenly spaced rows, with the kernel in float64."""
        rows = np.unique(np.linspace(0, len(coefficients) - 1, _CHECKED_ROWS).astype(int))
        graph, (sample,) = Graph(), self._session.share([self._basis.take(rows)])
        parts = [
            graph.add(_wide_product, self._shared, sample, *pair)
            for pair in zip(self._points, self._share(coefficients), strict=True)
        ]
        (fitted,) = self._session.compute(graph, [add_up(graph, parts)])
        y = self._observed.y
        error = y[rows] - fitted - self._noise[rows, None] * coefficients[rows]
        return float(np.sqrt(np.mean(error**2) / max(np.mean(y**2), 1e-300)))

    def _share(self, array: Array) -> list[Ref]:
        return self._session.share([array[span] for span in self._spans])


def _wide_product(kernel: LocalizedKernel, rows: Points, cols: Points, block: Array) -> Array:
    return kernel.tile(rows.astype(np.float64), cols.astype(np.float64)) @ block
