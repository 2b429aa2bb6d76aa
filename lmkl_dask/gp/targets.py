"""Between labels and the Gaussian process's targets Y, in both directions."""

from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from lmkl_dask.arrays import Array
from lmkl_dask.gp.training_set import TrainingSet
from lmkl_dask.storage.state import Stored


class Observed(NamedTuple):
    """What a loss needs of some samples. For classes, `values` holds each class's share."""

    y: Array
    values: Array
    weights: Array
    replicates: Array
    scatter: Array
    groups: Array


class Targets(Stored):
    """Y = (values - centre) / scale. Classes that are not centred become +1 and -1."""

    def __init__(
        self, data: TrainingSet, classification: bool, centred: bool, relative_weights: bool
    ) -> None:
        self.classification = classification
        # Where the noise is learned, only the weights' ratios can matter.
        self.unit = float(data.weights.sum() / data.replicates.sum()) if relative_weights else 1.0
        self.prior = np.average(data.targets, axis=0, weights=data.weights)
        squares = data.weights @ (data.targets - self.prior) ** 2 + data.scatter.sum(axis=0)
        self.prior_variance = squares / data.weights.sum()
        if not centred:
            self.centre = np.full_like(self.prior, 0.5 * classification)
            self.scale = np.full_like(self.prior, 0.5 if classification else 1.0)
        else:
            variance = self.prior_variance
            deviation = np.sqrt(
                np.full_like(variance, variance.mean()) if classification else variance
            )
            self.centre = self.prior
            self.scale = np.where(deviation > 1e-12 * np.abs(self.prior), deviation, 1.0)

    @property
    def shift(self) -> Array:
        """What centring took from each class's score."""
        return (self.centre - self.centre.mean()) / self.scale

    def observed(self, data: TrainingSet, entries: Array | slice) -> Observed:
        values = data.targets[entries]
        return Observed(
            (values - self.centre) / self.scale,
            values,
            data.weights[entries] / self.unit,
            data.replicates[entries],
            (data.scatter[entries] / self.scale**2).sum(axis=1) / self.unit,
            data.groups[entries],
        )


def cross_entropy(logits: Array, observed: Observed) -> tuple[float, Array]:
    """The weighted sum, and its gradient."""
    log_shares = log_softmax(logits, axis=1)
    weights = observed.weights[:, None]
    loss = -float((weights * observed.values * log_shares).sum())
    return loss, weights * (np.exp(log_shares) - observed.values)


def log_density_loss(residual: Array, variance: Array) -> float:
    """Of normal predictions, summed over samples and targets, without the constant."""
    squares = (residual**2).sum(axis=1)
    return float((squares / variance + residual.shape[1] * np.log(variance)).sum()) / 2


def best_temperature(
    scores: Array, observed: Observed, offset: Array | None = None
) -> tuple[float, float]:
    """The τ that gives softmax(τ scores + offset) the least cross-entropy, and that loss.

    A weak prior keeps τ finite when every sample is classified correctly.
    """
    scores = scores - scores.max(axis=1, keepdims=True)
    truth = np.einsum("ic,ic->i", scores, observed.values)
    log_tau = np.log(2.0)
    for _ in range(20):
        tau = float(np.exp(log_tau))
        shares = np.exp(tau * scores)
        if offset is not None:
            shares *= np.exp(offset - offset.max())
        totals = shares.sum(axis=1)
        shares *= scores
        mean = shares.sum(axis=1) / totals
        spread = np.einsum("ic,ic->i", shares, scores) / totals - mean**2
        slope = tau * observed.weights @ (mean - truth) + log_tau - np.log(2.0)
        step = np.clip(slope / (tau**2 * observed.weights @ spread + 1), -1, 1)
        if abs(step) < 1e-3:
            break
        log_tau -= step
    return tau, cross_entropy(tau * scores + (0 if offset is None else offset), observed)[0]
