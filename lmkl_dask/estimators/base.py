"""What all estimators share: the three forms of input, scoring on a Dataset, and saving."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, ClassVar

import numpy as np
import xarray as xr
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from lmkl_dask.arrays import Array, dense
from lmkl_dask.catalogue.reading import options_for
from lmkl_dask.data.dataset import column_names, per_sample
from lmkl_dask.data.labels import class_labels, without_unlabelled
from lmkl_dask.data.names import places
from lmkl_dask.data.reading import READING, RECORD, reading_of
from lmkl_dask.data.samples import Samples
from lmkl_dask.data.tags import require_same_tags, tag_matrix
from lmkl_dask.data.xy import DatasetRows
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.display import fitted_html
from lmkl_dask.estimators.group_means import group_predictions
from lmkl_dask.estimators.inputs import (
    InputLayout,
    in_order_of,
    is_pairwise,
    new_samples,
    to_dataset,
    training_parts,
)
from lmkl_dask.estimators.method import Method, has_tags
from lmkl_dask.estimators.one_sample import as_batch
from lmkl_dask.estimators.saving import save_model
from lmkl_dask.kernels import Kernel
from lmkl_dask.kernels.names import assign_kernels
from lmkl_dask.storage.schema import Stored


class MultiViewEstimator(Stored, BaseEstimator):
    """The base of all estimators. Subclasses have the parameters `views` and `kernels`."""

    views: Any
    kernels: Any
    _method: ClassVar[type[Method]]

    layout_: Annotated[InputLayout, "layout"]
    view_attributes_: Annotated[dict[str, dict[str, Any]], "view_attributes"]
    read_options_: Annotated[dict[str, Any], "read_options"]
    reading_: Annotated[dict[str, Any], "reading"]
    target_names_: Annotated[list[str], "target_names"]
    n_features_in_: Annotated[int, "n_features"]
    feature_names_in_: Annotated[Array, "feature_names"]
    classes_: Annotated[Array, "classes(class_name)"]
    n_iter_: Annotated[int, "n_iter"]
    stage_seconds_: Annotated[dict[str, float], "stage_seconds"]

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """A fit that fails leaves the estimator as it was."""
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _training_samples(
        self, X: Any, y: Any, groups: Any = None, **coordinates: Any
    ) -> tuple[Samples, dict[str, tuple[str, Kernel]], xr.Dataset | None]:
        """The samples, each layer's name with its view and unfitted kernel, and the pool.

        Further `coordinates`, such as weights, come back in the samples' own, matched by index
        and without the unlabelled samples. Cells are not yet checked: that is a pass on the
        cluster (`data.checks`).
        """
        for name in ("feature_names_in_", "read_options_", "reading_", "target_names_"):
            self.__dict__.pop(name, None)
        given = {"label": y, "group": groups, **coordinates}
        dataset, pool = training_parts(self, X, given, True, self._method(self).takes_pool)
        samples = Samples.from_dataset(dataset)
        if samples.labels is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None, and "
                "the data has no labels."
            )
        defaults = {view: samples.attributes[view].get("kernel") for view in samples.views}
        kernels = assign_kernels(self.kernels, defaults)
        self.layout_ = InputLayout(dataset, samples, kernels)
        self.view_attributes_ = samples.attributes
        self._remember_origin(dataset)
        is_table = hasattr(self, "feature_names_in_") or self.views is not None
        if not is_table or isinstance(X, xr.Dataset | dict | DatasetRows):
            self.n_features_in_ = sum(self.layout_.widths.values())
        if is_pairwise(self):
            self.n_features_in_ = len(samples)
        return self.layout_.training(samples), kernels, pool

    def _remember_origin(self, dataset: xr.Dataset) -> None:
        if RECORD in dataset.attrs:
            self.read_options_ = options_for(dataset, self.layout_.feature_names)
        if READING in dataset.attrs:
            self.reading_ = reading_of(dataset)
        if "target" in dataset.coords and dataset["label"].ndim == 2:
            self.target_names_ = [str(name) for name in dataset["target"].to_numpy()]

    def _test_samples(self, X: Any, allow_absent: bool = False, variances: bool = False) -> Samples:
        check_is_fitted(self)
        return self._matching_samples(X, allow_absent, variances)

    def _matching_samples(
        self, X: Any, allow_absent: bool = False, variances: bool = False
    ) -> Samples:
        return new_samples(self, X, allow_absent, variances)

    def predict_groups(self, X: Any, groups: Any = None) -> xr.Dataset:
        """One `prediction` for each group, such as a product, from the mean over its `samples`.

        It comes with the `probability` or `score` of each class or tag, or the targets' `std`. The
        coordinate `group` of X, or its column in training, stands in for `groups`.
        """
        check_is_fitted(self)
        X = as_batch(self, X)
        dataset = to_dataset(self, X, reset=False)
        if groups is not None:
            groups = per_sample(in_order_of(X, groups, "groups"), "group", dataset.sizes["sample"])
            dataset = dataset.assign_coords(group=("sample", groups))
        return group_predictions(self, dataset)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all that prediction needs to a Zarr store, which `load` reads."""
        check_is_fitted(self)
        save_model(self, path)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        bundle = super()._repr_mimebundle_(**options)
        if "text/html" in bundle and hasattr(self, "n_iter_"):
            bundle["text/html"] = fitted_html(self) + bundle["text/html"]
        return bundle

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = is_pairwise(self)
        return tags


def coordinate(X: Any, name: str) -> Any:
    """Its values, if X is labelled and has it."""
    X = X.dataset if isinstance(X, DatasetRows) else X
    labelled = isinstance(X, xr.Dataset | xr.DataArray)
    return np.atleast_1d(X[name].to_numpy()) if labelled and name in X.coords else None


def _scored(estimator: Any, X: Any, y: Any, weights: Any) -> tuple[Any, Any, Any]:
    """X, and its labels and weights in its order."""
    check_is_fitted(estimator)
    X = as_batch(estimator, X)
    weights = in_order_of(X, weights, "sample weights")
    if y is None:
        X = to_dataset(estimator, X, reset=False)
        if "label" not in X.variables:
            raise InputError("Scoring needs y, or a Dataset with labels.")
        if weights is not None:
            weights = per_sample(weights, "sample weight", X.sizes["sample"])
            X = X.assign_coords(sample_weight=("sample", weights))
        X = without_unlabelled(X)
        weights = None if weights is None else X["sample_weight"].to_numpy()
        y = X["label"].transpose("sample", ...)
    names = getattr(estimator, "target_names_", [])
    if has_tags(estimator):
        require_same_tags(column_names(y), names)
    if names and sorted(names) == sorted(column_names(y) or []):
        y = y.to_pandas()[names] if isinstance(y, xr.DataArray) else y[names]
    labels = np.asarray(dense(in_order_of(X, y, "labels")))
    return X, tag_matrix(labels, estimator.classes_) if has_tags(estimator) else labels, weights


class MultiViewClassifier(ClassifierMixin, MultiViewEstimator):
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy; with tags, all of a sample's must be right. A Dataset brings its own labels."""
        X, y, weights = _scored(self, X, y, sample_weight)
        if has_tags(self):
            return super().score(X, y, weights)
        truth = places(class_labels(y), self.classes_)
        return accuracy_score(truth, places(self.predict(X), self.classes_), sample_weight=weights)


class MultiViewRegressor(RegressorMixin, MultiViewEstimator):
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R². A Dataset brings its own targets."""
        return super().score(*_scored(self, X, y, sample_weight))
