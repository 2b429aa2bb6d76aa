"""The semi-infinite linear program (Sonnenburg, Rätsch, Schäfer and Schölkopf 2006)."""

import numpy as np
from scipy.optimize import linprog

from lmkl_dask.arrays import Array
from lmkl_dask.mkl.solvers.convex.point import ConvexSolution, Point
from lmkl_dask.mkl.solvers.simplex import snap
from lmkl_dask.mkl.solvers.solution import Stopping
from lmkl_dask.mkl.solvers.stack import uniform_weights
from lmkl_dask.mkl.solvers.svm import SvmProblem


def fit_silp(grams: Array, problem: SvmProblem, stopping: Stopping) -> ConvexSolution:
    """`tol` bounds the gap to the program's lower bound. J oscillates, so the best is kept."""
    best = point = Point(grams, problem, uniform_weights(grams))
    history: list[float] = []
    stopping.record(history, best.objective)
    cuts, bound = [], -np.inf
    while best.gap(bound) > stopping.tol and len(history) <= stopping.max_iter:
        cuts.append(point.duals.linear - point.pulls)
        weights, relative_bound = lowest_point(np.array(cuts) / best.objective)
        bound = relative_bound * best.objective
        point = Point(grams, problem, weights)
        if point.objective < best.objective:
            best = point
        stopping.record(history, best.objective)
    return best.solution(history, stopping.tol, bound)


def lowest_point(cuts: Array) -> tuple[Array, float]:
    """The v on the simplex with the smallest θ = max(cuts @ v), and that θ."""
    n_cuts, n_kernels = cuts.shape
    result = linprog(
        np.append(np.zeros(n_kernels), 1.0),
        A_ub=np.column_stack([cuts, -np.ones(n_cuts)]),
        b_ub=np.zeros(n_cuts),
        A_eq=[np.append(np.ones(n_kernels), 0.0)],
        b_eq=[1.0],
        bounds=[(0, None)] * n_kernels + [(None, None)],
        method="highs",
    )
    if not result.success:
        raise RuntimeError(f"The linear program failed ({result.message}). Use solver='auto'.")
    return snap(result.x[:-1]), result.fun
