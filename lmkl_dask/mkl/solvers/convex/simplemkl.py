"""SimpleMKL (Rakotomamonjy, Bach, Canu and Grandvalet 2008): reduced gradient descent."""

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.mkl.solvers.convex.point import ConvexSolution, Point
from lmkl_dask.mkl.solvers.simplex import snap
from lmkl_dask.mkl.solvers.solution import Stopping
from lmkl_dask.mkl.solvers.stack import combine, uniform_weights
from lmkl_dask.mkl.solvers.svm import SvmProblem

_ARMIJO = 1e-4
_MAX_BACKTRACKS = 20


def fit_simplemkl(grams: Array, problem: SvmProblem, stopping: Stopping) -> ConvexSolution:
    """`tol` bounds the relative duality gap."""
    point = Point(grams, problem, uniform_weights(grams))
    history: list[float] = []
    stopping.record(history, point.objective)
    while point.gap() > stopping.tol and len(history) <= stopping.max_iter:
        lower = _descend(grams, problem, point)
        if lower is point:
            break
        point = lower
        stopping.record(history, point.objective)
    return point.solution(history, stopping.tol)


def _reduced_gradient(point: Point) -> Array:
    pivot = point.weights.argmax()
    direction = point.pulls - point.pulls[pivot]
    direction[(point.weights == 0) & (direction < 0)] = 0.0
    direction[pivot] = -direction.sum()
    return direction


def _descend(grams: Array, problem: SvmProblem, point: Point) -> Point:
    """Walk from face to face of the simplex while J falls, then search the last segment."""
    direction = _reduced_gradient(point)
    # The kernel is linear in the step, so a trial costs one matrix instead of a pass over all.
    change = combine(grams, direction)

    def moved(step: float) -> Point:
        weights = snap(point.weights + step * direction)
        return Point(grams, problem, weights, point.gram + step * change)

    while (direction < 0).any():
        falling = direction < 0
        step = (-point.weights[falling] / direction[falling]).min()
        trial = moved(step)
        if trial.objective >= point.objective:
            break
        point = trial
        pivot = point.weights.argmax()
        for spent in np.flatnonzero(falling & (point.weights == 0)):
            change += direction[spent] * (grams[pivot] - grams[spent])
            direction[pivot] += direction[spent]
            direction[spent] = 0.0
        if not direction.max() > 0:
            return point
    else:
        return point

    slope = -np.vdot(point.duals.values, change @ point.duals.values) / 2
    for _ in range(_MAX_BACKTRACKS if slope < 0 else 0):
        excess = trial.objective - point.objective - slope * step
        step *= np.clip(-slope * step / (2 * excess), 0.05, 0.5)  # the parabola's minimum
        trial = moved(step)
        if trial.objective < point.objective + _ARMIJO * slope * step:
            return trial
    return point
