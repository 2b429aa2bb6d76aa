"""L-BFGS on the driver."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from lmkl_dask.arrays import Array
from lmkl_dask.execution.progress import Advance
from lmkl_dask.storage.journal import Journal
from lmkl_dask.tiles.blas import NotPositiveDefiniteError


class Descent(NamedTuple):
    """`losses` has the start and then one entry per iteration."""

    point: Array
    losses: list[float]
    evaluations: int
    converged: bool


def descend(
    evaluate: Callable[[Array], tuple[float, Array]],
    start: Array,
    bounds: Array,
    max_iter: int,
    least_gain: float,
    journal: Journal,
    advance: Advance,
) -> Descent:
    """Stops when an iteration gains less than `least_gain`.

    A factorization that fails at the start is raised; a later one shortens the step.
    """
    seen: list[tuple[float, Array, Array]] = []
    calls = 0

    def logged(point: Array) -> tuple[float, Array]:
        nonlocal calls
        calls += 1
        result = journal.recall(calls, point)
        if result is None:
            result = evaluate(point)
            if not (np.isfinite(result[0]) and np.isfinite(result[1]).all()):
                raise NotPositiveDefiniteError("The loss is not finite.")
            journal.record(calls, point, *result)
        seen.append((result[0], result[1], point.copy()))
        return result

    first_loss, first_gradient = logged(start)
    losses = [first_loss]
    # Within bounds the first step is the gradient itself, so that is scaled to length 1.
    unit = float(np.linalg.norm(first_gradient)) or 1.0

    def scaled(point: Array) -> tuple[float, Array]:
        try:
            at_start = np.array_equal(point, start)
            loss, gradient = (first_loss, first_gradient) if at_start else logged(point)
        except NotPositiveDefiniteError:
            # A parabola through the best point, with its minimum a quarter of the way here.
            loss, gradient, best = min(seen, key=lambda entry: entry[0])
            loss, gradient = loss + abs(float(gradient @ (point - best))), -3 * gradient
        return loss / unit, gradient / unit

    def after_iteration(intermediate_result: Any) -> None:
        losses.append(float(intermediate_result.fun * unit))
        advance(note=f"loss {losses[-1]:.6g}")
        if losses[-2] - losses[-1] <= least_gain:
            raise StopIteration

    options = {"maxiter": max_iter, "maxcor": 30, "ftol": 0, "gtol": 1e-12, "maxls": 10}
    result = minimize(
        scaled,
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        callback=after_iteration,
        options=options,
    )
    stalled = len(losses) > 1 and losses[-2] - losses[-1] <= least_gain
    return Descent(result.x, losses, calls, bool(stalled or len(losses) <= max_iter))
