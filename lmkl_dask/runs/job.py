"""A job: which method learns from which data, with which settings. Its file is TOML."""

import os
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.data.labels import labelled_and_pool, without_unlabelled
from lmkl_dask.data.reading import reading_lines, reading_of, warn
from lmkl_dask.data.tags import are_tags, has_columns, look_like_tags, tag_matrix
from lmkl_dask.errors import InputError, unknown_name
from lmkl_dask.estimators.method import method_of
from lmkl_dask.execution.connect import PLACES, TLS_KEYS, check_cluster
from lmkl_dask.execution.progress import Progress
from lmkl_dask.gp.plan import EXPERT_SAMPLES
from lmkl_dask.runs.methods import DEFAULT_METHOD, estimator_class
from lmkl_dask.runs.sources import training_data, with_coordinates
from lmkl_dask.storage.paths import Location, is_local, is_location, resolve_path

TASKS = ("auto", "classification", "regression", "multilabel")
_GUESSED = ("classification", "regression")
_WORDS = ("method", "task")
_TABLES = ("data", "model", "cluster", "retrain", "plan")
"""A run's job.toml records its [plan]; a new run makes its own."""
_KEYS = (*_WORDS, "out", *_TABLES)
_MOST_PLAIN_CLASSES = 20


class TrainingData(NamedTuple):
    """The `pool` has the unlabelled samples if they can teach the model. `ids` names all."""

    labelled: xr.Dataset
    pool: xr.Dataset | None
    ids: Array


@dataclass(frozen=True)
class Job:
    """`path` is absolute or a URL. Without one, the data is `dataset`, given in Python.

    `retrain` is None without that table, and `out` is the folder to use unless another is given.
    """

    method: str = DEFAULT_METHOD
    task: str = "auto"
    path: str | None = None
    data: dict[str, Any] = field(default_factory=dict)
    model: dict[str, Any] = field(default_factory=dict)
    dataset: xr.Dataset | None = field(default=None, compare=False)
    cluster: dict[str, Any] = field(default_factory=dict)
    retrain: dict[str, Any] | None = None
    out: str | None = None
    is_command: bool = field(default=False, compare=False)

    def folder(self, given: Location | None) -> Location:
        if not (found := given or self.out):
            raise InputError("Say where the job is to be kept: give --out.")
        return found

    def placed(self, options: Mapping[str, Any]) -> "Job":
        """With keys of [cluster] that override the file's. A new place replaces the old."""
        given = {name: value for name, value in options.items() if value is not None}
        old = ("workers", *PLACES) if given.keys() & {"workers", *PLACES} else ()
        cluster = {name: value for name, value in self.cluster.items() if name not in old} | given
        check_cluster(cluster)
        return replace(self, cluster=cluster)

    def read(self, work_folder: str | None = None) -> xr.Dataset:
        """The samples that have a label."""
        return without_unlabelled(self._read_all(work_folder))

    def read_with_pool(self, work_folder: str | None = None) -> TrainingData:
        """A pool that cannot teach is left out, so that its growth is no change of the job."""
        dataset = self._read_all(work_folder)
        is_default = self.method == DEFAULT_METHOD
        takes_pool = is_default and method_of(self.estimator("classification")).takes_pool
        labelled, pool = labelled_and_pool(dataset, takes_pool)
        if pool is not None and not self._gains_from_pool(labelled):
            warn(
                f"The {pool.sizes['sample']:,} unlabelled samples are not used: they help only "
                f"with classes or tags, and up to {EXPERT_SAMPLES:,} labels."
            )
            pool = None
        return TrainingData(labelled, pool, dataset["sample"].to_numpy())

    def _gains_from_pool(self, labelled: xr.Dataset) -> bool:
        has_few_labels = labelled.sizes["sample"] <= EXPERT_SAMPLES
        return has_few_labels and self.task_for(labelled) != "regression"

    def _read_all(self, work_folder: str | None) -> xr.Dataset:
        if (dataset := self.dataset) is None:
            assert self.path is not None
            tags = None if self.task == "auto" else self.task == "multilabel"
            dataset = training_data(self.path, self.data, work_folder, tags)
        return with_coordinates(dataset)

    def tell(self, dataset: xr.Dataset) -> None:
        """Say in the log what was taken as label, ids, groups and views."""
        progress = Progress(self.is_command or self.model.get("verbose") is True)
        for line in reading_lines(reading_of(dataset)):
            progress.say(line)
        labels = dataset["label"].to_numpy() if "label" in dataset.variables else np.zeros(0)
        if self.task == "auto" and look_like_tags(labels) and not are_tags(labels):
            progress.say(
                f"The {labels.shape[1]} label columns are taken as regression targets. If they are "
                "tags, --task multilabel gives a probability for each."
            )

    def task_for(self, dataset: xr.Dataset) -> str:
        if "label" not in dataset.variables:
            raise InputError("The data has no labels. Name them with label (--label).")
        labels = dataset["label"].transpose("sample", ...).to_numpy()
        if self.task == "multilabel":
            tags = dataset["target"].to_numpy() if has_columns(labels) else None
            has_one_each = (tag_matrix(labels, tags).sum(axis=1) == 1).all()
            if has_one_each and tags is not None and tags.tolist() == ["0", "1"]:
                raise InputError(
                    "One column of 0 and 1 is two classes: leave out --task. Tags need two or more "
                    "label columns, or one that lists them."
                )
        if self.task == "classification" and has_columns(labels):
            raise InputError(
                f"Classes are one label column, but there are {labels.shape[1]}. Choose one with "
                "--label. For tags use --task multilabel, and for targets --task regression."
            )
        return _task_of(labels) if self.task == "auto" else self.task

    def estimator(self, task: str) -> Any:
        """Unfitted. A job without a seed has the seed 0."""
        estimator = estimator_class(self.method, task)(random_state=0)
        _require_known(self.model, self.method, [task])
        return estimator.set_params(**self.model)


def make_job(
    source: Any,
    read_options: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    retrain_keys: Collection[str] = (),
) -> Job:
    """From a job file, a path to data or a Dataset. `settings` are `method`, `task`, any
    `retrain_keys` and the estimator's parameters; they and `read_options` override the file's."""
    if isinstance(source, Job):
        job = source
    elif isinstance(source, xr.Dataset):
        job = Job(dataset=source)
    elif not is_location(source):
        raise InputError(f"Expected a path or an xarray Dataset, not {type(source).__name__}.")
    elif str(source).endswith(".toml"):
        job = _from_file(resolve_path(source))
    else:
        job = Job(path=_resolved(str(resolve_path(source)), UPath.cwd()))
    if job.dataset is not None and read_options:
        raise InputError("Options for reading apply to files, and the data is already a Dataset.")
    given = dict(settings or {})
    words = {key: given.pop(key) for key in _WORDS if key in given}
    if policy := {key: given.pop(key) for key in retrain_keys if key in given}:
        if is_location(policy.get("test")):
            policy["test"] = str(resolve_path(policy["test"]))
        job = replace(job, retrain=(job.retrain or {}) | policy)
    job = replace(job, **words, data=job.data | dict(read_options or {}), model=job.model | given)
    if job.task not in TASKS:
        raise unknown_name("task", job.task, TASKS)
    _require_known(job.model, job.method, _GUESSED if job.task == "auto" else [job.task])
    return job


def _from_file(path: UPath) -> Job:
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the job file {path}: {error.strerror or error}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}.") from None
    for key, value in content.items():
        if key not in _KEYS:
            raise _misplaced(key, path)
        if not isinstance(value, dict if key in _TABLES else str):
            kind = f"a table, [{key}]" if key in _TABLES else "text"
            raise InputError(f"In {path}, {key} must be {kind}.")
    data = content.get("data", {})
    if not isinstance(data.get("path"), str):
        raise InputError(f'{path} does not say where the data is. Add path = "..." under [data].')
    where = _resolved(data.pop("path"), path.parent)
    words = {key: content[key] for key in _WORDS if key in content}
    cluster = content.get("cluster", {})
    check_cluster(cluster)
    cluster |= {name: _resolved(cluster[name], path.parent) for name in cluster.keys() & TLS_KEYS}
    out = _resolved(content.get("out", f"{path.stem}.run"), path.parent)
    if isinstance(test := content.get("retrain", {}).get("test"), str):
        content["retrain"]["test"] = _resolved(test, path.parent)
    tables = {"model": content.get("model", {}), "retrain": content.get("retrain")}
    return Job(**words, path=where, data=data, cluster=cluster, out=out, **tables)


def _misplaced(key: str, path: UPath) -> InputError:
    if key in estimator_class(DEFAULT_METHOD, "classification")().get_params():
        return InputError(f"In {path}, {key} belongs under [model].")
    return unknown_name(f"key in {path}:", key, _KEYS)


def _resolved(path: str, base: UPath) -> str:
    if "://" in path:
        return path
    if is_local(base) or Path(path).is_absolute():
        return os.path.normpath(Path(base.path) / Path(path).expanduser())
    return str((base / path).resolve())


def _require_known(parameters: Mapping[str, Any], method: str, tasks: Any) -> None:
    known = {name for task in tasks for name in estimator_class(method, task)().get_params()}
    for name in parameters:
        if name not in known:
            raise unknown_name(f"parameter of {method}:", name, known | set(_WORDS))


def _task_of(labels: np.ndarray) -> str:
    if has_columns(labels):
        return "multilabel" if are_tags(labels) else "regression"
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
