"""One prediction for each group of samples, such as the photos of one product."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import is_classifier

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.method import Batch, has_tags, method_of
from lmkl_dask.images.features import PROBLEM


class GroupMeans(NamedTuple):
    """A row for each group, in order of appearance. `sizes` counts the samples that had a say."""

    names: Array
    sizes: Array
    batch: Batch


def group_means(model: Any, dataset: xr.Dataset) -> GroupMeans:
    """The mean of each group's probabilities, scores or targets.

    A group's samples share much, so they do not count as independent evidence: the variance is
    that of their mixture. Unreadable photos have no say, and a group of nothing else gets NaN.
    """
    codes, names = _groups(dataset)
    usable = np.ones(len(codes), bool)
    if PROBLEM in dataset.coords:
        usable = (dataset[PROBLEM].to_series().fillna("") == "").to_numpy()
    sizes = np.bincount(codes[usable], minlength=len(names))
    method = method_of(model)
    for batch in method.batches(dataset, method.has_deviations):
        if batch.rows.start == 0:
            means = np.zeros((len(names), batch.values.shape[1]))
            squares = None if batch.std is None else np.zeros_like(means)
            centre = batch.values[0].astype(float) * (squares is not None)  # against cancellation
        own = usable[batch.rows]
        groups = codes[batch.rows][own]
        values = batch.values[own] - centre
        np.add.at(means, groups, values / sizes[groups, None])
        if squares is not None and batch.std is not None:
            np.add.at(squares, groups, (values**2 + batch.std[own] ** 2) / sizes[groups, None])
    means[sizes == 0] = np.nan
    std = None if squares is None else np.sqrt(squares - means**2)
    means += centre
    probability = None if batch.probability is None else means
    return GroupMeans(names, sizes, Batch(slice(0, len(names)), means, probability, std))


def _groups(dataset: xr.Dataset) -> tuple[Array, Array]:
    """A sample without a group is a group of its own, named after it."""
    if "group" not in dataset.variables:
        raise InputError("The data has no groups. Name their column with group (--group).")
    groups = pd.Series(dataset["group"].to_numpy()).replace("", None)
    if groups.hasnans:
        alone = pd.Series([f"sample {name}" for name in dataset["sample"].to_numpy()])
        groups = groups.convert_dtypes().astype("string").fillna(alone)
    codes, names = pd.factorize(groups)
    return codes, np.asarray(names)


def group_predictions(model: Any, dataset: xr.Dataset) -> xr.Dataset:
    names, sizes, batch = group_means(model, dataset)
    result = xr.Dataset({"samples": ("group", sizes)}, {"group": names})
    if is_classifier(model):
        if has_tags(model):
            likely = (batch.values > 0.5).astype(int)
            likely = likely if sizes.all() else np.where(sizes[:, None], likely, np.nan)
            result["prediction"] = (("group", "class_name"), likely)
        else:
            best = model.classes_[batch.values.argmax(axis=1)]
            result["prediction"] = ("group", best if sizes.all() else np.where(sizes, best, None))
        figure = "score" if batch.probability is None else "probability"
        result[figure] = (("group", "class_name"), batch.values)
        return result.assign_coords(class_name=model.classes_)
    for name, values in {"prediction": batch.values, "std": batch.std}.items():
        if values is not None:
            result[name] = (("group", "target"), values)
    if hasattr(model, "target_names_"):
        return result.assign_coords(target=model.target_names_)
    return result.squeeze("target") if result.sizes["target"] == 1 else result
