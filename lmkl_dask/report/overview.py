"""What a report says in words of how good the model is."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import xarray as xr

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


class HeldOutScore(NamedTuple):
    """The model's held-out score on some `samples`, and both sides of the like-for-like test."""

    metric: str
    value: float
    learned: float
    plain: float
    samples: int


class Paragraph(NamedTuple):
    question: str
    sentences: list[str]


def overview(subject: Subject) -> list[Paragraph]:
    found = [
        Paragraph("How accurate is it?", list(_accuracy(subject))),
        Paragraph("Did it beat the plain average?", list(_against_average(subject))),
        Paragraph("Which views matter?", [*_views(subject.model), *_gaps(subject)]),
    ]
    return [paragraph for paragraph in found if paragraph.sentences]


def _accuracy(subject: Subject) -> Iterator[str]:
    for one in (version for version in subject.versions if version["current"]):
        if one["metric"] not in one["scores"]:
            yield f"Version {one['version']} is current. It had too few labels to be scored."
            continue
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
        yield (
            f"Predicting each of {held.samples:,} training samples from the others gives "
            f"{_WORDING[held.metric][0].format(held.value)}."
        )
        if not subject.model.model_.record.full_size:
            yield "A model of fewer samples stood in for that, so this one is likely to do better."
    elif hasattr(subject.model, "held_out"):
        yield "No class has two samples, so nothing could be held out to test it."
    elif not (subject.scores or subject.versions):
        yield "This method keeps no held-out score. Give labelled test data (--data)."


def _against_average(subject: Subject) -> Iterator[str]:
    if not (held := held_out_score(subject.model)):
        yield "This fit did not measure that; lmkl compare does."
        return
    metric, _, learned, plain, count = held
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
    if (scores := getattr(model, "view_scores_", None)) is not None and held_out_score(model):
        yield from _by_scores(scores)
        return
    leaders = [f"{quoted(view)} ({share:.0%})" for view, share in own.iloc[:NAMED].items()]
    yield f"The most trust goes to {listed(leaders)}."
    if len(own) > NAMED:
        yield f"The least goes to {quoted(own.index[-1])} ({100 * own.iloc[-1]:.2g}%)."
    if JOINT in shares:
        yield f"The joint view, which sees all views together, has {shares[JOINT]:.0%}."


def _by_scores(scores: xr.Dataset) -> Iterator[str]:
    """Shares of trust would mislead, since views that repeat each other share theirs."""
    metric, table = scores.attrs["metric"].removeprefix("mean_"), scores.to_dataframe().dropna()
    best = table["alone"].idxmin() if metric == "rmse" else table["alone"].idxmax()
    needed = table["loss"].idxmax()
    alone, without = table.loc[best, "alone"], table.loc[needed, "without"]
    yield f"The best view alone is {quoted(best)}, with {_WORDING[metric][0].format(alone)}."
    if table.loc[needed, "loss"] > 0:
        left = _WORDING[metric][0].format(without)
        yield f"The most is lost without {quoted(needed)}: the others reach {left}."
    else:
        yield "No single view is missed when it is left out."


def _gaps(subject: Subject) -> Iterator[str]:
    if subject.views is None:
        return
    shares = subject.views.missing
    if cases := ranked_names(shares[shares >= 0.01], "{name} in {value:.0%}"):
        yield f"In the given data, views are missing: {cases} of the samples."


def held_out_score(model: Any) -> HeldOutScore | None:
    if (held := method_of(model).leave_one_out()) is None:
        return None
    scores = model.loo_scores_.isel(metric=0)
    # On large data the plain average has seen fewer samples, and so has its rival.
    value, learned, plain = scores.values[[0, -2, -1]].tolist()
    metric = scores["metric"].item().removeprefix("mean_")
    return HeldOutScore(metric, value, learned, plain, len(held.truth))


def sampling_error(share: float, count: int) -> float:
    """Two standard errors."""
    return 2 * math.sqrt(max(share * (1 - share), 0.0) / count)
