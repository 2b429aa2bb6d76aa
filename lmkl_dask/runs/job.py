"""A job: which method learns from which data, with which settings. Its file is TOML."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lmkl_dask.errors import InputError, unknown_name
from lmkl_dask.runs.methods import DEFAULT_METHOD, estimator_class
from lmkl_dask.runs.sources import training_data

TASKS = ("auto", "classification", "regression")
_WORDS = ("method", "task")
_TABLES = ("data", "model", "plan")
"""A run's job.toml records its [plan]; a new run makes its own."""
_MOST_PLAIN_CLASSES = 20


@dataclass(frozen=True)
class Job:
    """`path` is absolute or a URL. Without one, the data is `dataset`, given in Python."""

    method: str = DEFAULT_METHOD
    task: str = "auto"
    path: str | None = None
    data: dict[str, Any] = field(default_factory=dict)
    model: dict[str, Any] = field(default_factory=dict)
    dataset: xr.Dataset | None = field(default=None, compare=False)

    def read(self, work_folder: str | None = None) -> xr.Dataset:
        if self.dataset is not None:
            return self.dataset
        assert self.path is not None
        return training_data(self.path, self.data, work_folder)

    def task_for(self, dataset: xr.Dataset) -> str:
        if "label" not in dataset.variables:
            raise InputError("The data has no labels. Name them with label (--label).")
        return _task_of(dataset["label"].to_numpy()) if self.task == "auto" else self.task

    def estimator(self, task: str) -> Any:
        """Unfitted. A job without a seed has the seed 0."""
        estimator = estimator_class(self.method, task)(random_state=0)
        _require_known(self.model, self.method, [task])
        return estimator.set_params(**self.model)


def make_job(
    source: Any,
    read_options: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Job:
    """From a job file, a path to data or a Dataset. `settings` are `method`, `task` and the
    estimator's parameters; they and `read_options` override the file's."""
    if isinstance(source, Job):
        job = source
    elif isinstance(source, xr.Dataset):
        job = Job(dataset=source)
    elif not isinstance(source, str | os.PathLike):
        raise InputError(f"Expected a path or an xarray Dataset, not {type(source).__name__}.")
    elif os.fspath(source).endswith(".toml"):
        job = _from_file(Path(source))
    else:
        job = Job(path=_resolved(os.fspath(source), Path.cwd()))
    if job.dataset is not None and read_options:
        raise InputError("Options for reading apply to files, and the data is already a Dataset.")
    given = dict(settings or {})
    words = {key: given.pop(key) for key in _WORDS if key in given}
    job = replace(job, **words, data=job.data | dict(read_options or {}), model=job.model | given)
    if job.task not in TASKS:
        raise unknown_name("task", job.task, TASKS)
    _require_known(job.model, job.method, TASKS[1:] if job.task == "auto" else [job.task])
    return job


def _from_file(path: Path) -> Job:
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the job file {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}.") from None
    for key, value in content.items():
        if key not in _WORDS + _TABLES:
            raise _misplaced(key, path)
        if not isinstance(value, dict if key in _TABLES else str):
            kind = f"a table, [{key}]" if key in _TABLES else "text"
            raise InputError(f"In {path}, {key} must be {kind}.")
    data = content.get("data", {})
    if not isinstance(data.get("path"), str):
        raise InputError(f'{path} does not say where the data is. Add path = "..." under [data].')
    where = _resolved(data.pop("path"), path.absolute().parent)
    words = {key: content[key] for key in _WORDS if key in content}
    return Job(**words, path=where, data=data, model=content.get("model", {}))


def _misplaced(key: str, path: Path) -> InputError:
    if key in estimator_class(DEFAULT_METHOD, "classification")().get_params():
        return InputError(f"In {path}, {key} belongs under [model].")
    return unknown_name(f"key in {path}:", key, _WORDS + _TABLES)


def _resolved(path: str, base: Path) -> str:
    return path if "://" in path else os.path.normpath(base / Path(path).expanduser())


def _require_known(parameters: Mapping[str, Any], method: str, tasks: Any) -> None:
    known = {name for task in tasks for name in estimator_class(method, task)().get_params()}
    for name in parameters:
        if name not in known:
            raise unknown_name(f"parameter of {method}:", name, known | set(_WORDS))


def _task_of(labels: np.ndarray) -> str:
    if labels.ndim == 2 and labels.shape[1] > 1:
        return "regression"
    if labels.dtype.kind not in "iuf":
        return "classification"
    sizes = pd.Series(labels.ravel()).value_counts()
    if (sizes.index.to_numpy() % 1 != 0).any():
        return "regression"
    if len(sizes) > _MOST_PLAIN_CLASSES and (sizes == 1).mean() > 0.05:
        raise InputError(
            f"The labels are {len(sizes)} whole numbers, {(sizes == 1).sum()} of them seen once. "
            "Say whether they are classes or targets: --task classification, or --task regression."
        )
    return "classification"
