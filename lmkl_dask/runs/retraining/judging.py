"""Whether a candidate may replace the current model."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import is_classifier

from lmkl_dask.arrays import Array
from lmkl_dask.catalogue.columns import as_trained
from lmkl_dask.data.samples import Samples
from lmkl_dask.errors import InputError
from lmkl_dask.runs.evaluation import answers_of, class_codes, scores_of
from lmkl_dask.runs.retraining.gate import Decision, decide, mean_loss, sample_losses
from lmkl_dask.runs.retraining.policy import Policy
from lmkl_dask.runs.retraining.roster import Roster, identities
from lmkl_dask.runs.retraining.tally import Tally
from lmkl_dask.runs.retraining.versions import Version

FEWEST_TO_JUDGE = 10


class Current(NamedTuple):
    """The version that is served. Without a `model`, `damage` says what is wrong with it."""

    version: Version
    model: Any
    roster: Roster
    tally: Tally
    damage: str | None = None


def judge(
    candidate: Any, current: Current | None, dataset: xr.Dataset, roster: Roster, policy: Policy
) -> tuple[dict[str, Any], Tally | None]:
    """The `outcome` and its `reason`, with the scores that they rest on, and the tally that the
    candidate inherits. One that inherits none is its own reference."""
    rows = np.flatnonzero(roster.held_out)
    answers = answers_of(candidate, dataset.isel(sample=rows))
    answers.index = rows[answers.index]
    scores = scores_of(answers)
    if policy.metric not in scores:
        raise InputError(f"This method gives no {policy.metric}. Choose another metric.")
    verdict = {"metric": policy.metric, "scores": scores, "compared": None, "new_classes": None}
    verdict["damage"] = current and current.damage
    if current is None:
        return verdict | {"outcome": "promoted", "reason": "It is the first version."}, None
    known = np.ones(len(answers), bool)
    if current.model is None:
        text = f"Version {current.version['version']} is damaged, so this one was trained anew."
        decision = Decision(False, text, {}, None)
    else:
        if is_classifier(candidate):
            known = class_codes(current.model.classes_, answers["label"].to_numpy()) >= 0
            verdict["new_classes"] = _new_classes(candidate, current.model, answers[~known])
        # A larger holdout or a new group can take in samples that the current model trained on.
        fair = answers[known & ~current.roster.trained_on(roster)[answers.index]]
        changes, compared = _compared(current, dataset, fair, answers, policy.metric)
        names = identities(roster, Samples.from_dataset(dataset).groups, changes.index.to_numpy())
        decision = decide(names.assign(change=changes.to_numpy()), compared, current.tally, policy)
        verdict["compared"] = decision.compared
    faults: list[str] = []
    if policy.check_labels:
        fresh = current.roster.lacks(roster)[answers.index] & known
        faults += _label_faults(answers, fresh, dataset["label"].to_numpy(), current.version)
    reason = " ".join([*faults, decision.reason])
    if faults or decision.worse:
        return verdict | {"outcome": "rejected", "reason": reason}, None
    return verdict | {"outcome": "promoted", "reason": reason}, decision.tally


def _new_classes(candidate: Any, current: Any, answers: pd.DataFrame) -> dict[str, Any] | None:
    added = candidate.classes_[class_codes(current.classes_, candidate.classes_) < 0]
    if not len(added):
        return None
    return {"classes": added.tolist(), "samples": 0} | (scores_of(answers) if len(answers) else {})


def _compared(
    current: Current, dataset: xr.Dataset, fair: pd.DataFrame, answers: pd.DataFrame, metric: str
) -> tuple[pd.Series, dict[str, Any]]:
    """By how much each sample's loss has grown, and both scores.

    Where the current model cannot be scored on this data, its recorded score is the bar.
    """
    widths, dataset = current.model.layout_.widths, dataset.isel(sample=fair.index.to_numpy())
    if len(fair):
        dataset = as_trained(dataset, current.model.view_attributes_)
    readable = all(
        name in dataset and dataset[name].size == dataset.sizes["sample"] * width
        for name, width in widths.items()
    )
    if paired := readable and len(fair) >= min(FEWEST_TO_JUDGE, len(answers)):
        theirs = answers_of(current.model, dataset[list(widths)])
        theirs.index = fair.index[theirs.index]
    ours, bar = (fair, scores_of(theirs)) if paired else (answers, current.version["scores"])
    if metric not in bar:
        raise InputError(f"The current model has no {metric}. Choose another metric.")
    losses = sample_losses(ours, metric)
    before = (
        sample_losses(theirs, metric)[losses.index] if paired else mean_loss(bar[metric], metric)
    )
    scores = {"candidate": scores_of(ours)[metric], "current": bar[metric]}
    return losses - before, {"samples": len(fair) * paired} | scores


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
