"""The localized Gaussian process as a scikit-learn classifier and regressor."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import ndtri
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_class_weight

from lmkl_dask.arrays import Array
from lmkl_dask.data.labels import encode_classes, regression_targets
from lmkl_dask.errors import InputError, unknown_name
from lmkl_dask.estimators.base import MultiViewClassifier, MultiViewRegressor
from lmkl_dask.estimators.localized_base import LocalizedGP
from lmkl_dask.estimators.parameter_docs import GAUSSIAN_PROCESS, documented


@documented(GAUSSIAN_PROCESS)
@dataclass(kw_only=True, eq=False, repr=False)
class LocalizedGPClassifier(MultiViewClassifier, LocalizedGP):
    """A Gaussian process classifier that learns where to trust each view of the samples."""

    _classification: ClassVar[bool] = True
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
        scores = (
            ndtri(result.probability.clip(1e-300, 1 - 1e-16)) if self.model_.probit else result.mean
        )
        return (scores[:, 1] - scores[:, 0]) / 2 if len(self.classes_) == 2 else scores

    def _values(self, labels: Array, weights: Array) -> tuple[Array, Array]:
        self.classes_, codes = encode_classes(labels)
        seen = np.unique(codes[weights > 0])
        if len(seen) < 2:
            raise InputError("Only one class has samples with a weight above zero.")
        if isinstance(self.class_weight, dict):
            # Keys in a job file are text, whatever the labels are.
            by_name = {str(name): weight for name, weight in self.class_weight.items()}
            names = [str(name) for name in self.classes_.tolist()]
            for name, key in zip(by_name, self.class_weight, strict=True):
                if name not in names and key not in self.classes_.tolist():
                    raise unknown_name("class in class_weight", name, names)
            pairs = zip(self.classes_.tolist(), names, strict=True)
            factors = np.array([self.class_weight.get(c, by_name.get(n, 1.0)) for c, n in pairs])
            weights = weights * factors[codes]
        elif self.class_weight is not None:
            used = weights > 0
            factors = np.zeros(len(self.classes_))
            factors[seen] = compute_class_weight(
                self.class_weight, classes=seen, y=codes[used], sample_weight=weights[used]
            )
            weights = weights * factors[codes]
        return np.eye(len(self.classes_), dtype=np.uint8)[codes], weights

    def _column_names(self) -> Array:
        return self.classes_


@documented(GAUSSIAN_PROCESS)
@dataclass(kw_only=True, eq=False, repr=False)
class LocalizedGPRegressor(MultiViewRegressor, LocalizedGP):
    """A Gaussian process for one or several targets that learns where to trust each view."""

    _classification: ClassVar[bool] = False
    _column: ClassVar[str] = "target"

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The means; with `return_std` also the deviation of a new observation, noise included."""
        result = self._predict(X, variances=return_std)[1]
        shape = (-1, *self.target_shape_)
        if not return_std:
            return result.mean.reshape(shape)
        return result.mean.reshape(shape), np.sqrt(result.variance + result.noise).reshape(shape)

    def _values(self, labels: Array, weights: Array) -> tuple[Array, Array]:
        self.target_shape_ = labels.shape[1:]
        return regression_targets(labels).reshape(len(labels), -1), weights

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
