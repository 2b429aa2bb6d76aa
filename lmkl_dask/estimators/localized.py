"""The localized Gaussian process as a scikit-learn classifier and regressor."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar

import numpy as np
import xarray as xr
from scipy import sparse
from sklearn.utils import Tags as EstimatorTags
from sklearn.utils.validation import check_is_fitted

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.data.labels import class_labels, encode_classes, regression_targets
from lmkl_dask.data.names import places
from lmkl_dask.data.reading import some
from lmkl_dask.data.tags import has_columns, require_learnable, tag_matrix
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.estimators.base import MultiViewClassifier, MultiViewRegressor
from lmkl_dask.estimators.class_weights import class_factors
from lmkl_dask.estimators.conformal import ConformalIntervals, ConformalSets
from lmkl_dask.estimators.explaining import Explaining
from lmkl_dask.estimators.localized_base import LocalizedGP
from lmkl_dask.estimators.method import has_tags
from lmkl_dask.estimators.parameter_docs import GAUSSIAN_PROCESS, documented
from lmkl_dask.estimators.thresholds import choose_thresholds
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.likelihoods import Classes, Likelihood, Probit, Regression, Tags
from lmkl_dask.gp.model import Model
from lmkl_dask.gp.predict import Request
from lmkl_dask.gp.problem import FitInputs
from lmkl_dask.gp.update import update


@documented(GAUSSIAN_PROCESS)
@dataclass(kw_only=True, eq=False, repr=False)
class LocalizedGPClassifier(
    ConformalSets, Explaining, LocalizedGP, MultiViewClassifier, kind="localized_gp_classifier"
):
    """A Gaussian process classifier that learns where to trust each view of the samples.

    With two or more label columns of 0 and 1 it learns tags, of which a sample may have any number.
    """

    _column: ClassVar[str] = "class_name"

    likelihood: str = "gaussian"
    class_weight: Any = None

    has_tags_: Annotated[bool, "has_tags"] = field(init=False)

    def predict(self, X: Any) -> Array:
        """The most probable class of each sample; or (sample, tag), 1 where a tag is likely."""
        batches = self._batches(X, Request())
        if has_tags(self):
            return np.concatenate([one.probability > 0.5 for one in batches]).astype(int)
        return self.classes_[np.concatenate([one.probability.argmax(axis=1) for one in batches])]

    def predict_proba(self, X: Any) -> Array:
        """(sample, class) or (sample, tag), calibrated on held-out predictions unless by probit."""
        return np.concatenate([one.probability for one in self._batches(X, Request())])

    def decision_function(self, X: Any) -> Array:
        """(sample, class) scores; for two classes, one score that is positive for the second.

        For tags, the log odds of each.
        """
        result = self._predict(X)[1]
        scores = self.model_.likelihood.decision(result.mean, result.probability)
        is_binary = len(self.classes_) == 2 and not has_tags(self)
        return (scores[:, 1] - scores[:, 0]) / 2 if is_binary else scores

    def choose_thresholds(
        self, *, precision: float | None = None, recall: float | None = None
    ) -> xr.Dataset:
        """For each class or tag, the probability from which a wanted precision or recall is met.

        Flag samples with `predict_proba(X) >= found["threshold"].values`. The result also has the
        leave-one-out `precision` and `recall` there, the count of `positives`, and a `status`:
        "ok", "uncertain" with too few positives, or "unreachable", whose threshold is NaN.
        """
        check_is_fitted(self)
        return choose_thresholds(self, precision, recall)

    def _values(self, labels: Array, weights: Array) -> tuple[Rows, Array]:
        self.has_tags_ = has_columns(labels)
        if self.has_tags_:
            self.classes_ = np.array(getattr(self, "target_names_", range(labels.shape[1])))
            tags = self._tags(labels)
            require_learnable(tags[weights > 0], self.classes_)
            return sparse.csr_array(tags, dtype=float), weights
        self.classes_, codes = encode_classes(labels)
        if np.count_nonzero(np.bincount(codes, weights)) < 2:
            raise InputError("Only one class has samples with a weight above zero.")
        return self._one_hot(codes, weights)

    def _more_values(self, labels: Array, weights: Array) -> tuple[Model, Rows, Array]:
        if has_tags(self):
            return self.model_, sparse.csr_array(self._tags(labels), dtype=float), weights
        if has_columns(labels):
            raise InputError("The model has classes, so y must be one column. For tags, fit anew.")
        if self.class_weight == "balanced":
            raise InputError('partial_fit cannot keep class_weight="balanced". Give the factors.')
        known = self.classes_
        labels = class_labels(labels)
        codes = places(labels, known)
        if (new := codes < 0).any():
            if (known.dtype.kind in "OUT") != (labels.dtype.kind in "OUT"):
                raise InputError(
                    f"The labels, such as {labels[new].tolist()[0]!r}, are not of the kind of the "
                    f"classes, such as {known.tolist()[0]!r}."
                )
            self.classes_ = np.union1d(known, labels[new])
        model = self.model_.with_columns(np.searchsorted(self.classes_, known), len(self.classes_))
        return model, *self._one_hot(places(labels, self.classes_), weights)

    def _make_room_for(self, names: list[str]) -> None:
        known = getattr(self, "target_names_", [])
        if has_tags(self) and known and (new := [name for name in names if name not in known]):
            text = f"The tags {some(new)} are new. The earlier samples count as not having them."
            warnings.warn(text, DataWarning, stacklevel=3)
            self.target_names_ = known + new
            self.classes_ = np.array(self.target_names_)
            self.model_ = self.model_.with_columns(np.arange(len(known)), len(self.classes_))

    def _drop_empty_classes(self, session: Session, inputs: FitInputs) -> None:
        labels = self.model_.labels
        if has_tags(self) or not (labels and labels.given):
            return
        kept = labels.given.targets.sum(axis=0) > 0
        if kept.all():
            return
        if kept.sum() < 2:
            raise InputError("These labels would leave only one class.")
        self.classes_ = self.classes_[kept]
        model = self.model_.with_columns(np.where(kept, kept.cumsum() - 1, -1), len(self.classes_))
        # The samples are in the model by now, so each only replaces itself.
        inputs = replace(inputs, values=inputs.values[:, kept])
        self.model_ = update(session, self._settings(), model, inputs)

    def _tags(self, labels: Array) -> Array:
        tags = tag_matrix(labels, self.classes_)
        if self.likelihood == "probit":
            raise InputError('The probit likelihood cannot learn tags. Use likelihood="gaussian".')
        if self.class_weight is not None:
            raise InputError(
                "class_weight does not apply to tags. To find more of a rare tag, use "
                "choose_thresholds, or lmkl predict --recall."
            )
        return tags

    def _one_hot(self, codes: Array, weights: Array) -> tuple[Rows, Array]:
        totals = np.bincount(codes, weights, len(self.classes_))
        weights = weights * class_factors(self.class_weight, self.classes_, totals)[codes]
        return sparse.eye_array(len(self.classes_), format="csr")[codes], weights

    def _likelihood(self) -> type[Likelihood]:
        if has_tags(self):
            return Tags
        return Probit if self.likelihood == "probit" else Classes

    def _column_names(self) -> Array:
        return self.classes_

    def __sklearn_tags__(self) -> EstimatorTags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@documented(GAUSSIAN_PROCESS)
@dataclass(kw_only=True, eq=False, repr=False)
class LocalizedGPRegressor(
    ConformalIntervals, Explaining, LocalizedGP, MultiViewRegressor, kind="localized_gp_regressor"
):
    """A Gaussian process for one or several targets that learns where to trust each view."""

    _column: ClassVar[str] = "target"

    target_shape_: Annotated[tuple[int, ...], "target_shape"] = field(init=False)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The means; with `return_std` also the deviation of a new observation, noise included."""
        result = self._predict(X, Request(variances=return_std))[1]
        shape = (-1, *self.target_shape_)
        if not return_std:
            return result.mean.reshape(shape)
        return result.mean.reshape(shape), np.sqrt(result.variance + result.noise).reshape(shape)

    def _values(self, labels: Array, weights: Array) -> tuple[Array, Array]:
        self.target_shape_ = labels.shape[1:]
        return regression_targets(labels).reshape(len(labels), -1), weights

    def _more_values(self, labels: Array, weights: Array) -> tuple[Model, Rows, Array]:
        values = regression_targets(labels).reshape(len(labels), -1)
        count = len(self._column_names())
        if values.shape[1] != count:
            raise InputError(f"The model has {count} targets, and the data {values.shape[1]}.")
        return self.model_, values, weights

    def _likelihood(self) -> type[Likelihood]:
        return Regression

    def __sklearn_tags__(self) -> EstimatorTags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
