"""Estimates the share of wrong labels, and tells them from the errors of the model.

A sound label follows the softmax of the held-out scores, so the model errs less as its margin
grows. A wrong label comes at one rate whatever the margin. It names another class, by a flatter
softmax: a flat one is a random slip, and a steep one a confusion with the most similar class.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, log_softmax, logit

from lmkl_dask.arrays import Array

_LIKELY = 0.7
"""The chance of being wrong from which a label counts as suspect."""
_EVIDENCE = 4.0
"""In nats: how much better wrong labels must explain the data than sound ones."""
_MOST_WRONG = 0.7
_CLEAR_ADVANTAGE = 2.0
"""People may get the clearest samples wrong this many times less often than others."""
_FLATTEST, _STEEPEST = 0.1, 40.0
"""The bounds of the log odds at the median margin."""
_FEWEST = 9


class LabelNoise(NamedTuple):
    """A label is suspect if softmax(`slope` · scores) gives it a log probability below `limit`."""

    share: float = 0.0
    slope: float = 1.0
    limit: float = -np.inf

    def suspects(self, scores: Array, given: Array) -> Array:
        is_missed = scores.argmax(axis=1) != given
        return is_missed & (log_probabilities(self.slope * scores, given) < self.limit)


class _Mixture:
    """The probability of each given label, as a sound one and as a wrong one."""

    def __init__(self, scores: Array, given: Array) -> None:
        self.is_missed = scores.argmax(axis=1) != given
        ranked = -np.sort(-scores, axis=1)
        self.margins = ranked[:, 0] - ranked[:, 1]
        self._rivals = ranked[:, 1:] - ranked[:, 1:2]
        self._own = (scores[np.arange(len(given)), given] - ranked[:, 1])[self.is_missed]
        self._missed_rivals = self._rivals[self.is_missed]

    def loss(self, slope: float, likeness: float, share: float) -> float:
        confirmed, wrong, sound = self._terms(slope, likeness, share)
        return -float(np.log(confirmed + 1e-300).sum() + np.log(wrong + sound + 1e-300).sum())

    def chances_wrong(self, slope: float, likeness: float, share: float) -> Array:
        """Of the labels that the model misses."""
        _, wrong, sound = self._terms(slope, likeness, share)
        return wrong / (wrong + sound + 1e-300)

    def random_share(self) -> float:
        """Of labels drawn at random, as many fall to the less likely rivals as to the others."""
        rivals = self._rivals.shape[1]
        if not (low := rivals // 2):
            return 0.0
        count = np.count_nonzero(self._own < self._missed_rivals[:, -low - 1])
        return count / len(self.margins) * rivals / low

    def clear_share(self) -> float:
        """How often the very clearest samples are missed, from the trend in the clearest third."""
        missed = self.is_missed[np.argsort(-self.margins)[: len(self.margins) // 3]]
        intercept = np.polyfit(np.arange(len(missed)), missed, 1)[1]
        return max(intercept, 0) + 1.5 / len(missed)  # a rarer miss may not have shown

    def _terms(self, slope: float, likeness: float, share: float) -> tuple[Array, Array, Array]:
        """For the labels that the model confirms; and for the others, if wrong and if sound."""
        totals = np.exp(slope * self._rivals).sum(axis=1)
        errs = expit(np.log(totals) - slope * self.margins)
        wrong = share * (1 - errs / self._rivals.shape[1])  # unless it meets the model's error
        sound = (1 - share) * errs
        missed, flatter = self.is_missed, likeness * slope
        if_wrong = np.exp(flatter * self._own) / np.exp(flatter * self._missed_rivals).sum(axis=1)
        if_sound = np.exp(slope * self._own) / totals[missed]
        return 1 - (wrong + sound)[~missed], wrong[missed] * if_wrong, sound[missed] * if_sound


def fit_label_noise(scores: Array, given: Array, least_slope: float) -> LabelNoise:
    """From held-out `scores` (sample, class), the `given` codes, and `slope_of_gap`."""
    if len(given) < _FEWEST:
        return LabelNoise()
    mixture = _Mixture(scores, given)
    usual = np.median(mixture.margins)
    if not (usual > 0 and mixture.is_missed.any()):
        return LabelNoise()
    bounds = np.log(np.array([np.clip(least_slope * usual, _FLATTEST, 20), _STEEPEST]) / usual)
    sound = minimize_scalar(lambda at: mixture.loss(np.exp(at), 0, 0), bounds=bounds)
    misses = np.count_nonzero(mixture.is_missed)

    def loss(at: Array) -> float:
        """For each miss, which keeps the first steps of the search short."""
        return mixture.loss(np.exp(at[0]), at[1], expit(at[2])) / misses

    # One search starts with the model to blame for most misses, and one with the labels.
    starts = [
        (sound.x + steeper, 0.3, logit(blamed * misses / len(given)))
        for steeper, blamed in [(0.3, 0.3), (1.0, 0.7)]
    ]
    limits = [bounds, (0, 1), (-12, logit(_MOST_WRONG))]
    searches = [minimize(loss, start, bounds=limits, options={"ftol": 1e-6}) for start in starts]
    noisy = min(searches, key=lambda search: search.fun)
    if sound.fun - noisy.fun * misses < _EVIDENCE:
        return LabelNoise()
    slope, likeness, fitted = np.exp(noisy.x[0]), noisy.x[1], expit(noisy.x[2])
    # A model also errs far off on samples that it knows nothing of, and the fit takes that for
    # wrong labels. Only those are met on the clearest samples too, or on the least likely classes.
    share = min(fitted, max(_CLEAR_ADVANTAGE * mixture.clear_share(), mixture.random_share()))
    chances = mixture.chances_wrong(slope, likeness, fitted) * share / fitted
    # The mixture tells how many to name. The least probable labels are the surer choice of them.
    count = np.count_nonzero(chances > _LIKELY)
    logs = np.sort(log_probabilities(slope * scores, given)[mixture.is_missed])
    return LabelNoise(float(share), slope, np.append(logs, 0)[count] if count else -np.inf)


def slope_of_gap(scores: Array) -> float:
    """The least slope of the softmax, since classes with few close calls cannot overlap much.

    Two Gaussian classes whose margins have the mean m and the deviation s give 2 m / s². This is
    about half of that, and 0 where margins near 0 are as common as any. Each predicted class
    counts alike, or a large one would hide the close calls of a small one.
    """
    second, best = np.partition(scores, -2)[:, -2:].T
    order = np.argsort(best - second)
    predicted = scores.argmax(axis=1)[order]
    ranks = np.cumsum(1 / np.bincount(predicted)[predicted])
    low, median = np.interp([0.1, 0.5], ranks / ranks[-1], (best - second)[order])
    if len(np.unique(predicted)) < 2 or low >= median:
        return 0.0
    return max(1.6 * ((median / (median - low)) ** 2 - 1.5) / median, 0.0)


def log_probabilities(logits: Array, given: Array) -> Array:
    return log_softmax(logits, axis=1)[np.arange(len(given)), given]
