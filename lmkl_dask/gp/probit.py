"""The probit likelihood Φ(y f / σ), each class against the rest, by parallel EP on the tiles.

With Gaussian sites, a sample's cavity is its leave-one-out prediction, so one inverse per sweep
gives all cavities. The kernel and σ are those that the Gaussian objective learned.
"""

import warnings

import numpy as np
from scipy.special import log_ndtr
from sklearn.exceptions import ConvergenceWarning

from lmkl_dask.arrays import Array, spans
from lmkl_dask.execution.graph import Graph
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.exact import covariance_tiles, locate_all
from lmkl_dask.gp.localized_kernel import LocalizedKernel
from lmkl_dask.gp.posterior import Posterior
from lmkl_dask.gp.problem import Problem
from lmkl_dask.tiles.cholesky import cholesky
from lmkl_dask.tiles.inverse import inverse
from lmkl_dask.tiles.jitter import add_to_diagonal
from lmkl_dask.tiles.layout import Tiles, keep_tiles
from lmkl_dask.tiles.solve import solve

_SWEEPS = 100
_DAMPING = 0.6
_TOLERANCE = 1e-3
_LEAST_PRECISION = 1e-5
_JITTER = 1e-8


def solve_probit(problem: Problem, kernel: LocalizedKernel) -> Posterior:
    session, graph = problem.session, Graph()
    (shared,) = session.share([kernel])
    points, basis = locate_all(problem, shared, "float64")
    zeros = [0.0] * len(points)
    matrix = keep_tiles(session, graph, covariance_tiles(graph, shared, points, zeros, _JITTER))
    observed = problem.targets.observed(problem.data, slice(None))
    signs = np.where(observed.values == observed.values.max(axis=1, keepdims=True), 1.0, -1.0)
    cuts, noise = spans(len(signs), problem.plan.tile_size), basis.noise / observed.weights
    two = signs.shape[1] == 2
    results = []
    with session.progress.stage("probit", signs.shape[1] - two) as advance:
        for column in signs.T[two:]:
            results.append(_propagate(session, matrix, cuts, column, noise))
            advance()
    coefficients, site_noise = map(np.column_stack, zip(*results, strict=True))
    if two:
        coefficients = coefficients * [-1, 1]
    posterior = Posterior(kernel, basis, coefficients, problem.plan.tile_size, _JITTER)
    posterior.site_noise = site_noise
    return posterior


def _propagate(
    session: Session, matrix: Tiles, cuts: list[slice], signs: Array, noise: Array
) -> tuple[Array, Array]:
    """The coefficients and the sites' variances."""
    precision, pull, previous = np.ones(len(signs)), signs.copy(), np.inf * signs
    for _ in range(_SWEEPS):
        site_mean, site_noise = pull / precision, 1 / precision
        solved, diagonal = _solve_sites(session, matrix, cuts, site_mean, site_noise)
        mean, variance = site_mean - solved / diagonal, np.maximum(1 / diagonal - site_noise, 1e-12)
        if np.abs(mean - previous).max() < _TOLERANCE:
            break
        previous, spread = mean, np.sqrt(noise + variance)
        z = signs * mean / spread
        ratio = np.exp(-(z**2) / 2 - np.log(2 * np.pi) / 2 - log_ndtr(z))
        slope, curvature = signs * ratio / spread, ratio * (z + ratio) / spread**2
        shrink = 1 - variance * curvature
        precision += _DAMPING * (np.maximum(curvature / shrink, _LEAST_PRECISION) - precision)
        pull += _DAMPING * ((slope + mean * curvature) / shrink - pull)
    else:
        text = f"Expectation propagation did not settle in {_SWEEPS} sweeps."
        warnings.warn(text, ConvergenceWarning, stacklevel=2)
    return solved, site_noise


def _solve_sites(
    session: Session, matrix: Tiles, cuts: list[slice], means: Array, noise: Array
) -> tuple[Array, Array]:
    """(K + Σ)⁻¹ μ and the diagonal of (K + Σ)⁻¹."""
    graph = Graph()
    noisy = {(i, i): graph.add(_with_noise, matrix[i, i], noise[cut]) for i, cut in enumerate(cuts)}
    factor = cholesky(graph, matrix | noisy)
    tiles = inverse(graph, factor)
    diagonals = [graph.add(_diagonal, tiles[i, i]) for i in range(len(cuts))]
    solved = solve(graph, factor, [means[cut, None] for cut in cuts])
    results = session.compute(graph, solved + diagonals)
    return np.concatenate(results[: len(cuts)])[:, 0], np.concatenate(results[len(cuts) :])


def _with_noise(tile: Array, noise: Array) -> Array:
    return add_to_diagonal(tile.copy(), noise, 0.0)


def _diagonal(tile: Array) -> Array:
    return np.diagonal(tile).copy()
