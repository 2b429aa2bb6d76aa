"""The one door for a path given to a command."""

from typing import Any

import xarray as xr

from lmkl_dask.data.readers import read, read_like


def training_data(path: str, options: dict[str, Any], work_folder: str | None) -> xr.Dataset:
    """`options` is the job's [data] table without `path`."""
    return read(path, **options)


def prediction_data(
    path: str, model: Any, recorded: dict[str, Any], overrides: dict[str, Any]
) -> xr.Dataset:
    """New data, read as the model's training data was."""
    return read_like(path, recorded, model.layout_.widths, **overrides)
