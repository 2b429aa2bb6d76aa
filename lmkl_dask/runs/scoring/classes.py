"""The answers of a classifier."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from lmkl_dask.arrays import Array
from lmkl_dask.data.names import places
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.method import Batch
from lmkl_dask.runs.scoring.answers import LEAST_PROBABILITY, LabelCheck
from lmkl_dask.runs.scoring.by_class import CLASS_MEANS, AnswersByClass
from lmkl_dask.runs.scoring.ranking import Ranker


def class_codes(classes: Array, labels: Array) -> Array:
    """Each label's place among `classes`, or -1."""
    return places(labels.ravel(), classes)


@dataclass(frozen=True)
class ClassAnswers(AnswersByClass):
    """A class that the model lacks counts as wrong, and has no part in the log loss."""

    @classmethod
    def of(cls, classes: Array, labels: Array, batches: Iterable[Batch], rows: Array) -> Self:
        if labels.size != len(labels):
            raise InputError(
                f"The model takes one class for each sample, and the data has {labels.shape[1]} "
                "columns of labels. Name one with --label."
            )
        labels, truth = labels.ravel(), class_codes(classes, labels)
        known = truth >= 0
        if not known.any():
            raise InputError(
                f"No label of the data, such as {labels[:3].tolist()}, is one of the model's "
                f"classes, such as {classes[:3].tolist()}."
            )
        predicted, chance = np.zeros(len(truth), int), np.full(len(truth), np.nan)
        ranker = Ranker(len(truth), len(classes))
        for batch in batches:
            own = truth[batch.rows]
            predicted[batch.rows] = batch.values.argmax(axis=1)
            ranker.add(batch.rows, batch.values, own[:, None] == np.arange(len(classes)))
            if batch.probability is not None:
                chance[batch.rows] = batch.probability[np.arange(len(own)), own]
        codes, unknown = pd.factorize(pd.Series(labels[~known]))
        truth[~known] = len(classes) + codes
        names = [*classes.tolist(), *unknown.tolist()]
        one_hot = sparse.eye_array(len(names), dtype=bool, format="csr")
        table = {"label": labels, "known": known, "right": predicted == truth, "chance": chance}
        marks = one_hot[truth].tocsc(), one_hot[predicted].tocsc()
        return cls(pd.DataFrame(table, rows), names, *marks, ranker.ranking())

    def scores(self) -> dict[str, Any]:
        return self._sample_means() | self.class_means() | {"samples": len(self)}

    def _sample_means(self) -> dict[str, Any]:
        right, labels = self.table["right"], self.table["label"]
        scores = {
            "accuracy": float(right.mean()),
            "balanced_accuracy": float(right.groupby(labels).mean().mean()),
        }
        if (losses := self.losses("log_loss")).notna().any():
            scores["log_loss"] = float(losses.mean())
        return scores | {"unknown_classes": labels[~self.table["known"]].unique().tolist()}

    def losses(self, metric: str) -> pd.Series:
        if metric in CLASS_MEANS:
            return super().losses(metric)
        if metric == "log_loss":
            return -np.log(self.table["chance"][self.table["known"]].clip(LEAST_PROBABILITY))
        return 1.0 - self.table["right"]

    def known_to(self, model: Any) -> Array:
        return class_codes(model.classes_, self.table["label"].to_numpy()) >= 0

    def new_to(self, model: Any) -> dict[str, Any] | None:
        own = pd.Series(self.names[: len(self.ranking.floor)])
        if not len(added := own[class_codes(model.classes_, own.to_numpy()) < 0]):
            return None
        new = self.take(~self.known_to(model))
        # Among the new classes alone, a mean over classes would miss their false alarms.
        scores = new._sample_means() if len(new) else {}
        return {"classes": added.tolist(), "samples": len(new)} | scores

    def label_check(self, labels: Array, usual: dict[str, Any]) -> LabelCheck:
        shares, rate = pd.Series(labels.ravel()).value_counts(normalize=True), 1 - usual["accuracy"]
        guess = 1 - shares.reindex(self.table["label"]).mean()
        loss = self.losses("accuracy").mean()
        return LabelCheck("error rate", loss, rate, guess, np.sqrt(rate * (1 - rate)))

    def _counted(self) -> Array:
        """Of two classes only the rarer one, whose faults the common one would half hide."""
        counted = super()._counted()
        if len(counted) != 2:
            return counted
        return counted[:1] if np.less(*self._support[counted]) else counted[1:]
