"""Scores of each class or tag against the rest, and their means."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from lmkl_dask.arrays import Array
from lmkl_dask.runs.scoring.answers import Answers
from lmkl_dask.runs.scoring.ranking import Ranking, Score

CLASS_MEANS = ("auc", "average_precision", "f1")
"""Metrics that are means over the classes, and not over the samples."""


@dataclass(frozen=True)
class AnswersByClass(Answers):
    """`truth` and `predicted` are sparse (sample, class) marks.

    `ranking` has the first of the classes in `names`. The model lacks the others.
    """

    names: list[Any]
    truth: sparse.csc_array
    predicted: sparse.csc_array
    ranking: Ranking

    def take(self, chosen: Array) -> Self:
        marks = {"truth": self.truth[chosen], "predicted": self.predicted[chosen]}
        return replace(super().take(chosen), **marks, ranking=self.ranking.take(chosen))

    def details(self) -> dict[str, Any]:
        table = self._by_class.astype(object).where(self._by_class.notna(), None)
        rows = zip(self.names, table.to_dict("records"), strict=True)
        return {"by_class": [{"class": name} | row for name, row in rows]}

    def class_means(self) -> dict[str, float]:
        counted = self._counted()
        means = self._by_class.loc[counted, list(CLASS_MEANS)].mean()
        return means.to_dict() if len(counted) else {}

    def losses(self, metric: str) -> pd.Series:
        """The first-order parts of a mean over the classes: their mean is one less the score.

        A class's members share its shortfall, and each sample adds how its weight moves the score.
        So a paired t-test on them is DeLong's for the AUC, with the variance of equal models.
        """
        losses, counted = np.zeros(len(self)), self._counted()
        for column in counted:
            members, score = _marked(self.truth, column), self._scores(column)[metric]
            losses[members] += (1 - score.value) / len(members)
            np.subtract.at(losses, score.samples, score.slopes)
        return pd.Series(losses * len(self) / len(counted), self.table.index)

    def error_weight(self, metric: str) -> float:
        if metric not in CLASS_MEANS:
            return 1.0
        # The root mean square over the members, if each class is as likely to be hit.
        support = self._support[self._counted()]
        return float(len(self) / len(support) * np.sqrt(np.mean(1.0 / support**2)))

    def _counted(self) -> Array:
        """The classes that the means are over."""
        return np.flatnonzero((self._support > 0) & (self._support < len(self)))

    @property
    def _support(self) -> Array:
        return np.diff(self.truth.indptr)

    @cached_property
    def _by_class(self) -> pd.DataFrame:
        columns = ["support", "precision", "recall", "f1", "auc", "average_precision"]
        table = pd.DataFrame(self._class_rows(), columns=columns, dtype=float)
        return table.astype({"support": int})

    def _class_rows(self) -> Iterator[dict[str, float]]:
        hits, claims = self.truth.multiply(self.predicted).sum(axis=0), self.predicted.sum(axis=0)
        for column, support in enumerate(self._support):
            row = {"support": support}
            if claims[column]:
                row["precision"] = hits[column] / claims[column]
            if support:
                row["recall"] = hits[column] / support
                row |= {name: score.value for name, score in self._scores(column).items()}
            yield row

    def _scores(self, column: int) -> dict[str, Score]:
        members, claimed = _marked(self.truth, column), _marked(self.predicted, column)
        # F1 is the share of the members and claims that find a match in each other.
        both = np.concatenate([members, claimed])
        matched = np.concatenate([np.isin(members, claimed), np.isin(claimed, members)])
        scores = {"f1": Score(matched.mean(), both, (matched - matched.mean()) / len(both))}
        if len(members) == len(self):
            return scores
        if column < len(self.ranking.floor):
            return scores | self.ranking.scores(column)
        guesses = {"auc": 0.5, "average_precision": len(members) / len(self)}
        return scores | {name: Score(one, both[:0], np.zeros(0)) for name, one in guesses.items()}


def class_table(rows: list[dict[str, Any]], most: int) -> tuple[pd.DataFrame, str]:
    """The rows of `by_class` as text, for at `most` the weakest classes, and a remark if cut."""
    names = [str(row["class"]) for row in rows]
    table = pd.DataFrame(rows, names).drop(columns="class").astype(float)
    remark = ""
    if len(table) > most:
        remark = f"These are the {most} of {len(table):,} with the lowest F1."
        table = table.sort_values(["f1", "average_precision"], kind="stable").iloc[:most]
    text = table.map("{:.3f}".format).where(table.notna(), "-")
    text["support"] = table["support"].map("{:,.0f}".format)
    headings = {"f1": "F1", "auc": "AUC", "average_precision": "average precision"}
    return text.rename(columns=headings), remark


def _marked(marks: sparse.csc_array, column: int) -> Array:
    return marks.indices[marks.indptr[column] : marks.indptr[column + 1]]
