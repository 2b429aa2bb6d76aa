"""The doubly sparse relevance vector machine."""

from numbers import Integral
from typing import ClassVar

from lmkl_dask.mkl.base import ClassicalClassifier, ClassicalRegressor, RelevanceEstimator
from lmkl_dask.mkl.parameters import with_parameters
from lmkl_dask.mkl.solvers.bayes.dsrvm import fit_dsrvm
from lmkl_dask.mkl.solvers.solution import Solution, Stopping
from lmkl_dask.mkl.training import Training
from lmkl_dask.validation import require_number


@with_parameters
class _DSRVM(RelevanceEstimator):
    n_init: int = 1

    _copies: ClassVar[int] = 3

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_number("n_init", self.n_init, Integral, 1)

    def _iterate(self, training: Training, stopping: Stopping) -> Solution:
        return fit_dsrvm(training.grams, training.targets, self.n_init, stopping, training.rng)


@with_parameters
class DSRVMRegressor(_DSRVM, ClassicalRegressor, kind="dsrvm_regressor"):
    """y = Σ_m Σ_k w_m v_k κ_k(x, x_m), sparse in both the vectors w and the kernels v.

    Of `n_init` starts, the one with the best variational bound is kept. `tol` bounds what a round
    may still gain, in nats. `weights_` holds the shares of |v|.
    """


@with_parameters
class DSRVMClassifier(_DSRVM, ClassicalClassifier, kind="dsrvm_classifier"):
    """`DSRVMRegressor` on ±1 targets. Each class has its own v, and `weights_` is their mean."""
