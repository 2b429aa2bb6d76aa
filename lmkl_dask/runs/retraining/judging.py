"""Whether a candidate may replace the current model."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from lmkl_dask.arrays import Array
from lmkl_dask.catalogue.columns import as_trained
from lmkl_dask.data.samples import Samples
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.method import has_tags
from lmkl_dask.runs.evaluation import answers_of
from lmkl_dask.runs.retraining.gate import Decision, decide, mean_loss
from lmkl_dask.runs.retraining.policy import Policy
from lmkl_dask.runs.retraining.roster import Roster, identities
from lmkl_dask.runs.retraining.tally import Tally
from lmkl_dask.runs.retraining.versions import Version
from lmkl_dask.runs.scoring.answers import Answers
from lmkl_dask.runs.scoring.by_class import CLASS_MEANS
from lmkl_dask.runs.scoring.tags import tag_places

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
        verdict["new_classes"] = answers.new_to(current.model)
        dataset, answers = _on_shared_tags(candidate, current.model, dataset, answers)
        known = answers.known_to(current.model)
        # A larger holdout or a new group can take in samples that the current model trained on.
        fair = answers.take(known & ~current.roster.trained_on(roster)[answers.rows])
        enough = len(fair) >= min(FEWEST_TO_JUDGE, len(answers))
        paired = enough and (policy.metric not in CLASS_MEANS or policy.metric in fair.scores())
        theirs = _answers_of_current(current.model, dataset, fair.rows) if paired else None
        ours = answers if theirs is None else fair
        changes, compared = _compared(ours, theirs, current.version, policy.metric)
        names = identities(roster, Samples.from_dataset(dataset).groups, changes.index.to_numpy())
        table, weight = names.assign(change=changes.to_numpy()), ours.error_weight(policy.metric)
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


def _on_shared_tags(
    candidate: Any, current: Any, dataset: xr.Dataset, answers: Answers
) -> tuple[xr.Dataset, Answers]:
    """New tags have no say in the promotion, so the data and the answers lose them."""
    if has_tags(current) and 2 <= (shared := tag_places(current, dataset) >= 0).sum() < len(shared):
        dataset = dataset.isel(target=shared)
        return dataset, answers_of(candidate, dataset, answers.rows)
    return dataset, answers


def _answers_of_current(model: Any, dataset: xr.Dataset, rows: Array) -> Answers | None:
    """None if the data no longer has the model's views or tags."""
    if has_tags(model) and tag_places(model, dataset).min() < 0:
        return None
    widths, dataset = model.layout_.widths, dataset.isel(sample=rows)
    labels, dataset = dataset["label"], as_trained(dataset, model.view_attributes_)
    for name, width in widths.items():
        if name not in dataset or dataset[name].size != len(rows) * width:
            return None
    # Choosing views drops labels of several columns.
    return answers_of(model, dataset[list(widths)].assign_coords(label=labels)).at(rows)


def _compared(
    ours: Answers, theirs: Answers | None, current: Version, metric: str
) -> tuple[pd.Series, dict[str, Any]]:
    """By how much each sample's loss has grown, and both scores.

    Without answers of the current model, its recorded score is the bar.
    """
    bar = current["scores"] if theirs is None else theirs.scores()
    if metric not in bar or metric not in (own := ours.scores()):
        raise InputError(f"The current model has no {metric}. Choose another metric.")
    losses, scores = ours.losses(metric), {"candidate": own[metric], "current": bar[metric]}
    if theirs is None:
        return losses - mean_loss(bar[metric], metric), {"samples": 0} | scores
    return losses - theirs.losses(metric)[losses.index], {"samples": len(ours)} | scores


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
