"""Any model's predictions as the table that users get, a batch at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import is_classifier

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.method import Batch, has_tags, method_of
from lmkl_dask.estimators.pooling import pool


def prediction_frames(
    model: Any,
    dataset: xr.Dataset,
    top_k: int = 1,
    per_group: bool = False,
    health: bool = False,
    thresholds: Array | None = None,
) -> Iterator[pd.DataFrame]:
    """One row per sample or group, in order. One that could not be read has its reason instead.

    `thresholds` has the probability from which each class or tag is flagged.
    """
    if top_k < 1 or (top_k > 1 and (has_tags(model) or not is_classifier(model))):
        raise InputError("top-k must be 1 or more, and applies to classes only.")
    if health and (per_group or not hasattr(model, "view_health")):
        raise InputError("--health is for single samples, and for the localized Gaussian process.")
    if per_group and thresholds is not None:
        raise InputError("--precision and --recall hold for single samples, not with --per-group.")
    sound = model.view_health(dataset).to_pandas().add_prefix("health_") if health else {}
    problems = dataset["problem"].to_numpy() if "problem" in dataset.coords else None
    if per_group:
        ids, sizes, whole = pool(model, dataset)
        batches = iter([whole])
        problems = None if problems is None else np.where(sizes, "", "has no readable photo")
    else:
        ids, method = dataset["sample"].to_numpy(), method_of(model)
        batches = method.batches(dataset, method.has_deviations)
    for batch in batches:
        if has_tags(model):
            columns = _tags(model, batch, thresholds)
        elif is_classifier(model):
            columns = _classes(model, batch, top_k, thresholds)
        else:
            columns = _targets(model, batch)
        columns |= {name: values.to_numpy()[batch.rows] for name, values in sound.items()}
        frame = pd.DataFrame(columns | ({"samples": sizes} if per_group else {}))
        if problems is not None:
            reasons = pd.Series(problems[batch.rows], dtype="string").fillna("")
            frame = frame.convert_dtypes(convert_integer=is_classifier(model))
            frame.loc[(reasons != "").to_numpy(bool), list(columns)] = pd.NA
            frame["problem"] = reasons
        frame.insert(0, "group" if per_group else "sample", ids[batch.rows])
        yield frame


def _classes(model: Any, batch: Batch, top_k: int, thresholds: Array | None) -> dict[str, Array]:
    order, columns = np.argsort(-batch.values, axis=1, kind="stable")[:, :top_k], {}
    figure = "score" if batch.probability is None else "probability"
    for place, chosen in enumerate(order.T, 1):
        suffix = f"_{place}" * (place > 1)
        columns[f"prediction{suffix}"] = model.classes_[chosen]
        columns[f"{figure}{suffix}"] = batch.values[np.arange(len(chosen)), chosen]
    if thresholds is not None:
        columns |= _by_name("is", model, (batch.values >= thresholds).astype(int))
    return columns


def _tags(model: Any, batch: Batch, thresholds: Array | None) -> dict[str, Array]:
    flags = batch.values > 0.5 if thresholds is None else batch.values >= thresholds
    names = model.classes_.astype(str)
    columns = {"prediction": np.array([";".join(names[row]) for row in flags])}
    columns |= _by_name("probability", model, batch.values)
    return columns | _by_name("prediction", model, flags.astype(int))


def _by_name(prefix: str, model: Any, values: Array) -> dict[str, Array]:
    return {f"{prefix}_{name}": values[:, at] for at, name in enumerate(model.classes_)}


def _targets(model: Any, batch: Batch) -> dict[str, Array]:
    """Several targets go by number, and also by name if they have any."""
    count, columns = batch.values.shape[1], dict[str, Array]()
    suffixes = [f"_{at + 1}" * (count > 1) for at in range(count)]
    named = [f"_{name}" for name in getattr(model, "target_names_", []) if count > 1]
    for at, suffix in [*enumerate(suffixes), *enumerate(named)]:
        columns.setdefault(f"prediction{suffix}", batch.values[:, at])
        if batch.std is not None:
            columns.setdefault(f"std{suffix}", batch.std[:, at])
    return columns
