"""Bounded L-BFGS that keeps its history."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import Bounds, OptimizeResult, minimize

from lmkl_dask.arrays import Array
from lmkl_dask.mkl.solvers.solution import Stopping

_OUT_OF_ITERATIONS = 1


def descend(
    evaluate: Callable[[Array], tuple[float, Array]],
    start: Array,
    bounds: Bounds,
    stopping: Stopping,
) -> tuple[Array, list[float], bool]:
    """The minimiser, the history and whether it converged. `tol` bounds the relative change.

    These objectives have kinks where support vectors change, so a line search that finds nothing
    lower counts as convergence.
    """
    first = evaluate(start)
    unit = abs(first[0]) or 1.0
    history: list[float] = []
    stopping.record(history, first[0])

    def scaled(point: Array) -> tuple[float, Array]:
        value, gradient = first if np.array_equal(point, start) else evaluate(point)
        return value / unit, gradient / unit

    settled = False

    def watch(intermediate_result: OptimizeResult) -> None:
        nonlocal settled
        stopping.record(history, intermediate_result.fun * unit)
        settled = len(history) > 2 and history[-2] - history[-1] <= stopping.tol * abs(history[-1])
        if settled:
            raise StopIteration

    options = {"maxiter": stopping.max_iter, "ftol": 0.0, "gtol": 1e-8, "maxls": 10}
    result = minimize(
        scaled, start, jac=True, method="L-BFGS-B", bounds=bounds, callback=watch, options=options
    )
    return result.x, history, settled or result.status != _OUT_OF_ITERATIONS
