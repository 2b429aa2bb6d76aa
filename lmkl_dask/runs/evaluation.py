"""Scores a model on labelled data."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri
from sklearn.base import is_classifier

from lmkl_dask.arrays import Array
from lmkl_dask.data.labels import regression_targets
from lmkl_dask.errors import InputError
from lmkl_dask.runs.predictions import batches, has_deviations

_LEAST_PROBABILITY = 1e-15


def evaluate(model: Any, dataset: xr.Dataset) -> dict[str, Any]:
    """Samples without a label, and images that could not be read, are counted as `skipped`."""
    if "label" not in dataset.variables:
        raise InputError("The data has no labels to score against. Name them with --label.")
    labels = dataset["label"].to_numpy()
    usable = ~pd.isna(labels).reshape(len(labels), -1).any(axis=1)
    if "problem" in dataset.coords:
        usable &= (dataset["problem"].to_series().fillna("") == "").to_numpy()
    if not usable.any():
        raise InputError("No sample has both a label and features.")
    if not usable.all():
        dataset, labels = dataset.isel(sample=usable), labels[usable]
    score = _class_scores if is_classifier(model) else _target_scores
    return score(model, dataset, labels) | {"samples": len(labels), "skipped": int((~usable).sum())}


def class_codes(classes: Array, labels: Array) -> Array:
    """Each label's place among `classes`, or -1. One file's 3 is another's 3.0 or "3"."""
    labels = labels.ravel()
    if classes.dtype.kind in "iufb":
        numbers = pd.to_numeric(pd.Series(labels), errors="coerce").astype(float)
        return pd.Index(classes.astype(float)).get_indexer(numbers)
    return pd.Index(classes.astype(str)).get_indexer(pd.Series(labels).convert_dtypes().map(str))


def _class_scores(model: Any, dataset: xr.Dataset, labels: Array) -> dict[str, Any]:
    """A class that the model lacks counts as wrong, and has no part in the log loss."""
    truth = class_codes(model.classes_, labels)
    known = truth >= 0
    if not known.any():
        raise InputError(
            f"No label of the data, such as {labels.ravel()[:3].tolist()}, is one of the model's "
            f"classes, such as {model.classes_[:3].tolist()}."
        )
    right, chance = np.zeros(len(truth), bool), np.full(len(truth), np.nan)
    for batch in batches(model, dataset):
        right[batch.rows] = batch.values.argmax(axis=1) == truth[batch.rows]
        if batch.probability is not None:
            chance[batch.rows] = batch.probability[np.arange(len(batch.values)), truth[batch.rows]]
    scores = {
        "accuracy": float(right.mean()),
        "balanced_accuracy": float(pd.Series(right).groupby(labels.ravel()).mean().mean()),
    }
    if not np.isnan(chance).any():
        scores["log_loss"] = float(-np.log(chance[known].clip(_LEAST_PROBABILITY)).mean())
    return scores | {"unknown_classes": pd.unique(labels.ravel()[~known]).tolist()}


def _target_scores(model: Any, dataset: xr.Dataset, labels: Array) -> dict[str, Any]:
    truth = regression_targets(labels).reshape(len(labels), -1)
    parts = list(batches(model, dataset, has_deviations(model)))
    mean = np.concatenate([part.values for part in parts])
    if mean.shape != truth.shape:
        raise InputError(f"The model has {mean.shape[1]} targets, and the data {truth.shape[1]}.")
    error = mean - truth
    scores = {"rmse": float(np.sqrt(np.mean(error**2))), "mae": float(np.abs(error).mean())}
    if truth.var(axis=0).all():
        scores["r2"] = float(1 - (np.mean(error**2, axis=0) / truth.var(axis=0)).mean())
    if deviations := [part.std for part in parts if part.std is not None]:
        inside = np.abs(error) <= ndtri(0.95) * np.concatenate(deviations)
        scores["coverage_90"] = float(inside.mean())
    return scores
