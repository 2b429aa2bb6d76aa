"""Damped Newton steps on the simplex. The Hessian of J is known, so few SVM solves are needed."""

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.mkl.solvers.convex.point import ConvexSolution, Point
from lmkl_dask.mkl.solvers.simplex import minimise_on_simplex
from lmkl_dask.mkl.solvers.solution import Stopping
from lmkl_dask.mkl.solvers.stack import uniform_weights
from lmkl_dask.mkl.solvers.svm import SvmProblem, solve_margin_system

_FIRST_DAMPING, _MAX_DAMPING = 0.01, 1e8
_WORKING_SET = 64


def fit_newton(grams: Array, problem: SvmProblem, stopping: Stopping) -> ConvexSolution:
    """`tol` bounds the relative duality gap."""
    point = Point(grams, problem, uniform_weights(grams))
    history: list[float] = []
    stopping.record(history, point.objective)
    damping = _FIRST_DAMPING
    while point.gap() > stopping.tol and len(history) <= stopping.max_iter:
        curvature = hessian(point, problem)
        while damping < _MAX_DAMPING:
            trial = Point(grams, problem, _newton_step(point, curvature, damping))
            if trial.objective < point.objective:
                break
            damping *= 10
        else:
            break
        point, damping = trial, damping / 3
        stopping.record(history, point.objective)
    return point.solution(history, stopping.tol)


def hessian(point: Point, problem: SvmProblem) -> Array:
    """∂²J/∂v², which holds as long as the same support vectors are free."""
    total = np.zeros((len(point.weights),) * 2)
    for output in range(problem.targets.shape[1]):
        free = problem.free_vectors(point.duals, output)
        if len(free):
            right = np.vstack([point.responses[:, free, output].T, np.zeros(len(total))])
            total += right.T @ solve_margin_system(point.gram, free, right)
    return total


def _newton_step(point: Point, curvature: Array, damping: float) -> Array:
    """The minimum of the damped model. Few kernels end up in use, so most are only checked."""
    model = curvature + damping * point.objective * np.eye(len(curvature))
    linear = point.pulls + model @ point.weights
    working = np.empty(0, np.intp)
    entering = np.argsort(-point.pulls)[:_WORKING_SET]
    if np.count_nonzero(point.weights) <= 2 * _WORKING_SET:
        entering = np.union1d(entering, np.flatnonzero(point.weights))
    while len(entering):
        working = np.union1d(working, entering)
        weights = np.zeros(len(linear))
        weights[working] = minimise_on_simplex(model[np.ix_(working, working)], linear[working])
        slopes = model @ weights - linear
        shortfall = weights @ slopes - slopes
        shortfall[working] = 0.0
        worst = np.argsort(-shortfall)[:_WORKING_SET]
        entering = worst[shortfall[worst] > 1e-9 * point.objective]
    return weights
