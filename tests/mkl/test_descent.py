"""The methods that descend a non-convex objective: product, Chapelle's and gated."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from lmkl_dask.mkl.solvers import chapelle, product
from lmkl_dask.mkl.solvers.gated import GATES, GatedProblem, fit_gated
from lmkl_dask.mkl.solvers.solution import Stopping
from lmkl_dask.mkl.solvers.svm import SvmProblem
from tests.mkl.problems import TASKS, central_differences, never_rises, squared_distances, toy

STOPPING = Stopping(1e-4, 100)


def assert_gradient(found, expected):
    assert_allclose(found, expected, atol=3e-3 * np.abs(expected).max())


@pytest.mark.parametrize("seed", range(3))
def test_product_of_feature_gaussians_is_the_diagonal_gaussian(seed):
    features, _, _ = toy("regression", seed)
    exponents = np.random.default_rng(seed).exponential(size=5)
    gram = product.product_gram(squared_distances(features), exponents)
    assert_allclose(gram, np.exp(-(cdist(features, features, "seuclidean", V=1 / exponents) ** 2)))
    assert np.linalg.eigvalsh(gram).min() > -1e-10


@pytest.mark.parametrize("task", TASKS)
def test_product_gradient_and_descent(task):
    features, _, problem = toy(task, tol=1e-9)
    distances, start = squared_distances(features), np.array([0.3, 0.1, 0.2, 0.05, 0.1])
    slopes = central_differences(lambda v: product.objective(distances, problem, v)[0], start, 1e-4)
    assert_gradient(product.objective(distances, problem, start)[1], slopes)
    solution = product.fit_product(distances, problem, 10.0, STOPPING)
    assert solution.converged and never_rises(solution.history)
    assert solution.weights.argmax() < 2


def criterion_for(name, task):
    _, grams, problem = toy(task, cost=2.0, tol=1e-9)
    if name == "radius":
        return grams, chapelle.RadiusMargin(problem)
    return grams, chapelle.ValidationError(problem, np.arange(60) % 4 == 0)


CRITERIA = [("radius", task) for task in TASKS[:2]] + [("validation", task) for task in TASKS]


@pytest.mark.parametrize(("name", "task"), CRITERIA)
def test_error_estimates_match_differences_and_fall(name, task):
    grams, criterion = criterion_for(name, task)
    widened, logs = np.array([0, 3]), np.random.default_rng(0).normal(-0.5, 0.3, 7)
    slopes = central_differences(
        lambda x: chapelle.objective(grams, criterion, widened, x)[0], logs
    )
    assert_gradient(chapelle.objective(grams, criterion, widened, logs)[1], slopes)
    history = chapelle.fit_chapelle(grams, criterion, widened, Stopping(1e-4, 8)).history
    assert never_rises(history) and history[-1] < 0.9 * history[0]


def test_squared_margin_norm_is_the_sum_of_the_duals():
    grams, criterion = criterion_for("radius", "two classes")
    duals = criterion.fit(grams[0])
    assert 2 * duals.objective == pytest.approx(np.abs(duals.values).sum(), rel=1e-5)


def test_ball_around_two_points_has_half_their_distance_as_radius():
    points = np.array([[1.0, 2.0], [4.0, 6.0]])
    assert chapelle.enclosing_ball(points @ points.T, 1e-9)[0] == pytest.approx(25 / 4)


def test_ball_matches_a_direct_search_for_the_centre():
    points = np.random.default_rng(0).normal(3, 1, size=(30, 2))
    oracle = minimize(
        lambda centre: ((points - centre) ** 2).sum(axis=1).max(),
        points.mean(axis=0),
        method="Nelder-Mead",
        tol=1e-10,
    )
    assert chapelle.enclosing_ball(points @ points.T, 1e-9)[0] == pytest.approx(oracle.fun, 1e-5)


def with_ones(features):
    return np.column_stack([features, np.ones(len(features))])


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize("task", TASKS)
def test_gate_gradient_matches_differences(task, gate):
    features, grams, svm = toy(task, n_kernels=3, tol=1e-9)
    problem = GatedProblem(grams, with_ones(features), svm, gate, penalty=0.5)
    parameters = np.random.default_rng(0).normal(size=(4, 3)) / 2
    slopes = central_differences(lambda v: problem.evaluate(v)[0], parameters)
    assert_gradient(problem.gradient(parameters, problem.evaluate(parameters)[1]), slopes)


@pytest.mark.parametrize(("gate", "divisor"), [("softmax", 25), ("sigmoid", 4)])
def test_idle_gates_give_the_svm_on_the_sum(gate, divisor):
    features, grams, svm = toy("two classes")
    value, _ = GatedProblem(grams, with_ones(features), svm, gate).evaluate(np.zeros((6, 5)))
    assert value == pytest.approx(svm.solve(grams.sum(axis=0) / divisor).objective)


def test_gated_linear_kernels_follow_a_bent_boundary():
    rng = np.random.default_rng(0)
    features = rng.uniform(-2, 2, size=(200, 2))
    signs = np.sign(features[:, 1] - 2 * np.abs(features[:, 0]) + 2)[:, None]
    linear, svm = features @ features.T, SvmProblem(signs, np.full(200, 10.0))
    single = svm.solve(linear)
    problem = GatedProblem(np.array([linear, linear]), with_ones(features), svm, "softmax")
    solution = fit_gated(problem, Stopping(1e-3, 50), rng)
    gates, expansion = problem.gates(solution.parameters), solution.expansion
    basis = expansion.basis(lambda k: gates[:, [k]] * linear[:, expansion.samples_of(k)], 200)
    assert never_rises(solution.history)
    assert np.mean(np.sign(linear @ single.values + single.intercept) == signs) < 0.8
    assert np.mean(np.sign(expansion.outputs(basis)) == signs) > 0.9
