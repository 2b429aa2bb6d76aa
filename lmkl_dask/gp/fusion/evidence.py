"""What each view says of some samples, and what a rule that weighs the views must offer."""

from typing import NamedTuple, Self

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.gp.likelihoods import Outputs
from lmkl_dask.storage.schema import Stored


class Evidence(NamedTuple):
    """What each view says by itself. Values are 0 where a view is missing."""

    present: Array
    """(sample, view)"""
    scores: Array
    """(sample, view, column): the prediction of Y from this view alone, about its mean."""
    surprise: Array
    """(sample, view): the log of how much likelier a failed view looks like this than a sound."""

    def take(self, rows: Array | slice) -> "Evidence":
        return Evidence(*(part[rows] for part in self))

    def keeping(self, kept: Array | bool) -> "Evidence":
        """With all but the `kept` views missing."""
        present = self.present & kept
        return Evidence(present, self.scores * present[..., None], self.surprise * present)

    def swapped(self, failed: Array, donors: Array) -> "Evidence":
        """With each `failed` view taken from the sample's donor."""
        return Evidence(*(take_from(part, failed, donors) for part in self))

    @classmethod
    def join(cls, blocks: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*blocks, strict=True)))


class Joint(NamedTuple):
    """What the model on all views says of the same samples."""

    outputs: Outputs
    parts: Array
    """(sample, view, column): each view's share of the predicted Y, about its mean."""
    familiar: Array
    """(sample,): whether it lacks views, and only such as were often missing in training."""
    heard: Array | bool = True
    """(view,): the experts whose votes are added. All of them still decide each vote's weight."""


class HeldOutSamples(NamedTuple):
    """Training samples, each predicted from the others. `values` are their labels or targets."""

    evidence: Evidence
    joint: Joint
    values: Array
    weights: Array


class Rule(Stored):
    """Weighs the views of each sample. `odds` is that of a view having failed, before any look."""

    prior: Array
    """The share of each class. In regression, ranges of the first target stand in for classes."""

    def classes(self, values: Array) -> Array:
        """(sample,): the class of these labels or targets."""
        raise NotImplementedError

    def posterior(self, evidence: Evidence, odds: float) -> Array:
        """(sample, class): the probabilities from the experts alone."""
        raise NotImplementedError

    def health(self, evidence: Evidence, odds: float) -> Array:
        """(sample, view): the probability that the view is sound; 0 where it is missing."""
        raise NotImplementedError

    def agreement(self, evidence: Evidence, view: int) -> Array:
        """(sample,): the log of how much likelier the view is sound than another sample's."""
        raise NotImplementedError

    def combine(self, evidence: Evidence, joint: Joint, odds: float, adapt: bool) -> Outputs:
        """The predictions. Without `adapt`, a missing view alone is left to the joint model."""
        raise NotImplementedError


def take_from(values: Array, failed: Array, donors: Array) -> Array:
    return np.where(failed.reshape(*failed.shape, *[1] * (values.ndim - 2)), values[donors], values)


def one_view_each(present: Array, random: np.random.Generator) -> Array:
    """(sample, view): marks one of the views that each sample has."""
    chosen = (random.random(present.shape) * present).argmax(axis=1)
    return np.arange(present.shape[1]) == chosen[:, None]


def failure_odds(rate: float, views: int) -> float:
    """The odds for each view that give a sample a failed view with probability `rate`."""
    return float((1 - rate) ** (-1 / views) - 1)
