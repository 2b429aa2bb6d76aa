"""When a solver stops, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds

from lmkl_dask.arrays import Array
from lmkl_dask.lbfgs import Minimum, minimize
from lmkl_dask.mkl.solvers.expansion import KernelExpansion


@dataclass(frozen=True)
class Stopping:
    """Each solver says what `tol` bounds. `report` hears the objective as it goes.

    `min_gain` is the log evidence that a relevance vector machine asks of a new vector or kernel.
    """

    tol: float
    max_iter: int
    report: Callable[[float], None] | None = None
    min_gain: float = 0.0

    def record(self, history: list[float], objective: float) -> None:
        history.append(float(objective))
        if self.report:
            self.report(history[-1])

    def descend(
        self, evaluate: Callable[[Array], tuple[float, Array]], start: Array, bounds: Bounds
    ) -> Minimum:
        """Minimise by L-BFGS, until the relative change of the objective is within `tol`."""

        def settled(losses: list[float]) -> bool:
            if self.report:
                self.report(losses[-1])
            return len(losses) > 2 and losses[-2] - losses[-1] <= self.tol * abs(losses[-1])

        limits = {"maxiter": self.max_iter, "gtol": 1e-8}
        return minimize(evaluate, start, bounds, lambda loss, _: abs(loss), settled, **limits)


@dataclass(frozen=True)
class Solution:
    """`history` has the minimised objective, from the starting point to the one returned."""

    expansion: KernelExpansion
    weights: Array
    history: list[float]
    converged: bool


def summed_history(histories: Sequence[list[float]]) -> list[float]:
    """The objective of independent problems together. One that has finished keeps its value."""
    length = max(map(len, histories))
    padded = [np.pad(one, (0, length - len(one)), "edge") for one in histories]
    return np.sum(padded, axis=0).tolist()


def shares(amounts: Array) -> Array:
    """Scaled to sum to 1, unless all are 0."""
    return amounts / (amounts.sum() or 1.0)
