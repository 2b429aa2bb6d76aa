"""The check, before any command runs, that its `--out` destroys none of its inputs."""

import argparse
from collections.abc import Iterator

from lmkl_dask.runs.folder import RunFolder
from lmkl_dask.runs.job import make_job
from lmkl_dask.runs.retraining.versions import RetrainingFolder
from lmkl_dask.runs.review import training_path
from lmkl_dask.storage.outputs import require_apart
from lmkl_dask.storage.paths import Location, resolve_path

_INPUTS = ("path", "folder", "data", "conformalize", "comparison", "test", "splits")
"""The arguments that name data, in any command."""


def require_inputs_kept(args: argparse.Namespace) -> None:
    """A job's folder may hold its inputs: a job deletes only what it made there."""
    out = getattr(args, "out", None)
    if out and not (getattr(args, "takes_job", False) and _is_job_folder(out)):
        require_apart(out, _inputs(args))


def _is_job_folder(path: Location) -> bool:
    return RunFolder(path).exists() or RetrainingFolder(path).exists()


def _inputs(args: argparse.Namespace) -> Iterator[Location]:
    for name in _INPUTS:
        if isinstance(path := getattr(args, name, None), str):
            yield path
    if getattr(args, "takes_job", False):
        yield str(make_job(args.path).path)
    if model := getattr(args, "model", None):
        yield from _model_inputs(model)


def _model_inputs(model: str) -> Iterator[Location]:
    """Results may be kept in a job's folder, beside its stores and versions."""
    if not _is_job_folder(model):
        yield model
        return
    folder = resolve_path(model)
    yield from (folder / name for name in ("model.zarr", "features.zarr", "gram.zarr", "versions"))
    if data := training_path(model):
        yield data
