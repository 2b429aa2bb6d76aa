"""Finds the model that a path stands for."""

import warnings
from importlib import import_module
from typing import Any, NamedTuple

from upath import UPath

from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.estimators.saving import load_model
from lmkl_dask.runs.folder import RunFolder
from lmkl_dask.runs.retraining.versions import RetrainingFolder, Version, removal_notice
from lmkl_dask.storage.formats import open_store
from lmkl_dask.storage.paths import Location
from lmkl_dask.storage.schema import digest


class Identity(NamedTuple):
    """`fingerprint` tells a saved model from any other. `version` is in its retraining folder."""

    fingerprint: str
    version: int | None


def holds_model(path: Location) -> bool:
    """Whether this is something for `load`, finished or not, and not data."""
    try:
        in_folder = RunFolder(path).exists() or RetrainingFolder(path).exists()
        return in_folder or bool(open_store(path, "model").attrs)
    except InputError:
        return False


def know_all_classes() -> None:
    """A model names its classes, which are known once their rooms are imported."""
    for room in ("estimators.localized", "mkl"):
        import_module(f"lmkl_dask.{room}")


def load(path: Location) -> Any:
    """The fitted estimator in a saved model or a run, or the current one of a retraining folder.

    Nothing is unpickled.
    """
    know_all_classes()
    while True:
        store, version = _located(path)
        try:
            model = load_model(store)
        except InputError:
            # It may have been replaced and pruned while it was read.
            if _located(path)[0] == store:
                raise
        else:
            if version and (notice := removal_notice(version)):
                warnings.warn(notice, DataWarning, stacklevel=2)
            return model


def load_identified(path: Location) -> tuple[Any, Identity]:
    while True:
        identity = _identity(path)
        model = load(path)
        if _identity(path) == identity:
            return model, identity


def _identity(path: Location) -> Identity:
    store, version = _located(path)
    manifest = open_store(store, "model").attrs.asdict()
    return Identity(digest(manifest)[:16], version["version"] if version else None)


def _located(path: Location) -> tuple[UPath, Version | None]:
    if (folder := RetrainingFolder(path)).exists():
        version = folder.served()
        return folder.run(version["version"]).model, version
    run = RunFolder(path)
    if not run.exists():
        return run.path, None
    run.record()
    if not run.finished():
        raise InputError(f"The run {run.path} has no model yet. The same command continues it.")
    return run.model, None
