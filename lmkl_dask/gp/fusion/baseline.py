"""What a model remembers of its training data, to hold new data against."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from lmkl_dask.arrays import Array, Rows, squared_norms
from lmkl_dask.gp.fusion.evidence import Evidence
from lmkl_dask.storage.schema import Stored


@dataclass(frozen=True)
class Moments(Stored, kind="moments"):
    """Of a view's raw rows: each column's mean and deviation, and the quantiles of row lengths."""

    mean: Annotated[Array, "mean(feature)"]
    deviation: Annotated[Array, "deviation(feature)"]
    lengths: Annotated[Array, "lengths(quantile)"]
    """The least, the median and the greatest."""

    @classmethod
    def of(cls, rows: Rows) -> "Moments":
        rows = rows.astype(np.float64)
        mean, lengths = rows.mean(axis=0), np.sqrt(squared_norms(rows))
        deviation = np.sqrt(np.maximum((rows * rows).mean(axis=0) - mean**2, 0))
        return cls(mean, deviation, np.quantile(lengths, [0, 0.5, 1]))


@dataclass(frozen=True)
class Baseline(Stored, kind="baseline"):
    """The held-out evidence of some training samples, and the class of each.

    In regression, ranges of the first target stand in for classes. A model from format 1 has no
    `moments`, since it kept no raw rows.
    """

    present: Annotated[Array, "present(sample, view)"]
    scores: Annotated[Array, "scores(sample, view, output)"]
    surprise: Annotated[Array, "surprise(sample, view)"]
    classes: Annotated[Array, "classes(sample)"]
    repeated: Annotated[Array, "repeated(view)"]
    moments: Annotated[list[Moments | None], "moments"]

    @property
    def evidence(self) -> Evidence:
        return Evidence(self.present, self.scores.astype(np.float64), self.surprise)


def row_marks(rows: Rows) -> Array:
    """Sums under random weights, which are equal for equal rows and in practice for no others."""
    weights = np.random.default_rng(0).normal(size=rows.shape[1])
    return np.asarray((rows * weights).sum(axis=1)).ravel()


def repeated_share(rows: Rows) -> float:
    """The share of rows that equal an earlier one."""
    return 1 - len(np.unique(row_marks(rows))) / max(rows.shape[0], 1)
