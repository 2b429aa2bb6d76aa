"""Finishes a minimisation from the answer and the curvature of a similar, cheaper one.

SciPy's L-BFGS cannot be given a curvature, and would spend a dozen evaluations on finding it again.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from scipy import optimize

from lmkl_dask.arrays import Array
from lmkl_dask.lbfgs import Minimum

_FIRST_RADIUS = 0.5
"""How far the first step may move a number. The optimizer's units are deviations of the priors."""
_LEAST_SHARE = 0.2
"""Of the curvature along a step, which Powell's damping keeps where the loss shows less."""


class Curvature:
    """The BFGS estimate of a Hessian, from the gradients at some points in turn."""

    def __init__(self, points: Sequence[Array], gradients: Sequence[Array]) -> None:
        steps = [after - before for before, after in pairwise(points)]
        changes = [after - before for before, after in pairwise(gradients)]
        pairs = [(s, y) for s, y in zip(steps, changes, strict=True) if s @ y > 0]
        # Directions that no step has tried are taken to be as sharp as those that one has.
        self._usual = float(np.median([s @ y / (s @ s) for s, y in pairs] or [1.0]))
        self._added = self._removed = np.zeros((0, len(points[0])))
        for step, change in pairs:
            self.update(step, change)

    def times(self, step: Array) -> Array:
        added, removed = self._added, self._removed
        return self._usual * step + added @ step @ added - removed @ step @ removed

    def update(self, step: Array, change: Array) -> None:
        """Take in the `change` of the gradient over a `step`."""
        expected = self.times(step)
        modelled, found = step @ expected, step @ change
        if modelled <= 0:
            return
        if found < _LEAST_SHARE * modelled:
            share = (1 - _LEAST_SHARE) * modelled / (modelled - found)
            change = share * change + (1 - share) * expected
        self._added = np.vstack([self._added, change / np.sqrt(step @ change)])
        self._removed = np.vstack([self._removed, expected / np.sqrt(modelled)])

    def best_step(self, gradient: Array, bounds: Array) -> tuple[Array, float]:
        """To the minimum of the quadratic model within `bounds`, and the gain that it promises."""

        def model(step: Array) -> tuple[float, Array]:
            change = self.times(step)
            return float((gradient + change / 2) @ step), gradient + change

        start = np.zeros_like(gradient)
        found = optimize.minimize(
            model, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-15
        )
        return found.x, -float(found.fun)


def refine(
    evaluate: Callable[[Array], tuple[float, Array]],
    start: Array,
    bounds: Array,
    curvature: Curvature,
    max_iter: int,
    least_gain: float,
    watch: Callable[[list[float]], object],
) -> Minimum:
    """Take steps within a trust region, until one promises no more than `least_gain`.

    `watch` sees the losses as they come.
    """
    point, radius = start, _FIRST_RADIUS
    loss, gradient = evaluate(point)
    watch(losses := [loss])
    while True:
        step, gain = curvature.best_step(gradient, (bounds - point[:, None]).clip(-radius, radius))
        if gain <= least_gain or len(losses) > max_iter:
            return Minimum(point, losses, gain <= least_gain)
        loss, other = evaluate(point + step)
        curvature.update(step, other - gradient)
        if loss < losses[-1]:
            point = point + step
            gradient = other
            radius = 2 * radius
            watch(losses := [*losses, loss])
        else:
            radius = np.abs(step).max() / 2
