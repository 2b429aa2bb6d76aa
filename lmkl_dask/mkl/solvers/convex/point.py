"""J at one choice of weights, with the gradient and the duality gap on demand."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.mkl.solvers.solution import Solution
from lmkl_dask.mkl.solvers.stack import apply_each, combine
from lmkl_dask.mkl.solvers.svm import SvmProblem


@dataclass(frozen=True)
class ConvexSolution(Solution):
    gap: float


class Point:
    """One SVM solve. `gram` is the combined kernel, for a caller that already has it."""

    def __init__(
        self, grams: Array, problem: SvmProblem, weights: Array, gram: Array | None = None
    ) -> None:
        self._grams = grams
        self.weights = weights
        self.gram = combine(grams, weights) if gram is None else gram
        self.duals = problem.solve(self.gram)
        self.objective = self.duals.objective

    @cached_property
    def responses(self) -> Array:
        """G_k a, as (kernel, sample, output). This pass over all kernels is the costly part."""
        return apply_each(self._grams, self.duals.values)

    @cached_property
    def pulls(self) -> Array:
        """u_k = ½ aᵀG_k a, which is -∂J/∂v_k."""
        return self.responses.reshape(len(self.weights), -1) @ self.duals.values.ravel() / 2

    @property
    def lower_bound(self) -> float:
        """No weights reach a smaller J."""
        return self.duals.linear - self.pulls.max()

    def gap(self, lower_bound: float = -np.inf) -> float:
        """How far J can be above its minimum, relative to J, given any other known bound."""
        if self.objective <= 0:  # every target lies inside the tube
            return 0.0
        return max(1 - max(self.lower_bound, lower_bound) / self.objective, 0.0)

    def solution(
        self, history: list[float], tol: float, lower_bound: float = -np.inf
    ) -> ConvexSolution:
        gap = float(self.gap(lower_bound))
        expansion = self.duals.expansion(self.weights[:, None])
        converged = gap <= tol and self.duals.converged
        return ConvexSolution(expansion, self.weights, history, converged, gap)
