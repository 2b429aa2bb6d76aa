"""Plots of how well a model predicts."""

import math
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from sklearn.base import is_classifier

from lmkl_dask.diagnostics.learning_curve import LearningCurve
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.method import has_tags
from lmkl_dask.report import canvas
from lmkl_dask.report.outcomes import Outcomes, outcomes_of
from lmkl_dask.runs.comparison.scores import leading_metric

_MOST_CLASSES, _MOST_TARGETS = 25, 6
_BINS = 10


def plot_confusion(model: Any, data: Any = None, y: Any = None) -> Figure:
    """Which classes are taken for which: on labelled `data`, or else by leave-one-out."""
    _require_classifier(model)
    if has_tags(model):
        raise InputError("Tags do not exclude each other, so none is taken for another.")
    return draw_confusion(outcomes_of(model, data, y))


def plot_calibration(model: Any, data: Any = None, y: Any = None) -> Figure:
    """How often the predicted class is right, or a tag applies, against its probability."""
    _require_classifier(model)
    return draw_calibration(outcomes_of(model, data, y))


def plot_predictions(model: Any, data: Any = None, y: Any = None) -> Figure:
    """A regressor's predictions against the truth: on `data`, or else by leave-one-out."""
    if is_classifier(model):
        raise InputError("plot_predictions is for regressors. For classes, see plot_confusion.")
    return draw_predictions(outcomes_of(model, data, y))


def plot_comparison(result: xr.Dataset) -> Figure:
    """The result of `compare`: each method's score on each split, and its mean."""
    if not isinstance(result, xr.Dataset) or not (metric := leading_metric(result.data_vars)):
        raise InputError("plot_comparison takes the result of compare.")
    scores = result[metric].transpose("model", "split").to_pandas()
    first = scores.index[0]
    scores = scores.loc[scores.mean(axis=1).sort_values(ascending=metric == "rmse").index]
    figure = canvas.new_figure(canvas.rows_height(len(scores)))
    axes = canvas.tidy(figure.subplots(), "Each split, and the mean")
    for row, (method, values) in enumerate(scores.iterrows()):
        colour = canvas.COLOURS[0] if method == first else "#555555"
        axes.scatter(values, [row] * len(values), s=14, color=colour, alpha=0.4, linewidths=0)
        axes.scatter(values.mean(), row, s=160, color=colour, marker="|", linewidths=2.5)
        mean = f"{values.mean():{'.4g' if metric == 'rmse' else '.1%'}}"
        text = mean if values.count() else "refused"
        axes.text(1.01, row, text, transform=axes.get_yaxis_transform(), va="center", fontsize=9)
    canvas.name_rows(axes, scores.index)
    axes.grid(axis="y", color="#eeeeee")
    axes.set(xlabel=metric.replace("_", " "), axisbelow=True)
    if metric != "rmse":
        axes.xaxis.set_major_formatter(canvas.percent())
    return figure


def draw_confusion(outcomes: Outcomes) -> Figure:
    table = outcomes.confusion()
    counts, title = table.to_numpy(), f"Confusion, {outcomes.source}"
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    errors = counts.sum(axis=0) + counts.sum(axis=1) - 2 * counts.diagonal()
    kept = np.sort(np.argsort(-errors, kind="stable")[:_MOST_CLASSES])
    if len(kept) < len(counts):
        title += f": the {len(kept)} most confused of {len(counts)} classes"
    names, cells = list(table.index[kept]), np.ix_(kept, kept)
    margin = 0.07 * max(map(len, canvas.distinct(names)))
    side = min(2.6 + 0.25 * len(kept), 7.0) + margin
    figure = canvas.new_figure(side, side + 0.3)
    axes = canvas.tidy(figure.subplots(), title)
    canvas.share_grid(axes, shares[cells], names, names, counts[cells])
    axes.set(xlabel="predicted class", ylabel="true class")
    return figure


def draw_calibration(outcomes: Outcomes) -> Figure:
    if (frame := outcomes.claims()) is None:
        raise InputError(f"The model gives no probabilities for this plot ({outcomes.source}).")
    bins = frame.groupby(np.minimum(frame["claimed"].to_numpy() * _BINS, _BINS - 1).astype(int))
    means, sizes = bins.mean(), bins.size()
    figure = canvas.new_figure(4.4, 4.9)
    axes = canvas.tidy(figure.subplots(), f"Calibration, {outcomes.source}")
    axes.axline((0, 0), slope=1, color=canvas.GREY, linestyle="--", linewidth=1)
    areas = 15 + 250 * np.sqrt(sizes / sizes.sum())
    axes.scatter(means["claimed"], means["right"], areas, canvas.COLOURS[0], clip_on=False)
    for (claimed, share), size in zip(means.to_numpy(), sizes, strict=True):
        offset: dict[str, Any] = {"xytext": (-9, 4), "textcoords": "offset points"}
        axes.annotate(f"{size:,}", (claimed, share), ha="right", fontsize=8, **offset)
    if outcomes.has_tags:
        axes.set(xlabel="probability of a tag", ylabel="share that has the tag")
    else:
        axes.set(xlabel="probability of the predicted class", ylabel="share that is right")
    axes.set(xlim=(0, 1.04), ylim=(-0.04, 1.08))
    axes.xaxis.set_major_formatter(canvas.percent())
    axes.yaxis.set_major_formatter(canvas.percent())
    return figure


def draw_predictions(outcomes: Outcomes) -> Figure:
    targets = outcomes.truth.shape[1]
    shown = min(targets, _MOST_TARGETS)
    columns = min(shown, 3)
    rows, side = math.ceil(shown / columns), 4.4 if shown < 3 else 3.0
    figure = canvas.new_figure(side * rows, side * columns)
    for at in range(shown):
        name = f"Target {at + 1} of {targets}" if targets > 1 else "Predictions"
        axes = canvas.tidy(figure.add_subplot(rows, columns, at + 1), f"{name}, {outcomes.source}")
        truth, predicted = outcomes.truth[:, at], outcomes.predicted[:, at]
        axes.axline((truth[0], truth[0]), slope=1, color=canvas.GREY, linestyle="--", linewidth=1)
        axes.scatter(truth, predicted, 12, canvas.COLOURS[0], alpha=0.5, lw=0, rasterized=True)
        axes.set(xlabel="truth", ylabel="prediction")
    return figure


def draw_learning_curve(curve: LearningCurve) -> Figure:
    figure, colour = canvas.new_figure(3.2, 6.0), canvas.COLOURS[0]
    axes = canvas.tidy(figure.subplots())
    sizes = [*curve.sizes, 2 * curve.sizes[-1]]
    axes.plot(curve.sizes, curve.scores, "o-", color=colour)
    axes.plot(sizes[-2:], [curve.scores[-1], curve.doubled()], "--", color=colour)
    axes.set(xscale="log", xlabel="labelled samples", ylabel=curve.metric.replace("_", " "))
    # The third size may lie too near the fourth for both to be written.
    ticks = np.delete(sizes, 2)
    axes.set_xticks(ticks, [f"{size:,.0f}" for size in ticks])
    axes.minorticks_off()
    if curve.metric != "rmse":
        axes.yaxis.set_major_formatter(canvas.percent())
    return figure


def _require_classifier(model: Any) -> None:
    if not is_classifier(model):
        raise InputError("This plot is for classifiers. For regression, see plot_predictions.")
