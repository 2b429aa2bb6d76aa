"""MARK (Bennett, Momma and Embrechts 2002): boosted ridge regression on kernel columns.

Each step adds the column with the steepest gradient of |r|² + penalty |w|², then refits all chosen.
"""

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from lmkl_dask.arrays import Array
from lmkl_dask.mkl.solvers.columns import Columns
from lmkl_dask.mkl.solvers.expansion import side_by_side
from lmkl_dask.mkl.solvers.solution import Solution, Stopping

_PATIENCE = 10


class _GrowingRidge:
    """Ridge regression of one output on the rows marked in `fitted`, a column at a time."""

    def __init__(self, target: Array, fitted: Array, penalty: float) -> None:
        self._fitted, self._penalty = fitted, penalty
        self._target = target - target[fitted].mean()
        self._columns = np.empty((0, len(target)))
        self._lower = np.empty((0, 0))
        self.chosen: list[int] = []
        self.coefficients = np.empty(0)
        self.residual = self._target
        self.held_out_errors = [self._held_out_error()]

    def add(self, index: int, column: Array) -> None:
        column = column - column[self._fitted].mean()
        seen = column * self._fitted
        row = solve_triangular(self._lower, self._columns @ seen, lower=True, check_finite=False)
        self._lower = np.pad(self._lower, (0, 1))
        self._lower[-1] = [*row, np.sqrt(max(seen @ seen - row @ row, 0.0) + self._penalty)]
        self._columns = np.vstack([self._columns, column])
        self.chosen.append(index)
        projections = self._columns @ (self._target * self._fitted)
        self.coefficients = cho_solve((self._lower, True), projections, check_finite=False)
        self.residual = self._target - self.coefficients @ self._columns
        self.held_out_errors.append(self._held_out_error())

    def _held_out_error(self) -> float:
        return np.sum(self.residual[~self._fitted] ** 2)

    @property
    def objective(self) -> float:
        return np.sum(self.residual[self._fitted] ** 2) + self._penalty * np.sum(
            self.coefficients**2
        )

    @property
    def worthwhile(self) -> list[int]:
        """The columns up to the lowest held-out error."""
        return self.chosen if self._fitted.all() else self.chosen[: np.argmin(self.held_out_errors)]


def fit_mark(
    grams: Array, targets: Array, penalty: float, stopping: Stopping, held_out: Array | None = None
) -> Solution:
    """Stops at a gain under `tol` · |t|², or when the error on `held_out` stalls.

    The history is that of the search, without the held-out rows. The final fit uses all rows.
    """
    columns = Columns.centred(grams)
    fitted = np.ones(len(targets), bool) if held_out is None else ~held_out
    searches = [_GrowingRidge(target, fitted, penalty) for target in targets.T]
    least_gain = {search: stopping.tol * search.objective for search in searches}
    history: list[float] = []
    stopping.record(history, sum(search.objective for search in searches))
    running = searches
    while running and len(history) <= stopping.max_iter:
        # All outputs share one pass over the columns.
        slopes = np.array([search.residual * fitted for search in running]) @ columns.flat.T
        unfinished = []
        for search, slope in zip(running, slopes, strict=True):
            slope[search.chosen] = 0.0
            best = int(np.abs(slope).argmax())
            if slope[best] ** 2 / (1 + penalty) > least_gain[search]:
                search.add(best, columns.flat[best])
                if len(search.chosen) - len(search.worthwhile) < _PATIENCE:
                    unfinished.append(search)
        running = unfinished
        stopping.record(history, sum(search.objective for search in searches))

    parts = []
    for search, target in zip(searches, targets.T, strict=True):
        chosen = np.array(search.worthwhile, np.intp)
        basis = columns.flat[chosen]
        ridge = np.linalg.solve(basis @ basis.T + penalty * np.eye(len(chosen)), basis @ target)
        parts.append(columns.expansion(chosen, ridge, target.mean()))
    expansion = side_by_side(parts)
    return Solution(expansion, columns.kernel_shares(expansion), history, converged=not running)
