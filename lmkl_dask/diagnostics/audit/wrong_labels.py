"""Judges each given class, tag or target by what the other samples predict."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_expit, ndtri

from lmkl_dask.arrays import Array, Rows, dense, spans
from lmkl_dask.diagnostics.audit.label_noise import (
    fit_label_noise,
    log_probabilities,
    slope_of_gap,
)

_FITTED_CELLS = 2**19
_VOTES = 0.25
"""The weight of the neighbours' labels beside the scores, whose kernel wrong labels have bent."""
_LEARNED = 0.2
"""A label is judged only if it is predicted at least this share as often as it is given."""
_SLIGHT = 0.1
"""A miss below this share of a target's range is no fault, however exact the others are."""
_BY_CHANCE = 1.3
"""The errors of a few neighbours are often this much larger than is usual."""
_HEAVY_TAILS = 1.5
"""Errors of sound targets reach this much farther than normal ones."""


class Verdict(NamedTuple):
    """For each sample a score, higher for worse, and whether its label is worth a look."""

    error: Array
    suspect: Array
    share: float | None
    """Of the samples, those estimated to have a wrong label. Targets have no such estimate."""


def judge_classes(logits: Array, given: Array, neighbours: Array, native: Array) -> Verdict:
    """`given` holds codes, and `neighbours` those of each sample's nearest others.

    Only the `native` samples, which are not foreign, count as evidence.
    """
    count, classes = logits.shape
    judged = native & _is_learned(logits.argmax(axis=1), given)
    if not judged.any():
        return Verdict(-np.expm1(log_probabilities(logits, given)), judged, 0.0)
    fitted = _some(np.flatnonzero(judged), classes)
    some = logits[fitted]

    def votes(rows: Array | slice) -> Array:
        codes = neighbours[rows]
        counts = np.zeros((len(codes), classes))
        np.add.at(counts, (np.arange(len(codes))[:, None], codes), 1)
        return counts

    weight = _VOTES * np.sqrt(some.var(axis=1).mean() / max(votes(fitted).var(), 1e-9))
    scores = some + weight * votes(fitted)
    noise = fit_label_noise(scores, given[fitted], slope_of_gap(scores))
    (log_slope,) = _recalibrate(lambda at: log_probabilities(np.exp(at) * some, given[fitted]), 1)
    error, suspect = np.empty(count), np.empty(count, bool)
    for cut in spans(count, max(_FITTED_CELLS // classes, 1)):
        error[cut] = -np.expm1(log_probabilities(np.exp(log_slope) * logits[cut], given[cut]))
        suspect[cut] = noise.suspects(logits[cut] + weight * votes(cut), given[cut])
    return Verdict(error, suspect & judged, noise.share)


def judge_tags(logits: Array, given: Rows, native: Array) -> Verdict:
    """Each tag of a sample is a choice between two classes, and its worst tag decides.

    Tags are forgotten at another rate than they are added, so each side has its own noise.
    """
    marks, predicted = dense(given.astype(np.int8)), logits > 0
    learned = [_is_learned(*one) for one in zip(predicted.T, marks.T, strict=True)]
    judged = native[:, None] & np.transpose(learned)
    fitted = _some(np.flatnonzero(native), logits.shape[1])

    def log_chances(at: Array, rows: Array | slice) -> Array:
        return log_expit((2 * marks[rows] - 1) * (np.exp(at[0]) * logits[rows] + at[1]))

    def as_classes(own: Array) -> Array:
        return np.column_stack([np.zeros_like(own), own])

    curve = _recalibrate(lambda at: log_chances(at, fitted), 2)
    cuts = spans(len(logits), max(_FITTED_CELLS // logits.shape[1], 1))
    error = np.concatenate([-np.expm1(log_chances(curve, cut).min(axis=1)) for cut in cuts])
    least_slope = slope_of_gap(as_classes(logits[fitted].ravel()))
    suspect, sound = np.zeros(len(logits), bool), 1.0
    for side in judged & predicted, judged & ~predicted:
        own = side[fitted]
        noise = fit_label_noise(as_classes(logits[fitted][own]), marks[fitted][own], least_slope)
        rows, tags = np.nonzero(side & (marks != predicted))
        suspect[rows[noise.suspects(as_classes(logits[rows, tags]), marks[rows, tags])]] = True
        sound *= (1 - noise.share) ** (side.sum() / len(side))
    return Verdict(error, suspect, float(1 - sound))


def judge_targets(given: Array, mean: Array, variance: Array, neighbours: Array) -> Verdict:
    """From the targets and their predictions, as (sample, target). `neighbours` holds rows."""
    sizes = np.abs(given - mean)
    matter = sizes > _SLIGHT * np.subtract(*np.quantile(given, [0.9, 0.1], axis=0))
    sizes /= np.sqrt(variance)
    # Where most targets are met exactly, the rest are no fault.
    usual = np.maximum(
        np.median(sizes, 0) / ndtri(0.75), np.quantile(sizes, 0.85, 0) / ndtri(0.925)
    )
    sizes /= np.maximum(usual, 1e-9)
    limit, suspect = -_HEAVY_TAILS * ndtri(0.005 / sizes.size), np.zeros(len(sizes), bool)
    for own, large in zip(sizes.T, matter.T, strict=True):
        around = np.median(own[neighbours], axis=1) / ndtri(0.75)
        suspect |= large & (own > limit * np.maximum(around / _BY_CHANCE, 1))
    return Verdict(sizes.max(axis=1), suspect, None)


def _is_learned(predicted: Array, given: Array) -> Array:
    """For each sample. All labels of a class that the model hardly ever names would look wrong."""
    counts = np.bincount(given)
    return (np.bincount(predicted, minlength=len(counts))[given]) >= _LEARNED * counts[given]


def _some(rows: Array, columns: int) -> Array:
    count = min(max(_FITTED_CELLS // columns, 2000), len(rows))
    return rows[np.linspace(0, len(rows) - 1, count).round().astype(int)]


def _recalibrate(log_chances: Callable[[Array], Array], size: int) -> Array:
    """The `size` parameters under which the given labels are likeliest. They are usually near 0."""

    def loss(at: Array) -> float:
        return float(at @ at / 2 - log_chances(at).sum())

    return minimize(loss, np.zeros(size), bounds=[(-3.0, 3.0)] * size).x
