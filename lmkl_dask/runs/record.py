"""What a run writes down of its job, and how a later start is held against that."""

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from upath import UPath

from lmkl_dask.arrays import spans
from lmkl_dask.data.checks import Scan
from lmkl_dask.data.reading import RECORD
from lmkl_dask.data.samples import Samples
from lmkl_dask.data.versions import VERSION
from lmkl_dask.estimators.method import method_of
from lmkl_dask.migrations.format1 import setting_digest
from lmkl_dask.runs.job import Job
from lmkl_dask.storage.schema import Encoder, digest, hash_array

_WITHOUT_EFFECT = ("verbose", "store")
_RESOURCES = ("tile_size", "memory_budget", "time_budget", "device")
"""A run may be continued with others."""


def filled_parameters(estimator: Any) -> dict[str, Any]:
    """Every parameter that has a value, the recipe's among them."""
    parameters = method_of(estimator).parameters()
    return {
        name: value
        for name, value in parameters.items()
        if value is not None and name not in _WITHOUT_EFFECT
    }


def job_record(
    job: Job, task: str, estimator: Any, dataset: xr.Dataset, cells: Scan
) -> dict[str, Any]:
    """Each setting has a short fingerprint of its own, so that a difference can be named."""
    given = {"method": job.method, "task": task} | filled_parameters(estimator)
    settings = {name: _fingerprint(value) for name, value in given.items()}
    resources = {name: settings.pop(name, None) for name in _RESOURCES}
    data = data_fingerprint(dataset, Samples.from_dataset(dataset), cells)
    if task == "multilabel" and "target" in dataset.coords:  # the names are the model's classes
        data = digest([data, [str(name) for name in dataset["target"].values]])
    return {"settings": settings, "resources": resources, "data": data, "names": _names(dataset)}


def _names(dataset: xr.Dataset) -> str:
    """A fingerprint of what a model keeps of its data beside the numbers.

    That is the names of the columns and targets, the kind of the labels, and how views were made.
    """
    options = dataset.attrs.get(RECORD, {})
    indexes = {str(name): index for name, index in dataset.indexes.items() if name != "sample"}
    described = {
        "columns": {name: list(map(str, index)) for name, index in indexes.items()},
        "roles": [options.get(role) for role in ("label", "id", "group")],
        "labels": pd.api.types.infer_dtype(dataset["label"].to_numpy().ravel()),
        "views": {
            str(name): {key: value for key, value in view.attrs.items() if key != VERSION}
            for name, view in dataset.data_vars.items()
        },
    }
    return digest(json.dumps(described, sort_keys=True, default=str))


def data_fingerprint(dataset: xr.Dataset, samples: Samples, cells: Scan) -> str:
    """Of all that a fit sees, wherever and in whatever form it is kept."""
    columns = [samples.ids, samples.labels, samples.groups, dataset.coords.get("cluster")]
    texts = [None if column is None else xr.DataArray(np.asarray(column)) for column in columns]
    return digest([list(samples.views), cells.hashes, texts], Encoder(hash_array, _hash_as_text))


def _hash_as_text(column: xr.DataArray) -> dict[str, str]:
    """As `hash_array` of the bytes of its text, which for many targets is too large to hold."""
    values, content, size = column.to_numpy().ravel(), hashlib.sha256(), 0
    # The width of an object's text is that of the longest.
    values = values.astype(str) if values.dtype.kind == "O" else values
    for span in spans(len(values), 2**16):
        content.update(text := values[span].astype(str).tobytes())
        size += len(text)
    return {"array": f"uint8({size},){content.hexdigest()}"}


def job_content(job: Job, task: str, estimator: Any, plan: Any) -> dict[str, Any]:
    """RUN/job.toml, which is itself a job file."""
    data = ({"path": job.path} if job.path else {}) | job.data
    tables = {"data": data, "model": filled_parameters(estimator), "plan": plan.to_dict()}
    return {"method": job.method, "task": task} | _plain(tables, exact=False)


def changed_settings(
    before: Mapping[str, Any], now: Mapping[str, Any], estimator: Any
) -> list[str]:
    """The names of the settings that differ between two records. `now` is that of `estimator`.

    A parameter that is newer than the earlier record counts as its default there.
    """
    recipe = {name: value for name, value in estimator.get_params().items() if name == "recipe"}
    given, defaults = map(filled_parameters, (estimator, type(estimator)(**recipe)))

    def is_same(name: str) -> bool:
        if name not in before:
            return name in defaults and _fingerprint(defaults[name]) == now[name]
        older = setting_digest(_plain(given[name], exact=True))[:12] if name in given else ...
        return before[name] in (now.get(name), older)

    return [name for name in {**before, **now} if not is_same(name)]


def difference(
    earlier: Mapping[str, Any], now: Mapping[str, Any], estimator: Any, folder: Any
) -> str | None:
    """In words, why the work of the `earlier` job cannot serve this one."""
    if changed := changed_settings(earlier["settings"], now["settings"], estimator):
        names = "method" if "method" in changed else ", ".join(changed)
        return f"{folder} belongs to another job, which differs in {names}."
    if earlier["data"] != now["data"]:
        return f"The data has changed since {folder} was begun."
    if earlier.get("pool", now["pool"]) != now["pool"]:
        return f"The unlabelled samples have changed since {folder} was begun."
    if earlier.get("names", now["names"]) != now["names"]:
        return f"The names of the data's columns or targets have changed since {folder} was begun."
    return None


def _fingerprint(setting: Any) -> str:
    return digest(_plain(setting, exact=True))[:12]


def _plain(value: Any, exact: bool) -> Any:
    """As TOML can hold it. Objects given in Python are written as their repr, unless `exact`."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item, exact) for key, item in value.items() if item is not None}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item, exact) for item in value]
    if isinstance(value, os.PathLike | UPath):
        return str(value)
    return value if exact or isinstance(value, str | int | float) else repr(value)
