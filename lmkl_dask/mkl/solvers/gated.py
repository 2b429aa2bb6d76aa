"""Localized MKL with gates (Gönen and Alpaydın 2008): G_ij = Σ_k η_ik G_k,ij η_jk."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from lmkl_dask.arrays import Array
from lmkl_dask.mkl.solvers.solution import Solution, Stopping, shares
from lmkl_dask.mkl.solvers.svm import Duals, SvmProblem

GATES = ("softmax", "sigmoid")
_FIRST_SPREAD = 0.01
_ARMIJO = 1e-4
_MAX_BACKTRACKS = 20


def open_gates(logits: Array, gate: str) -> Array:
    """η, as (sample, kernel)."""
    return softmax(logits, axis=1) if gate == "softmax" else expit(logits)


@dataclass(frozen=True)
class GatedProblem:
    """J + ½ penalty |V|², where η = gate(features @ V). `features` ends in a column of ones."""

    grams: Array
    features: Array
    svm: SvmProblem
    gate: str
    penalty: float = 0.0

    def gates(self, parameters: Array) -> Array:
        return open_gates(self.features @ parameters, self.gate)

    def evaluate(self, parameters: Array) -> tuple[float, Duals]:
        total, part = np.zeros((2, *self.grams.shape[1:]))
        for gram, gate in zip(self.grams, self.gates(parameters).T.copy(), strict=True):
            np.multiply(gram, gate, out=part)
            part *= gate[:, None]
            total += part
        duals = self.svm.solve(total)
        return duals.objective + self.penalty * np.sum(parameters**2) / 2, duals

    def gradient(self, parameters: Array, duals: Duals) -> Array:
        gates = self.gates(parameters)
        gated = gates.T[:, :, None] * duals.values
        pulls = np.einsum("knp,knp->nk", gated, self.grams @ gated)
        rest = pulls.sum(axis=1, keepdims=True) if self.gate == "softmax" else pulls
        return self.penalty * parameters - self.features.T @ (pulls - gates * rest)


@dataclass(frozen=True)
class GatedSolution(Solution):
    """The expansion still lacks the gates of the new sample. `parameters` is V."""

    parameters: Array


def fit_gated(problem: GatedProblem, stopping: Stopping, rng: np.random.Generator) -> GatedSolution:
    """Gradient steps with backtracking. `tol` bounds the relative change of the objective."""
    shape = (problem.features.shape[1], len(problem.grams))
    # Equal kernels under softmax have no gradient at V = 0.
    parameters = rng.uniform(-_FIRST_SPREAD, _FIRST_SPREAD, shape)
    value, duals = problem.evaluate(parameters)
    history: list[float] = []
    stopping.record(history, value)
    reach, converged = 1.0, False
    while not converged and len(history) <= stopping.max_iter:
        gradient = problem.gradient(parameters, duals)
        # Steps are measured by how far they move the logits, which no scaling of J affects.
        movement = np.sqrt(np.mean((problem.features @ gradient) ** 2))
        for _ in range(_MAX_BACKTRACKS if movement > 0 else 0):
            step = reach / movement * gradient
            trial_value, trial_duals = problem.evaluate(parameters - step)
            if trial_value <= value - _ARMIJO * np.vdot(step, gradient):
                break
            reach /= 2
        else:
            converged = True
            break
        converged = value - trial_value <= stopping.tol * value
        parameters, value, duals, reach = parameters - step, trial_value, trial_duals, 2 * reach
        stopping.record(history, value)
    gates = problem.gates(parameters)
    weights = shares(np.mean(gates**2, axis=0))
    return GatedSolution(duals.expansion(gates.T), weights, history, bool(converged), parameters)
