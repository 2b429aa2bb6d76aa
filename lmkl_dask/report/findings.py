"""What a report says in words of how good the model is."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from lmkl_dask.data.dataset import JOINT
from lmkl_dask.estimators.display import view_shares
from lmkl_dask.estimators.method import has_tags, method_of
from lmkl_dask.report.subject import Subject
from lmkl_dask.report.wording import NAMED, listed, quoted, ranked_names
from lmkl_dask.runs.retraining.policy import SHARES

_WORDING = {
    "accuracy": ("{:.1%} accuracy", "{:.1%} against {:.1%}"),
    "average_precision": (
        "an average precision of {:.3f}",
        "an average precision of {:.3f} against {:.3f}",
    ),
    "rmse": ("an error of {:.4g}", "an error of {:.4g} against {:.4g}"),
}
"""Of a leave-one-out score alone, and beside another."""

HeldOut = tuple[str, float, float, int]
"""The metric, its value for the model and for the plain average, and the count of samples."""


class Finding(NamedTuple):
    question: str
    sentences: list[str]


def findings(subject: Subject) -> list[Finding]:
    found = [
        Finding("How accurate is it?", list(_accuracy(subject))),
        Finding("Did it beat the plain average?", list(_against_average(subject))),
        Finding("Which views matter?", [*_views(subject.model), *_gaps(subject)]),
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
    yield from subject.views.notes if subject.views else []
    if held := held_out_score(subject.model):
        metric, learned, _, count = held
        yield (
            f"Predicting each of {count:,} training samples from the others gives "
            f"{_WORDING[metric][0].format(learned)}. The weights were learned on these samples, so "
            "that is somewhat optimistic."
        )
    elif not (subject.scores or subject.versions):
        yield "This method keeps no held-out score. Give labelled test data (--data)."


def _against_average(subject: Subject) -> Iterator[str]:
    if not (held := held_out_score(subject.model)):
        yield "This fit did not measure that; lmkl compare does."
        return
    metric, learned, plain, count = held
    figures = _WORDING[metric][1].format(learned, plain)
    if metric in SHARES:
        gain, doubt = learned - plain, sampling_error(plain, count)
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
        yield f"There is only one, {quoted(own.index[0])}."
        return
    leaders = [f"{quoted(view)} ({share:.0%})" for view, share in own.iloc[:NAMED].items()]
    yield f"The most trust goes to {listed(leaders)}."
    if len(own) > NAMED:
        yield f"The least goes to {quoted(own.index[-1])} ({100 * own.iloc[-1]:.2g}%)."
    if JOINT in shares:
        yield f"The joint view, which sees all views together, has {shares[JOINT]:.0%}."


def _gaps(subject: Subject) -> Iterator[str]:
    if subject.views is None:
        return
    shares = subject.views.missing
    if cases := ranked_names(shares[shares >= 0.01], "{name} in {value:.0%}"):
        yield f"In the given data, views are missing: {cases} of the samples."


def held_out_score(model: Any) -> HeldOut | None:
    if (held := method_of(model).leave_one_out()) is None:
        return None
    scores = model.loo_scores_.isel(metric=0)
    learned, plain = scores.sel(model=["learned", "plain average"]).values.tolist()
    return scores["metric"].item().removeprefix("mean_"), learned, plain, len(held.truth)


def sampling_error(share: float, count: int) -> float:
    """Two standard errors."""
    return 2 * math.sqrt(max(share * (1 - share), 0.0) / count)
