"""How predictions are scored. For tags, they are probabilities."""

from collections.abc import Container
from typing import Any

import numpy as np
import pandas as pd

from lmkl_dask.arrays import Array
from lmkl_dask.estimators.method import Batch
from lmkl_dask.runs.scoring.tags import TagAnswers

METRICS = {
    "classification": ("accuracy", "balanced_accuracy"),
    "regression": ("rmse", "correlation"),
    "multilabel": ("average_precision", "auc", "f1"),
}
"""The first is the one whose paired differences are given."""


def leading_metric(names: Container[Any]) -> str | None:
    """The first metric of the comparison that has these variables or columns."""
    return next((first for first, *_ in METRICS.values() if first in names), None)


def score(task: str, truth: Array, predicted: Array) -> dict[str, float]:
    """With several targets or tags, each score is the mean over them."""
    if task == "classification":
        right = pd.Series(truth.astype(object) == predicted.astype(object))
        values = [right.mean(), right.groupby(truth, sort=False).mean().mean()]
    elif task == "multilabel":
        tags, rows = np.arange(truth.shape[1]), np.arange(len(truth))
        means = TagAnswers.of(tags, truth, [Batch(slice(0, len(rows)), predicted)], rows).scores()
        values = [means.get(name, np.nan) for name in METRICS[task]]
    else:
        truth, predicted = truth.reshape(len(truth), -1), predicted.reshape(len(truth), -1)
        covariance = np.mean((truth - truth.mean(0)) * (predicted - predicted.mean(0)), axis=0)
        varies = (np.ptp(truth, axis=0) > 0) & (np.ptp(predicted, axis=0) > 0)
        spread = np.where(varies, truth.std(0) * predicted.std(0), np.inf)
        values = [
            np.sqrt(np.mean((truth - predicted) ** 2, 0)).mean(),
            np.mean(covariance / spread),
        ]
    return dict(zip(METRICS[task], map(float, values), strict=True))


def loss(task: str, truth: Array, predicted: Array) -> float:
    """What tuning lowers: the wrong classes, or else the squared errors, summed over samples."""
    if task == "classification":
        return float(np.sum(truth != predicted))
    return float(np.sum((truth.ravel() - predicted.ravel()) ** 2))
