"""Whether a candidate's loss on the holdout is more than noise, tonight or over many nights."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from lmkl_dask.runs.retraining.paired import Evidence, paired_test
from lmkl_dask.runs.retraining.policy import SHARES, Policy
from lmkl_dask.runs.retraining.tally import Tally

_TRIFLE = 0.01
"""A loss that passes however sure it is, in the units of `tolerance`."""
_SERIOUS = 0.05
"""A holdout that cannot rule out this loss is too small to decide."""
_EXACT_LEVEL, _T_LEVEL, _TALLY_LEVEL = 0.04, 0.02, 0.002
"""With the tally's, each leaves less than 5% to noise. Skewed losses make a t-test too bold."""


class Decision(NamedTuple):
    """`compared` goes into the version's record. `tally` is None where a new one is to begin."""

    worse: bool
    reason: str
    compared: dict[str, Any]
    tally: Tally | None


def mean_loss(score: float, metric: str) -> float:
    """The mean of the samples' losses that give this score."""
    return 1 - score if metric in SHARES else score ** (2 if metric == "rmse" else 1)


def decide(
    changes: pd.DataFrame,
    compared: dict[str, Any],
    tally: Tally,
    policy: Policy,
    error_weight: float = 1.0,
    recorded_samples: int = 1,
) -> Decision:
    """`changes` are the candidate's losses less the current model's, as `Tally` holds them.

    `compared` has both scores, and 0 `samples` where the current score is only the recorded one,
    from `recorded_samples`. `error_weight` is what one wrong answer adds to the losses.
    """
    metric, bar, count = policy.metric, compared["current"], len(changes)
    balanced = metric == "balanced_accuracy"

    def loss(total: float) -> float:
        """In the units of `tolerance`."""
        if metric in SHARES:
            return total / count
        ratio = max(1 + total / count / max(mean_loss(bar, metric), 1e-100), 0)
        return ratio ** (0.5 if metric == "rmse" else 1) - 1

    # The reference moves a night after a clear gain: the winner itself may just have been lucky.
    gained = (
        tally.changes is not None and paired_test(tally.changes, balanced).p_better < _TALLY_LEVEL
    )
    tonight = paired_test(changes, balanced)
    if compared["samples"]:
        tally = tally.plus(changes)
    else:
        tonight = _unpaired(tonight, count / recorded_samples)
    overall = tonight if tally.changes is None else paired_test(tally.changes, balanced)
    # Three errors more may hide among samples that show none.
    margin = np.sqrt(4 * tonight.error**2 + 9 * error_weight**2 * (metric in SHARES))
    level = _EXACT_LEVEL if metric == "accuracy" and compared["samples"] else _T_LEVEL
    sure = tonight.p_worse < level and loss(tonight.total) > _TRIFLE + 1e-12
    sunk = overall.p_worse < _TALLY_LEVEL and loss(overall.total) > _TRIFLE + 1e-12
    worst = float(loss(tonight.total + margin))
    compared = compared | {
        "p_value": tonight.p_worse,
        "possible_loss": worst,
        "decided": bool(sure or worst <= _SERIOUS),
        "reference": {
            "version": tally.since,
            "loss": loss(overall.total),
            "p_value": overall.p_worse,
        },
    }
    if policy.tolerance is None:
        # To reject a candidate that is no worse than the current model would mend nothing.
        worse = sure or not np.isfinite(compared["candidate"])
        added_up = sunk and tonight.total > 0
    else:
        worse, added_up = policy.is_worse(compared["candidate"], bar), False
    reason = _reason(compared, metric, count, worse, sunk and not sure)
    return Decision(bool(worse or added_up), reason, compared, None if gained else tally)


def has_fallen(changes: pd.DataFrame, metric: str, recorded_samples: int) -> bool:
    """Whether a model's losses, less its recorded mean, are clearly more than noise."""
    evidence = paired_test(changes, metric == "balanced_accuracy")
    return _unpaired(evidence, len(changes) / recorded_samples).p_worse < _TALLY_LEVEL


def _unpaired(evidence: Evidence, ratio: float) -> Evidence:
    """A recorded score has noise of its own. `ratio` is of tonight's samples to its samples."""
    error = evidence.error * np.sqrt(1 + ratio)
    z = evidence.total / error if error else np.copysign(np.inf, evidence.total - 1e-12)
    return Evidence(evidence.total, error, float(ndtr(-z)), 1.0)


def _reason(compared: dict[str, Any], metric: str, count: int, worse: bool, sunk: bool) -> str:
    def amount(loss: float) -> str:
        return f"{100 * loss:.1f}{' points' if metric in SHARES else '%'}"

    figures = f"{metric} of {compared['candidate']:.4g} against {compared['current']:.4g}"
    sentences = [
        f"It is {'worse' if worse else 'not worse'} than the current model: {figures} "
        f"(p = {compared['p_value']:.2g})."
    ]
    if sunk:
        reference = compared["reference"]
        sentences.append(
            f"Since version {reference['version']}, losses have added up to "
            f"{amount(reference['loss'])} (p = {reference['p_value']:.2g})."
        )
    elif not compared["decided"]:
        sentences.append(
            f"The holdout is too small to decide: {count} samples cannot rule out a loss of "
            f"{amount(compared['possible_loss'])}."
        )
    return " ".join(sentences)
