"""Finds the photos, texts and groups of the training samples, which a model does not keep."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import is_classifier

from lmkl_dask.catalogue.reading import read_cells
from lmkl_dask.data.checks import scan
from lmkl_dask.data.dataset import has_own_ids
from lmkl_dask.data.readers import read
from lmkl_dask.data.samples import Samples
from lmkl_dask.errors import InputError
from lmkl_dask.execution.session import current_session
from lmkl_dask.images.folder import holds_images
from lmkl_dask.images.records import EXTRACTOR, view_attributes
from lmkl_dask.report.cards import Deck
from lmkl_dask.runs.job import Job


def has_photos(model: Any) -> bool:
    return any(EXTRACTOR in own for own in view_attributes(model).values())


def class_counts(model: Any, audit: xr.Dataset) -> pd.Series | None:
    """Of each class or tag, the rarest first. Samples that the fit left out do not count."""
    if not is_classifier(model):
        return None
    labels = audit["label"].to_numpy()[audit["outlier"].notnull()]
    if labels.ndim == 2:
        return pd.Series(labels.sum(axis=0), model.classes_).sort_values(kind="stable")
    counts = pd.Series(labels).value_counts().to_dict()
    each = [counts.get(name, 0) for name in model.classes_.tolist()]
    return pd.Series(each, model.classes_).sort_values(kind="stable")


def is_training_data(model: Any, dataset: xr.Dataset, audit: xr.Dataset) -> bool:
    """New data may have the same ids and labels, so the features decide."""
    labels = model.model_.labels
    if labels is None or not np.array_equal(dataset["sample"], audit["sample"]):
        return False
    views = Samples.from_dataset(dataset).views
    views = {name: views[name] for name in model.layout_.widths if name in views}
    return bool(np.isin(labels.hashes, scan(current_session(), views).hashes).all())


def by_ids_alone(model: Any, audit: xr.Dataset) -> Deck:
    """A model keeps no names of groups, but it knows which samples belong together."""
    deck, labels = Deck.of(audit, model), model.model_.labels
    if labels and labels.given:
        entries = labels.given.entries
        codes = np.where(entries < 0, -1, labels.groups[entries])
        deck.groups = np.where(codes < 0, -1 - np.arange(len(codes)), codes)
    return deck


def training_cells(source: Any, job: Job | None, audit: xr.Dataset) -> xr.Dataset:
    """The audited samples as they are in the job's data. No features are extracted."""
    if job is None:
        raise InputError("The model does not say where its training data is. Give it as data.")
    options = {name: value for name, value in job.data.items() if value is not None}
    if not options.get("photos") and holds_images(job.path or ""):
        cells = read(Path(source) / "features.zarr")
    else:
        cells = read_cells(job.path, options)
    ids = pd.Index(cells["sample"].to_numpy())
    rows = ids.get_indexer(audit["sample"].to_numpy()) if ids.is_unique else np.array([-1])
    if rows.min() >= 0:
        # Row numbers would name other samples, had a row been added or removed.
        own, cells = has_own_ids(cells), cells.drop_vars(list(cells.data_vars)).isel(sample=rows)
        if own or _same_labels(cells, audit):
            return cells
    raise InputError(f"{job.path} has changed since the training.")


def _same_labels(cells: xr.Dataset, audit: xr.Dataset) -> bool:
    if "label" not in cells.variables or cells["label"].size != audit["label"].size:
        return False
    now, then = (one["label"].to_numpy().ravel() for one in (cells, audit))
    if then.dtype.kind == "b":
        return bool(((now == 1) == then).all())
    if now.dtype.kind in "iuf" and then.dtype.kind in "iuf":
        return np.allclose(now, then, rtol=1e-6, atol=0)
    return bool((now.astype(str) == then.astype(str)).all())
