"""The SVM on one kernel, which is the inner problem of most methods.

With signed duals a, J = max_a ℓ(a) - ½ aᵀGa, summed over the outputs.
"""

from dataclasses import dataclass, replace

import numpy as np
from sklearn import config_context
from sklearn.svm import SVC, SVR

from lmkl_dask.arrays import Array
from lmkl_dask.mkl.solvers.expansion import KernelExpansion
from lmkl_dask.mkl.solvers.solution import Solution
from lmkl_dask.mkl.solvers.stack import combine

MAX_SMO_STEPS = 10_000_000
"""LIBSVM cannot be interrupted, and would otherwise never leave a hopeless problem."""

_RIDGE = 1e-8


@dataclass(frozen=True)
class Duals:
    """`values` is a (sample, output), `linear` is ℓ(a) and `objective` is J."""

    values: Array
    intercept: Array
    linear: float
    objective: float
    converged: bool

    def expansion(self, scales: Array) -> KernelExpansion:
        """`scales` is (kernel, 1) for plain weights, or (kernel, sample)."""
        support = np.flatnonzero(self.values.any(axis=1))
        every = np.broadcast_to(scales, (len(scales), len(self.values)))
        return KernelExpansion(
            support, every[:, support], np.zeros(len(support)), self.values[support], self.intercept
        )


@dataclass(frozen=True)
class SvmProblem:
    """`costs` is C for each sample. `epsilon` is the tube of regression, and None for classes."""

    targets: Array
    costs: Array
    epsilon: float | None = None
    tol: float = 1e-6

    @property
    def unit(self) -> float:
        """That of J: for regression, the variance of the target."""
        return 1.0 if self.epsilon is None else float(self.targets.var()) or 1.0

    def solve(self, gram: Array) -> Duals:
        values = np.zeros(self.targets.shape)
        intercept = np.zeros(self.targets.shape[1])
        converged = True
        with config_context(assume_finite=True, skip_parameter_validation=True):
            for output, target in enumerate(self.targets.T):
                machine = self._machine().fit(gram, target, sample_weight=self.costs)
                values[machine.support_, output] = machine.dual_coef_[0]
                intercept[output] = machine.intercept_[0]
                converged &= machine.fit_status_ == 0
        linear = np.vdot(self.targets, values) - (self.epsilon or 0.0) * np.abs(values).sum()
        objective = linear - np.vdot(values, gram @ values) / 2
        return Duals(values, intercept, linear, objective, converged)

    def _machine(self) -> SVC | SVR:
        if self.epsilon is None:
            return SVC(kernel="precomputed", tol=self.tol, max_iter=MAX_SMO_STEPS)
        tol = self.tol * np.sqrt(self.unit)
        return SVR(kernel="precomputed", tol=tol, max_iter=MAX_SMO_STEPS, epsilon=self.epsilon)

    def take(self, rows: Array) -> "SvmProblem":
        return replace(self, targets=self.targets[rows], costs=self.costs[rows])

    def free_vectors(self, duals: Duals, output: int) -> Array:
        """The support vectors strictly inside their box. Only these move when the kernel does."""
        size = np.abs(duals.values[:, output])
        return np.flatnonzero((size > 0) & (size < self.costs * (1 - 1e-9)))


def solve_margin_system(gram: Array, free: Array, right: Array) -> Array:
    """Solve [[G_FF, 1], [1ᵀ, 0]] x = right: the conditions that keep F on the margin."""
    block = gram[np.ix_(free, free)]
    system = np.ones((len(free) + 1,) * 2)
    system[:-1, :-1] = block + _RIDGE * (np.trace(block) / len(free) or 1.0) * np.eye(len(free))
    system[-1, -1] = 0.0
    return np.linalg.solve(system, right)


def fit_fixed(grams: Array, problem: SvmProblem, weights: Array) -> Solution:
    duals = problem.solve(combine(grams, weights))
    return Solution(duals.expansion(weights[:, None]), weights, [duals.objective], duals.converged)
