"""The localized Gaussian process as a scikit-learn classifier and regressor."""

from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

import numpy as np
from sklearn.utils import Tags

from lmkl_dask.arrays import Array
from lmkl_dask.data.labels import encode_classes, regression_targets
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.base import MultiViewClassifier, MultiViewRegressor
from lmkl_dask.estimators.class_weights import class_factors
from lmkl_dask.estimators.localized_base import LocalizedGP
from lmkl_dask.estimators.parameter_docs import GAUSSIAN_PROCESS, documented
from lmkl_dask.gp.likelihoods import Classes, Likelihood, Probit, Regression
from lmkl_dask.gp.predict import Wanted


@documented(GAUSSIAN_PROCESS)
@dataclass(kw_only=True, eq=False, repr=False)
class LocalizedGPClassifier(MultiViewClassifier, LocalizedGP, kind="localized_gp_classifier"):
    """A Gaussian process classifier that learns where to trust each view of the samples."""

    _column: ClassVar[str] = "class_name"

    likelihood: str = "gaussian"
    class_weight: Any = None

    def predict(self, X: Any) -> Array:
        """The most probable class of each sample."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> Array:
        """(sample, class), calibrated on leave-one-out predictions."""
        return self._predict(X)[1].probability

    def decision_function(self, X: Any) -> Array:
        """(sample, class) scores; for two classes, one score that is positive for the second."""
        result = self._predict(X)[1]
        scores = self.model_.likelihood.decision(result.mean, result.probability)
        return (scores[:, 1] - scores[:, 0]) / 2 if len(self.classes_) == 2 else scores

    def _values(self, labels: Array, weights: Array) -> tuple[Array, Array]:
        self.classes_, codes = encode_classes(labels)
        totals = np.bincount(codes, weights, len(self.classes_))
        if np.count_nonzero(totals) < 2:
            raise InputError("Only one class has samples with a weight above zero.")
        weights = weights * class_factors(self.class_weight, self.classes_, totals)[codes]
        return np.eye(len(self.classes_), dtype=np.uint8)[codes], weights

    def _likelihood(self) -> type[Likelihood]:
        return Probit if self.likelihood == "probit" else Classes

    def _column_names(self) -> Array:
        return self.classes_


@documented(GAUSSIAN_PROCESS)
@dataclass(kw_only=True, eq=False, repr=False)
class LocalizedGPRegressor(MultiViewRegressor, LocalizedGP, kind="localized_gp_regressor"):
    """A Gaussian process for one or several targets that learns where to trust each view."""

    _column: ClassVar[str] = "target"

    target_shape_: Annotated[tuple[int, ...], "target_shape"] = field(init=False)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The means; with `return_std` also the deviation of a new observation, noise included."""
        result = self._predict(X, Wanted(variances=return_std))[1]
        shape = (-1, *self.target_shape_)
        if not return_std:
            return result.mean.reshape(shape)
        return result.mean.reshape(shape), np.sqrt(result.variance + result.noise).reshape(shape)

    def _values(self, labels: Array, weights: Array) -> tuple[Array, Array]:
        self.target_shape_ = labels.shape[1:]
        return regression_targets(labels).reshape(len(labels), -1), weights

    def _likelihood(self) -> type[Likelihood]:
        return Regression

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
