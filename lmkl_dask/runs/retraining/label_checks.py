"""Finds wrong labels, which spoil the held-out samples too, where all models then look alike."""

from typing import Any

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.runs.scoring.answers import Answers, LabelCheck

_MOST_TAKEN = 0.1
"""New classes may always take this share of the right answers."""


def new_label_fault(
    fresh: Answers,
    labels: Array,
    recorded: dict[str, Any],
    expected: dict[str, float],
    suspect: bool,
) -> str | None:
    """From the candidate's answers for new and relabelled samples, and all `labels`.

    The usual loss is the current model's `recorded` one, or what is `expected` of these samples if
    that is more: hard cases and worse views are no fault of the labels. Labels that are
    `suspect` already must come halfway back from the limit, or noise would clear them some night.
    """
    if not recorded["samples"]:
        return None
    checks = [fresh.label_check(labels, scores) for scores in (recorded, recorded | expected)]
    check = max(checks, key=lambda one: one.usual)
    limit = _limit(check, len(fresh))
    if not check.loss > ((check.usual + limit) / 2 if suspect else limit):
        return None
    which = "samples of a rejected night" if suspect else "new or relabelled samples"
    return (
        f"The new labels look wrong: on {len(fresh)} {which} its {check.name} is "
        f"{check.loss:.3g}, where {check.usual:.3g} is usual and a guess has {check.guess:.3g}."
    )


def new_class_fault(without: Answers, beside: Answers, share: float) -> str | None:
    """From the answers for the old classes, `without` the new ones and `beside` them.

    New classes have this `share` of the labels. If they are old ones by another name, or labels
    given at random, they take as much of the right answers.
    """
    right = without.table["right"]
    taken = 1 - beside.table["right"][right].mean()
    usual = share * (1 - right.mean())
    check = LabelCheck("share", taken, usual, share, np.sqrt(share * (1 - share)))
    if not taken > max(_MOST_TAKEN, _limit(check, right.sum())):
        return None
    return (
        f"The new labels look wrong: the new classes take {taken:.0%} of the old classes' right "
        "answers, as if they were the same classes by other names."
    )


def _limit(check: LabelCheck, count: int) -> float:
    """A greater loss is nearer to that of a guess than to the usual one, and is not noise."""
    beyond_noise = check.usual + 3 * check.spread / np.sqrt(count)
    return float(max((check.usual + check.guess) / 2, beyond_noise))
