"""Judges each given label by what the other samples predict.

A model that errs is no proof of a wrong label. So a label is suspect only in two cases. Either a
share of labels changed at random explains the data clearly better than the model's own doubt does,
and this label is very likely one of them. Or the classes hardly overlap, and the sample lies well
within another.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, log_softmax, logit, ndtri

from lmkl_dask.arrays import Array, Rows, dense, spans

_SURE = 0.9
"""The chance of being wrong from which a label is suspect."""
_EVIDENCE = 5.0
"""In nats: how much better wrong labels must explain the data."""
_MOST_WRONG = 0.4
_FITTED_CELLS = 2**20
_MOST_AGREEING = 0.2
"""The share of its neighbours that may have a suspect label too."""
_LEARNED, _WELL_LEARNED = 0.2, 0.7
"""Of a label's samples, the share that the others must confirm before any is blamed."""
_CLEAR, _RARE = 0.6, 0.15
"""A clear margin as a share of the usual one, and the most of those that may contradict."""
_SLIGHT = 0.1
"""A miss below this share of a target's range is no fault, however exact the others are."""
_BY_CHANCE = 1.3
"""The errors of a few neighbours are often this much larger than is usual."""
_HEAVY_TAILS = 1.5
"""Errors of sound targets reach this much farther than normal ones."""


class Verdict(NamedTuple):
    """For each sample: a score, higher for worse, and whether the label is worth a look."""

    error: Array
    suspect: Array


def judge_classes(logits: Array, given: Array, agreeing: Array, native: Array) -> Verdict:
    """`given` holds codes, and `agreeing` the share of each sample's neighbours with its label.

    Only the `native` samples, which are not foreign, count as evidence.
    """
    (count, classes), own = logits.shape, logits[np.arange(len(given)), given]

    def log_chances(rows: Array | slice, log_slope: float) -> Array:
        logs = log_softmax(np.exp(log_slope) * logits[rows], axis=1)
        return logs[np.arange(len(logs)), given[rows]]

    cuts = spans(count, max(_FITTED_CELLS // classes, 1))
    second, best = np.concatenate([np.partition(logits[cut], -2)[:, -2:] for cut in cuts]).T
    margins = own - np.where(own == best, second, best)
    confirmed = _confirmed(margins, given)
    judged = native & (confirmed >= _LEARNED)
    fitted = np.flatnonzero(judged)[_fitted_rows(int(judged.sum()), classes)]
    (slope,), rate = _fit_noise(lambda at: log_chances(fitted, at[0]), 1, classes - 1)
    logs = np.concatenate([log_chances(cut, slope) for cut in cuts])
    wrong = _chance_wrong(logs, rate, classes - 1) > _SURE
    wrong |= _stand_apart(margins, judged) & (confirmed >= _WELL_LEARNED)
    return Verdict(-np.expm1(logs), wrong & judged & (agreeing <= _MOST_AGREEING))


def judge_tags(
    logits: Array, given: Rows, agreeing: Callable[[int], Array], native: Array
) -> Verdict:
    """As `judge_classes`, where a sample's worst tag decides. `agreeing` takes a tag's number."""
    error, suspect = np.zeros(len(logits)), np.zeros(len(logits), bool)
    signs = 2 * dense(given.astype(np.int8)) - 1
    fitted = np.flatnonzero(native)[_fitted_rows(int(native.sum()), logits.shape[1])]

    def log_chances(at: Array, rows: Array | slice, tags: int | slice) -> Array:
        return log_expit(signs[rows, tags] * (np.exp(at[0]) * logits[rows, tags] + at[1]))

    curve, rate = _fit_noise(lambda at: log_chances(at, fitted, slice(None)), 2, 1)
    for tag, (own, sign) in enumerate(zip(logits.T, signs.T, strict=True)):
        logs, confirmed = log_chances(curve, slice(None), tag), _confirmed(own * sign, sign > 0)
        wrong = (_chance_wrong(logs, rate, 1) > _SURE) & (confirmed >= _LEARNED)
        for side in own > 0, own <= 0:  # the margins of a rare tag differ from side to side
            wrong |= _stand_apart(own * sign, side & native) & (confirmed >= _WELL_LEARNED)
        error = np.maximum(error, -np.expm1(logs))
        suspect |= wrong & native & (agreeing(tag) <= _MOST_AGREEING)
    return Verdict(error, suspect)


def _confirmed(margins: Array, given: Array) -> Array:
    """For each sample, the share of those with its label that are predicted to have it."""
    given = given.astype(int)
    return np.bincount(given, margins > 0)[given] / np.bincount(given)[given]


def _stand_apart(margins: Array, counted: Array) -> Array:
    """The clear contradictions, if they are too many to be the tail of the close calls."""
    own = margins[counted]
    bound = _CLEAR * np.median(own[own > 0]) if (own > 0).any() else np.inf
    clear, close = (own < -bound).sum(), ((own >= -bound) & (own < 0)).sum()
    return counted & (margins < -bound) & (1.5 * close < clear < _RARE * (own > bound).sum())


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
    return Verdict(sizes.max(axis=1), suspect)


def _fitted_rows(count: int, columns: int) -> Array:
    return (
        np.linspace(0, count - 1, min(max(_FITTED_CELLS // columns, 2000), count))
        .round()
        .astype(int)
    )


def _fit_noise(
    log_chances: Callable[[Array], Array], size: int, others: int
) -> tuple[Array, float]:
    """The `size` parameters of a calibration, and the share of labels that are one of the `others`.

    The share is 0 unless the evidence for it is clear.
    """

    def loss(at: Array, rate: float) -> float:
        logs = log_chances(at)
        if rate:
            logs = np.log((1 - rate) * np.exp(logs) - rate / others * np.expm1(logs))
        return float(at @ at / 2 - logs.sum())

    bounds, start = [(-3.0, 3.0)] * size, np.zeros(size)
    sound = minimize(loss, start, (0.0,), bounds=bounds)
    noisy = minimize(
        lambda at: loss(at[:-1], expit(at[-1])),
        np.append(start + 0.3, logit(0.05)),
        bounds=[*bounds, (-15.0, logit(_MOST_WRONG))],
    )
    if sound.fun - noisy.fun < _EVIDENCE:
        return sound.x, 0.0
    return noisy.x[:-1], float(expit(noisy.x[-1]))


def _chance_wrong(logs: Array, rate: float, others: int) -> Array:
    wrong = -rate / others * np.expm1(logs)
    return wrong / np.maximum(wrong + (1 - rate) * np.exp(logs), 1e-300)
