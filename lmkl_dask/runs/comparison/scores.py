"""How predictions are scored."""

import numpy as np
import pandas as pd

from lmkl_dask.arrays import Array

METRICS = {
    "classification": ("accuracy", "balanced_accuracy"),
    "regression": ("rmse", "correlation"),
}
"""The first is the one that is tuned for, and whose paired differences are given."""


def score(task: str, truth: Array, predicted: Array) -> dict[str, float]:
    """With several targets, each score is the mean over the targets."""
    if task == "classification":
        right = pd.Series(truth.astype(object) == predicted.astype(object))
        values = [right.mean(), right.groupby(truth, sort=False).mean().mean()]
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
    """Summed over the samples."""
    if task == "classification":
        return float(np.sum(truth != predicted))
    return float(np.sum((truth.ravel() - predicted.ravel()) ** 2))
