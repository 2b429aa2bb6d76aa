"""Scores a model on labelled data."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import is_classifier

from lmkl_dask.arrays import Array
from lmkl_dask.data.reading import ABSENT_LABELS, some
from lmkl_dask.data.tags import in_tag_order
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.method import Batch, has_tags, method_of
from lmkl_dask.runs.scoring.answers import Answers
from lmkl_dask.runs.scoring.classes import ClassAnswers
from lmkl_dask.runs.scoring.tags import TagAnswers, tag_places
from lmkl_dask.runs.scoring.targets import TargetAnswers, in_target_order


def evaluate(model: Any, dataset: xr.Dataset) -> dict[str, Any]:
    """Samples without a label, and images that could not be read, are counted as `skipped`."""
    if has_tags(model):
        dataset = in_tag_order(dataset, getattr(model, "target_names_", []))
    answers = answers_of(model, dataset)
    skipped = dataset.sizes["sample"] - len(answers)
    return answers.scores() | {"skipped": skipped} | answers.details()


def answers_of(model: Any, dataset: xr.Dataset, rows: Array | None = None) -> Answers:
    """How the model did on each sample that can be scored, of all or of these ascending `rows`.

    The data may have only some of the model's tags.
    """
    if "label" not in dataset.variables:
        if absent := dataset.attrs.get(ABSENT_LABELS):
            raise InputError(
                "The data must have a column for each of the model's "
                f"{'tags' if has_tags(model) else 'targets'}, but lacks {some(absent)}."
            )
        raise InputError("The data has no labels to score against. Name them with --label.")
    usable = scorable(dataset)
    rows = np.flatnonzero(usable) if rows is None else rows[usable[rows]]
    if not len(rows):
        raise InputError("No sample has both a label and features.")
    if len(rows) < len(usable):
        dataset = dataset.isel(sample=rows)
    if not is_classifier(model):
        dataset = in_target_order(dataset, getattr(model, "target_names_", []))
    labels, method = dataset["label"].to_numpy(), method_of(model)
    batches = method.batches(dataset, method.has_deviations)
    if has_tags(model):
        places = tag_places(model, dataset)
        if places.min() < 0:
            places = np.arange(len(model.classes_))  # so that the check of the labels objects
        chosen = (Batch(batch.rows, batch.values[:, places]) for batch in batches)
        return TagAnswers.of(model.classes_[places], labels, chosen, rows)
    if is_classifier(model):
        return ClassAnswers.of(model.classes_, labels, batches, rows)
    return TargetAnswers.of(labels, batches, rows)


def leave_one_out_answers(model: Any) -> Answers | None:
    """How the model did on each learning sample, from the others. None if it does not know."""
    if (held := method_of(model).leave_one_out()) is None:
        return None
    rows = np.arange(len(held.truth))
    values = held.values if held.probability is None else held.probability
    batches = [Batch(slice(0, len(rows)), values, held.probability)]
    if has_tags(model):
        return TagAnswers.of(model.classes_, held.truth > 0.5, batches, rows)
    if is_classifier(model):
        labels = model.classes_[held.truth.argmax(axis=1)]
        return ClassAnswers.of(model.classes_, labels, batches, rows)
    return TargetAnswers.of(held.truth, batches, rows)


def scorable(dataset: xr.Dataset) -> Array:
    """Marks the samples that have all their labels, and could be read."""
    labels = dataset["label"].to_numpy()
    usable = ~pd.isna(labels).reshape(len(labels), -1).any(axis=1)
    if "problem" in dataset.coords:
        usable &= (dataset["problem"].to_series().fillna("") == "").to_numpy()
    return usable
