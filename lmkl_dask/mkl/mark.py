"""MARK: boosting over the columns of all kernels."""

from typing import ClassVar

from lmkl_dask.mkl.base import ClassicalClassifier, ClassicalRegressor, IterativeEstimator
from lmkl_dask.mkl.holdout import validation_samples
from lmkl_dask.mkl.parameters import with_parameters
from lmkl_dask.mkl.solvers.mark import fit_mark
from lmkl_dask.mkl.solvers.solution import Solution, Stopping
from lmkl_dask.mkl.training import Training
from lmkl_dask.validation import require_between


@with_parameters
class _MARK(IterativeEstimator):
    penalty: float = 0.01
    validation_fraction: float = 0.25
    tol: float = 1e-6
    max_iter: int = 200

    _copies: ClassVar[int] = 2

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_between("penalty", self.penalty, 0)
        if self.validation_fraction != 0:
            require_between("validation_fraction", self.validation_fraction, 0, 1)

    def _iterate(self, training: Training, stopping: Stopping) -> Solution:
        held_out = validation_samples(training, self.validation_fraction)
        return fit_mark(training.grams, training.targets, self.penalty, stopping, held_out)


@with_parameters
class MARKRegressor(_MARK, ClassicalRegressor, kind="mark_regressor"):
    """Ridge regression on kernel columns, chosen one per iteration from all kernels.

    `penalty` is the ridge, on columns of length 1.
    It stops when the error on `validation_fraction` of the samples stalls (0 holds none out), or
    when no column gains `tol` times the target's sum of squares.
    """


@with_parameters
class MARKClassifier(_MARK, ClassicalClassifier, kind="mark_classifier"):
    """`MARKRegressor` on ±1 targets."""
