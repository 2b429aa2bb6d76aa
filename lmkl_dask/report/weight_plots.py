"""Plots of what a model holds: its weights, its clusters and the course of its fit."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from lmkl_dask.errors import InputError
from lmkl_dask.estimators.display import view_shares
from lmkl_dask.estimators.method import has_tags
from lmkl_dask.images.loading import UnreadableImageError, load_image
from lmkl_dask.report import canvas

_MOST_VIEWS, _MOST_CLUSTERS, _MOST_CLASSES = 40, 16, 40
_PATCH = re.compile(r".*_r(\d+)c(\d+)")


def plot_weights(model: Any) -> Figure:
    """Each view's share of the trust, over all samples and in each cluster."""
    shares = view_shares(model)
    shown = shares.nlargest(_MOST_VIEWS)
    title = "All samples" + _cut(len(shown), len(shares), "views")
    figure = canvas.new_figure(canvas.rows_height(len(shown)))
    if has_clusters(model):
        bars, grid = figure.subplots(1, 2, width_ratios=(2, 3))
        clusters, remark = _largest_clusters(model)
        trust = clusters["trust"] / clusters["trust"].sum("view").clip(1e-300)
        cells = trust.sel(view=shown.index.to_numpy()).to_numpy()
        canvas.share_grid(grid, cells, list(shown.index), clusters["cluster"].values.tolist())
        canvas.tidy(grid, f"In each cluster{remark}").set(xlabel="cluster", yticks=[])
    else:
        bars = figure.subplots()
    drawn = bars.barh(range(len(shown)), shown, color=canvas.COLOURS[0])
    bars.bar_label(drawn, fmt="{:.1%}", padding=3, fontsize=8)
    canvas.name_rows(bars, shown.index)
    canvas.tidy(bars, title).set(xlabel="share of the trust", xlim=(0, 1.2 * shown.max() or 1))
    bars.xaxis.set_major_formatter(canvas.percent())
    return figure


def plot_cluster_classes(model: Any) -> Figure:
    """The classes that make up each cluster of a Gaussian process classifier."""
    check_is_fitted(model)
    if not (has_clusters(model) and is_classifier(model)):
        raise InputError("This plot needs a LocalizedGPClassifier with two clusters or more.")
    clusters, remark = _largest_clusters(model)
    counts: Any = clusters["class_size"].to_pandas()
    shares = counts / model.cluster_weights_["class_size"].sum("cluster").to_numpy().clip(1e-300)
    shown = shares.iloc[:, np.argsort(-shares.max().to_numpy(), kind="stable")[:_MOST_CLASSES]]
    # Classes stand beside the others of their cluster.
    shown = shown.iloc[:, np.argsort(shown.to_numpy().argmax(axis=0), kind="stable")]
    kind, kinds = ("tag", "tags") if has_tags(model) else ("class", "classes")
    remark += _cut(shown.shape[1], shares.shape[1], kinds, "most concentrated")
    longest = max(map(len, canvas.distinct(shown.columns)))
    figure = canvas.new_figure(canvas.rows_height(len(shown)) + 0.06 * longest)
    axes = figure.subplots()
    rows = [f"{name} ({size:,.0f})" for name, size in clusters["size"].to_series().items()]
    canvas.share_grid(axes, shown.to_numpy(), rows, list(shown.columns))
    canvas.tidy(axes, f"Share of each {kind} that lies in the cluster{remark}")
    axes.set(xlabel=kind, ylabel="cluster (samples)")
    return figure


def plot_patch_weights(model: Any, image: Any = None) -> Figure:
    """The weights of patch views, named like lbp_r0c3, laid over a path, PIL image or array."""
    patches = patch_shares(model)
    if not patches:
        raise InputError("No view is a patch of an image, with a name such as lbp_r0c3.")
    grid = np.full(np.max(list(patches), axis=0) + 1, np.nan)
    for place, share in patches.items():
        grid[place] = share
    figure = canvas.new_figure(4.6, 5.8)
    axes, extent = figure.subplots(), (0, 1, 1, 0)
    if image is not None:
        axes.imshow(_grey(image), cmap="gray", extent=extent)
    opacity = 1 if image is None else 0.6
    drawn = axes.imshow(grid, cmap="inferno", alpha=opacity, extent=extent, interpolation="none")
    figure.colorbar(drawn, ax=axes, format=canvas.percent(), label="share of the trust")
    canvas.tidy(axes, "Weight of each patch").set_axis_off()
    return figure


def plot_convergence(model: Any) -> Figure:
    """The objective after each iteration."""
    check_is_fitted(model)
    losses = np.asarray(model.history_)
    if len(losses) < 2:
        raise InputError("The model was fitted without iterations, so there is nothing to plot.")
    figure = canvas.new_figure(2.8)
    state = "Converged" if model.converged_ else "Did not converge"
    state = "Out of time" if getattr(model, "out_of_time_", False) else state
    axes = canvas.tidy(figure.subplots(), f"{state} in {model.n_iter_} iterations")
    axes.plot(losses, color=canvas.COLOURS[0], marker="." if len(losses) <= 100 else "")
    axes.set(xlabel="iteration", ylabel="objective")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def has_clusters(model: Any) -> bool:
    return hasattr(model, "cluster_weights_") and model.cluster_weights_.sizes["cluster"] > 1


def patch_shares(model: Any) -> dict[tuple[int, int], float]:
    """By row and column. Several views of one patch add up."""
    found: dict[tuple[int, int], float] = {}
    for name, share in view_shares(model).items():
        if match := _PATCH.fullmatch(name):
            place = int(match[1]), int(match[2])
            found[place] = found.get(place, 0.0) + share
    return found


def _largest_clusters(model: Any) -> tuple[xr.Dataset, str]:
    clusters = model.cluster_weights_
    kept = np.sort(np.argsort(-clusters["size"].to_numpy(), kind="stable")[:_MOST_CLUSTERS])
    return clusters.isel(cluster=kept), _cut(len(kept), clusters.sizes["cluster"], "clusters")


def _cut(shown: int, count: int, things: str, which: str = "largest") -> str:
    return f", {shown} {which} of {count:,} {things}" if shown < count else ""


def _grey(image: Any) -> Any:
    if isinstance(image, str | os.PathLike):
        try:
            image = load_image(Path(image))
        except UnreadableImageError as error:
            raise InputError(f"{image} {error}.") from None
    pixels = np.asarray(image.convert("L") if isinstance(image, Image.Image) else image)
    if pixels.ndim not in (2, 3):
        raise InputError(f"An image has two or three dimensions, not the shape {pixels.shape}.")
    return pixels if pixels.ndim == 2 else pixels[..., :3].mean(axis=2)
