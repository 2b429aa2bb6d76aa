"""The relevance vector machine."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from scipy.special import expit, log_expit, softmax

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.mkl.base import ClassicalClassifier, ClassicalRegressor, RelevanceEstimator
from lmkl_dask.mkl.parameters import with_parameters
from lmkl_dask.mkl.predictor import ExpansionPredictor
from lmkl_dask.mkl.solvers.bayes import rvm
from lmkl_dask.mkl.solvers.solution import Solution, Stopping
from lmkl_dask.mkl.training import Training
from lmkl_dask.validation import require_choice


class RelevancePredictor(ExpansionPredictor, kind="relevance_predictor"):
    covariances: Annotated[Any, "covariances"]
    noise_variances: Annotated[Array, "noise_variances(output)"]

    def __init__(self, training: Training, solution: rvm.RvmSolution) -> None:
        super().__init__(training, solution.expansion)
        self.covariances, self.noise_variances = solution.covariances, solution.noise_variances

    def moments(self, views: Sequence[Rows], present: Array) -> Array:
        """The predictive mean and variance, as (sample, output, 2)."""
        basis = self.basis(views, present)
        variances = rvm.latent_variances(basis, self.covariances) + self.noise_variances
        return np.stack([self.expansion.outputs(basis), variances], axis=2)


@with_parameters
class _RVM(RelevanceEstimator):
    basis: str = "all"

    _copies: ClassVar[int] = 2

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_choice("basis", self.basis, rvm.BASES)

    def _iterate(self, training: Training, stopping: Stopping) -> Solution:
        fit_output = rvm.regress if training.codes is None else rvm.classify
        return rvm.fit_rvm(training.grams, training.targets, fit_output, self.basis, stopping)

    def _predictor(self, training: Training, solution: rvm.RvmSolution) -> ExpansionPredictor:
        return RelevancePredictor(training, solution)


@with_parameters
class RVMRegressor(_RVM, ClassicalRegressor, kind="rvm_regressor"):
    """A sparse Bayesian linear model on kernel columns.

    `basis` offers the columns of "all" kernels, of their "mean", or of the one kernel with the
    "best" evidence. `tol` bounds what a step may still gain, in nats.
    """

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The deviation includes the noise. It does not grow far from the training data."""
        if not return_std:
            return super().predict(X)
        mean, variance = self._map_blocks(X, RelevancePredictor.moments)[:, 0].T
        return mean, np.sqrt(variance)


@with_parameters
class RVMClassifier(_RVM, ClassicalClassifier, kind="rvm_classifier"):
    """`RVMRegressor` with a logistic likelihood, for each class against the rest."""

    def _outputs(self, X: Any) -> Array:
        """Logits, drawn towards 0 by their uncertainty."""
        moments = self._map_blocks(X, RelevancePredictor.moments)
        return moments[..., 0] / np.sqrt(1 + np.pi * moments[..., 1] / 8)

    def predict_proba(self, X: Any) -> Array:
        logits = self._outputs(X)
        return expit(logits * [-1, 1]) if logits.shape[1] == 1 else softmax(log_expit(logits), 1)
