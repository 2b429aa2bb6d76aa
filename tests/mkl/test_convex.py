from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.svm import SVC, SVR

from lmkl_dask.errors import InputError
from lmkl_dask.mkl.solvers.convex import qcqp, silp
from lmkl_dask.mkl.solvers.convex.newton import fit_newton, hessian
from lmkl_dask.mkl.solvers.convex.point import Point
from lmkl_dask.mkl.solvers.convex.simplemkl import fit_simplemkl
from lmkl_dask.mkl.solvers.simplex import minimise_on_simplex
from lmkl_dask.mkl.solvers.solution import Stopping
from lmkl_dask.mkl.solvers.svm import fit_fixed
from tests.mkl.problems import TASKS, central_differences, never_rises, outputs_of, toy

TIGHT = Stopping(1e-4, 2000)
SOLVERS = [fit_newton, fit_simplemkl, silp.fit_silp, qcqp.fit_qcqp]


@pytest.mark.parametrize("seed", range(8))
def test_simplex_program_matches_slsqp(seed):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(7, 2 + seed)) * 10.0 ** rng.integers(-2, 3)
    curvature, linear = root @ root.T, root @ rng.normal(size=2 + seed)
    unit = np.trace(curvature)

    def value(point):
        return (point @ curvature @ point / 2 - linear @ point) / unit

    total = {"type": "eq", "fun": lambda point: point.sum() - 1}
    oracle = minimize(value, np.full(7, 1 / 7), bounds=[(0, 1)] * 7, constraints=total, tol=1e-12)
    found = minimise_on_simplex(curvature, linear)
    assert found.min() >= 0 and found.sum() == pytest.approx(1)
    assert value(found) <= oracle.fun + 1e-8


@pytest.mark.parametrize("task", TASKS)
def test_scaling_the_kernel_is_scaling_the_cost(task):
    _, grams, problem = toy(task)
    weights = np.full(5, 0.2)
    plain = fit_fixed(grams, problem, weights).expansion
    scaled = fit_fixed(7 * grams, replace(problem, costs=problem.costs / 7), weights).expansion
    assert_allclose(outputs_of(scaled, 7 * grams), outputs_of(plain, grams), atol=1e-4)


@pytest.mark.parametrize("task", TASKS)
def test_gradient_and_hessian_match_differences(task):
    _, grams, problem = toy(task, tol=1e-9)
    weights = np.array([0.3, 0.25, 0.15, 0.1, 0.2])
    point = Point(grams, problem, weights)
    slopes = central_differences(lambda v: Point(grams, problem, v).objective, weights, 3e-4)
    assert_allclose(-point.pulls, slopes, rtol=2e-3)
    bends = central_differences(lambda v: -Point(grams, problem, v).pulls, weights, 1e-4)
    assert_allclose(hessian(point, problem), bends, atol=0.02 * np.abs(bends).max())


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("seed", range(2))
def test_all_solvers_reach_one_objective_within_their_gaps(task, seed):
    _, grams, problem = toy(task, seed, n_samples=45)
    solutions = [solve(grams, problem, TIGHT) for solve in SOLVERS]
    lowest = min(solution.history[-1] for solution in solutions)
    for solution in solutions:
        assert solution.converged and solution.gap <= 1e-4
        assert solution.history[-1] * (1 - solution.gap) <= lowest * (1 + 1e-6)
        assert never_rises(solution.history)
        assert solution.weights.min() >= 0 and solution.weights.sum() == pytest.approx(1)
        refit = fit_fixed(grams, problem, solution.weights)
        assert refit.history[-1] == pytest.approx(solution.history[-1], rel=1e-6)


def test_newton_with_more_kernels_than_its_working_set():
    _, grams, problem = toy("two classes", n_samples=40, n_kernels=200)
    found, oracle = fit_newton(grams, problem, TIGHT), qcqp.fit_qcqp(grams, problem, TIGHT)
    assert found.history[-1] == pytest.approx(oracle.history[-1], rel=1e-4)
    assert len(found.history) < 20 and np.count_nonzero(found.weights) < 40


@pytest.mark.parametrize("solve", SOLVERS)
@pytest.mark.parametrize(("task", "machine"), [("two classes", SVC), ("regression", SVR)])
def test_one_kernel_is_the_svm(solve, task, machine):
    _, grams, problem = toy(task)
    oracle = machine(kernel="precomputed", C=10, tol=1e-6).fit(grams[0], problem.targets[:, 0])
    expected = getattr(oracle, "decision_function", oracle.predict)(grams[0])
    found = outputs_of(solve(grams[:1], problem, TIGHT).expansion, grams)
    assert_allclose(found[:, 0], expected, atol=1e-4)


@pytest.mark.parametrize("solve", SOLVERS)
def test_a_duplicate_kernel_changes_nothing(solve):
    _, grams, problem = toy("two classes", n_kernels=3)
    doubled = solve(grams[[0, 1, 2, 1]], problem, TIGHT)
    assert doubled.history[-1] == pytest.approx(solve(grams, problem, TIGHT).history[-1], rel=2e-4)


@pytest.mark.parametrize("solve", SOLVERS)
def test_targets_inside_the_tube_need_no_vectors(solve):
    _, grams, problem = toy("regression")
    solution = solve(grams, replace(problem, epsilon=100.0), TIGHT)
    assert solution.converged and len(solution.expansion.samples) == 0


def test_silp_bound_never_falls_and_stays_below_the_optimum():
    _, grams, problem = toy("two classes")
    weights, cuts, bounds = np.full(5, 0.2), [], []
    for _ in range(15):
        point = Point(grams, problem, weights)
        cuts.append(point.duals.linear - point.pulls)
        weights, bound = silp.lowest_point(np.array(cuts))
        bounds.append(bound)
    assert never_rises(np.negative(bounds))
    assert bounds[-1] <= fit_newton(grams, problem, TIGHT).history[-1]


def test_qcqp_refuses_a_large_problem(monkeypatch):
    _, grams, problem = toy("two classes")
    monkeypatch.setattr(qcqp, "MAX_CONE_ENTRIES", 1000)
    with pytest.raises(InputError, match="same optimum"):
        qcqp.fit_qcqp(grams, problem, TIGHT)
