"""Holds a batch of unlabelled samples against a model's record, and judges each view.

A sound batch may be any part of the training distribution, such as one class or one brand. So what
no such part could show is always a fault: a frozen row, other units, dead columns, or looks that
nearly no training sample had. Finer differences count only in a batch with the usual mix of
labels. Every difference must also be beyond chance, given the sizes of the batch and the record.

The *tie* of two views is the covariance of what they predict.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from lmkl_dask.arrays import Array, Rows, dense, squared_norms, unrounded
from lmkl_dask.data.checks import MISSING, row_states
from lmkl_dask.gp.fusion.looks import FEWEST_SAMPLES
from lmkl_dask.gp.model import Model
from lmkl_dask.gp.predict import Prediction
from lmkl_dask.gp.record import ViewRecord

FEWEST = 10
"""Samples of a batch, below which nothing is judged."""
_DEVIATIONS = 3.5
_SOME, _MOST = 0.15, 0.7
"""The shares of a batch that make a fault: with the usual mix of labels, and with any."""
_SURPRISING = np.log(3)
_OTHER_UNITS = 1.5
_USELESS = 0.2
"""A view that keeps less than this share of its ties to the others can be dropped."""
_OTHER_MIX = 0.05
"""The squared shift of a view's mean prediction, as a share of its variance."""


class Fault(NamedTuple):
    """`kind` is missing, repeated, units, unusual, disagreement or undecided."""

    kind: str
    reason: str
    share: float
    useless: bool = False
    """Whether the view tells nothing in nearly all of the batch, so that dropping it is safe."""


class Verdict(NamedTuple):
    faults: dict[int, Fault]
    mix_changed: bool
    unjudged: list[int]
    """The views of which training had too few samples to tell more than gaps and frozen rows."""
    unchecked: list[int]
    """The other views that no tie holds against another one."""


def row_marks(rows: Rows) -> Array:
    """Sums under random weights, which are equal for equal rows and in practice for no others."""
    weights = np.random.default_rng(0).normal(size=rows.shape[1])
    return np.asarray((rows * weights).sum(axis=1)).ravel()


def judge(
    model: Model, found: Prediction, raw: Sequence[Rows], names: Sequence[str], groups: Array
) -> Verdict:
    """`found` has the health and opinions of the samples whose `raw` rows these are."""
    record, present = model.record.views, ~np.isnan(found.health)
    assert record is not None
    marks = np.where(present, np.column_stack([row_marks(rows) for rows in raw]), 0)
    # Copies of a whole sample tell nothing new, unless all views have frozen on one.
    _, firsts, copies = np.unique(marks, axis=0, return_index=True, return_counts=True)
    rows = np.arange(len(marks)) if copies.max() > len(marks) / 2 else np.sort(firsts)
    sizes = np.unique(groups[rows], return_counts=True)[1]
    batch = _Batch(
        record,
        present[rows],
        found.surprise[rows],
        found.opinions[rows],
        marks[rows],
        len(rows) / float(sizes @ sizes),
    )
    known = record.present.sum(axis=0) >= FEWEST_SAMPLES
    seen = np.flatnonzero(batch.present.sum(axis=0) >= FEWEST).tolist()

    faults: dict[int, Fault] = {}
    for view in seen:
        own = raw[view][rows[batch.present[:, view]]]
        trained = _trained_rows(model, view)
        fault = _frozen(own, trained, _repeated_share(model, view))
        if known[view] and trained is not None:
            fault = fault or _other_units(own, trained) or _dead_columns(own, trained)
        if fault := fault or batch.unusual(view, _MOST):
            faults[view] = fault
    sound = [view for view in seen if known[view] and view not in faults]
    mix_changed = bool(sound) and batch.has_other_mix(sound)
    unchecked = []
    if not mix_changed:
        faults |= {view: fault for view in sound if (fault := batch.unusual(view, _SOME))}
        sound = [view for view in sound if view not in faults]
        # A view that looks wrong may still tell something. Its ties to the sound ones show that.
        for view, fault in faults.items():
            faults[view] = fault._replace(useless=fault.useless or batch.is_untied(view, sound))
        faults |= batch.disagreements(sound, names)
        unchecked = [view for view in sound if len(raw) > 1 and not batch.has_tie(view, sound)]
    for view in set(range(len(raw))) - set(faults):
        if fault := batch.missing(view, mix_changed):
            faults[view] = fault
    return Verdict(faults, mix_changed, np.flatnonzero(~known).tolist(), unchecked)


def _trained_rows(model: Model, view: int) -> Rows | None:
    rows = model.raw.views[model.kernel.views[view]] if model.raw.views else None
    return None if rows is None else rows[row_states(rows) < MISSING]


def _repeated_share(model: Model, view: int) -> float:
    """Of the training rows, those that equal an earlier one."""
    assert model.fusion is not None
    basis = model.fusion.experts.basis
    marks = row_marks(unrounded(basis.features[model.kernel.first_layers[view]]))
    marks = marks[model.kernel.present(basis)[:, view]]
    return 1 - len(np.unique(marks)) / max(len(marks), 1)


def _frozen(rows: Rows, trained: Rows | None, usual: float) -> Fault | None:
    marks, first, counts = np.unique(row_marks(rows), return_index=True, return_counts=True)
    if usual and trained is not None:  # the view has categories, and these are known ones
        counts = counts * ~np.isin(marks, row_marks(trained))
    # A few samples may share a row for good reason, as the photos of a product share its title.
    share = float(counts[counts >= max(FEWEST, rows.shape[0] / 20)].sum() / rows.shape[0])
    if share <= _SOME + 2 * usual:
        return None
    reason = f"It seems frozen: {share:.0%} of the samples repeat the same few rows."
    if not abs(rows[[first[counts.argmax()]]]).sum():
        reason = f"It is all zeros in {counts.max() / rows.shape[0]:.0%}."
    return Fault("repeated", reason, share, useless=share > 0.95)


def _other_units(rows: Rows, trained: Rows) -> Fault | None:
    now, usual = (np.sqrt(squared_norms(one.astype(float))) for one in (rows, trained))
    length = np.median(now)
    middle = np.median(usual) if len(usual) else 0
    if not middle or usual.min() / _OTHER_UNITS <= length <= usual.max() * _OTHER_UNITS:
        return None
    reason = f"Its values are {length / middle:.3g} times their usual size."
    return Fault("units", f"{reason} Have its units changed?", 1.0)


def _dead_columns(rows: Rows, trained: Rows) -> Fault | None:
    """Many columns that vary in training stand still, at values that no training sample has."""
    if len(np.unique(row_marks(rows))) < FEWEST or not trained.shape[0]:
        return None
    filled = np.flatnonzero((trained != 0).sum(axis=0) > trained.shape[0] / 2)
    now, usual = dense(rows[:, filled]), dense(trained[:, filled])
    lively = (np.diff(np.sort(usual, axis=0), axis=0) != 0).mean(axis=0) > 0.05
    dead = lively & (np.ptp(now, axis=0) == 0)
    if (
        dead.sum() < max(_SOME * lively.sum(), 2)
        or (usual[:, dead] == now[0, dead]).mean(axis=1).max() > 0.9
    ):
        return None
    first = filled[dead.argmax()] + 1
    return Fault(
        "unusual", f"{dead.sum():,} of its columns stand still, first column {first}.", 1.0
    )


@dataclass(frozen=True)
class _Batch:
    """As the `record`, for new samples. Those of a group are alike, so each counts for less."""

    record: ViewRecord
    present: Array
    surprise: Array
    opinions: Array
    marks: Array
    effective_share: float

    def missing(self, view: int, mix_changed: bool) -> Fault | None:
        now, usual = ~self.present[:, view], ~self.record.present[:, view]
        # Some classes may always lack a view.
        if (mix_changed and usual.any()) or not _exceeds(
            now, usual, 0.1, self.effective_share * len(now)
        ):
            return None
        text = (
            f"It is missing in {now.mean():.0%} of the samples, where {usual.mean():.0%} is usual."
        )
        return Fault("missing", text, float(now.mean()))

    def unusual(self, view: int, least: float) -> Fault | None:
        rows = self.present[:, view]
        now = self.surprise[rows, view] > _SURPRISING
        usual = self.record.surprise[self.record.present[:, view], view] > _SURPRISING
        count = min(self.effective_share * len(now), len(np.unique(self.marks[rows, view])))
        if not (len(usual) and _exceeds(now, usual, least, count)):
            return None
        reason = (
            f"It looks unlike the training data in {now.mean():.0%} of the samples, where "
            f"{usual.mean():.0%} is usual."
        )
        return Fault("unusual", reason, float(now.mean()))

    def has_other_mix(self, views: list[int]) -> bool:
        """By a vote of the best of these views. Weak ones would not notice another mix."""
        variances = np.array([self._deviations(view)[1].var(axis=0).sum() for view in views])
        best = np.compress(variances >= variances.max() / 2, views)
        return bool(np.mean([self._has_moved(view) for view in best]) >= 0.5)

    def has_tie(self, view: int, views: list[int]) -> bool:
        """Whether the record shows, beyond chance, a tie to another of these `views`."""
        return any(np.isfinite(self._tie(view, other)[0]) for other in views if other != view)

    def is_untied(self, view: int, others: list[int]) -> bool:
        """Whether next to nothing is left of its ties to the `others`."""
        kept = np.array([self._tie(view, other)[0] for other in others])
        return bool((kept < _USELESS).any() and not (kept >= _USELESS).any())

    def disagreements(self, views: list[int], names: Sequence[str]) -> dict[int, Fault]:
        """A view has failed if it has lost its ties to all others, while they keep some."""
        # A view that is one category throughout cannot follow the others.
        views = [at for at in views if len(np.unique(self.marks[self.present[:, at], at])) > 1]
        kept = np.full((len(names), len(names)), np.nan)
        broken = np.zeros((len(names),) * 2, bool)
        for at, one in enumerate(views):
            for other in views[:at]:
                kept[one, other], broken[one, other] = self._tie(one, other)
                kept[other, one], broken[other, one] = kept[one, other], broken[one, other]
        accused = broken.any(axis=1) & ~(kept > 0.5).any(axis=1)
        found = {}
        for view in np.flatnonzero(accused).tolist():
            share = float(np.clip(1 - np.nanmean(kept[view]), 0, 1))
            hint = self._row_shift(view, broken[view].argmax())
            if (broken[view] & ~accused).any():
                reason = f"It contradicts the other views in about {share:.0%} of the samples."
                found[view] = Fault(
                    "disagreement", reason + hint, share, useless=share > 1 - _USELESS
                )
            else:
                others = " and ".join(repr(name) for name in compress(names, broken[view]))
                reason = f"It contradicts {others}, and the data cannot tell which is wrong."
                found[view] = Fault("undecided", reason + hint, share)
        return found

    def _has_moved(self, view: int) -> bool:
        """Whether the view's mean prediction has moved, or its predictions vary far less."""
        now, usual = self._deviations(view)
        now, usual = now[self.present[:, view]], usual[self.record.present[:, view]]
        variance = usual.var(axis=0).sum()
        chance = 2 * (1 / (self.effective_share * len(now)) + 1 / len(usual))
        shift = (now.mean(axis=0) ** 2).sum()
        return bool(
            shift > (_OTHER_MIX + chance) * variance or now.var(axis=0).sum() < variance / 2
        )

    def _deviations(self, view: int) -> tuple[Array, Array]:
        """Of the view's predictions from their usual mean: in the batch, and in the record."""
        usual, known = self.record.opinions[:, view], self.record.present[:, view]
        centre = usual[known].mean(axis=0)
        # Clipped, or a few extreme targets would decide.
        now = (self.opinions[:, view] - centre).clip(-3, 3) * self.present[:, [view]]
        return now, (usual - centre).clip(-3, 3) * known[:, None]

    def _tie(self, one: int, other: int) -> tuple[float, bool]:
        """The share that two views keep of the usual covariance of their predictions, or NaN if
        they have none; and whether they have clearly lost it."""
        products = []
        for present, left, right in zip(
            (self.present, self.record.present),
            self._deviations(one),
            self._deviations(other),
            strict=True,
        ):
            products.append((left * right).sum(axis=1)[present[:, one] & present[:, other]])
        now, usual = products
        if min(len(now), len(usual)) < FEWEST:
            return np.nan, False
        error = np.sqrt(now.var() / (self.effective_share * len(now)) + usual.var() / len(usual))
        if usual.mean() <= _DEVIATIONS * error + 1e-9:
            return np.nan, False
        fall = usual.mean() - now.mean()
        return now.mean() / usual.mean(), bool(fall > max(usual.mean() / 2, _DEVIATIONS * error))

    def _row_shift(self, view: int, other: int) -> str:
        own, theirs = self._deviations(view)[0], self._deviations(other)[0]
        for step in (1, -1):
            gains = ((np.roll(own, step, axis=0) - own) * theirs).sum(axis=1)
            if gains.mean() > _DEVIATIONS * gains.std() / np.sqrt(len(gains)):
                return " Its rows seem shifted by one."
        return ""


def _exceeds(flags: Array, usual: Array, least: float, count: float) -> bool:
    """Whether the share of `flags`, of `count` independent ones, is clearly above the usual one."""
    pooled = (flags.mean() * count + usual.sum()) / (count + len(usual))
    error = np.sqrt(pooled * (1 - pooled) * (1 / count + 1 / len(usual)))
    return bool(flags.mean() - usual.mean() > max(least, _DEVIATIONS * error))
