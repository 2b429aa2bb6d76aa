"""Plots of the trust in each view of each sample."""

from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import ImageOps

from lmkl_dask.arrays import Array
from lmkl_dask.images.loading import UnreadableImageError, load_image
from lmkl_dask.report import canvas
from lmkl_dask.report.trust import Trust, map_of, trust_in
from lmkl_dask.validation import require_number

_MOST_STRIPS, _MOST_GALLERIES = 40, 6
_MOST_DOTS = 400
_THUMBNAIL = (96, 96)


def plot_trust_map(model: Any, data: Any) -> Figure:
    """The samples on a 2-D map, coloured by their most trusted view.

    A second panel shows the view that is trusted most, measured against that view's median.
    """
    return draw_map(trust_in(model, data))


def plot_least_trusted(model: Any, data: Any, count: int = 6) -> Figure:
    """The `count` least trusted samples of each view: thumbnails for photos, and otherwise ids."""
    require_number("count", count, Integral, 1)
    return draw_least_trusted(trust_in(model, data), count)


def draw_map(trust: Trust) -> Figure:
    rows, places = map_of(trust.data)
    seen = trust.values.iloc[rows].notna().any(axis=1).to_numpy()
    rows, places = rows[seen], places[seen]
    winners = {
        "The most trusted view": trust.values.iloc[rows].idxmax(axis=1),
        "The view trusted most above its median": trust.relative.iloc[rows].idxmax(axis=1),
    }
    ranked = pd.concat(winners.values()).value_counts().index
    colours = dict(zip(ranked, canvas.COLOURS, strict=False))
    figure = canvas.new_figure(4.6)
    for axes, (title, views) in zip(figure.subplots(1, 2), winners.items(), strict=True):
        shades = [colours.get(view, canvas.GREY) for view in views]
        axes.scatter(*places.T, c=shades, s=12 if len(rows) > 300 else 28, linewidths=0, alpha=0.8)
        canvas.tidy(axes, title).set(xticks=[], yticks=[])
    entries = list(zip(canvas.distinct(colours), colours.values(), strict=True))
    if others := len(ranked) - len(colours):
        entries.append((f"{others} more", canvas.GREY))
    handles = [axes.scatter([], [], color=colour) for _, colour in entries]
    names = [name for name, _ in entries]
    figure.legend(handles, names, loc="outside lower center", ncols=4, frameon=False)
    return figure


def draw_least_trusted(trust: Trust, count: int = 6) -> Figure:
    folder = trust.image_folder
    views = trust.values.mean().nlargest(_MOST_GALLERIES if folder else _MOST_STRIPS).index
    relative = trust.relative[views]
    title = "The least trusted samples"
    if len(views) < trust.values.shape[1]:
        title += f" of the {len(views)} weightiest of {trust.values.shape[1]} views"
    if folder:
        return _gallery(relative, folder, count, title)
    return _strips(relative, count, title)


def _gallery(relative: pd.DataFrame, folder: Path, count: int, title: str) -> Figure:
    figure = canvas.new_figure(0.4 + 1.55 * relative.shape[1], max(1.5 * count, 5))
    figure.suptitle(title, x=0.01, ha="left", fontsize=11)
    cells = figure.subplots(relative.shape[1], count, squeeze=False)
    for row, view in zip(cells, relative, strict=True):
        for axes in row:
            axes.set(xticks=[], yticks=[], frame_on=False)
        row[0].set_ylabel(canvas.plain(view), fontsize=8)
        for axes, (name, value) in zip(row, relative[view].nsmallest(count).items(), strict=False):
            _thumbnail(axes, folder / str(name))
            axes.set_xlabel(f"{canvas.plain(name)}\n{value:.2f} × median", fontsize=6.5)
    return figure


def _thumbnail(axes: Axes, path: Path) -> None:
    try:
        pixels: Array = np.asarray(ImageOps.pad(load_image(path), _THUMBNAIL, color="white"))
    except UnreadableImageError:
        axes.text(0.5, 0.5, "unreadable", ha="center", color=canvas.GREY)
    else:
        axes.imshow(pixels, interpolation="none")


def _strips(relative: pd.DataFrame, count: int, title: str) -> Figure:
    figure, rng = canvas.new_figure(canvas.rows_height(relative.shape[1])), np.random.default_rng(0)
    axes = canvas.tidy(figure.subplots(), title)
    for row, view in enumerate(relative):
        ordered = relative[view].dropna().sort_values(kind="stable")
        lowest, rest = ordered.iloc[:count], ordered.iloc[count:]
        rest = rest.iloc[:: len(rest) // _MOST_DOTS + 1]
        for values, colour in ((rest, canvas.GREY), (lowest, canvas.COLOURS[5])):
            heights = row + rng.uniform(-0.3, 0.3, len(values))
            axes.scatter(values, heights, s=8, color=colour, linewidths=0, rasterized=True)
        ids = [canvas.plain(name) for name in lowest.index]
        ids = ids[: max(48 // (max(map(len, ids)) + 2), 1)]
        where = axes.get_yaxis_transform()
        axes.text(1.02, row, ", ".join(ids), transform=where, va="center", fontsize=8)
    canvas.name_rows(axes, relative.columns)
    axes.set(xlabel="trust, as a multiple of the view's median")
    if relative.min(axis=None) < 0.1:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
    return figure
