"""Minimises the loss on the driver, with a log of its evaluations, until a deadline.

SciPy's L-BFGS cannot be saved, but a continued run can replay the log.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.execution.progress import Advance
from lmkl_dask.gp.deadline import Deadline
from lmkl_dask.gp.learning.quasi_newton import Curvature, refine
from lmkl_dask.lbfgs import Minimum, minimize
from lmkl_dask.storage.checkpoints import Checkpoint
from lmkl_dask.tiles.blas import NotPositiveDefiniteError

_PROMISE = 3
"""A descent that knows the curvature ends when all that is left is so many of its least gains."""


class Evaluation(NamedTuple):
    loss: float
    gradient: Array
    point: Array


class _OutOfTimeError(Exception):
    pass


class Descent:
    """One minimisation of `evaluate`, which is taken to need `seconds` until it has been timed.

    A factorization that fails at the start is raised; a later one shortens the step.
    """

    def __init__(
        self,
        evaluate: Callable[[Array], tuple[float, Array]],
        log: UPath | None,
        deadline: Deadline,
        seconds: float = 0.0,
    ) -> None:
        self._evaluate, self._log, self._deadline = evaluate, log, deadline
        self._seen: list[Evaluation] = []
        self.seconds, self.evaluations, self.out_of_time = seconds, 0, False

    def run(
        self,
        start: Array,
        bounds: Array,
        max_iter: int,
        least_gain: float,
        advance: Advance,
        curvature: Curvature | None = None,
    ) -> Minimum:
        """By L-BFGS until an iteration gains less than `least_gain`, or from a known `curvature`.

        When the time is up, it gives the best point so far.
        """
        history: list[float] = []

        def settled(losses: list[float]) -> bool:
            history[:] = losses
            if len(losses) > 1:
                advance(loss=losses[-1])
            return len(losses) > 1 and losses[-2] - losses[-1] <= least_gain

        def unit(_: float, gradient: Array) -> float:
            return float(np.linalg.norm(gradient))

        try:
            if curvature:
                limits = (max_iter, _PROMISE * least_gain)
                return refine(self._guarded, start, bounds, curvature, *limits, settled)
            options = {"maxiter": max_iter, "maxcor": 30, "gtol": 1e-12}
            return minimize(self._guarded, start, bounds, unit, settled, **options)
        except _OutOfTimeError:
            self.out_of_time = True
        if not self._seen:
            return Minimum(start, [], True)
        loss, _, point = self._best()
        return Minimum(point, [*history, loss] if loss < history[-1] else history, True)

    def curvature(self, scale: float) -> Curvature | None:
        """Of `scale` times the loss, as the evaluations have shown it."""
        if len(self._seen) < 2:
            return None
        _, gradients, points = zip(*self._seen, strict=True)
        return Curvature(points, [scale * gradient for gradient in gradients])

    def _best(self) -> Evaluation:
        return min(self._seen, key=lambda entry: entry.loss)

    def _guarded(self, point: Array) -> tuple[float, Array]:
        try:
            self._seen.append(self._logged(point))
            return self._seen[-1][:2]
        except NotPositiveDefiniteError:
            if not self._seen:
                raise
            # A parabola through the best point, with its minimum a quarter of the way here.
            loss, gradient, best = self._best()
            return loss + abs(float(gradient @ (point - best))), -3 * gradient

    def _logged(self, point: Array) -> Evaluation:
        step = Checkpoint(self._log and self._log / f"{self.evaluations + 1}.zip")
        logged = [one for one in step.load() if np.allclose(one[2], point, rtol=1e-9, atol=1e-12)]
        if not logged and self._deadline.seconds_left < self.seconds:
            raise _OutOfTimeError
        self.evaluations += 1
        if logged:
            return Evaluation(*logged[0])
        began = time.monotonic()
        loss, gradient = self._evaluate(point)
        if not (np.isfinite(loss) and np.isfinite(gradient).all()):
            raise NotPositiveDefiniteError("The loss is not finite.")
        step.save([entry := (loss, gradient, point.copy())])
        self.seconds = time.monotonic() - began
        return Evaluation(*entry)
