"""Tests whether one model loses more than another on the same samples."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtr, stdtr

_FEWEST_GROUPS = 10


class Evidence(NamedTuple):
    """The sum of the changes in loss, its standard error, and the one-sided p-values."""

    total: float
    error: float
    p_worse: float
    p_better: float


def paired_test(changes: pd.DataFrame, balanced: bool = False) -> Evidence:
    """From each sample's `change` in loss, `label` and `group`.

    Counts of errors get McNemar's exact test, and other losses the paired t-test. With `balanced`,
    all labels weigh the same.
    """
    values = changes["change"]
    if balanced:
        shares = changes["label"].value_counts(normalize=True)
        values = values / (changes["label"].map(shares) * len(shares))
    # Samples of a group err together. A few groups, though, could not show even a ruined model.
    if changes["group"].nunique() >= _FEWEST_GROUPS:
        values = values.groupby(changes["group"]).sum()
    units, count = values.to_numpy(float), len(values)
    total, error = float(units.sum()), float(np.sqrt(count * units.var(ddof=int(count > 1))))
    if np.isin(units, (-1, 0, 1)).all():
        lost, won = int((units > 0).sum()), int((units < 0).sum())
        p_worse, p_better = bdtr([won, lost], lost + won, 0.5)
    else:
        t = total / error if error else np.sign(total) * np.inf
        p_worse, p_better = stdtr(max(count - 1, 1), [-t, t])
    return Evidence(total, error, float(p_worse), float(p_better))
