"""What a report says in words."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lmkl_dask.data.dataset import JOINT
from lmkl_dask.estimators.display import view_shares
from lmkl_dask.estimators.method import has_tags, method_of
from lmkl_dask.estimators.monitoring import faults
from lmkl_dask.report.outcomes import Outcomes
from lmkl_dask.report.subject import Subject
from lmkl_dask.report.trust import Trust
from lmkl_dask.runs.retraining.drift import drift_sentence
from lmkl_dask.runs.retraining.policy import SHARES

_NAMED = 3
_DOUBTED = 0.5
"""A view of a sample is doubted below this multiple of the view's median trust."""
_FEWEST_TO_JUDGE = 5
_TOLERATED_GAP = 0.1
_WEAK_AUC = 0.6
_WORDING = {
    "accuracy": ("{:.1%} accuracy", "{:.1%} against {:.1%}"),
    "average_precision": (
        "an average precision of {:.3f}",
        "an average precision of {:.3f} against {:.3f}",
    ),
    "rmse": ("an error of {:.4g}", "an error of {:.4g} against {:.4g}"),
}
"""Of a leave-one-out score alone, and beside another."""

_HeldOut = tuple[str, float, float, int]
"""The metric, its value for the model and for the plain average, and the count of samples."""


class Finding(NamedTuple):
    question: str
    sentences: list[str]
    alarming: bool = False


def findings(subject: Subject) -> list[Finding]:
    wrong = list(_faults(subject))
    found = [
        Finding("How accurate is it?", list(_accuracy(subject))),
        Finding("Did it beat the plain average?", list(_against_average(subject))),
        Finding("Which views matter?", [*_views(subject.model), *_doubts(subject.trust)]),
        Finding("What looks wrong?", wrong or ["None of the checks found a fault."], bool(wrong)),
    ]
    return [finding for finding in found if finding.sentences]


def _accuracy(subject: Subject) -> Iterator[str]:
    for one in (version for version in subject.versions if version["current"]):
        score = format(one["scores"][one["metric"]], ".1%" if one["metric"] in SHARES else ".4g")
        yield (
            f"Version {one['version']} is current. On {one['scores']['samples']:,} held-out "
            f"samples its {one['metric'].replace('_', ' ')} is {score}."
        )
    if scores := subject.scores:
        lead = f"On the {scores['samples']:,} given samples"
        if has_tags(subject.model):
            yield f"{lead}, {scores['accuracy']:.1%} get all their tags right."
        elif "accuracy" in scores:
            yield (
                f"{lead}, {scores['accuracy']:.1%} are classified correctly "
                f"({scores['balanced_accuracy']:.1%} when all classes count alike)."
            )
        else:
            explained = f", and R² is {scores['r2']:.3f}" if "r2" in scores else ""
            yield f"{lead}, the root mean squared error is {scores['rmse']:.4g}{explained}."
        if "auc" in scores:
            yield (
                f"The AUC is {scores['auc']:.3f}, and the average precision "
                f"{scores['average_precision']:.3f}."
            )
        if "coverage_90" in scores:
            yield f"The 90% intervals hold {scores['coverage_90']:.0%} of the true values."
    yield from subject.monitored["notes"] if subject.monitored else []
    if held := _leave_one_out(subject.model):
        metric, learned, _, count = held
        yield (
            f"Predicting each of {count:,} training samples from the others gives "
            f"{_WORDING[metric][0].format(learned)}. The weights were learned on these samples, so "
            "that is somewhat optimistic."
        )
    elif not (subject.scores or subject.versions):
        yield "This method keeps no held-out score. Give labelled test data (--data)."


def _against_average(subject: Subject) -> Iterator[str]:
    if not (held := _leave_one_out(subject.model)):
        yield "This fit did not measure that; lmkl compare does."
        return
    metric, learned, plain, count = held
    figures = _WORDING[metric][1].format(learned, plain)
    if metric in SHARES:
        gain, doubt = learned - plain, _sampling_error(plain, count)
    else:
        gain, doubt = plain - learned, 2 * plain / math.sqrt(2 * count)
    verdict = "Too close to call" if abs(gain) <= doubt else "Yes" if gain > 0 else "No"
    yield f"{verdict}: {figures} for equal weights on all views, both by leave-one-out."
    if subject.comparison is None:
        yield "lmkl compare measures it on unseen samples."


def _views(model: Any) -> Iterator[str]:
    shares = view_shares(model).sort_values(ascending=False, kind="stable")
    own = shares.drop(JOINT, errors="ignore")
    if len(own) == 1:
        yield f"There is only one, {_quoted(own.index[0])}."
        return
    leaders = [f"{_quoted(view)} ({share:.0%})" for view, share in own.iloc[:_NAMED].items()]
    yield f"The most trust goes to {_listed(leaders)}."
    if len(own) > _NAMED:
        yield f"The least goes to {_quoted(own.index[-1])} ({100 * own.iloc[-1]:.2g}%)."
    if JOINT in shares:
        yield f"The joint view, which sees all views together, has {shares[JOINT]:.0%}."


def _doubts(trust: Trust | None) -> Iterator[str]:
    if trust is None or trust.values.shape[1] < 2:
        return
    for shares, state in (
        ((trust.relative < _DOUBTED).mean(), "Trust falls below half of its median for"),
        (trust.values.isna().mean(), "Views are missing:"),
    ):
        if cases := _cases(shares[shares >= 0.01], "{name} in {value:.0%}"):
            yield f"{state} {cases} of the samples."


def _faults(subject: Subject) -> Iterator[str]:
    model, scores = subject.model, subject.scores or {}
    for name, view in faults(subject.monitored).items() if subject.monitored else []:
        yield f"In the given data, view {_quoted(name)} is faulty. {view['reason']}"
    for last in subject.versions[-1:]:
        if last["outcome"] == "rejected":
            yield f"The last candidate, version {last['version']}, was rejected. {last['reason']}"
        yield from map(drift_sentence, last["drift"])
    if not model.converged_:
        yield f"The fit did not converge in {model.n_iter_} iterations. Raise max_iter."
    if unknown := scores.get("unknown_classes"):
        yield f"Classes that training lacked count as wrong: {_listed(map(_quoted, unknown))}."
    if scores.get("skipped"):
        yield f"Samples without a label or unreadable were not scored: {scores['skipped']:,}."
    if abs(scores.get("coverage_90", 0.9) - 0.9) > _TOLERATED_GAP:
        yield "The intervals are too narrow."
    if held := _leave_one_out(model):
        yield from _process_faults(model, held, scores)
    if has_tags(model):
        yield from _tag_faults(subject.by_class or [])
    elif subject.outcomes and subject.outcomes.classes is not None:
        yield from _class_faults(subject.outcomes)
    elif subject.outcomes:
        truth, predicted = subject.outcomes.truth, subject.outcomes.predicted
        if np.mean((truth - predicted) ** 2) > 0.95 * truth.var(axis=0).mean():
            yield "The model is hardly better than always predicting the mean."


def _process_faults(model: Any, held: _HeldOut, scores: dict[str, Any]) -> Iterator[str]:
    if model.jitter_:
        yield f"The kernel matrix needed a jitter of {model.jitter_:g}. Raise noise."
    shares = view_shares(model)
    if unused := list(shares.index[shares == 0]):
        yield f"Constant or always missing, and so unused: {_listed(map(_quoted, unused))}."
    metric, learned, _, count = held
    if metric not in scores:
        return
    if metric in SHARES:
        doubt = _sampling_error(learned, min(count, scores["samples"]))
        worse = learned - scores[metric] > max(doubt, _TOLERATED_GAP)
    else:
        worse = scores[metric] > 1.5 * learned
    if worse:
        yield (
            "The score on the given data is far worse than by leave-one-out. That data may differ "
            "from the training data, or related training samples may lack a group."
        )


def _class_faults(outcomes: Outcomes) -> Iterator[str]:
    counts = outcomes.confusion()
    sizes, right = counts.sum(axis=1), pd.Series(np.diagonal(counts), counts.index)
    total = int(sizes.sum())
    accuracy, largest = right.sum() / total, sizes.max() / total
    if largest < 1 and accuracy <= largest + _sampling_error(largest, total) and accuracy < 1:
        yield f"The model is hardly better than always naming the largest class ({largest:.1%})."
    missed = (1 - right / sizes)[sizes >= _FEWEST_TO_JUDGE]
    if cases := _cases(missed[missed > 0.5], "{name} ({value:.0%})"):
        yield f"Some classes are missed more often than found: {cases}."
    if outcomes.confidence is not None:
        claimed = float(outcomes.confidence.mean())
        if abs(claimed - accuracy) > max(_TOLERATED_GAP, _sampling_error(accuracy, total)):
            yield (
                f"The probabilities are off: the model claims {claimed:.0%} on average, and is "
                f"right in {accuracy:.0%}."
            )


def _tag_faults(by_class: list[dict[str, Any]]) -> Iterator[str]:
    judged = [one for one in by_class if one["support"] >= _FEWEST_TO_JUDGE]
    areas = pd.Series({one["class"]: one["auc"] for one in judged}, dtype=float)
    if cases := _cases(areas[areas < _WEAK_AUC], "{name} (AUC {value:.2f})"):
        yield f"Some tags are hardly told better than by a guess: {cases}."
    unused = (one["class"] for one in judged if one["precision"] is None)
    if names := _listed(map(_quoted, unused)):
        yield f"Some tags are never predicted, as no probability is above a half: {names}."


def _leave_one_out(model: Any) -> _HeldOut | None:
    if (held := method_of(model).leave_one_out()) is None:
        return None
    scores = model.loo_scores_.isel(metric=0)
    learned, plain = scores.sel(model=["learned", "plain average"]).values.tolist()
    return scores["metric"].item().removeprefix("mean_"), learned, plain, len(held.truth)


def _sampling_error(share: float, count: int) -> float:
    """Two standard errors."""
    return 2 * math.sqrt(max(share * (1 - share), 0.0) / count)


def _cases(values: pd.Series, form: str) -> str:
    ranked = values.sort_values(ascending=False, kind="stable").items()
    return _listed(form.format(name=_quoted(name), value=value) for name, value in ranked)


def _listed(items: Iterable[str]) -> str:
    texts = list(items)
    if len(texts) > _NAMED + 1:
        texts = [*texts[:_NAMED], f"{len(texts) - _NAMED} more"]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def _quoted(name: object) -> str:
    return f"“{name}”"
