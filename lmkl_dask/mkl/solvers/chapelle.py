"""Descent on an estimate of the test error (Chapelle, Vapnik, Bousquet and Mukherjee 2002).

G = Σ_k v_k G_k^p_k. The weights are free in scale, and their sum multiplies C, so C is learned
with them. A power p_k changes the width of an exponential kernel. A criterion gives its value
and its derivative by G; the chain rule to log v and log p is common to both.
"""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy.optimize import Bounds
from scipy.special import expit, xlogy
from sklearn.svm import OneClassSVM

from lmkl_dask.arrays import Array
from lmkl_dask.mkl.solvers.solution import Solution, Stopping
from lmkl_dask.mkl.solvers.stack import uniform_weights
from lmkl_dask.mkl.solvers.svm import MAX_SMO_STEPS, Duals, SvmProblem, solve_margin_system

_HARD_MARGIN = 1e8
_STEEPNESS = 5.0
_LOG_WEIGHT_RANGE, _LOG_POWER_RANGE = 10.0, 3.0


class Criterion(Protocol):
    def estimate(self, gram: Array) -> tuple[float, Array]:
        """The value and its derivative by each entry of `gram`."""

    def fit(self, gram: Array) -> Duals:
        """The final machine, on all samples."""


@dataclass(frozen=True)
class RadiusMargin:
    """R²|w|² of the SVM with squared slacks, summed over the outputs."""

    problem: SvmProblem

    def fit(self, gram: Array) -> Duals:
        hard = replace(self.problem, costs=_HARD_MARGIN * self.problem.costs)
        return hard.solve(self._with_slack(gram))

    def estimate(self, gram: Array) -> tuple[float, Array]:
        duals = self.fit(gram)
        squared_radius, centre = enclosing_ball(self._with_slack(gram), self.problem.tol)
        squared_norm = 2 * duals.objective
        derivative = squared_norm * (np.diag(centre) - np.outer(centre, centre))
        derivative -= squared_radius * duals.values @ duals.values.T
        return squared_radius * squared_norm, derivative

    def _with_slack(self, gram: Array) -> Array:
        return gram + np.diag(1 / self.problem.costs)


def enclosing_ball(gram: Array, tol: float) -> tuple[float, Array]:
    """R² of the smallest ball around the samples, and the share of each in its centre."""
    diagonal = np.diag(gram)
    # On the simplex, -½ squared distances serve as a kernel, and their diagonal is constant.
    closeness = gram - (diagonal[:, None] + diagonal) / 2
    machine = OneClassSVM(kernel="precomputed", nu=1 / len(gram), tol=tol, max_iter=MAX_SMO_STEPS)
    machine.fit(closeness / -closeness.min())
    centre = np.zeros(len(gram))
    centre[machine.support_] = machine.dual_coef_[0] / machine.dual_coef_.sum()
    return -centre @ closeness @ centre, centre


@dataclass(frozen=True)
class ValidationError:
    """The smoothed error rate, or the squared error, on the samples marked in `held_out`."""

    problem: SvmProblem
    held_out: Array

    def fit(self, gram: Array) -> Duals:
        return self.problem.solve(gram)

    def estimate(self, gram: Array) -> tuple[float, Array]:
        train, test = np.flatnonzero(~self.held_out), np.flatnonzero(self.held_out)
        inner, block = self.problem.take(train), gram[np.ix_(train, train)]
        duals, cross = inner.solve(block), gram[np.ix_(test, train)]
        value, slopes = self._loss(cross @ duals.values + duals.intercept, test)
        adjoint = np.zeros(self.problem.targets.shape)
        adjoint[test] = slopes
        for output, slope in enumerate(slopes.T):
            free = inner.free_vectors(duals, output)
            if len(free):
                right = np.append(slope @ cross[:, free], slope.sum())
                adjoint[train[free], output] = -solve_margin_system(block, free, right)[:-1]
        derivative = np.zeros(gram.shape)
        derivative[:, train] = adjoint @ duals.values.T
        return value, derivative

    def _loss(self, outputs: Array, rows: Array) -> tuple[float, Array]:
        targets, costs = self.problem.targets[rows], self.problem.costs[rows, None]
        importance = costs / (costs.sum() * targets.shape[1])
        if self.problem.epsilon is not None:
            return np.sum(importance * (outputs - targets) ** 2), 2 * importance * (
                outputs - targets
            )
        errors = expit(-_STEEPNESS * targets * outputs)
        slopes = -_STEEPNESS * targets * errors * (1 - errors)
        return np.sum(importance * errors), importance * slopes


@dataclass(frozen=True)
class ChapelleSolution(Solution):
    """The weights sum to 1; C is to be multiplied by `cost_factor`."""

    powers: Array
    cost_factor: float


def fit_chapelle(
    grams: Array, criterion: Criterion, widened: Array, stopping: Stopping
) -> ChapelleSolution:
    """`widened` lists the kernels whose power is learned."""
    start = np.append(np.log(uniform_weights(grams)), np.zeros(len(widened)))
    reach = np.repeat([_LOG_WEIGHT_RANGE, _LOG_POWER_RANGE], [len(grams), len(widened)])
    logs, history, converged = stopping.descend(
        lambda logs: objective(grams, criterion, widened, logs),
        start,
        Bounds(start - reach, start + reach),
    )
    weights, powers = _unpack(logs, len(grams), widened)
    expansion = criterion.fit(_mix(grams, weights, powers)).expansion(weights[:, None])
    total = float(weights.sum())
    return ChapelleSolution(expansion, weights / total, history, converged, powers, total)


def objective(
    grams: Array, criterion: Criterion, widened: Array, logs: Array
) -> tuple[float, Array]:
    """The criterion and its gradient. `logs` is log v, then log p of the kernels in `widened`."""
    weights, powers = _unpack(logs, len(grams), widened)
    value, derivative = criterion.estimate(_mix(grams, weights, powers))
    by_weight, by_power = np.zeros((2, len(grams)))
    for kernel, gram in enumerate(grams):
        raised = _raised(gram, powers[kernel])
        by_weight[kernel] = np.vdot(derivative, raised)
        if kernel in widened:
            by_power[kernel] = np.vdot(derivative, xlogy(raised, raised))
    return value, np.append(weights * by_weight, (weights * by_power)[widened])


def _unpack(logs: Array, n_kernels: int, widened: Array) -> tuple[Array, Array]:
    powers = np.ones(n_kernels)
    powers[widened] = np.exp(logs[n_kernels:])
    return np.exp(logs[:n_kernels]), powers


def _raised(gram: Array, power: float) -> Array:
    return gram if power == 1 else gram**power


def _mix(grams: Array, weights: Array, powers: Array) -> Array:
    total = np.zeros(grams.shape[1:])
    for gram, weight, power in zip(grams, weights, powers, strict=True):
        total += weight * _raised(gram, power)
    return total
