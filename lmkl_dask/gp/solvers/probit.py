"""The probit likelihood Φ(y f / σ), each class against the rest, by parallel EP on the tiles.

With Gaussian sites, a sample's cavity is its leave-one-out prediction, so one inverse per sweep
gives all cavities. The kernel and σ are those that the Gaussian objective learned.
"""

import warnings
from collections.abc import Iterator
from typing import Annotated

import numpy as np
from scipy.special import log_ndtr
from sklearn.exceptions import ConvergenceWarning

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.kernel.covariance import Covariance, covariance_tiles
from lmkl_dask.gp.kernel.devices import Device
from lmkl_dask.gp.plan import Cost, Plan, ProblemSize
from lmkl_dask.gp.settings import Settings
from lmkl_dask.gp.solvers import exact
from lmkl_dask.gp.solvers.base import SolveOptions, Solver, Targets
from lmkl_dask.gp.solvers.posterior import Posterior
from lmkl_dask.gp.solvers.variances import Variances, exact_variances, factor_bytes
from lmkl_dask.tiles.cholesky import cholesky
from lmkl_dask.tiles.inverse import inverse
from lmkl_dask.tiles.jitter import add_to_diagonal
from lmkl_dask.tiles.layout import Tiles, keep_tiles
from lmkl_dask.tiles.solve import solve

MOST_SAMPLES = 3000
_SWEEPS = 100
_DAMPING = 0.6
_TOLERANCE = 1e-3
_LEAST_PRECISION = 1e-5
_JITTER = 1e-8


class ProbitPosterior(Posterior, kind="probit_posterior"):
    """Each class has the variances of its own sites; two classes share theirs."""

    site_noise: Annotated[Array, "site_noise(basis, site)"]

    def variances(self, session: Session, kernel: Ref, device: Device) -> Variances:
        parts = self.basis, list(self.site_noise.T), self.tile_size, self.jitter
        return exact_variances(session, kernel, *parts)

    def variance_bytes(self) -> int:
        return self.site_noise.shape[1] * factor_bytes(len(self.gates), self.tile_size)


class ProbitSolver(Solver):
    """Takes Y as +1 for a sample's class and -1 for the rest."""

    name, likelihood, preference, spills = "exact", "probit", 1, True
    remedy = 'use likelihood="gaussian"'

    def plans(
        self, shape: ProblemSize, settings: Settings, plan: Plan, cores: int
    ) -> Iterator[Plan]:
        if shape.samples > MOST_SAMPLES:
            raise InputError(
                f"The probit likelihood takes at most {MOST_SAMPLES:,} samples; there are "
                f'{shape.samples:,}. Use likelihood="gaussian".'
            )
        yield plan

    def cost(self, shape: ProblemSize, plan: Plan, cores: int) -> Cost:
        return exact.CholeskySolver().cost(shape, plan, cores)

    def solve(self, covariance: Covariance, y: Targets, options: SolveOptions) -> Posterior:
        session = covariance.session
        graph = Graph()
        basis = covariance.basis()
        signs = y[:]
        points = covariance.points()
        two = signs.shape[1] == 2
        results = []
        tiles = covariance_tiles(graph, covariance.shared_kernel, points, _JITTER, noisy=False)
        matrix = keep_tiles(session, graph, tiles)
        with session.progress.stage("probit", signs.shape[1] - two) as advance:
            for column in signs.T[two:]:
                results.append(_propagate(session, matrix, covariance.spans, column, basis.noise))
                advance()
        coefficients, site_noise = map(np.column_stack, zip(*results, strict=True))
        coefficients = coefficients * [-1, 1] if two else coefficients
        posterior = ProbitPosterior(basis, coefficients, covariance.tile_size, _JITTER)
        posterior.site_noise = site_noise
        return posterior


def _propagate(
    session: Session, matrix: Tiles, cuts: list[slice], signs: Array, noise: Array
) -> tuple[Array, Array]:
    """The coefficients and the sites' variances."""
    precision = np.ones(len(signs))
    pull = signs.copy()
    previous = np.inf * signs
    for _ in range(_SWEEPS):
        site_mean, site_noise = pull / precision, 1 / precision
        solved, diagonal = _solve_sites(session, matrix, cuts, site_mean, site_noise)
        mean = site_mean - solved / diagonal
        variance = np.maximum(1 / diagonal - site_noise, 1e-12)
        if np.abs(mean - previous).max() < _TOLERANCE:
            break
        previous = mean
        spread = np.sqrt(noise + variance)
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
