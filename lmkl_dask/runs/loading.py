"""Finds the model that a path stands for."""

from importlib import import_module
from typing import Any

from lmkl_dask.errors import InputError
from lmkl_dask.estimators.saving import load_model
from lmkl_dask.runs.folder import RunFolder
from lmkl_dask.runs.retraining.versions import RetrainingFolder
from lmkl_dask.storage.formats import open_store
from lmkl_dask.storage.paths import Location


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
    if (folder := RetrainingFolder(path)).exists():
        return _load_current(folder)
    run = RunFolder(path)
    if not run.exists():
        return load_model(path)
    run.record()
    if not run.finished():
        raise InputError(f"The run {run.path} has no model yet. The same command continues it.")
    return load_model(run.model)


def _load_current(folder: RetrainingFolder) -> Any:
    while True:
        run = folder.current_run()
        try:
            return load_model(run.model)
        except InputError:
            # It may have been replaced and pruned while it was read.
            if folder.current_run().path == run.path:
                raise
