"""How well what one view predicts fits what the other views predict.

An agreement is a likelihood ratio: how much likelier the two predictions are if they describe one
sample than if they describe two. Views that know nothing have an agreement of 1.

A view's *lift* is its own scores less its usual ones. The others speak through the sum of their
lifts, not through their common model: that follows its best view, so if this one failed, every
other view would seem to disagree.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from scipy.optimize import minimize_scalar

from lmkl_dask.arrays import Array, log_softmax, softmax
from lmkl_dask.storage.schema import Stored

_DIRECTIONS = 6
_BEYOND_CHANCE = 4.0
"""A squared correlation counts from this many times what chance would give."""


class Agreement(Stored):
    def __call__(self, lift: Array) -> Array:
        """The log agreement (sample, view). `lift` is (sample, view, column), 0 where missing."""
        raise NotImplementedError


@dataclass(frozen=True)
class ClassAgreement(Agreement, kind="class_agreement"):
    """Σ_y p_v(y) q_v(y) / p(y), by Bayes' rule, where q_v ∝ p(y) exp(slope · the others' lifts).

    The slope calibrates q_v, so that weak views which err alike count once.
    """

    log_prior: Annotated[Array, "log_prior(view, output)"]
    slopes: Annotated[Array, "slopes(view)"]

    @classmethod
    def fit(cls, lift: Array, usual: Array, weights: Array, values: Array) -> Self:
        """`weights` is (sample, view), and `values` has the samples' classes."""
        others = _sides(lift)[1]

        def loss(log_slope: float, view: int) -> float:
            logs = log_softmax(usual[view] + np.exp(log_slope) * others[:, view])
            return log_slope**2 / 2 - weights[:, view] @ (values * logs).sum(axis=1)

        found = [
            minimize_scalar(loss, bounds=(-3, 0), args=(view,)).x for view in range(len(usual))
        ]
        return cls(usual, np.exp(found))

    def __call__(self, lift: Array) -> Array:
        others = softmax(self.log_prior + self.slopes[:, None] * _sides(lift)[1])
        return np.log((np.exp(lift.clip(max=300)) * others).sum(axis=2) + 1e-300)


@dataclass(frozen=True)
class CorrelationAgreement(Agreement, kind="correlation_agreement"):
    """Two Student densities of a view's lift and the others': with their usual correlation, and
    with none.

    Views that add up to a target need not repeat each other, so the correlation is measured. It is
    taken along the main `directions` of the targets, where these do not count twice.
    """

    directions: Annotated[Array, "directions(output, direction)"]
    means: Annotated[Array, "means(side, view, direction)"]
    deviations: Annotated[Array, "deviations(side, view, direction)"]
    correlations: Annotated[Array, "correlations(view, direction)"]
    degrees: Annotated[float, "degrees"] = 4.0

    @classmethod
    def fit(cls, lift: Array, usable: Array, y: Array, units: Array) -> Self:
        """On the `usable` (sample, view). A column's scores are in `units` times those of Y."""
        main = np.linalg.svd(y - y.mean(axis=0), full_matrices=False)[2][:_DIRECTIONS]
        directions = main.T / units[:, None]
        counts = usable.sum(axis=0).clip(1)[:, None]
        shares = usable[..., None] / counts
        sides = _sides(lift @ directions)
        means = (sides * shares).sum(axis=1)
        sides -= means[:, None]
        deviations = np.sqrt((sides**2 * shares).sum(axis=1)) + 1e-9
        found = (sides.prod(axis=0) * shares).sum(axis=0) / deviations.prod(axis=0)
        sure = (1 - _BEYOND_CHANCE / (counts * found**2 + 1e-9)).clip(0)
        return cls(directions, means, deviations, found * sure)

    def __call__(self, lift: Array) -> Array:
        sides = _sides(lift @ self.directions)
        own, other = (sides - self.means[:, None]) / self.deviations[:, None]
        apart = own**2 + other**2
        left = 1 - self.correlations**2
        together = (apart - 2 * self.correlations * own * other) / left
        ratios = (self.degrees - 2 + apart) / (self.degrees - 2 + together)
        return ((self.degrees + 2) * np.log(ratios) - np.log(left)).sum(axis=2) / 2


def _sides(lift: Array) -> Array:
    return np.array([lift, lift.sum(axis=1, keepdims=True) - lift])
