"""A model's predictions for samples that it has not seen, by the samples' hashes.

A version keeps its own, so that later candidates meet it on the features that it was made for.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import entr
from sklearn.base import is_classifier
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.data import names
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.method import Batch, has_tags, method_of
from lmkl_dask.runs.retraining.roster import Labelled, find
from lmkl_dask.runs.scoring.answers import LEAST_PROBABILITY, Answers
from lmkl_dask.runs.scoring.classes import ClassAnswers
from lmkl_dask.runs.scoring.tags import TagAnswers
from lmkl_dask.runs.scoring.targets import TargetAnswers
from lmkl_dask.storage.files import remove
from lmkl_dask.storage.tables import read_table, write_table

_FILE = "answers.parquet"
_MOST_CELLS = 2**23


@dataclass(frozen=True)
class AnswerSheet:
    """`values` is (sample, column): probabilities, a method's scores, or predicted targets.

    `columns` are the classes, or the names of the tags or targets, or None if these have none.
    """

    task: str
    columns: list[Any] | None
    sample: Array
    values: Array
    std: Array | None = None
    has_probabilities: bool = False

    def has(self, sample: Array) -> Array:
        return np.isin(sample, self.sample)

    def take(self, chosen: Array) -> "AnswerSheet":
        std = None if self.std is None else self.std[chosen]
        return replace(self, sample=self.sample[chosen], values=self.values[chosen], std=std)

    def places_among(self, model: Any) -> Array:
        """Each column's place among a model's, or -1. Without names, they go by their order."""
        if self.columns and _columns(model):
            return names.places(self.columns, _columns(model))
        count = self.values.shape[1]
        return np.arange(count) if count == _width(model) else np.full(count, -1)

    def narrowed(self, places: Array) -> "AnswerSheet":
        """With these columns only. Classes share all the probability among them."""
        values = self.values[:, places]
        if self.task == "classification" and self.has_probabilities:
            values = values.clip(LEAST_PROBABILITY)
            values /= values.sum(axis=1, keepdims=True)
        columns = self.columns and [self.columns[at] for at in places]
        std = None if self.std is None else self.std[:, places]
        return replace(self, columns=columns, values=values, std=std)

    def marked(self, labels: Array, sample: Array, rows: Array) -> Answers:
        """How the model did on these `rows` of data with these `labels` and hashes."""
        own = self.take(find(sample[rows], self.sample))
        probability = own.values if self.has_probabilities else None
        batches = [Batch(slice(0, len(rows)), own.values, probability, own.std)]
        if self.task == "regression":
            return TargetAnswers.of(labels[rows], batches, rows)
        columns = np.array(self.columns or range(self.values.shape[1]))
        kind = TagAnswers if self.task == "multilabel" else ClassAnswers
        return kind.of(columns, labels[rows], batches, rows)

    def expected_scores(self) -> dict[str, float]:
        """What the model expects of itself on these samples, if it has a measure of its doubt."""
        if self.std is not None:
            return {"rmse": float(np.sqrt(np.mean(self.std**2)))}
        if self.task == "multilabel":
            return {"log_loss": float(np.mean(entr(self.values) + entr(1 - self.values)))}
        return {"accuracy": float(self.values.max(axis=1).mean())} if self.has_probabilities else {}


def save_sheet(run: UPath, sheet: AnswerSheet | None) -> None:
    """None removes what a killed attempt may have left."""
    if sheet is None:
        return remove(run / _FILE)
    parts = {"value_": sheet.values, "std_": sheet.std}
    frames = [pd.DataFrame(one).add_prefix(name) for name, one in parts.items() if one is not None]
    table = pd.concat([pd.DataFrame({"sample": sheet.sample}), *frames], axis=1)
    table.attrs = {key: getattr(sheet, key) for key in ("task", "columns", "has_probabilities")}
    write_table(run / _FILE, table)


def read_sheet(run: UPath) -> AnswerSheet | None:
    """None if it is damaged, or the version kept none."""
    if (table := read_table(run / _FILE)) is None:
        return None
    std = table.filter(like="std_").to_numpy()
    return AnswerSheet(
        sample=table["sample"].to_numpy(),
        values=table.filter(like="value_").to_numpy(),
        std=std if std.shape[1] else None,
        **{str(key): value for key, value in table.attrs.items()},
    )


def joined(sheets: list[AnswerSheet | None]) -> AnswerSheet | None:
    """Of one model. A sample's first answer counts."""
    if not (parts := [sheet for sheet in sheets if sheet is not None]):
        return None
    deviations = [part.std for part in parts if part.std is not None]
    return replace(
        parts[0],
        sample=np.concatenate([part.sample for part in parts]),
        values=np.concatenate([part.values for part in parts]),
        std=np.concatenate(deviations) if len(deviations) == len(parts) else None,
    )


def within_limit(model: Any, sample: Array, rows: Array) -> Array:
    """As many of the rows as a sheet can hold, chosen by hash so that nights agree."""
    most = _MOST_CELLS // _width(model)
    return np.sort(rows[np.argsort(sample[rows], kind="stable")[:most]])


def predicted(model: Any, dataset: xr.Dataset, sample: Array) -> AnswerSheet:
    method = method_of(model)
    batches = list(method.batches(dataset, method.has_deviations))
    values = np.concatenate([batch.values for batch in batches])
    deviations = [batch.std for batch in batches if batch.std is not None]
    std = np.concatenate(deviations) if deviations else None
    has_probabilities = batches[0].probability is not None
    return AnswerSheet(_task(model), _columns(model), sample, values, std, has_probabilities)


def gives_held_out(estimator: Any) -> bool:
    return hasattr(estimator, "held_out") and getattr(estimator, "likelihood", None) != "probit"


def held_out_predictions(model: Any, data: Labelled) -> AnswerSheet | None:
    """For its training samples among `data`, each made without that sample, if the method can."""
    if not gives_held_out(model):
        return None
    try:
        found = model.held_out().transpose("sample", ...)
    except InputError:  # a candidate that an earlier release finished
        return None
    ids = pd.Index(names.names(data.dataset["sample"].to_numpy()))
    sample = data.roster.sample[ids.get_indexer(names.names(found["sample"].to_numpy()))]

    def table(name: str) -> Array:
        return found[name].to_numpy().reshape(len(sample), -1)

    values = table("probability" if is_classifier(model) else "prediction")
    std = table("std") if "std" in found else None
    sheet = AnswerSheet(_task(model), _columns(model), sample, values, std, is_classifier(model))
    # Without the only sample of its class every model errs, so that answer tells nothing.
    held = model.model_.record.answers
    return sheet.take(np.isfinite(values).all(axis=1) & ~held.lone[held.rows])


def _task(model: Any) -> str:
    if has_tags(model):
        return "multilabel"
    return "classification" if is_classifier(model) else "regression"


def _width(model: Any) -> int:
    if is_classifier(model):
        return len(model.classes_)
    return math.prod(getattr(model, "target_shape_", ()))


def _columns(model: Any) -> list[Any] | None:
    if _task(model) == "classification":
        return model.classes_.tolist()
    return getattr(model, "target_names_", None)
