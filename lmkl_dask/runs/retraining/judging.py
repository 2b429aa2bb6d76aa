"""Whether a candidate may replace the current model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.data import names
from lmkl_dask.errors import InputError
from lmkl_dask.runs.evaluation import scorable
from lmkl_dask.runs.retraining.answer_sheet import (
    AnswerSheet,
    held_out_predictions,
    joined,
    predicted,
    within_limit,
)
from lmkl_dask.runs.retraining.arrivals import Arrivals
from lmkl_dask.runs.retraining.current import Current
from lmkl_dask.runs.retraining.gate import Decision, decide, has_fallen, mean_loss
from lmkl_dask.runs.retraining.holdout import FEWEST_TO_JUDGE
from lmkl_dask.runs.retraining.label_checks import new_class_fault, new_label_fault
from lmkl_dask.runs.retraining.policy import Policy
from lmkl_dask.runs.retraining.roster import Labelled, Roster
from lmkl_dask.runs.retraining.tally import Tally
from lmkl_dask.runs.scoring.answers import Answers
from lmkl_dask.runs.scoring.by_class import CLASS_MEANS

_NEEDS_IDS = (
    "Without ids, samples whose views all change cannot be known again: give the data ids (--id)."
)


class Night(NamedTuple):
    """The labelled data, the trusted samples of `[retrain] test`, and when the labels came.

    `ids` has the hashed ids of all the data, with or without a label.
    """

    data: Labelled
    test: Labelled | None = None
    arrivals: Arrivals | None = None
    ids: Array = np.zeros(0, np.uint64)

    @property
    def roster(self) -> Roster:
        return self.data.roster.joined(self.test.roster) if self.test else self.data.roster

    @property
    def as_before(self) -> Roster:
        own = self.data.as_before
        return own.joined(self.test.as_before) if self.test else own


class Verdict(NamedTuple):
    """`record` goes into the version's. A candidate that inherits no `tally` starts its own.

    `suspects` has the rows of each batch of labels that look wrong.
    """

    record: dict[str, Any]
    sheet: AnswerSheet | None
    tally: Tally | None = None
    suspects: Sequence[Array] = ()


def judge(candidate: Any, current: Current | None, night: Night, policy: Policy) -> Verdict:
    """The `outcome` and its `reason`, with the scores that they rest on."""
    sheet, judged_on, rows = _examined(candidate, night)
    judged = night.test or night.data
    answers = None
    if sheet is not None and len(rows):
        answers = sheet.marked(judged.labels, judged.roster.sample, rows)
    record: dict[str, Any] = {
        "metric": policy.metric,
        "scores": answers.scores() if answers else {"samples": 0},
        "judged_on": judged_on if answers else None,
        "compared": None,
        "new_classes": None,
        "damage": current and current.damage,
    }
    obstacle = _obstacle(record["scores"], policy.metric)
    if current is None:
        reason = " ".join(filter(None, ["It is the first version.", obstacle]))
        return Verdict(record | {"outcome": "promoted", "reason": reason}, sheet)
    pair = None if sheet is None else _Pair.of(sheet, current, night, rows)
    if current.damage:
        text = f"Version {current.version['version']} is damaged, so this one was trained anew."
        decision = Decision(False, text, {}, None)
    elif obstacle:
        decision = Decision(False, obstacle, {}, None)
    else:
        assert pair is not None and answers is not None
        record["new_classes"] = answers.new_to(current.model)
        decision = _decision(pair, current, night, rows, policy)
        record["compared"] = decision.compared or None
    faults = _label_faults(pair, current, night) if pair and policy.check_labels else []
    record["reason"] = " ".join([*(text for text, _ in faults), decision.reason])
    if faults or decision.worse:
        suspects = [rows for _, rows in faults]
        record["reason"] += " lmkl audit FOLDER lists the worst." * bool(faults)
        return Verdict(record | {"outcome": "rejected"}, sheet, suspects=suspects)
    return Verdict(record | {"outcome": "promoted"}, sheet, decision.tally)


def _examined(candidate: Any, night: Night) -> tuple[AnswerSheet | None, str, Array]:
    """All answers of the candidate, and the name and rows of those that it is scored on."""
    judged = night.test or night.data
    sample, usable = judged.roster.sample, scorable(judged.dataset)
    own = held_out_predictions(candidate, night.data)
    rows = within_limit(candidate, sample, np.flatnonzero(judged.roster.held_out & usable))
    if len(rows):
        sheet = predicted(candidate, judged.dataset.isel(sample=rows), sample[rows])
        return joined([sheet, own]), "test" if night.test else "holdout", rows
    return own, "held-out predictions", np.flatnonzero(usable & own.has(sample)) if own else rows


def _obstacle(scores: dict[str, Any], metric: str) -> str | None:
    """Why a candidate with these scores cannot be judged."""
    if metric in scores:
        return None
    if not scores["samples"]:
        return (
            f"It cannot be judged: the labels are too few to hold {FEWEST_TO_JUDGE} out, and none "
            "has a held-out prediction. Add labels, or set test under [retrain]."
        )
    if metric in CLASS_MEANS:
        return (
            f"It cannot be judged: the held-out samples all have the same label, and so no "
            f"{metric}. Raise holdout, or choose another metric."
        )
    raise InputError(f"This method gives no {metric}. Choose another metric.")


@dataclass(frozen=True)
class _Pair:
    """Both models' answers, without the classes, tags or targets that are new tonight.

    `whole` is the candidate's sheet with them, and `shared` marks its columns that `ours` has.
    """

    ours: AnswerSheet
    theirs: AnswerSheet | None
    whole: AnswerSheet
    shared: Array

    @classmethod
    def of(cls, sheet: AnswerSheet, current: Current, night: Night, rows: Array) -> "_Pair":
        alone = cls(sheet, None, sheet, np.ones(sheet.values.shape[1], bool))
        if current.damage:
            return alone
        everything = night.as_before
        answered = np.flatnonzero(sheet.has(night.data.roster.sample))
        parts = [current.answers(night.test, rows, everything)] if night.test else []
        theirs = joined([*parts, current.answers(night.data, answered, everything)])
        places = sheet.places_among(current.model)
        shared = places >= 0
        if shared.sum() < (1 if sheet.task == "regression" else 2):
            return alone
        if theirs is not None and sheet.task != "classification":
            theirs = theirs.narrowed(places[shared])
        ours = sheet if shared.all() else sheet.narrowed(np.flatnonzero(shared))
        return cls(ours, theirs, sheet, shared)

    def labels(self, samples: Labelled) -> Array:
        has_columns = self.whole.task != "classification" and samples.labels.ndim == 2
        return samples.labels[:, self.shared] if has_columns else samples.labels

    def old(self, samples: Labelled, rows: Array) -> Array:
        """The rows that are not of a new class."""
        if self.whole.task != "classification":
            return rows
        codes = names.places(samples.labels[rows].ravel(), self.whole.columns)
        return rows[np.append(self.shared, True)[codes]]

    def marked(self, sheet: AnswerSheet, samples: Labelled, rows: Array) -> Answers:
        return sheet.marked(self.labels(samples), samples.roster.sample, rows)


def _decision(pair: _Pair, current: Current, night: Night, rows: Array, policy: Policy) -> Decision:
    """Sample by sample where both models have answers, and else against the recorded score."""
    judged, metric = night.test or night.data, policy.metric
    recorded = current.version["scores"]
    if not night.test and current.roster and current.roster.had_finer_groups(night.roster):
        text = "It cannot be judged: the current model's scores were made without these groups."
        return Decision(False, text, {}, None)
    fewest = min(FEWEST_TO_JUDGE, len(rows))
    rows = pair.old(judged, rows)
    theirs = _fair_answers(pair, current, night, rows, fewest, metric)
    ours = None
    if len(rows) >= fewest:
        ours = pair.marked(pair.ours, judged, rows if theirs is None else theirs.rows)
    was_tested = current.version.get("judged_on") == "test"
    has_bar = theirs is not None or (metric in recorded and was_tested == bool(night.test))
    if ours is None or metric not in ours.scores() or not has_bar:
        text = f"It cannot be judged: too few samples give both models a fair {metric}."
        return Decision(False, text, {}, None)
    losses = ours.losses(metric)
    compared = {"samples": 0 if theirs is None else len(ours), "candidate": ours.scores()[metric]}
    if theirs is None:
        compared["current"] = recorded[metric]
        changes = losses - mean_loss(recorded[metric], metric)
    else:
        compared["current"] = theirs.scores()[metric]
        changes = losses - theirs.losses(metric)[losses.index]
    table = judged.roster.identities(changes.index.to_numpy()).assign(change=changes)
    weight = ours.error_weight(metric)
    decision = decide(table, compared, current.tally, policy, weight, recorded["samples"])
    if theirs is None:
        notes = ["The current model's figure is its recorded score."]
        notes += [] if night.roster.has_ids else [_NEEDS_IDS]
        return decision._replace(reason=" ".join([decision.reason, *notes]))
    return decision


def _fair_answers(
    pair: _Pair, current: Current, night: Night, rows: Array, fewest: int, metric: str
) -> Answers | None:
    """The current model's for the rows that it has, if they are enough and can be trusted."""
    judged = night.test or night.data
    if pair.theirs is None:
        return None
    rows = rows[pair.theirs.has(judged.roster.sample[rows])]
    if len(rows) < fewest:
        return None
    answers = pair.marked(pair.theirs, judged, rows)
    if metric not in answers.scores():
        return None
    recorded = current.version["scores"]
    if current.has_same_views(night.as_before) is None and metric in recorded:
        # No sample tells whether a view was replaced, but a fall of the model's score would.
        changes = answers.losses(metric) - mean_loss(recorded[metric], metric)
        table = judged.roster.identities(changes.index.to_numpy()).assign(change=changes)
        return None if has_fallen(table, metric, recorded["samples"]) else answers
    return answers


def _label_faults(pair: _Pair, current: Current, night: Night) -> list[tuple[str, Array]]:
    """Each fault among the labels that the current model lacks, with its rows."""
    data, arrivals = night.data, night.arrivals or Arrivals.of(night.data.roster, 0)
    answered = pair.ours.has(data.roster.sample) & scorable(data.dataset)
    fresh = np.flatnonzero(current.lacks(data.roster))
    old = pair.old(data, np.flatnonzero(answered))
    settled = np.setdiff1d(old, fresh)
    blames_views = current.has_same_views(data.as_before) is False
    blames_views &= len(settled) >= FEWEST_TO_JUDGE

    def expected(rows: Array) -> dict[str, float]:
        if blames_views:
            return pair.marked(pair.ours, data, settled).scores()
        if pair.theirs is None:
            return {}
        known = np.isin(pair.theirs.sample, data.roster.sample[rows])
        return pair.theirs.take(known).expected_scores() if known.any() else {}

    def checked(batch: Array) -> list[tuple[str, Array]]:
        suspect = len(batch) >= FEWEST_TO_JUDGE and bool(arrivals.suspect[batch].all())
        # New classes have no say until they are suspected of being old ones by other names.
        sheet = pair.whole if suspect and pair.whole.task == "classification" else pair.ours
        batch = batch if suspect else pair.old(data, batch)
        rows = batch[answered[batch]]
        if len(rows) < (1 if suspect else FEWEST_TO_JUDGE):
            return []
        answers, usual = pair.marked(sheet, data, rows), current.version["scores"]
        fault = new_label_fault(answers, pair.labels(data), usual, expected(rows), suspect)
        return [(fault, batch)] if fault else []

    batches = list(arrivals.batches(fresh))
    faults = [fault for batch in batches for fault in checked(batch)]
    if not faults and len(batches) > 1:  # some nights may be too small to tell alone
        faults = checked(fresh)
    if pair.whole.task == "classification" and not pair.shared.all() and len(old):
        every = np.arange(len(answered))
        new = np.setdiff1d(every, pair.old(data, every))
        without, beside = (pair.marked(sheet, data, old) for sheet in (pair.ours, pair.whole))
        if fault := new_class_fault(without, beside, len(new) / len(every)):
            faults.append((fault, new))
    return faults
