"""Predictions beside the truth: from leave-one-out, or on data that the user gives."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from lmkl_dask.arrays import Array
from lmkl_dask.data.dataset import column_names, per_sample
from lmkl_dask.data.labels import regression_targets
from lmkl_dask.data.tags import in_tag_order, tag_matrix
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.inputs import to_dataset
from lmkl_dask.estimators.method import has_tags, method_of
from lmkl_dask.report.trust import MOST_SAMPLES, draw
from lmkl_dask.runs.evaluation import scorable
from lmkl_dask.runs.scoring.classes import class_codes
from lmkl_dask.runs.scoring.targets import in_target_order


@dataclass(frozen=True)
class Outcomes:
    """For classes, places in `classes`; for regression, (sample, target) values.

    For tags, which `has_tags` marks, they are (sample, tag) booleans and probabilities.
    `confidence` is the probability of the predicted class, where the model gives one.
    `rows` are the samples' places in the given data.
    """

    source: str
    truth: Array
    predicted: Array
    classes: Array | None = None
    confidence: Array | None = None
    has_tags: bool = False
    rows: Array | None = None

    def claims(self) -> pd.DataFrame | None:
        """Each `claimed` probability, and whether what it was claimed for is `right`."""
        if self.has_tags:
            return pd.DataFrame({"claimed": self.predicted.ravel(), "right": self.truth.ravel()})
        if self.confidence is None:
            return None
        return pd.DataFrame({"claimed": self.confidence, "right": self.truth == self.predicted})

    def confusion(self) -> pd.DataFrame:
        """Counts of (true, predicted) class."""
        assert self.classes is not None
        counts = np.zeros((len(self.classes),) * 2, int)
        np.add.at(counts, (self.truth, self.predicted), 1)
        return pd.DataFrame(counts, self.classes, self.classes)


def outcomes_of(model: Any, data: Any = None, y: Any = None) -> Outcomes:
    check_is_fitted(model)
    if data is not None:
        return _on_data(model, data, y)
    if (held := method_of(model).leave_one_out()) is None:
        raise InputError(f"{type(model).__name__} keeps no held-out scores. Give labelled data.")
    if has_tags(model):
        assert held.probability is not None
        return Outcomes("leave-one-out", held.truth > 0.5, held.probability, has_tags=True)
    if not is_classifier(model):
        return Outcomes("leave-one-out", held.truth, held.values)
    confidence = None if held.probability is None else held.probability.max(axis=1)
    truth, predicted = held.truth.argmax(axis=1), held.values.argmax(axis=1)
    return Outcomes("leave-one-out", truth, predicted, model.classes_, confidence)


def _on_data(model: Any, data: Any, y: Any) -> Outcomes:
    dataset, source = to_dataset(model, data, reset=False), "given data"
    if y is not None:
        names, y = column_names(y), per_sample(y, "label", dataset.sizes["sample"])
        dataset = dataset.drop_vars(["label", "target"], errors="ignore")
        dataset = dataset.assign_coords(label=(("sample", "target")[: y.ndim], y))
        dataset = dataset.assign_coords(target=names) if names else dataset
    if "label" not in dataset.variables:
        raise InputError("This plot needs y, or a Dataset with labels.")
    usable, known = scorable(dataset), getattr(model, "target_names_", [])
    if has_tags(model):
        dataset = in_tag_order(dataset, known)
    elif is_classifier(model):
        usable &= class_codes(model.classes_, dataset["label"].to_numpy()) >= 0
    else:
        dataset = in_target_order(dataset, known)
    if not usable.any():
        raise InputError("No sample has both features and a label that the model knows.")
    rows = np.flatnonzero(usable)[draw(int(usable.sum()), MOST_SAMPLES)]
    dataset = dataset if len(rows) == len(usable) else dataset.isel(sample=rows)
    labels, parts = dataset["label"].to_numpy(), list(method_of(model).batches(dataset))
    values = np.concatenate([part.values for part in parts])
    if has_tags(model):
        return Outcomes(source, tag_matrix(labels, model.classes_), values, has_tags=True)
    if not is_classifier(model):
        truth = regression_targets(labels).reshape(len(labels), -1)
        if truth.shape != values.shape:
            raise InputError(f"The model has {values.shape[1]} targets, not {truth.shape[1]}.")
        return Outcomes(source, truth, values)
    confidence = None if parts[0].probability is None else values.max(axis=1)
    codes = class_codes(model.classes_, labels)
    return Outcomes(source, codes, values.argmax(axis=1), model.classes_, confidence, rows=rows)
