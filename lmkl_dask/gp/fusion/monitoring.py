"""Holds a batch of unlabelled samples against a model's baseline, and judges each view.

A view is faulty only where a difference is both large and beyond chance. So neither a small batch
nor a huge one raises false alarms. The baseline is first reweighted to the batch's mix of classes.
"""

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.gp.fusion.baseline import Moments, row_marks
from lmkl_dask.gp.fusion.evidence import Evidence
from lmkl_dask.gp.fusion.model import Fusion
from lmkl_dask.gp.fusion.typicality import Typicality

FEWEST = 10
"""Samples, below which nothing is judged."""
_DEVIATIONS = 3.5
_MORE_MISSING, _MORE_UNUSUAL, _REPEATED, _CONTRADICTING = 0.1, 0.2, 0.15, 0.3
"""The least shares of a batch that make a fault."""
_SHIFT = 0.15
"""The least mean square of the columns' shifts, in deviations."""
_OTHER_UNITS, _WILD_COLUMN = 1.5, 10.0
_SHUFFLES = 4
_ROUNDING = 1e-6
"""Views that say nothing of each other agree and disagree by less than this."""
_TIE = 0.2
"""Surprises closer than this are alike. Views of few distinct rows have many such ties."""
_TWINS = 0.01
"""In deviations: samples whose looks differ by less than this have about the same row."""


class Fault(NamedTuple):
    """`kind` is missing, repeated, units, unusual, shift, disagreement or undecided."""

    kind: str
    reason: str
    share: float


class Verdict(NamedTuple):
    """`suspect` is the share of each view's samples that the fusion takes for failed."""

    faults: dict[int, Fault]
    suspect: Array
    mix_changed: bool


class _Mix(NamedTuple):
    """A batch's mix of classes: a weight for each baseline sample, and its χ² from training's."""

    weights: Array
    distance: float


def judge(
    fusion: Fusion, evidence: Evidence, raw: Sequence[Rows], names: Sequence[str], groups: Array
) -> Verdict:
    """`raw` holds the rows of each view that `evidence` was made from, in the batch's order."""
    present, count = evidence.present, len(evidence.present)
    doubted = (fusion.health(evidence) < 0.5) & present
    suspect = doubted.sum(axis=0) / present.sum(axis=0).clip(1)
    if count < FEWEST:
        return Verdict({}, suspect, False)
    marks = np.where(present, np.column_stack([row_marks(rows) for rows in raw]), 0)
    # Copies of a whole sample tell nothing new.
    distinct = np.sort(np.unique(marks, axis=0, return_index=True)[1])
    batch = evidence.take(distinct)
    frozen = len(distinct) == 1
    # The samples of a group are alike, so together they are worth as much as one.
    worth = len(distinct) / (np.unique(groups[distinct], return_counts=True)[1] ** 2).sum()
    faults: dict[int, Fault] = {}
    for view, rows in enumerate(raw):
        own = np.flatnonzero(present[:, view]) if frozen else distinct[batch.present[:, view]]
        if len(own) >= FEWEST and (found := _repeated(fusion, view, rows[own], marks[own, view])):
            faults[view] = found

    def mix_without(*views: int) -> _Mix:
        kept = ~np.isin(np.arange(len(raw)), [*faults, *views])
        # The last view has to speak for itself.
        return _class_mix(fusion, batch.keeping(kept) if kept.any() else batch)

    for view, rows in enumerate(raw):
        own = batch.present[:, view]
        if view not in faults and own.sum() >= FEWEST:
            given = rows[distinct[own]], batch.take(own), mix_without(view)
            found = _looks(fusion, view, *given, min(worth, _worth(marks[distinct[own], view])))
            faults |= {view: found} if found else {}
    faults |= _disagreements(fusion, batch, set(faults), names, worth)
    mix = mix_without()
    changed = _mix_changed(fusion, batch, ~np.isin(np.arange(len(raw)), list(faults)))
    for view in range(len(raw)):
        if view not in faults and (found := _missing(fusion, view, present[:, view], mix, worth)):
            faults[view] = found
    return Verdict(faults, suspect, changed)


def _worth(marks: Array) -> float:
    """What a row is worth where a few samples share it, whether or not they are named a group."""
    counts = np.unique(marks, return_counts=True)[1]
    return float(len(marks) / np.where(counts < FEWEST, counts**2, counts).sum())


def _as_if_new(typicality: Typicality, surprise: Array) -> Array:
    """The baseline's `surprise`, if a few samples that share a row did not vouch for each other.

    The photos of a product share its title. The title of a new product has no such help.
    """
    points, surprise, others = typicality.points, surprise.copy(), copy(typicality)
    places = np.flatnonzero(surprise)  # the wildest samples were not measured
    if len(places) == len(points):
        measures = np.exp(points @ np.linalg.inv(typicality.whitening)) - typicality.floor
        for at, twins in enumerate(KDTree(points).query_ball_point(points, _TWINS)):
            if 1 < len(twins) < FEWEST:
                others.points = np.delete(points, twins, axis=0)
                surprise[places[at]] = others.surprise(measures[[at]])[0]
    return surprise


def _class_mix(fusion: Fusion, batch: Evidence) -> _Mix:
    """Estimate the shares of the classes by expectation maximization."""
    classes, prior = fusion.baseline.classes, fusion.rule.prior
    usual = np.bincount(classes, minlength=len(prior)) / len(classes)
    ratios, shares = fusion.rule.posterior(batch, fusion.odds) / prior + 1e-30, usual
    for _ in range(10):
        chances = ratios * shares
        shares = (chances / chances.sum(axis=1, keepdims=True)).mean(axis=0)
    weights = shares[classes] / usual[classes]
    return _Mix(weights, float(np.mean((weights - 1) ** 2)))


def _mix_changed(fusion: Fusion, batch: Evidence, sound: Array) -> bool:
    both = [one.keeping(sound) for one in (batch, fusion.baseline.evidence)]
    now, usual = (fusion.rule.posterior(one, fusion.odds).mean(axis=0) for one in both)
    chance = np.sqrt(usual * sum(1 / len(one.present) for one in both)).sum() / 2
    return bool(np.abs(now - usual).sum() / 2 > 0.1 + chance)


def _expected(values: Array, weights: Array) -> tuple[float, float]:
    """The weighted mean, and the effective number of samples behind it."""
    weights = weights + 1e-12
    return float(np.average(values, weights=weights)), weights.sum() ** 2 / (weights @ weights)


def _exceeds(
    flags: Array, usual_flags: Array, weights: Array, least: float, worth: float
) -> tuple[bool, float]:
    """Whether the share of `flags` is clearly above the usual one, and that."""
    usual, behind = _expected(usual_flags, weights)
    count = worth * len(flags)
    pooled = (flags.mean() * count + usual * behind) / (count + behind)
    error = np.sqrt(pooled * (1 - pooled) * (1 / count + 1 / behind))
    return bool(flags.mean() - usual > max(least, _DEVIATIONS * error)), usual


def _missing(fusion: Fusion, view: int, present: Array, mix: _Mix, worth: float) -> Fault | None:
    known = fusion.baseline.present[:, view]
    more, usual = _exceeds(~present, ~known, mix.weights, _MORE_MISSING, worth)
    share = float(1 - present.mean())
    reason = f"It is missing in {share:.0%} of the samples, where {usual:.0%} is usual."
    return Fault("missing", reason, share) if more else None


def _repeated(fusion: Fusion, view: int, rows: Rows, marks: Array) -> Fault | None:
    _, first, counts = np.unique(marks, return_index=True, return_counts=True)
    # A few samples may share a row for good reason, as the photos of a product share its title.
    share = float(counts[counts >= max(FEWEST, len(marks) / 20)].sum() / len(marks))
    if share <= _REPEATED + 2 * fusion.baseline.repeated[view]:
        return None
    if not abs(rows[[first[counts.argmax()]]]).sum():
        return Fault("repeated", f"It is all zeros in {counts.max() / len(marks):.0%}.", share)
    reason = f"It seems frozen: {share:.0%} of the samples repeat the same few rows."
    return Fault("repeated", reason, share)


def _looks(
    fusion: Fusion, view: int, rows: Rows, batch: Evidence, mix: _Mix, worth: float
) -> Fault | None:
    """Changed units, unusual samples, or a shift of the columns' means."""
    baseline, surprise = fusion.baseline, batch.surprise[:, view]
    own, usual = baseline.present[:, view], baseline.moments[view]
    if (typicality := fusion.experts[view].typicality) is None or not own.any():
        return None
    known = _as_if_new(typicality, baseline.surprise[own, view])
    bar = np.quantile(known, 0.9) + _TIE
    flags, shifts = surprise > bar, np.zeros(1)
    if usual:
        now = Moments.of(rows)
        least, middle, greatest = usual.lengths
        if middle and not least / _OTHER_UNITS <= now.lengths[1] <= greatest * _OTHER_UNITS:
            reason = f"Its values are {now.lengths[1] / middle:.3g} times their usual size."
            return Fault("units", f"{reason} Have its units changed?", 1.0)
        varying = usual.deviation > 1e-6 * np.abs(usual.mean)
        shifts = np.abs(now.mean - usual.mean) / np.where(varying, usual.deviation, np.inf)
    more, expected = _exceeds(flags, known > bar, mix.weights[own], _MORE_UNUSUAL, worth)
    # The classes differ, so a few of them may look less typical than the baseline can tell.
    if more and flags.mean() - expected > _MORE_UNUSUAL + min(mix.distance / 10, 0.4):
        reason = (
            f"It looks unlike the training data in {flags.mean():.0%} of the samples, where "
            f"{expected:.0%} is usual."
        )
        if 0 < (shifts > _WILD_COLUMN).sum() <= max(1, len(shifts) / 10):
            far = f"{shifts.max():.3g} deviations from its usual mean"
            reason += f" Its column {shifts.argmax() + 1} lies {far}."
        return Fault("unusual", reason, float(flags.mean() - expected) / (1 - expected))
    # Another mix of classes moves a column's mean by at most the root of its χ².
    chance = _DEVIATIONS**2 * (1 / (worth * len(flags)) + 1 / own.sum())
    if (square := np.mean(shifts.clip(0, 3) ** 2)) > _SHIFT + chance + 2 * mix.distance:
        return Fault("shift", f"Its columns have shifted by about {square**0.5:.1f} deviations.", 1)
    return None


def _disagreements(
    fusion: Fusion, batch: Evidence, faulty: set[int], names: Sequence[str], worth: float
) -> dict[int, Fault]:
    """Take out the view that best explains the contradictions, until none are left."""
    found: dict[int, Fault] = {}
    while len(left := [at for at in range(len(names)) if at not in {*faulty, *found}]) > 1:
        batch = batch.keeping(kept := np.isin(np.arange(len(names)), left))
        shares = {view: _contradicting(fusion, batch, kept, view, worth) for view in left}
        if not (accused := [view for view in left if shares[view]]):
            break
        totals = {view: _agreement(fusion, batch, view)[batch.present[:, view]] for view in accused}
        worst = min(accused, key=lambda view: totals[view].mean())
        rivals = [at for at in accused if at != worst and not _is_clearer(fusion, batch, worst, at)]
        # A rival that still disagrees without the worst has a fault of its own.
        rest = kept & (np.arange(len(names)) != worst)
        rivals = [
            at for at in rivals if not _contradicting(fusion, batch.keeping(rest), rest, at, worth)
        ]
        hint = _row_shift(fusion, batch, worst)
        if not rivals:
            reason = f"It contradicts the other views in about {shares[worst]:.0%} of the samples."
            found[worst] = Fault("disagreement", reason + hint, shares[worst])
        for view in [worst, *rivals] if rivals else []:
            others = " and ".join(repr(names[at]) for at in [worst, *rivals] if at != view)
            reason = f"It contradicts {others}, and the data cannot tell which is wrong."
            found[view] = Fault("undecided", reason + hint, shares[view])
    return found


def _agreement(fusion: Fusion, evidence: Evidence, view: int) -> Array:
    """From 0 to 1, so that no few samples decide."""
    return expit(fusion.rule.agreement(evidence, view))


def _contradicting(fusion: Fusion, batch: Evidence, kept: Array, view: int, worth: float) -> float:
    """The share of the samples whose view is as good as another sample's, or 0 if not clearly."""
    others = np.arange(len(kept)) != view
    known = fusion.baseline.evidence.keeping(kept)
    weights = _class_mix(fusion, batch.keeping(others)).weights
    rows, own = (
        one.present[:, view] & one.present[:, others].any(axis=1) for one in (batch, known)
    )
    if min(rows.sum(), own.sum()) < FEWEST:
        return 0.0
    batch, known, weights = batch.take(rows), known.take(own), weights[own]
    now, sound = _agreement(fusion, batch, view), _agreement(fusion, known, view)
    random, failed = np.random.default_rng(0), np.tile(~others, (len(sound), 1))
    shuffled = [known.swapped(failed, random.permutation(len(sound))) for _ in range(_SHUFFLES)]
    swapped = np.mean([_agreement(fusion, one, view) for one in shuffled], axis=0)
    usual, behind = _expected(sound, weights)
    fall, span = usual - now.mean(), usual - _expected(swapped, weights)[0]
    error = np.sqrt(now.var() / (worth * len(now)) + sound.var() / behind)
    clear = span > _ROUNDING and fall > max(_CONTRADICTING * span, _DEVIATIONS * error)
    return float(min(fall / span, 1)) if clear else 0.0


def _is_clearer(fusion: Fusion, batch: Evidence, view: int, rival: int) -> bool:
    """Whether the rest side with the `rival` against the `view`."""
    views = np.arange(batch.present.shape[1])
    theirs = fusion.rule.agreement(batch.keeping(views != view), rival)
    gaps = theirs - fusion.rule.agreement(batch.keeping(views != rival), view)
    return bool(gaps.mean() > _ROUNDING + 2.5 * gaps.std() / np.sqrt(len(gaps)))


def _row_shift(fusion: Fusion, batch: Evidence, view: int) -> str:
    count, views = batch.present.shape
    failed, rows = np.tile(np.arange(views) == view, (count, 1)), np.arange(count)
    before = _agreement(fusion, batch, view)
    for step in (1, -1):
        gains = _agreement(fusion, batch.swapped(failed, np.roll(rows, step)), view) - before
        if gains.mean() > _DEVIATIONS * gains.std() / np.sqrt(count):
            return " Its rows seem shifted by one."
    return ""
