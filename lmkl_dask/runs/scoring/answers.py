"""What evaluation, retraining and reports ask of a model's answers, whatever the task."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from lmkl_dask.arrays import Array

LEAST_PROBABILITY = 1e-15


class LabelCheck(NamedTuple):
    """The mean `loss` of some samples, beside the `usual` one and that of a `guess`.

    `spread` is the deviation of one sample's loss.
    """

    name: str
    loss: float
    usual: float
    guess: float
    spread: float


@dataclass(frozen=True)
class Answers:
    """`table` has a few numbers for each sample, and its row in the data as the index."""

    table: pd.DataFrame

    def __len__(self) -> int:
        return len(self.table)

    @property
    def rows(self) -> Array:
        return self.table.index.to_numpy()

    def take(self, chosen: Array) -> Self:
        """The answers for the samples that a mask marks."""
        return replace(self, table=self.table[chosen])

    def at(self, rows: Array) -> Self:
        """Answers from these `rows` of some data, numbered as in all of it."""
        return replace(self, table=self.table.set_axis(rows[self.rows]))

    def scores(self) -> dict[str, Any]:
        """Each metric that these samples define, and the count of `samples`."""
        raise NotImplementedError

    def details(self) -> dict[str, Any]:
        """What is too long to record with every version of a model."""
        return {}

    def losses(self, metric: str) -> pd.Series:
        """Each sample's part in a metric, by row. Lower is better."""
        raise NotImplementedError

    def error_weight(self, metric: str) -> float:
        """How much one wrong answer can add to the sum of the `losses` of a share."""
        return 1.0

    def known_to(self, model: Any) -> Array:
        """Marks the samples whose label another model could give."""
        return np.ones(len(self), bool)

    def new_to(self, model: Any) -> dict[str, Any] | None:
        """The `classes` or tags that another model lacks, with their `samples` and scores."""
        return None

    def label_check(self, labels: Array, usual: dict[str, Any]) -> LabelCheck:
        """`labels` are those of all the data, and `usual` the scores of an earlier model."""
        raise NotImplementedError
