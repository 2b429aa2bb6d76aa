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
from lmkl_dask.estimators.method import method_of

LEAST_PROBABILITY = 1e-15


def evaluate(model: Any, dataset: xr.Dataset) -> dict[str, Any]:
    """Samples without a label, and images that could not be read, are counted as `skipped`."""
    answers = answers_of(model, dataset)
    return scores_of(answers) | {"skipped": dataset.sizes["sample"] - len(answers)}


def answers_of(model: Any, dataset: xr.Dataset) -> pd.DataFrame:
    """How the model did on each sample that can be scored, by its row in `dataset`."""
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
    columns = (_class_answers if is_classifier(model) else _target_answers)(model, dataset, labels)
    return pd.DataFrame(columns, np.flatnonzero(usable))


def scores_of(answers: pd.DataFrame) -> dict[str, Any]:
    """From any rows of `answers_of`."""
    scores = _class_scores(answers) if "right" in answers else _target_scores(answers)
    return scores | {"samples": len(answers)}


def class_codes(classes: Array, labels: Array) -> Array:
    """Each label's place among `classes`, or -1. One file's 3 is another's 3.0 or "3"."""
    labels = labels.ravel()
    if classes.dtype.kind in "iufb":
        numbers = pd.to_numeric(pd.Series(labels), errors="coerce").astype(float)
        return pd.Index(classes.astype(float)).get_indexer(numbers)
    return pd.Index(classes.astype(str)).get_indexer(pd.Series(labels).convert_dtypes().map(str))


def _class_answers(model: Any, dataset: xr.Dataset, labels: Array) -> dict[str, Array]:
    truth = class_codes(model.classes_, labels)
    known = truth >= 0
    if not known.any():
        raise InputError(
            f"No label of the data, such as {labels.ravel()[:3].tolist()}, is one of the model's "
            f"classes, such as {model.classes_[:3].tolist()}."
        )
    right, chance = np.zeros(len(truth), bool), np.full(len(truth), np.nan)
    for batch in method_of(model).batches(dataset):
        right[batch.rows] = batch.values.argmax(axis=1) == truth[batch.rows]
        if batch.probability is not None:
            chance[batch.rows] = batch.probability[np.arange(len(batch.values)), truth[batch.rows]]
    return {"label": labels.ravel(), "known": known, "right": right, "chance": chance}


def _class_scores(answers: pd.DataFrame) -> dict[str, Any]:
    """A class that the model lacks counts as wrong, and has no part in the log loss."""
    right, chance = answers["right"], answers["chance"][answers["known"]]
    scores = {
        "accuracy": float(right.mean()),
        "balanced_accuracy": float(right.groupby(answers["label"]).mean().mean()),
    }
    if chance.notna().any():
        scores["log_loss"] = float(-np.log(chance.clip(LEAST_PROBABILITY)).mean())
    return scores | {"unknown_classes": answers["label"][~answers["known"]].unique().tolist()}


def _target_answers(model: Any, dataset: xr.Dataset, labels: Array) -> dict[str, Array]:
    truth = regression_targets(labels).reshape(len(labels), -1)
    method = method_of(model)
    parts = list(method.batches(dataset, method.has_deviations))
    mean = np.concatenate([part.values for part in parts])
    if mean.shape != truth.shape:
        raise InputError(f"The model has {mean.shape[1]} targets, and the data {truth.shape[1]}.")
    error = np.abs(mean - truth)
    columns = {"squared": (error**2).mean(axis=1), "absolute": error.mean(axis=1)}
    if truth.var(axis=0).all():
        columns["unexplained"] = (error**2 / truth.var(axis=0)).mean(axis=1)
    if deviations := [part.std for part in parts if part.std is not None]:
        columns["covered"] = (error <= ndtri(0.95) * np.concatenate(deviations)).mean(axis=1)
    return columns


def _target_scores(answers: pd.DataFrame) -> dict[str, Any]:
    means = answers.mean().to_dict()
    scores = {"rmse": means["squared"] ** 0.5, "mae": means["absolute"]}
    scores |= {"r2": 1 - means["unexplained"]} if "unexplained" in means else {}
    return scores | ({"coverage_90": means["covered"]} if "covered" in means else {})
