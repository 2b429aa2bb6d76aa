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
from lmkl_dask.runs.evaluation import answers_of
from lmkl_dask.runs.retraining.gate import Decision, decide, mean_loss
from lmkl_dask.runs.retraining.policy import Policy
from lmkl_dask.runs.retraining.roster import Roster, identities
from lmkl_dask.runs.retraining.tally import Tally
from lmkl_dask.runs.retraining.versions import Version
from lmkl_dask.runs.scoring.answers import Answers
from lmkl_dask.runs.scoring.by_class import CLASS_MEANS
from lmkl_dask.runs.scoring.classes import class_codes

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
    answers = answers_of(candidate, dataset, np.flatnonzero(roster.held_out))
    if policy.metric not in (scores := answers.scores()):
        raise InputError(
            f"The holdout has no {policy.metric}, since its samples all have the same label. "
            "Raise holdout, or choose another metric."
            if policy.metric in CLASS_MEANS
            else f"This method gives no {policy.metric}. Choose another metric."
        )
    verdict = {"metric": policy.metric, "scores": scores, "compared": None, "new_classes": None}
    verdict["damage"] = current and current.damage
    if current is None:
        return verdict | {"outcome": "promoted", "reason": "It is the first version."}, None
    known = np.ones(len(answers), bool)
    if current.model is None:
        text = f"Version {current.version['version']} is damaged, so this one was trained anew."
        decision = Decision(False, text, {}, None)
    else:
        known = answers.known_to(current.model)
        if is_classifier(candidate):
            verdict["new_classes"] = _new_classes(candidate, current.model, answers.take(~known))
        # A larger holdout or a new group can take in samples that the current model trained on.
        fair = answers.take(known & ~current.roster.trained_on(roster)[answers.rows])
        changes, compared = _compared(current, dataset, fair, answers, policy.metric)
        names = identities(roster, Samples.from_dataset(dataset).groups, changes.index.to_numpy())
        weight = (fair if compared["samples"] else answers).error_weight(policy.metric)
        table = names.assign(change=changes.to_numpy())
        decision = decide(table, compared, current.tally, policy, weight)
        verdict["compared"] = decision.compared
    faults: list[str] = []
    if policy.check_labels:
        fresh = current.roster.lacks(roster)[answers.rows] & known
        faults += _label_faults(answers.take(fresh), dataset["label"].to_numpy(), current.version)
    reason = " ".join([*faults, decision.reason])
    if faults or decision.worse:
        return verdict | {"outcome": "rejected", "reason": reason}, None
    return verdict | {"outcome": "promoted", "reason": reason}, decision.tally


def _new_classes(candidate: Any, current: Any, answers: Answers) -> dict[str, Any] | None:
    added = candidate.classes_[class_codes(current.classes_, candidate.classes_) < 0]
    if not len(added):
        return None
    return {"classes": added.tolist(), "samples": 0} | (answers.scores() if len(answers) else {})


def _compared(
    current: Current, dataset: xr.Dataset, fair: Answers, answers: Answers, metric: str
) -> tuple[pd.Series, dict[str, Any]]:
    """By how much each sample's loss has grown, and both scores.

    Where the current model cannot be scored on this data, its recorded score is the bar.
    """
    widths, dataset = current.model.layout_.widths, dataset.isel(sample=fair.rows)
    if len(fair):
        dataset = as_trained(dataset, current.model.view_attributes_)
    readable = all(
        name in dataset and dataset[name].size == dataset.sizes["sample"] * width
        for name, width in widths.items()
    )
    enough = len(fair) >= min(FEWEST_TO_JUDGE, len(answers))
    if paired := readable and enough and metric in fair.scores():
        theirs = answers_of(current.model, dataset[list(widths)])
    ours, bar = (fair, theirs.scores()) if paired else (answers, current.version["scores"])
    if metric not in bar:
        raise InputError(f"The current model has no {metric}. Choose another metric.")
    losses = ours.losses(metric)
    if paired:
        before = theirs.losses(metric).rename(fair.rows.item)[losses.index]
    else:
        before = mean_loss(bar[metric], metric)
    scores = {"candidate": ours.scores()[metric], "current": bar[metric]}
    return losses - before, {"samples": len(fair) * paired} | scores


def _label_faults(fresh: Answers, labels: Array, last: Version) -> Iterator[str]:
    """Shuffled labels spoil the holdout too, and there every model looks equally bad.

    So on new and relabelled samples the candidate must be nearer the usual loss than a guess is.
    """
    if len(fresh) < FEWEST_TO_JUDGE:
        return
    name, loss, usual, guess, spread = fresh.label_check(labels, last["scores"])
    if loss > max((usual + guess) / 2, usual + 3 * spread / np.sqrt(len(fresh))):
        yield (
            f"The new labels look wrong: on {len(fresh)} new or relabelled samples its {name} is "
            f"{loss:.3g}, where {usual:.3g} is usual and a guess has {guess:.3g}."
        )
