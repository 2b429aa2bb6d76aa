"""Minimises the loss on the driver, with a log of its evaluations.

SciPy's L-BFGS cannot be saved, but a continued run can replay the log.
"""

from collections.abc import Callable

import numpy as np
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.execution.progress import Advance
from lmkl_dask.lbfgs import Minimum, minimize
from lmkl_dask.storage.checkpoints import Checkpoint
from lmkl_dask.tiles.blas import NotPositiveDefiniteError


def descend(
    evaluate: Callable[[Array], tuple[float, Array]],
    start: Array,
    bounds: Array,
    max_iter: int,
    least_gain: float,
    log: UPath | None,
    advance: Advance,
) -> tuple[Minimum, int]:
    """Run L-BFGS until an iteration gains less than `least_gain`. Also counts the evaluations.

    A factorization that fails at the start is raised; a later one shortens the step.
    """
    seen: list[tuple[float, Array, Array]] = []
    calls = 0

    def logged(point: Array) -> tuple[float, Array, Array]:
        step = Checkpoint(log and log / f"{calls}.zip")
        for entry in step.load():
            if np.allclose(entry[2], point, rtol=1e-9, atol=1e-12):
                return entry
        loss, gradient = evaluate(point)
        if not (np.isfinite(loss) and np.isfinite(gradient).all()):
            raise NotPositiveDefiniteError("The loss is not finite.")
        step.save([entry := (loss, gradient, point.copy())])
        return entry

    def guarded(point: Array) -> tuple[float, Array]:
        nonlocal calls
        calls += 1
        try:
            seen.append(logged(point))
            return seen[-1][:2]
        except NotPositiveDefiniteError:
            if not seen:
                raise
            # A parabola through the best point, with its minimum a quarter of the way here.
            loss, gradient, best = min(seen, key=lambda entry: entry[0])
            return loss + abs(float(gradient @ (point - best))), -3 * gradient

    def settled(losses: list[float]) -> bool:
        if len(losses) > 1:
            advance(loss=losses[-1])
        return len(losses) > 1 and losses[-2] - losses[-1] <= least_gain

    def unit(_: float, gradient: Array) -> float:
        return float(np.linalg.norm(gradient))

    options = {"maxiter": max_iter, "maxcor": 30, "gtol": 1e-12}
    return minimize(guarded, start, bounds, unit, settled, **options), calls
