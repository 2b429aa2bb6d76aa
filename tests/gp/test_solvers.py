"""Every solver and its posterior, from arrays alone, against dense NumPy and quadrature."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.stats import norm

from lmkl_dask.data.checks import scan
from lmkl_dask.execution.graph import Graph
from lmkl_dask.execution.session import current_session
from lmkl_dask.gp.kernel.covariance import Covariance, Points
from lmkl_dask.gp.kernel.devices import Device
from lmkl_dask.gp.planning.planner import SOLVERS, solvers_for
from lmkl_dask.gp.solvers.base import SolveOptions
from lmkl_dask.gp.solvers.iterative.solver import IterativeSolver
from lmkl_dask.gp.training_set import training_set

NOISE = 0.1
GAUSSIAN = [solver for solver in SOLVERS if solver.likelihood == "gaussian"]


def rbf(rows, cols):
    return np.exp(-cdist(rows, cols, "sqeuclidean"))


class PlainKernel:
    def embed(self, views, origin, dtype):
        return Points(list(views), np.ones((len(views[0]), 1, 1)), np.full(len(views[0]), NOISE))

    def tile(self, rows, cols):
        return rbf(rows.features[0], cols.features[0])

    def diagonal(self, points):
        return np.ones(len(points.noise))


def covariance_of(x, y, weights=None):
    session = current_session()
    data = training_set({"x": x}, scan(session, {"x": x}), y, weights=weights)
    return Covariance(session, PlainKernel(), data, tile_size=16)


def moments(posterior, covariance, x):
    session, kernel, graph = covariance.session, covariance.shared_kernel, Graph()
    points = PlainKernel().embed([x], None, float)
    mean = posterior.means(session, kernel)(graph, points)
    return session.compute(
        graph, [mean, posterior.variances(session, kernel, Device()).of_function(graph, points)]
    )


@pytest.fixture
def problem():
    rng = np.random.default_rng(0)
    x, y, weights = rng.normal(size=(41, 3)), rng.normal(size=(41, 2)), rng.uniform(0.5, 2, 41)
    return x, y, covariance_of(x, y, weights), rbf(x, x) + np.diag(NOISE / weights)


def test_the_covariance_is_the_dense_matrix(problem):
    _, y, covariance, matrix = problem
    graph = Graph()
    (tile,) = covariance.session.compute(graph, [covariance.tiles(graph)[2, 1]])
    assert_allclose(tile, matrix[32:, 16:32])
    assert_allclose(covariance.matmul(y), matrix @ y)
    assert_allclose(covariance.diagonal(), np.diagonal(matrix))


@pytest.mark.parametrize("solver", GAUSSIAN, ids=lambda solver: solver.name)
def test_every_solver_gives_the_dense_posterior(problem, solver):
    x, y, covariance, matrix = problem
    posterior, inverse = (
        solver.solve(covariance, y, SolveOptions(n_landmarks=41)),
        np.linalg.inv(matrix),
    )
    new = np.random.default_rng(1).normal(size=(9, 3))
    (mean, variance), across = moments(posterior, covariance, new), rbf(new, x)
    assert_allclose(mean, across @ inverse @ y, atol=1e-6)
    assert_allclose(variance[:, 0], 1 - np.diagonal(across @ inverse @ across.T), atol=1e-6)


@pytest.mark.parametrize("kept", [0, 0.5, 1])
def test_the_iterative_solver_is_exact_whichever_tiles_it_keeps(problem, kept):
    _, y, covariance, matrix = problem
    options = SolveOptions(region_size=6, panel_size=24, kept_tiles=kept)
    posterior = IterativeSolver().solve(covariance, y, options)
    assert posterior.passes > 2
    assert_allclose(posterior.coefficients, np.linalg.solve(matrix, y)[posterior.order], atol=1e-7)


def test_probit_is_close_to_the_posterior_by_importance_sampling():
    x, signs = np.array([[0.0], [0.7], [1.2], [2.0], [2.3]]), np.array([1, 1, -1, 1, -1.0])
    y, rng = np.c_[-signs, signs], np.random.default_rng(0)
    covariance, (solver,) = covariance_of(x, y), solvers_for("exact", "probit")
    posterior = solver.solve(covariance, y, SolveOptions())
    mean, variance = moments(posterior, covariance, x)

    draws = rng.multivariate_normal(np.zeros(5), rbf(x, x), 400_000)
    each = norm.cdf(signs * draws / np.sqrt(NOISE))
    weights = each.prod(axis=1)
    expected = np.average(draws, axis=0, weights=weights)
    assert_allclose(mean[:, 1], expected, atol=0.02)
    assert_allclose(variance[:, 0], np.average((draws - expected) ** 2, 0, weights), atol=0.03)


def test_the_basis_reaches_the_driver_one_block_at_a_time(monkeypatch):
    x = np.random.default_rng(0).normal(size=(40, 2))
    covariance, asked = covariance_of(x, x[:, :1]), []
    covariance.points()
    monkeypatch.setattr(covariance.session, "fetch", lambda refs: asked.append(len(refs)) or refs)
    assert len(covariance.basis().noise) == 40
    assert asked == [1, 1, 1]
