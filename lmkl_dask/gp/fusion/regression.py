"""Weighs the views of a sample whose targets are numbers.

For each target, the views' own predictions, their parts of the joint model's, and the target are
taken as jointly normal. A failed view is independent of the rest. Each choice of sound views then
has a probability, from how well their predictions fit together, and a prediction, by conditioning.
Views that add up to the target, and do not repeat each other, thus never count as contradicting.
"""

from collections.abc import Iterator
from itertools import combinations
from math import comb
from typing import Annotated, Any

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtr, ndtri, softmax

from lmkl_dask.arrays import Array
from lmkl_dask.gp.fusion.evidence import Evidence, HeldOutSamples, Joint, Rule, one_view_each
from lmkl_dask.gp.likelihoods import Likelihood, Outputs

_MOST_STATES = 64
_TAIL = 5.0
_BEYOND_CHANCE = 4.0
"""Two views are related if their mean squared correlation is this many times that of noise."""
_CONDEMNED = 100.0
"""A view whose look alone gives this many times the odds that are ignored is taken as missing."""
DOUBTS = (0.0, 0.1, 0.2, 0.4, 0.6, 0.8, 0.9, 0.97, 0.99, 0.999, 0.9999)
_MOST_ERROR, _MOST_WIDTH = 1.06, 1.17
"""What sound training samples may pay: a factor on the squared error, and on the intervals."""
_RANGES = 5
_CUTS = ndtri(np.linspace(0, 1, _RANGES + 1))
_SHARPNESS = np.geomspace(1 / 64, 2, 8)


class RegressionRule(Rule, kind="regression_rule"):
    """`moments` orders the views' predictions, then their parts, then the target, in units of Y."""

    prior = np.full(_RANGES, 1 / _RANGES)

    moments: Annotated[Array, "moments(output, row, column)"]
    related: Annotated[Array, "related(view, other_view)"]
    centre: Annotated[Array, "centre(output)"]
    scale: Annotated[Array, "scale(output)"]
    sharpness: Annotated[float, "sharpness"]
    mean_doubt: Annotated[float, "mean_doubt"]
    """Up to this chance of a failure, the joint model's mean stands."""
    variance_doubt: Annotated[float, "variance_doubt"]
    """The same for its variance."""
    familiar_share: Annotated[float, "familiar_share"]
    """The joint model's say on samples that lack views as training samples did."""
    lenient: Annotated[bool, "lenient"] = False
    """Whether a view's look counts for less where it may just be a rare sound one."""
    tails: Annotated[Any, "tails(output)"] = 0.0
    """The part of the squared error that is due to rare large ones, which intervals leave out."""

    def __init__(
        self, held: HeldOutSamples, likelihood: Likelihood, odds: float, random: np.random.Generator
    ) -> None:
        evidence, joint = held.evidence, held.joint
        self.centre, self.scale, self.lenient = likelihood.prior, likelihood.scale, True
        y = (held.values - self.centre) / self.scale
        values = np.concatenate([evidence.scores, joint.parts, y[:, None]], axis=1)
        self.moments = _second_moments(values, evidence.present, held.weights)
        self.related = _related(self.moments, evidence.present)

        failed, donors = one_view_each(evidence.present, random), random.permutation(len(y))
        both = Evidence.join(
            [evidence, evidence.swapped(failed & evidence.present[donors], donors)]
        )
        truth = np.concatenate([np.zeros_like(failed), failed & evidence.present[donors]])
        self.familiar_share = self.mean_doubt = self.variance_doubt = 0.0
        self.sharpness, losses = 1.0, np.zeros(len(_SHARPNESS))
        for rows, states, prior, fit in self._states(both, odds):
            right = (states == (both.present & ~truth)[rows, None]).all(axis=2)
            chances = softmax(prior + _SHARPNESS[:, None, None] * fit, axis=2)
            losses -= np.log((chances * right).sum(axis=2) + 1e-3).sum(axis=1)
        self.sharpness = float(_SHARPNESS[losses.argmin()])

        if joint.familiar.any():
            own = self._values(self.combine(evidence, joint, 0.0, True).mean)
            gap, error = (
                ((one - own) / self.scale)[joint.familiar]
                for one in (self._values(joint.outputs.mean), held.values)
            )
            self.familiar_share = float(
                np.clip(np.vdot(gap, error) / (np.vdot(gap, gap) + 1e-12), 0, 1)
            )
        self._ignore_usual_doubts(held, odds)

    def _values(self, mean: Array) -> Array:
        """The targets that the `mean` of some outputs stands for."""
        return mean

    def _ignore_usual_doubts(self, held: HeldOutSamples, odds: float) -> None:
        """Where views do not repeat each other, a false alarm is dear, so doubt must be strong."""
        outputs = held.joint.outputs
        squares = np.mean((outputs.mean - held.values) ** 2, axis=0) + 1e-300
        usual = np.quantile(np.abs(outputs.mean - held.values), 0.9, axis=0) / ndtri(0.95)
        usual = np.clip(usual**2, squares / 10, squares)
        self.tails = squares - usual
        outputs = outputs._replace(variance=(usual - outputs.noise).clip(0))
        joint = held.joint._replace(outputs=outputs)

        def figures(odds: float) -> tuple[float, float]:
            found = self.combine(held.evidence, joint, odds, True)
            widths = np.sqrt((found.variance + found.noise) / usual)
            return np.mean((found.mean - held.values) ** 2 / squares), widths.mean()

        error, width = figures(0.0)
        # Unrelated views are judged by their look alone, and few training samples look odd.
        for doubt in DOUBTS[3:] if self.related.sum() > len(self.related) else DOUBTS[7:]:
            self.mean_doubt = doubt
            if figures(odds)[0] <= _MOST_ERROR * error:
                break
        for doubt in DOUBTS:
            self.variance_doubt = doubt
            if doubt >= self.mean_doubt or figures(odds)[1] <= _MOST_WIDTH * width:
                break

    def classes(self, values: Array) -> Array:
        return np.searchsorted(_CUTS[1:-1], (values[:, 0] - self.centre[0]) / self.scale[0])

    def posterior(self, evidence: Evidence, odds: float) -> Array:
        found, moments = np.zeros((len(evidence.present), _RANGES)), self.moments[0]
        for rows, pattern in _patterns(evidence.present):
            at = np.flatnonzero(pattern)
            slopes = np.linalg.solve(moments[at[:, None], at], moments[at, -1])
            deviation = np.sqrt(max(moments[-1, -1] - slopes @ moments[at, -1], 1e-6))
            mean = evidence.scores[rows][:, at, 0] @ slopes
            found[rows] = np.diff(ndtr((_CUTS - mean[:, None]) / deviation))
        return found

    def health(self, evidence: Evidence, odds: float) -> Array:
        health = np.zeros(evidence.present.shape)
        for rows, states, prior, fit in self._states(evidence, odds):
            health[rows] = softmax(prior + fit, axis=1) @ states
        return health.clip(0, 1)

    def agreement(self, evidence: Evidence, view: int) -> Array:
        found = np.zeros(len(evidence.present))
        for rows, pattern in _patterns(evidence.present):
            others, scores = pattern & (np.arange(len(pattern)) != view), evidence.scores[rows]
            found[rows] = self._fit(scores, pattern) - self._fit(scores, others)
        return found

    def combine(self, evidence: Evidence, joint: Joint, odds: float, adapt: bool) -> Outputs:
        given = joint.outputs
        values = np.concatenate([evidence.keeping(joint.heard).scores, joint.parts], axis=1)
        mean, variance = given.mean.copy(), given.variance.copy()
        evidence = _allowing_rare_samples(evidence) if self.lenient else evidence
        for rows, states, prior, fit in self._states(evidence, odds):
            chances = softmax(prior + fit, axis=1)
            votes, chances = (_heeded(chances, at) for at in (self.mean_doubt, self.variance_doubt))
            # With all views sound, the joint model answers for this share of the state.
            whole = states[0].all() or not adapt
            say = (states[0] == evidence.present[rows]).all(axis=1, keepdims=True) * np.where(
                whole, 1.0, self.familiar_share * joint.familiar[rows, None]
            )
            # Moments about the joint model's mean.
            shift, first, second = np.zeros((3, *given.mean[rows].shape))
            for at, state in enumerate(states):
                found, spread = self._condition(values[rows], state)
                gap, own = found - given.mean[rows], 1 - say * (at == 0)
                shift += own * votes[:, [at]] * gap
                first += own * chances[:, [at]] * gap
                second += own * chances[:, [at]] * (gap**2 + (spread - given.noise[rows]).clip(0))
            mean[rows] += shift
            if variance.size:
                kept = say * chances[:, :1] * variance[rows]
                variance[rows] = kept + second - 2 * shift * first + shift**2
        return given._replace(mean=mean, variance=variance.clip(0))

    def _states(
        self, evidence: Evidence, odds: float
    ) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Rows, their choices of sound views (all first), and each one's log prior and evidence."""
        own = odds * np.exp(evidence.surprise)
        most = _CONDEMNED / (1 - self.mean_doubt * self.lenient)
        for rows, pattern in _patterns(evidence.present & (own < most)):
            states = _choices(pattern) if odds else pattern[None]
            prior = np.log(own[rows] + 1e-300) @ (pattern & ~states).T
            fit = np.column_stack([self._fit(evidence.scores[rows], state) for state in states])
            yield rows, states, prior, fit

    def _fit(self, scores: Array, state: Array) -> Array:
        """The log density of these views' predictions, less that if they were unrelated."""
        at = np.flatnonzero(state)
        if len(at) < 2:
            return np.zeros(len(scores))
        moments = self.moments[:, at[:, None], at] * self.related[at[:, None], at]
        deviations = np.sqrt(np.diagonal(moments, axis1=1, axis2=2))
        correlations = moments / deviations[:, :, None] / deviations[:, None]
        z = scores[:, at].transpose(2, 1, 0) / deviations[..., None]
        related, apart = (z * np.linalg.solve(correlations, z)).sum(axis=1), (z**2).sum(axis=1)
        gain = (_TAIL + len(at)) * np.log((_TAIL - 2 + apart) / (_TAIL - 2 + related))
        return self.sharpness * (gain.sum(axis=0) - np.linalg.slogdet(correlations)[1].sum()) / 2

    def _condition(self, values: Array, state: Array) -> tuple[Array, Array]:
        """The targets' means and variances given the views of `state`, in their own units."""
        at = np.flatnonzero(np.tile(state, 2))
        across = self.moments[:, at, -1]
        slopes = np.linalg.solve(self.moments[:, at[:, None], at], across[..., None])[..., 0]
        variance = self.moments[:, -1, -1] - (slopes * across).sum(axis=1)
        mean = np.einsum("ift,tf->it", values[:, at], slopes)
        return mean * self.scale + self.centre, variance * self.scale**2 - self.tails


def _allowing_rare_samples(evidence: Evidence) -> Evidence:
    """Where all views look odd, the sample is; to doubt them all would leave only the prior."""
    least = np.where(evidence.present, evidence.surprise, np.inf).min(axis=1, keepdims=True)
    shared = np.where(evidence.present.sum(axis=1, keepdims=True) > 1, least.clip(0), 0)
    return evidence._replace(surprise=evidence.surprise - shared * evidence.present)


def _heeded(chances: Array, ignored: float) -> Array:
    """The chances of the states, with so much less doubt in the first."""
    doubt = chances[:, 1:].sum(axis=1, keepdims=True)
    share = (doubt - ignored).clip(0) / (1 - ignored) / (doubt + 1e-300)
    return np.hstack([1 - doubt * share, chances[:, 1:] * share])


def _patterns(present: Array) -> Iterator[tuple[Array, Array]]:
    patterns, members = np.unique(present, axis=0, return_inverse=True)
    for number, pattern in enumerate(patterns):
        yield np.flatnonzero(members.ravel() == number), pattern


def _choices(pattern: Array) -> Array:
    """All ways for up to as many views to fail as keeps their number small."""
    views, states = np.flatnonzero(pattern), [pattern]
    for count in range(1, len(views) + 1):
        if count > 1 and len(states) + comb(len(views), count) > _MOST_STATES:
            break
        for failed in combinations(views, count):
            states.append(pattern & ~np.isin(np.arange(len(pattern)), failed))
    return np.array(states)


def _related(moments: Array, present: Array) -> Array:
    """(view, view): whether their predictions are tied, directly or through other views.

    Over many targets, chance correlations would add up to an agreement that no new sample shows.
    """
    own = moments[:, : present.shape[1], : present.shape[1]]
    variances = np.diagonal(own, axis1=1, axis2=2)
    squares = np.mean(own**2 / variances[:, :, None] / variances[:, None], axis=0)
    _, sets = connected_components(squares * (present.T @ present.astype(float)) > _BEYOND_CHANCE)
    return sets[:, None] == sets


def _second_moments(values: Array, present: Array, weights: Array) -> Array:
    """(target, row, column) of `values` (sample, row, target), by EM where views are missing."""
    seen = np.column_stack([present, present, np.ones(len(present), bool)])
    values, shares = values.transpose(2, 0, 1) * seen, weights / weights.sum()
    squares = (shares @ values**2) / np.maximum(shares @ seen, 1e-12)
    moments = (squares + 1e-9)[:, None] * np.eye(seen.shape[1])
    # The views' columns are nearly collinear, and were seen on few samples.
    ridge = moments * np.append(np.full(seen.shape[1] - 1, 0.5 / len(seen)), 0) + 1e-9 * np.eye(
        seen.shape[1]
    )
    for _ in range(1 if present.all() else 12):
        total = ridge.copy()
        for rows, known in _patterns(seen):
            slopes = np.linalg.solve(moments[:, known][:, :, known], moments[:, known])
            filled = values[:, rows][:, :, known] @ slopes
            total += (filled.transpose(0, 2, 1) * shares[rows]) @ filled
            total += shares[rows].sum() * (moments - moments[:, :, known] @ slopes)
        moments = total
    return moments
