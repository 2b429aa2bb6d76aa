"""Finds the model that a path stands for."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

from lmkl_dask.errors import InputError
from lmkl_dask.estimators.saving import load_model
from lmkl_dask.runs.folder import RunFolder
from lmkl_dask.storage.formats import open_store


def holds_model(path: str | os.PathLike[str]) -> bool:
    """Whether this is something for `load`, finished or not, and not data."""
    try:
        return RunFolder(path).exists() or bool(open_store(Path(path), "model").attrs)
    except InputError:
        return False


def load(path: str | os.PathLike[str]) -> Any:
    """The fitted estimator in a saved model or a run folder. Nothing is unpickled."""
    # A model names its classes, which are known once their rooms are imported.
    for room in ("estimators.localized", "mkl"):
        import_module(f"lmkl_dask.{room}")
    run = RunFolder(path)
    if not run.exists():
        return load_model(path)
    run.record()
    if not run.finished():
        raise InputError(f"The run {run.path} has no model yet. The same command continues it.")
    return load_model(run.model)
