"""The multi-kernel relevance vector machine."""

from collections.abc import Sequence
from dataclasses import field
from numbers import Integral
from typing import Annotated, Any, ClassVar

import numpy as np

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.mkl.base import ClassicalClassifier, ClassicalRegressor, RelevanceEstimator
from lmkl_dask.mkl.parameters import with_parameters
from lmkl_dask.mkl.predictor import ExpansionPredictor
from lmkl_dask.mkl.solvers.bayes import mrvm
from lmkl_dask.mkl.solvers.bayes.probit import class_probabilities
from lmkl_dask.mkl.solvers.solution import Solution, Stopping
from lmkl_dask.mkl.training import Training
from lmkl_dask.validation import require_choice, require_number

_STRATEGIES = {"constructive": mrvm.fit_constructive, "pruning": mrvm.fit_pruning}


def _probabilities(predictor: ExpansionPredictor, views: Sequence[Rows], present: Array) -> Array:
    return class_probabilities(predictor.outputs(views, present))


@with_parameters
class _MultiKernelRVM(RelevanceEstimator):
    tol: float = 1e-2

    _copies: ClassVar[int] = 3


@with_parameters
class MultiKernelRVMClassifier(_MultiKernelRVM, ClassicalClassifier, kind="mrvm_classifier"):
    """A multinomial probit on kernel weights and relevance vectors that all classes share.

    `strategy` is "constructive" (mRVM1, from no vector) or "pruning" (mRVM2, from all of them).
    `tol` bounds the change of the objective in a round, in nats.
    """

    strategy: str = "constructive"

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_choice("strategy", self.strategy, _STRATEGIES)

    def _iterate(self, training: Training, stopping: Stopping) -> Solution:
        assert training.codes is not None
        return _STRATEGIES[self.strategy](training.grams, training.codes, stopping)

    def _outputs(self, X: Any) -> Array:
        scores = super()._outputs(X)
        return np.diff(scores) if len(self.classes_) == 2 else scores

    def predict_proba(self, X: Any) -> Array:
        return self._map_blocks(X, _probabilities)


@with_parameters
class MultiKernelRVMRegressor(_MultiKernelRVM, ClassicalRegressor, kind="mrvm_regressor"):
    """The published method only classifies. This is an extension of it to Gaussian noise.

    With `n_levels`, it is the published classifier instead: the target is cut into that many bins
    of equal width, and the prediction is Σ probability · the bin's mean, kept in `levels_`.
    """

    n_levels: int | None = None

    levels_: Annotated[Array | None, "levels(level)"] = field(init=False)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_number("n_levels", self.n_levels, Integral, 2, (None,))

    def _iterate(self, training: Training, stopping: Stopping) -> Solution:
        self.levels_ = None
        if self.n_levels is None:
            return mrvm.fit_gaussian(training.grams, training.targets, stopping)
        target = training.targets[:, 0]
        edges = np.linspace(target.min(), target.max(), self.n_levels + 1)[1:-1]
        _, codes = np.unique(np.digitize(target, edges), return_inverse=True)
        self.levels_ = np.bincount(codes, target) / np.bincount(codes)
        return mrvm.fit_constructive(training.grams, codes, stopping)

    def _outputs(self, X: Any) -> Array:
        if getattr(self, "levels_", None) is None:
            return super()._outputs(X)
        return (self._map_blocks(X, _probabilities) @ self.levels_)[:, None]
