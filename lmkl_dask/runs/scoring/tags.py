"""The answers of a classifier of tags."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from lmkl_dask.arrays import Array
from lmkl_dask.data.tags import tag_matrix
from lmkl_dask.estimators.method import Batch
from lmkl_dask.runs.scoring.answers import LEAST_PROBABILITY, LabelCheck
from lmkl_dask.runs.scoring.by_class import CLASS_MEANS, AnswersByClass
from lmkl_dask.runs.scoring.ranking import Ranker


@dataclass(frozen=True)
class TagAnswers(AnswersByClass):
    """A tag is predicted where its probability is above a half."""

    @classmethod
    def of(cls, names: Array, labels: Array, batches: Iterable[Batch], rows: Array) -> Self:
        truth, predicted = tag_matrix(labels, names), []
        ranker, wrong, losses = Ranker(*truth.shape), np.zeros(len(truth)), np.zeros(len(truth))
        for batch in batches:
            own, likely = truth[batch.rows], batch.values > 0.5
            ranker.add(batch.rows, batch.values, own)
            predicted.append(sparse.csr_array(likely))
            wrong[batch.rows] = (likely != own).mean(axis=1)
            losses[batch.rows] = _log_losses(own, batch.values)
        table = pd.DataFrame({"hamming_loss": wrong, "log_loss": losses}, rows)
        marks = sparse.csc_array(truth), sparse.vstack(predicted, "csc")
        return cls(table, names.tolist(), *marks, ranker.ranking())

    def scores(self) -> dict[str, Any]:
        exact = {"accuracy": float(1 - self.losses("accuracy").mean())}
        return self.class_means() | exact | self.table.mean().to_dict() | {"samples": len(self)}

    def losses(self, metric: str) -> pd.Series:
        if metric in CLASS_MEANS:
            return super().losses(metric)
        if metric == "accuracy":
            return 1.0 * (self.table["hamming_loss"] > 0)
        return self.table[metric]

    def new_to(self, model: Any) -> dict[str, Any] | None:
        if getattr(model, "target_names_", None) and isinstance(self.names[0], str):
            added = np.flatnonzero(~np.isin(self.names, model.target_names_))
        else:  # without names on both sides, tags go by their order
            added = np.arange(len(model.classes_), len(self.names))
        if not len(added):
            return None
        count = int(np.count_nonzero(self.truth[:, added].sum(axis=1)))
        means = self._by_class.loc[added, list(CLASS_MEANS)].mean().dropna().to_dict()
        return {"classes": [self.names[at] for at in added], "samples": count} | means

    def label_check(self, labels: Array, usual: dict[str, Any]) -> LabelCheck:
        tags, losses = tag_matrix(labels), self.table["log_loss"]
        guess = _log_losses(tags[self.rows], tags.mean(axis=0)).mean()
        return LabelCheck("log loss", losses.mean(), usual["log_loss"], guess, losses.std())


def tag_places(model: Any, dataset: xr.Dataset) -> Array:
    """Each label column's place among the model's tags, or -1.

    They are matched by name, and where either has no names, in order if they are as many.
    """
    count = dataset.sizes.get("target", 1)
    if getattr(model, "target_names_", None) and "target" in dataset.coords:
        return pd.Index(model.target_names_).get_indexer(dataset["target"].to_series().map(str))
    return np.arange(count) if count == len(model.classes_) else np.full(count, -1)


def _log_losses(tags: Array, probability: Array) -> Array:
    chances = np.where(tags, probability, 1 - probability)
    return -np.log(chances.clip(LEAST_PROBABILITY)).mean(axis=1)
