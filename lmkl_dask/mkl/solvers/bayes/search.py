"""The sequential search of Tipping and Faul (2003), which all relevance vector machines share.

Targets are Φw plus noise of precision τ, and w_m has prior precision α_m. Only columns with finite
α are active. Several outputs share α. The search needs only inner products of the columns.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from lmkl_dask.arrays import Array

_ALIGNED = 0.999
"""The cosine above which a column is refused as a copy of an active one."""


@dataclass(frozen=True)
class Products:
    """`squares` is diag ΦᵀΦ, `projections` is ΦᵀT, and `rows(A)` is Φ_AᵀΦ."""

    squares: Array
    projections: Array
    rows: Callable[[Array], Array]

    @classmethod
    def of(cls, columns: Array, targets: Array) -> "Products":
        """`columns` is Φᵀ."""
        squares = np.einsum("mn,mn->m", columns, columns)
        return cls(squares, columns @ targets, lambda chosen: columns[chosen] @ columns.T)


@dataclass(frozen=True)
class Action:
    """Give `column` this precision; infinity deletes it. `gain` is in log evidence."""

    column: int
    precision: float
    gain: float


def posterior_covariance(precisions: Array, data_precision: Array) -> tuple[Array, float]:
    """Σ = (diag α + data_precision)⁻¹, and log det Σ + Σ log α."""
    spread = precisions**-0.5
    scaling = np.outer(spread, spread)
    # Scaled by the prior, no eigenvalue is below 1.
    lower = np.linalg.cholesky(data_precision * scaling + np.eye(len(spread)))
    inverse = solve_triangular(lower, np.eye(len(spread)), lower=True, check_finite=False)
    return inverse.T @ inverse * scaling, -2 * np.log(np.diag(lower)).sum()


class RelevanceSearch:
    """The posterior over the active columns, kept current while the precisions change."""

    def __init__(
        self, products: Products, active: Array, precisions: Array, noise_precision: float
    ) -> None:
        self._products = products
        self.active, self.precisions = active.copy(), precisions.copy()
        self._cross = products.rows(active)
        self.rebuild(noise_precision)

    def rebuild(self, noise_precision: float) -> None:
        """From scratch, which also clears the rounding errors of the rank-one updates."""
        tau = self.noise_precision = noise_precision
        cross, products = self._cross, self._products
        self.covariance, self._log_volume = posterior_covariance(
            self.precisions, tau * cross[:, self.active]
        )
        self.mean = tau * self.covariance @ products.projections[self.active]
        explained = np.einsum("am,am->m", cross, self.covariance @ cross)
        self._sparsity = tau * products.squares - tau**2 * explained
        self._quality = tau * (products.projections - cross.T @ self.mean)
        self._copies = self._copies_of(self.active, cross).sum(axis=0)

    def log_evidence(self, residual: Array) -> float:
        """Given T - Φ_A μ, after a `rebuild`."""
        tau, n_outputs = self.noise_precision, residual.shape[1]
        volume = residual.size * np.log(tau / (2 * np.pi)) + n_outputs * self._log_volume
        return (volume - tau * np.sum(residual**2) - np.sum(self.precisions @ self.mean**2)) / 2

    def well_determined(self) -> float:
        """Σγ: how many coefficients the data fix, rather than the prior."""
        return len(self.active) - self.precisions @ np.diag(self.covariance)

    def best_action(self, min_gain: float = 0.0, keep_one: bool = False) -> Action:
        variances = np.diag(self.covariance)
        sparsity, quality = self._sparsity.copy(), np.mean(self._quality**2, axis=1)
        sparsity[self.active] = 1 / variances - self.precisions
        quality[self.active] = np.mean(self.mean**2, axis=1) / variances**2
        allowed = self._copies == 0
        allowed[self.active] = True
        relevant = allowed & (quality > sparsity) & (sparsity > 0)

        gains = np.zeros(len(sparsity))
        ratio = quality[relevant] / sparsity[relevant]
        gains[relevant] = ratio - 1 - np.log(ratio)
        weak = gains * self.mean.shape[1] / 2 < min_gain
        weak[self.active] = False
        gains[weak] = 0.0
        own_sparsity, own_quality = sparsity[self.active], quality[self.active]
        gains[self.active] -= own_quality * variances - np.log1p(own_sparsity / self.precisions)
        if keep_one and len(self.active) == 1 and not relevant[self.active[0]]:
            gains[self.active] = 0.0
        best = int(gains.argmax())
        excess = quality[best] - sparsity[best]
        precision = sparsity[best] ** 2 / excess if relevant[best] else np.inf
        return Action(best, precision, gains[best] * self.mean.shape[1] / 2)

    def improve(self, steps: int, tol: float, min_gain: float = 0.0, keep_one: bool = False) -> int:
        """Take up to `steps` actions that gain more than `tol`. Returns how many were taken.

        A new column must also gain `min_gain`.
        """
        for taken in range(steps):
            action = self.best_action(min_gain, keep_one)
            if not action.gain > tol:
                return taken
            self.apply(action)
        return steps

    def apply(self, action: Action) -> None:
        (places,) = np.nonzero(self.active == action.column)
        if len(places):
            self._change(places[0], action.precision)
        else:
            self._add(action.column, action.precision)

    def _add(self, column: int, precision: float) -> None:
        tau, chosen = self.noise_precision, np.array([column])
        row = self._products.rows(chosen)
        variance = 1 / (precision + self._sparsity[column])
        mean = variance * self._quality[column]
        overlap = tau * self.covariance @ self._cross[:, column]
        effect = tau * (row[0] - overlap @ self._cross)
        self._sparsity -= variance * effect**2
        self._quality -= np.outer(effect, mean)
        direction = np.append(-overlap, 1.0)
        self.mean = np.pad(self.mean, [(0, 1), (0, 0)]) + np.outer(direction, mean)
        self.covariance = np.pad(self.covariance, (0, 1))
        self.covariance += variance * np.outer(direction, direction)
        self.active = np.append(self.active, column)
        self.precisions = np.append(self.precisions, precision)
        self._cross = np.vstack([self._cross, row])
        self._copies += self._copies_of(chosen, row)[0]

    def _change(self, place: int, precision: float) -> None:
        direction, mean = self.covariance[place].copy(), self.mean[place].copy()
        rate = 1 / (direction[place] + 1 / (precision - self.precisions[place]))
        effect = self.noise_precision * direction @ self._cross
        self._sparsity += rate * effect**2
        self._quality += rate * np.outer(effect, mean)
        self.mean -= rate * np.outer(direction, mean)
        self.covariance -= rate * np.outer(direction, direction)
        self.precisions[place] = precision
        if np.isinf(precision):
            self._copies -= self._copies_of(self.active[[place]], self._cross[[place]])[0]
            kept = np.arange(len(self.active)) != place
            self.active, self.precisions = self.active[kept], self.precisions[kept]
            self.mean, self._cross = self.mean[kept], self._cross[kept]
            self.covariance = self.covariance[np.ix_(kept, kept)]

    def _copies_of(self, columns: Array, rows: Array) -> Array:
        squares = self._products.squares
        return rows**2 > _ALIGNED**2 * squares[columns, None] * squares
