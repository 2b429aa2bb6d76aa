"""Label sets and intervals that hold the truth for a wanted share of the samples."""

import warnings
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from lmkl_dask.arrays import Array
from lmkl_dask.data.checks import scan
from lmkl_dask.data.labels import class_labels, regression_targets
from lmkl_dask.data.names import places
from lmkl_dask.data.reading import some
from lmkl_dask.data.tags import tag_matrix
from lmkl_dask.diagnostics.conformal import HeldOutErrors, with_margin
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.estimators.fitted import FittedProcess
from lmkl_dask.estimators.inputs import training_dataset
from lmkl_dask.estimators.method import has_tags, method_of
from lmkl_dask.execution.session import current_session
from lmkl_dask.gp.predict import Request
from lmkl_dask.images.features import PROBLEM

_ALWAYS_IN = 0.5
"""A label that is likelier than not is in every set, even where that covers more than was asked."""


class Conformal(FittedProcess):
    """Lets labelled samples stand in for leave-one-out."""

    def conformalize(self, X: Any, y: Any = None) -> Any:
        """Base sets and intervals on labelled samples that the fit never saw.

        This makes their coverage a guarantee, and changes no prediction. A Dataset brings its own
        labels. The result is saved with the model, and lasts until the next fit or `partial_fit`.
        """
        check_is_fitted(self)
        dataset = _labelled(self, X, y)
        errors = (_label_errors if is_classifier(self) else _target_errors)(self, dataset)
        _warn_of_training_samples(self, dataset)
        self.model_ = replace(self.model_, conformal=errors)
        return self


class ConformalSets(Conformal):
    def predict_set(self, X: Any, coverage: float = 0.9) -> Array:
        """Booleans (sample, class): sets that hold the class of this share of the samples.

        To abstain, pass on each sample whose set is not a single label. For tags, a set holds all
        the tags of its sample. The coverage is approximate, unless you call `conformalize`.
        """
        least = least_probabilities(self, coverage)
        return np.concatenate([one.probability >= least for one in self._batches(X, Request())])


class ConformalIntervals(Conformal):
    target_shape_: tuple[int, ...]

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """The lower and the upper bounds that hold each target for this share of the samples.

        Both have the shape of `predict`. The coverage is approximate, unless you call
        `conformalize`.
        """
        require_coverage(coverage)
        check_is_fitted(self)
        mean, deviations = _means_and_deviations(self, X)
        half = half_widths(self, coverage, deviations)
        shape = (-1, *self.target_shape_)
        return (mean - half).reshape(shape), (mean + half).reshape(shape)


def require_coverage(coverage: Any) -> None:
    if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
        raise InputError(f"The coverage must be above 0 and below 1, as 0.9, not {coverage!r}.")


def least_probabilities(estimator: Any, coverage: float) -> Array:
    """For each class or tag, the predicted probability from which it is in a set."""
    require_coverage(coverage)
    check_is_fitted(estimator)
    errors = estimator.model_.conformal or _held_out_label_errors(estimator)
    return np.full(
        len(estimator.classes_),
        min(errors.least_probability(_asked(estimator, coverage)), _ALWAYS_IN),
    )


def half_widths(estimator: Any, coverage: float, deviations: Array | None) -> Array:
    """Of the intervals around predictions with these standard `deviations`, if they have any."""
    held = estimator.model_.record.answers
    own = held.deviation if held.deviation.size else None
    errors = estimator.model_.conformal or HeldOutErrors.of_targets(held.truth - held.values, own)
    return errors.half_widths(_asked(estimator, coverage), deviations)


def _asked(estimator: Any, coverage: float) -> float:
    count = np.count_nonzero(~estimator.model_.record.answers.lone)
    return coverage if estimator.model_.conformal else with_margin(coverage, int(count))


def _held_out_label_errors(estimator: Any) -> HeldOutErrors:
    held = estimator.model_.record.answers
    if not held.probability.size:
        raise InputError(
            'With likelihood="probit" there are no leave-one-out probabilities to make sets from. '
            "Give labelled samples to conformalize, or to lmkl predict --conformalize."
        )
    # Copies with different labels are one row, and count with each of their labels.
    if has_tags(estimator):
        return HeldOutErrors.of_labels(_lowest(held.probability, held.truth > 0))
    return HeldOutErrors.of_labels(held.probability[(held.truth > 0) & ~held.lone[:, None]])


def _lowest(probability: Array, labels: Array) -> Array:
    return np.where(labels, probability, 1.0).min(axis=1)


def _labelled(estimator: Any, X: Any, y: Any) -> xr.Dataset:
    """The samples that have a label and could be read."""
    dataset = training_dataset(estimator, X, {"label": y}, reset=False)
    if "label" not in dataset.variables:
        raise InputError("To conformalize, the samples need labels: y, or --label for a file.")
    if PROBLEM in dataset.coords:
        read = np.flatnonzero(dataset[PROBLEM].to_series().fillna("") == "")
        if not len(read):
            raise InputError("No sample has both a label and features.")
        dataset = dataset.isel(sample=read)
    return dataset


def _label_errors(estimator: Any, dataset: xr.Dataset) -> HeldOutErrors:
    labels = dataset["label"].transpose("sample", ...).to_numpy()
    classes = estimator.classes_
    batches = method_of(estimator).batches(dataset)
    if has_tags(estimator):
        tags = tag_matrix(labels, classes)
        parts = [_lowest(batch.values, tags[batch.rows]) for batch in batches]
        return HeldOutErrors.of_labels(np.concatenate(parts))
    labels = class_labels(labels)
    codes = places(labels, classes)
    if (new := codes < 0).any():
        text = f"The model lacks the classes {some(np.unique(labels[new]).tolist())}"
        if new.all():
            raise InputError(f"{text}; its own are {some(classes.tolist())}.")
        text = f"{text}. No set can cover their {new.sum():,} samples, which count as misses."
        warnings.warn(text, DataWarning, stacklevel=3)
    parts = [np.take_along_axis(one.values, codes[one.rows, None], 1)[:, 0] for one in batches]
    return HeldOutErrors.of_labels(np.where(new, 0.0, np.concatenate(parts)))


def _target_errors(estimator: Any, dataset: xr.Dataset) -> HeldOutErrors:
    labels = dataset["label"].transpose("sample", ...)
    names = estimator._column_names().tolist()
    targets = regression_targets(labels.to_numpy()).reshape(len(labels), -1)
    if targets.shape[1] != len(names):
        raise InputError(f"The model has {len(names)} targets, and the data {targets.shape[1]}.")
    mean, deviations = _means_and_deviations(estimator, dataset)
    return HeldOutErrors.of_targets(targets - mean, deviations)


def _means_and_deviations(estimator: Any, X: Any) -> tuple[Array, Array | None]:
    known = method_of(estimator).has_deviations
    result = estimator._predict(X, Request(variances=known))[1]
    return result.mean, np.sqrt(result.variance + result.noise) if known else None


def _warn_of_training_samples(estimator: Any, dataset: xr.Dataset) -> None:
    if not estimator.model_.labels or estimator.layout_.precomputed:
        return
    samples = estimator._test_samples(dataset, estimator.allow_absent_views)
    hashes = scan(current_session(estimator.verbose), samples.views).hashes
    if seen := int(np.isin(hashes, estimator.model_.labels.hashes).sum()):
        text = (
            f"{seen:,} of these {len(samples):,} samples are also in the training data. The model "
            "is too good on those, so sets and intervals may cover less than they say."
        )
        warnings.warn(text, DataWarning, stacklevel=3)
