"""Solves a small model again for each set of views that new samples come with.

The coefficients of the whole model suit the views together, and a share of them predicts worse
than coefficients found for that share. This is done at prediction, and only where it is cheap.
"""

import math
from typing import NamedTuple

import numpy as np

from lmkl_dask.arrays import Array, spans
from lmkl_dask.gp.leave_out import Folds, hold_out_dense
from lmkl_dask.gp.localized_kernel import LocalizedKernel, Points
from lmkl_dask.gp.targets import Observed, Targets, best_temperature, log_density_loss
from lmkl_dask.tiles.blas import NotPositiveDefiniteError

MOST_SAMPLES = 3000
_MOST_PATTERNS = 64
_MOST_WORK = 1e11
"""N³, times the number of ways to lose as many views."""
_NOISE_FACTORS = (1, 4, 16)
"""What the lost views explained is noise now."""
_STRIP = 256


class Refitted(NamedTuple):
    """The rows of a block that were refitted, in the units of the whole model."""

    rows: Array
    mean: Array
    variance: Array
    noise: Array


class _Solution(NamedTuple):
    basis: Points
    coefficients: Array
    root: Array | None
    noise_factor: float
    temperature: float
    """Multiplies the scores of classes, or divides the variances of targets."""


class Refits:
    """Remembers its solutions for the length of one prediction. `basis` has its noise."""

    def __init__(self, basis: Points, observed: Observed, targets: Targets, variances: bool):
        self._basis, self._observed, self._targets = basis, observed, targets
        self._variances = variances
        self._solutions: dict[bytes, _Solution | None] = {}

    def predict(self, kernel: LocalizedKernel, points: Points, present: Array) -> list[Refitted]:
        parts, active = [], np.asarray(points.gates.any(axis=2))
        incomplete = np.flatnonzero(present.any(axis=1) & ~present.all(axis=1))
        for pattern in np.unique(active[incomplete], axis=0):
            rows = incomplete[(active[incomplete] == pattern).all(axis=1)]
            if (key := pattern.tobytes()) not in self._solutions:
                cheap = self._is_cheap(kernel, present[rows[0]])
                self._solutions[key] = self._solve(kernel, pattern) if cheap else None
            if solution := self._solutions[key]:
                own = self._restricted(points.take(rows), pattern)
                parts.append(Refitted(rows, *self._apply(kernel, solution, own)))
        return parts

    def _is_cheap(self, kernel: LocalizedKernel, present: Array) -> bool:
        """By the sample's own views, so that its answer does not depend on its company."""
        views = np.array([layer.position for layer in kernel.layers])
        patterns = math.comb(len(set(views)), len(set(views[present])))
        return patterns <= min(_MOST_PATTERNS, _MOST_WORK / len(self._basis.gates) ** 3)

    def _restricted(self, points: Points, pattern: Array) -> Points:
        """Only these layers, scaled so that together they have the usual trust of all."""
        gates = points.gates * pattern[:, None]
        usual = (self._basis.gates**2).sum() / len(self._basis.gates)
        totals = np.maximum((gates**2).sum(axis=(1, 2), keepdims=True), 1e-100)
        return points.astype(np.float64)._replace(gates=gates * np.sqrt(usual / totals))

    def _solve(self, kernel: LocalizedKernel, pattern: Array) -> _Solution | None:
        observed, basis = self._observed, self._restricted(self._basis, pattern)
        strips = spans(len(observed.y), _STRIP)
        matrix = np.vstack([kernel.tile(basis.take(strip), basis) for strip in strips])
        folds, best, least = Folds(observed.groups), None, np.inf
        for factor in _NOISE_FACTORS:
            root = matrix + np.diag(factor * basis.noise / observed.weights)
            try:
                held, solved = hold_out_dense(root, folds, observed.y)
            except NotPositiveDefiniteError:
                continue
            if self._targets.classification:
                scores = observed.y - held.residual + self._base(kernel)
                temperature, loss = best_temperature(scores, observed)
            else:
                temperature = 1 / max(np.mean(held.residual**2 / held.variance[:, None]), 1e-12)
                loss = log_density_loss(held.residual, held.variance / temperature)
            if loss < least:
                kept = root if self._variances else None
                best, least = _Solution(basis, solved, kept, factor, temperature), loss
        return best

    def _apply(
        self, kernel: LocalizedKernel, solution: _Solution, points: Points
    ) -> tuple[Array, Array, Array]:
        across = kernel.tile(points, solution.basis)
        mean, variance = across @ solution.coefficients, across[:, :0]
        if self._targets.classification:
            ratio = solution.temperature / np.exp(kernel.weights.values["log_temperature"])
            mean = ratio * (mean + self._base(kernel)) - self._base(kernel)
        if solution.root is not None:
            explained = ((across @ solution.root.T) ** 2).sum(axis=1)
            variance = np.maximum(kernel.diagonal(points) - explained, 0)[:, None]
        # As for the training samples, most of which had every view.
        noise = np.full(len(mean), solution.noise_factor * np.median(solution.basis.noise))
        spread = 1 if self._targets.classification else 1 / solution.temperature
        return mean, spread * variance, spread * noise

    def _base(self, kernel: LocalizedKernel) -> Array:
        return self._targets.shift + kernel.weights.values["bias"]
