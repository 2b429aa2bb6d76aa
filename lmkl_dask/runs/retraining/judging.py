"""Whether a candidate may replace the current model."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import is_classifier

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError
from lmkl_dask.runs.evaluation import answers_of, class_codes, scores_of
from lmkl_dask.runs.retraining.policy import Policy
from lmkl_dask.runs.retraining.roster import Roster
from lmkl_dask.runs.retraining.versions import Version

FEWEST_TO_JUDGE = 10


class Current(NamedTuple):
    version: Version
    model: Any
    roster: Roster


def judge(
    candidate: Any, current: Current | None, dataset: xr.Dataset, roster: Roster, policy: Policy
) -> dict[str, Any]:
    """The `outcome` and its `reason`, with the scores that they rest on."""
    rows = np.flatnonzero(roster.held_out)
    answers = answers_of(candidate, dataset.isel(sample=rows))
    answers.index = rows[answers.index]
    scores = scores_of(answers)
    if policy.metric not in scores:
        raise InputError(f"This method gives no {policy.metric}. Choose another metric.")
    verdict = {"metric": policy.metric, "scores": scores, "compared": None, "new_classes": None}
    if current is None:
        return verdict | {"outcome": "promoted", "reason": "It is the first version."}
    known = np.ones(len(answers), bool)
    if is_classifier(candidate):
        known = class_codes(current.model.classes_, answers["label"].to_numpy()) >= 0
        added = candidate.classes_[class_codes(current.model.classes_, candidate.classes_) < 0]
        if len(added):
            apart = {} if known.all() else scores_of(answers[~known])
            verdict["new_classes"] = {"classes": added.tolist(), "samples": 0} | apart
    # A larger holdout or a new group can take in samples that the current model trained on.
    fair = answers[known & ~current.roster.trained_on(roster)[answers.index]]
    verdict["compared"] = compared = _compared(current, dataset, fair, answers, policy.metric)
    figures = f"{policy.metric} of {compared['candidate']:.4g} against {compared['current']:.4g}"
    faults = []
    if policy.is_worse(compared["candidate"], compared["current"]):
        faults.append(f"It is worse than the current model: {figures}.")
    if policy.check_labels:
        fresh = current.roster.lacks(roster)[answers.index] & known
        faults += _label_faults(answers, fresh, dataset["label"].to_numpy(), current.version)
    reason = " ".join(faults) or f"It is not worse than the current model: {figures}."
    return verdict | {"outcome": "rejected" if faults else "promoted", "reason": reason}


def _compared(
    current: Current, dataset: xr.Dataset, fair: pd.DataFrame, answers: pd.DataFrame, metric: str
) -> dict[str, Any]:
    """Where the current model cannot be scored on this data, its recorded score is the bar."""
    widths = current.model.layout_.widths
    readable = all(
        name in dataset and dataset[name].size == dataset.sizes["sample"] * width
        for name, width in widths.items()
    )
    if readable and len(fair) >= min(FEWEST_TO_JUDGE, len(answers)):
        theirs = answers_of(current.model, dataset[list(widths)].isel(sample=fair.index.to_numpy()))
        ours, bar, samples = scores_of(fair), scores_of(theirs), len(fair)
    else:
        ours, bar, samples = scores_of(answers), current.version["scores"], 0
    if metric not in bar:
        raise InputError(f"The current model has no {metric}. Choose another metric.")
    return {"samples": samples, "candidate": ours[metric], "current": bar[metric]}


def _label_faults(
    answers: pd.DataFrame, fresh: Array, labels: Array, last: Version
) -> Iterator[str]:
    """Shuffled labels spoil the holdout too, and there every model looks equally bad.

    So on new and relabelled samples the candidate must be nearer the usual loss than a guess is.
    """
    if fresh.sum() < FEWEST_TO_JUDGE:
        return
    if "right" in answers:
        losses, usual = 1.0 - answers["right"], 1 - last["scores"]["accuracy"]
        shares = pd.Series(labels.ravel()).value_counts(normalize=True)
        guess = 1 - shares.reindex(answers["label"][fresh]).mean()
        spread = np.sqrt(usual * (1 - usual))
    else:
        losses, usual = answers["squared"], last["scores"]["rmse"] ** 2
        targets = labels.astype(float).reshape(len(labels), -1)
        guess = np.mean((targets[answers.index[fresh]] - targets.mean(axis=0)) ** 2)
        spread = np.sqrt(2) * usual
    loss = losses[fresh].mean()
    if loss > max((usual + guess) / 2, usual + 3 * spread / np.sqrt(fresh.sum())):
        kind = "error rate" if "right" in answers else "squared error"
        yield (
            f"The new labels look wrong: on {fresh.sum()} new or relabelled samples its {kind} is "
            f"{loss:.3g}, where {usual:.3g} is usual and a guess has {guess:.3g}."
        )
