"""Faults of the model or the data as a whole, each with what to do about it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lmkl_dask.estimators.display import view_shares
from lmkl_dask.gp.solvers.projection import LEAST_JITTER
from lmkl_dask.report.outcomes import Outcomes
from lmkl_dask.report.overview import HeldOutScore, held_out_score, sampling_error
from lmkl_dask.report.subject import Subject
from lmkl_dask.report.wording import listed, quoted
from lmkl_dask.runs.retraining.drift import drift_sentence
from lmkl_dask.runs.retraining.policy import SHARES

_TOLERATED_GAP = 0.1
_NO_SIGNAL = "Check that the labels are matched to the right rows, or add views that tell more."


def model_faults(subject: Subject) -> Iterator[str]:
    model, scores = subject.model, subject.scores or {}
    for last in subject.versions[-1:]:
        if last["outcome"] == "rejected":
            yield f"The last candidate, version {last['version']}, was rejected. {last['reason']}"
        yield from map(drift_sentence, last["drift"])
    if not model.converged_:
        yield f"The fit did not converge in {model.n_iter_} iterations. Raise max_iter."
    if unknown := scores.get("unknown_classes"):
        yield (
            f"Classes that training lacked count as wrong: {listed(map(quoted, unknown))}. Check "
            "their spelling, or add samples of them to the training data."
        )
    if scores.get("skipped"):
        yield f"Samples without a label or unreadable were not scored: {scores['skipped']:,}."
    chance = sampling_error(0.9, scores.get("samples", 1))
    if 0.9 - scores.get("coverage_90", 0.9) > max(_TOLERATED_GAP, chance):
        yield "The intervals are too narrow for the given data. Train on samples like these."
    if held := held_out_score(model):
        yield from _process_faults(model, held, scores)
    if subject.outcomes and subject.outcomes.classes is not None:
        yield from _class_faults(subject.outcomes)
    elif subject.outcomes and not subject.outcomes.has_tags:
        truth, predicted = subject.outcomes.truth, subject.outcomes.predicted
        if np.mean((truth - predicted) ** 2) > 0.95 * truth.var(axis=0).mean():
            yield f"The model is hardly better than always predicting the mean. {_NO_SIGNAL}"


def _process_faults(model: Any, held: HeldOutScore, scores: dict[str, Any]) -> Iterator[str]:
    # Landmarks always get the least.
    if model.jitter_ > LEAST_JITTER[model.plan_.precision]:
        yield f"The kernel matrix needed a jitter of {model.jitter_:g}. Raise noise."
    shares = view_shares(model)
    if unused := list(shares.index[shares == 0]):
        yield (
            "These views are constant or always missing, and so unused: "
            f"{listed(map(quoted, unused))}. Check their source, or leave them out."
        )
    metric, learned, _, _, count = held
    if metric not in scores:
        return
    if metric in SHARES:
        doubt = sampling_error(learned, min(count, scores["samples"]))
        worse = learned - scores[metric] > max(doubt, _TOLERATED_GAP)
    else:
        worse = scores[metric] > 1.5 * learned
    if worse:
        yield (
            "The score on the given data is far worse than by leave-one-out. That data may differ "
            "from the training data. If not, name related training samples as a group (--group)."
        )


def _class_faults(outcomes: Outcomes) -> Iterator[str]:
    total, accuracy = len(outcomes.truth), float(np.mean(outcomes.truth == outcomes.predicted))
    largest = np.bincount(outcomes.truth).max() / total
    if largest < 1 and accuracy <= largest + sampling_error(largest, total) and accuracy < 1:
        yield (
            f"The model is hardly better than always naming the largest class ({largest:.1%}). "
            f"{_NO_SIGNAL}"
        )
    if outcomes.confidence is not None:
        claimed = float(outcomes.confidence.mean())
        if abs(claimed - accuracy) > max(_TOLERATED_GAP, sampling_error(accuracy, total)):
            yield (
                f"The probabilities are off: the model claims {claimed:.0%} on average, and is "
                f"right in {accuracy:.0%}. Do not set thresholds on them without a test."
            )
