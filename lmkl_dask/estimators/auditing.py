"""The estimators' methods that find wrong labels, foreign samples and copies."""

from copy import copy, deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from lmkl_dask.arrays import Array, Rows, dense
from lmkl_dask.data.labels import class_labels, sample_weights
from lmkl_dask.data.names import places
from lmkl_dask.data.samples import Samples
from lmkl_dask.diagnostics.audit.audit import Audit, audit_given_samples, audit_stored_samples
from lmkl_dask.diagnostics.audit.outliers import outlier_scores
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.fitted import FittedProcess
from lmkl_dask.estimators.inputs import training_dataset
from lmkl_dask.estimators.method import has_tags
from lmkl_dask.execution.recovery import retrying
from lmkl_dask.execution.session import Session, current_session
from lmkl_dask.execution.threads import one_blas_thread
from lmkl_dask.gp.fit import checked_training_set
from lmkl_dask.gp.problem import FitInputs


class Auditing(FittedProcess):
    def audit(self, X: Any = None, y: Any = None, *, groups: Any = None) -> xr.Dataset:
        """Check every training sample against the others, with its group left out.

        Beside the given `label` is the `prediction` from the others. The scores `label_error` and
        `outlier` are higher for worse; `suspect_label` and `foreign` mark what is worth a look.
        `duplicate_of` is the id of an earlier copy or near-copy, or None. The attribute
        `leave_one_out` is "exact", or above 5,000 samples "approximate". For classes and tags,
        `wrong_label_share` roughly estimates the share of samples with a wrong label. A model with
        landmarks keeps no samples, so it needs its training data as X and y.
        """
        check_is_fitted(self)
        session, labels = current_session(self.verbose), self.model_.labels
        with one_blas_thread():
            if X is not None:
                return _audit_data(self, session, X, y, groups)
            if y is not None or groups is not None:
                raise InputError("audit takes y and groups only together with X.")
            if not (labels and labels.given):
                why = "has landmarks" if self.plan_.n_landmarks else "is from an earlier version"
                raise InputError(
                    f"This model {why}, so it does not know its training samples. Give them: "
                    "audit(X, y)."
                )
            found = retrying(session, lambda: audit_stored_samples(session, self.model_))
        return _as_dataset(self, found, labels.given.ids.values, labels.given.targets)

    def outlier_score(self, X: Any) -> xr.DataArray:
        """(sample): how unlike the training samples each one is, as `outlier` in `audit`.

        A usual sample has about 0, and a sample without any view NaN.
        """
        samples = self._test_samples(X, self.allow_absent_views, True)
        session, clusters = current_session(self.verbose), self._clusters(X, len(samples))
        with one_blas_thread():
            scores = retrying(
                session, lambda: outlier_scores(session, self.model_, samples.views, clusters)
            )
        return samples.labelling(xr.DataArray(scores, dims="sample", name="outlier"))


def _audit_data(estimator: Any, session: Session, X: Any, y: Any, groups: Any) -> xr.Dataset:
    dataset = training_dataset(estimator, X, {"label": y, "group": groups}, reset=False)
    samples = _as_in_training(estimator, dataset)
    if samples.labels is None:
        raise InputError("audit needs y, or a Dataset with labels.")
    weights = sample_weights(samples.coordinates.get("sample_weight"), len(samples))
    values, weights = _values(estimator, samples.labels, weights)
    model, names = estimator.model_, list(samples.views)
    kernels = {one.name: (names[one.position], one.kernel) for one in model.kernel.layers}
    clusters = estimator._clusters(dataset, len(samples))
    if "sample_weight" not in samples.coordinates:  # each then counts as a usual training sample
        weights = weights * model.likelihood.unit / weights.mean()
    inputs = FitInputs(samples, kernels, values, type(model.likelihood), weights, clusters, [], 0)
    found = retrying(
        session,
        lambda: audit_given_samples(session, model, checked_training_set(session, inputs), values),
    )
    return _as_dataset(estimator, found, samples.ids, values)


def _as_in_training(estimator: Any, dataset: xr.Dataset) -> Samples:
    """The rows of a precomputed kernel also need their places among its columns."""
    samples, layout = Samples.from_dataset(dataset), deepcopy(estimator.layout_)
    square = [name for name in layout.precomputed if name in samples.views]
    for name in square:
        if (shape := samples.views[name].shape) != (layout.widths[name],) * 2:
            raise InputError(f"audit needs the kernel {name!r} of training, not one of {shape}.")
    own = {name: np.diagonal(np.asarray(dense(samples.views[name]))) for name in square}
    matched = layout.matching(dataset, replace(samples, self_similarity=own), False, False)
    laid_out = {
        name: layout.precomputed[name].training_rows(name, samples.views[name]) for name in own
    }
    return replace(matched, views=matched.views | laid_out)


def _values(estimator: Any, labels: Array, weights: Array) -> tuple[Rows, Array]:
    if not is_classifier(estimator) or has_tags(estimator):
        return copy(estimator)._more_values(labels, weights)[1:]
    labels = class_labels(labels)
    codes = places(labels, estimator.classes_)
    if (codes < 0).any():
        raise InputError(
            f"The model has no class {labels[codes < 0].tolist()[0]!r}. Give audit the data that "
            "the model was trained on, or fit anew."
        )
    return estimator._one_hot(codes, weights)


def _as_dataset(estimator: Any, found: Audit, ids: Array, targets: Rows) -> xr.Dataset:
    dims, coords = ("sample", estimator._column), {estimator._column: estimator._column_names()}
    left_out = np.isnan(found.outlier)
    if has_tags(estimator):
        label = dense(targets).astype(int)
        prediction = np.where(left_out[:, None], label, found.scores > 0)
    elif is_classifier(estimator):
        label = estimator.classes_[np.asarray(targets.argmax(axis=1)).ravel()]
        prediction = np.where(left_out, label, estimator.classes_[found.scores.argmax(axis=1)])
    else:
        shape = (-1, *estimator.target_shape_)
        label, prediction = targets.reshape(shape).copy(), found.scores.reshape(shape)
    copies = found.original >= 0
    variables = {
        "label": (dims[: label.ndim], label),
        "prediction": (dims[: label.ndim], prediction),
        "label_error": ("sample", found.label_error),
        "suspect_label": ("sample", found.suspect_label),
        "outlier": ("sample", found.outlier),
        "foreign": ("sample", found.foreign),
        "duplicate_of": ("sample", np.zeros(len(ids), object)),
    }
    attributes: dict[str, Any] = {"leave_one_out": "exact" if found.exact else "approximate"}
    if found.wrong_share is not None:
        attributes["wrong_label_share"] = round(found.wrong_share, 4)
    result = xr.Dataset(
        variables, {"sample": ids} | (coords if label.ndim == 2 else {}), attributes
    )
    # Filled afterwards, since xarray would turn None among text into NaN.
    result["duplicate_of"].data[:] = None
    result["duplicate_of"].data[copies] = ids.astype(object)[found.original[copies]]
    return result
