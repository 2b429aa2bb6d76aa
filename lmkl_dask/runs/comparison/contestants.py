"""Who takes part: the localized Gaussian process, its baselines, and the methods asked for."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.method import method_of
from lmkl_dask.runs.comparison.plain_models import LinearModel, PlainModel, Trees
from lmkl_dask.runs.comparison.pool import Pool
from lmkl_dask.runs.job import Job
from lmkl_dask.runs.methods import DEFAULT_METHOD, tuning_grid

_SHARED = ("kernels", "scaling", "memory_budget", "tile_size", "random_state", "store", "verbose")
"""Those of the Gaussian process that the classical methods take over."""

_GLOBAL = {"n_clusters": 1, "clustering": "kmeans", "soft_clusters": False, "rank": 1}
_GLOBAL |= {"reliability": False, "failure_rate": 0}
_AVERAGE = _GLOBAL | {"learn_weights": False, "joint_view": False}
_ALONE = _GLOBAL | {"joint_view": False}
_TREES, _TUNING_TREES = 300, 50


@dataclass(frozen=True)
class Contestant:
    """`view` is the only one that it sees."""

    name: str
    method: str
    task: str
    settings: dict[str, Any]
    baseline: bool = False
    view: str | None = None

    @property
    def classical(self) -> bool:
        return self.method != DEFAULT_METHOD

    def grid(self, labels: Array) -> dict[str, list[Any]]:
        """What is tuned on a training set with these labels: never a setting that was given."""
        spread = float(labels.std()) if self.task == "regression" else 1.0
        grid = tuning_grid(self.method, spread or 1.0)
        return {name: values for name, values in grid.items() if name not in self.settings}

    def estimator(self, **changes: Any) -> Any:
        # Fits that run side by side can share neither a store nor the terminal.
        settings = self.settings | changes | {"store": None, "verbose": False}
        return Job(self.method, model=settings).estimator(self.task)


@dataclass(frozen=True)
class PlainContestant:
    """A baseline that knows nothing of kernels. `quick` settings stand in while it is tuned."""

    name: str
    model: type[PlainModel]
    task: str
    settings: dict[str, Any]
    quick: dict[str, Any]


def plain_baselines(task: str) -> list[PlainContestant]:
    linear = "ridge regression" if task == "regression" else "logistic regression"
    return [
        PlainContestant(linear, LinearModel, task, {}, {}),
        PlainContestant(
            "extra trees", Trees, task, {"n_estimators": _TREES}, {"n_estimators": _TUNING_TREES}
        ),
    ]


def line_up(pool: Pool, job: Job, methods: Any, baselines: bool) -> list[Contestant]:
    """The localized Gaussian process comes first. Every setting is checked before any fit."""
    task, settings = job.task, job.model
    if isinstance(methods, str):
        methods = re.split(r",(?![^\[]*\])", methods)
    methods = [methods] if isinstance(methods, Mapping) else list(methods)
    if job.method != DEFAULT_METHOD:
        own = {key: value for key, value in settings.items() if key not in _SHARED}
        methods.insert(0, {"method": job.method, **own})
        settings = {key: value for key, value in settings.items() if key in _SHARED}
    found = [Contestant(DEFAULT_METHOD, DEFAULT_METHOD, task, settings)]
    found += _baselines(pool, task, settings) if baselines else []
    found += [_asked_for(task, settings, entry) for entry in methods]
    for one in found:
        method_of(one.estimator()).parameters()
    by_name: dict[str, Contestant] = {}
    for one in found:
        by_name.setdefault(one.name, one)
    return list(by_name.values())


def _baselines(pool: Pool, task: str, settings: dict[str, Any]) -> list[Contestant]:
    def baseline(name: str, changes: dict[str, Any], view: str | None = None) -> Contestant:
        return Contestant(name, DEFAULT_METHOD, task, settings | changes, True, view)

    views = list(pool.kernel_names)
    found = [baseline("global weights", _GLOBAL)]
    if pool.n_kernels > 1:
        found.append(baseline("plain average", _AVERAGE))
    for view in views if len(views) > 1 else []:
        own = {
            name: {view: value[view]} if view in value else None
            for name in ("kernels", "scaling")
            if isinstance(value := settings.get(name), Mapping) and value.keys() <= set(views)
        }
        found.append(baseline(f"{view} alone", _ALONE | own, view))
    return found


def _asked_for(task: str, settings: dict[str, Any], entry: Any) -> Contestant:
    own = dict(entry) if isinstance(entry, Mapping) else _parse(entry)
    method = own.pop("method", None)
    name = ":".join([str(method), *(f"{key}={value}" for key, value in own.items())])
    if method == DEFAULT_METHOD:
        return Contestant(name, method, task, settings | own)
    shared = {key: settings[key] for key in _SHARED if settings.get(key) is not None}
    return Contestant(name, method, task, {"missing": "mean"} | shared | own)


def _parse(entry: Any) -> dict[str, Any]:
    """From "mkl:solver=silp:C=10"."""
    if not isinstance(entry, str):
        raise InputError(f"A method is a name or a dict with the key 'method', not {entry!r}.")
    method, *parts = entry.strip().split(":")
    settings = {"method": method}
    for part in parts:
        key, equals, text = part.partition("=")
        if not equals:
            raise InputError(f"In {entry!r}, a setting must be KEY=VALUE, as in rvm:basis=best.")
        try:
            settings[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            settings[key] = text
    return settings
