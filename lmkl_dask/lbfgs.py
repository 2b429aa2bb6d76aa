"""Bounded L-BFGS that keeps its history and stops by the caller's rule."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from lmkl_dask.arrays import Array

_OUT_OF_ITERATIONS = 1


class Minimum(NamedTuple):
    """`losses` has the loss at the start and after each iteration."""

    point: Array
    losses: list[float]
    converged: bool


def minimize(
    evaluate: Callable[[Array], tuple[float, Array]],
    start: Array,
    bounds: Any,
    unit: Callable[[float, Array], float],
    settled: Callable[[list[float]], bool],
    **options: float,
) -> Minimum:
    """Minimise a function that returns its loss and gradient. `options` are SciPy's.

    Within bounds the first step is the gradient itself, so losses are divided by `unit` of the
    first loss and gradient. `settled` sees the losses as they come, and says when to stop. A line
    search that finds nothing lower counts as convergence.
    """
    first = evaluate(start)
    size, losses = unit(*first) or 1.0, [float(first[0])]
    stopped = settled(losses)

    def scaled(point: Array) -> tuple[float, Array]:
        loss, gradient = first if np.array_equal(point, start) else evaluate(point)
        return loss / size, gradient / size

    def watch(intermediate_result: optimize.OptimizeResult) -> None:
        nonlocal stopped
        losses.append(float(intermediate_result.fun * size))
        if stopped := settled(losses):
            raise StopIteration

    options = {"ftol": 0.0, "maxls": 10} | options
    result = optimize.minimize(
        scaled, start, jac=True, method="L-BFGS-B", bounds=bounds, callback=watch, options=options
    )
    return Minimum(result.x, losses, stopped or result.status != _OUT_OF_ITERATIONS)
