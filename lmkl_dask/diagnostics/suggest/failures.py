"""Finds the samples of a pool that have a failed view, and tells them from those of a new class.

Both look odd, and a model that has not seen the class doubts the health of both. But the views of
a new class agree on which other samples of the pool are like it, and a failed view does not.
As in `gp/fusion/formula.py`, the odds of a failure are its surprise over its agreement.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse, stats
from scipy.special import expit, logit

from lmkl_dask.arrays import Array, Rows, spans
from lmkl_dask.data.checks import ALL_ZERO, MISSING, OBSERVED, row_states
from lmkl_dask.diagnostics.suggest.similarity import ANCHORS
from lmkl_dask.gp.fusion.looks import FEWEST_SAMPLES
from lmkl_dask.gp.kernel.covariance import Points
from lmkl_dask.gp.kernel.localized import LocalizedKernel

_NEIGHBOURS = 3
_ODDS = 0.02
"""That a view has failed, before anything is known of it."""
_STRIP = 256


def are_usable(views: Sequence[Rows]) -> Array:
    """The samples that have some content, only finite cells, and no descriptor of zeros."""
    states = np.column_stack([row_states(rows) for rows in views])
    zeroed = (states == ALL_ZERO) & [_is_descriptor(rows) for rows in views]
    return (states == OBSERVED).any(axis=1) & ~(zeroed | (states > MISSING)).any(axis=1)


def soundness(
    kernel: LocalizedKernel, views: Sequence[Rows], points: Points, health: Array | None
) -> Array:
    """The probability that a sample's most suspect view is sound. `health` is a model's.

    The samples are in random order.
    """
    present = kernel.present(points)
    sound = np.ones(len(present))
    if present.shape[1] < 2 or len(present) < FEWEST_SAMPLES:
        return sound
    measures = np.concatenate(list(_measures(kernel, points)), axis=2)
    for at, (agreement, by_chance, nearest, radius) in enumerate(measures):
        rows = present[:, at] & (present.sum(axis=1) > 1)
        if rows.sum() < FEWEST_SAMPLES:
            continue
        log_odds = np.full(rows.sum(), np.log(_ODDS))
        if _is_descriptor(views[kernel.views[at]]):
            log_odds += np.maximum(_surprise(nearest[rows]), _surprise(radius[rows]))
        if health is not None:
            log_odds = np.maximum(log_odds, logit(1 - health[rows, at].clip(0.01, 1)))
        log_odds -= _log_agreement(agreement[rows], by_chance[rows])
        sound[rows] = np.minimum(sound[rows], expit(-log_odds))
    return sound


def _is_descriptor(rows: Rows) -> bool:
    """Words, categories and a few measurements may well be zero, or far from all others."""
    wide = not sparse.issparse(rows) and rows.shape[1] >= 16
    return wide and np.mean(rows[row_states(rows) == OBSERVED][:ANCHORS] != 0) > 0.2


def _measures(kernel: LocalizedKernel, points: Points) -> Iterator[Array]:
    """(view, measure, sample), a strip at a time.

    The agreement is a view's centred cosine to the neighbours that the other views give, and by
    chance that to another sample's. The look is the nearest cosine, and the log of the radius.
    """
    present, firsts = kernel.present(points), kernel.first_layers
    trust = kernel.weights.cluster_gates[firsts, 0, 0].astype(np.float32) ** 2

    def tiles(rows: Points, cols: Points) -> list[Array]:
        gram = kernel.gram(rows, cols)
        return [np.exp(gram[at]) if kernel.layers[at].exponential else gram[at] for at in firsts]

    means = np.stack([one.mean(axis=1) for one in tiles(points, points.take(slice(ANCHORS)))])
    diagonals = np.stack([kernel.layers[at].diagonal(points.features[at]) for at in firsts])
    centre = means[:, :ANCHORS].mean(axis=1, keepdims=True)
    radii = np.sqrt((diagonals - 2 * means + centre).clip(1e-9)).astype(np.float32)
    inverses = present.T / radii
    for strip in spans(len(present), _STRIP):
        own = np.arange(strip.stop - strip.start)
        cosines = np.stack(tiles(points.take(strip), points))
        cosines -= means[:, strip, None]
        cosines -= (means - centre)[:, None]
        cosines *= inverses[:, None]
        cosines *= inverses[:, strip, None]
        cosines[:, own, own + strip.start] = 0
        nearest = cosines.max(axis=2)
        together = np.tensordot(trust, cosines, 1)
        found = []
        for at, view in enumerate(cosines):
            others = np.argpartition(trust[at] * view - together, _NEIGHBOURS)[:, :_NEIGHBOURS]
            agreement = np.take_along_axis(view, others, 1).mean(axis=1)
            by_chance = np.take_along_axis(view, np.roll(others, 1, axis=0), 1).mean(axis=1)
            found.append([agreement, by_chance, nearest[at], np.log(radii[at, strip])])
        yield np.array(found)


def _surprise(measure: Array) -> Array:
    """The log ratio of a broad density for failed views to a narrow one for sound views."""
    deviation = max(stats.median_abs_deviation(measure, scale="normal"), 0.02)
    scores = (measure - np.median(measure)) / deviation
    ratio = stats.t.logpdf(scores, 6, scale=4) - stats.t.logpdf(scores, 6)
    return np.logaddexp(ratio, 0) - np.log(2)


def _log_agreement(agreement: Array, by_chance: Array) -> Array:
    """The log ratio of two normal densities. Where views never agree, it is 0."""
    sound, failed = np.median(agreement), np.median(by_chance)
    variance = max(np.mean(np.minimum(agreement - sound, 0) ** 2) * 2, by_chance.var(), 1e-3)
    return max(sound - failed, 0) / variance * (agreement - (sound + failed) / 2)
