"""Chooses the reader for a path."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.errors import InputError


@dataclass(frozen=True)
class ReadOptions:
    """Each field is a keyword of `read`, a key under [data] in a job file and a flag."""

    label: str | None = field(default=None, metadata={"help": "the array that holds the labels"})


def read(path: str | os.PathLike[str], **options: Any) -> xr.Dataset:
    """Read an `.npz` file, or open a Zarr store lazily."""
    settings, path = ReadOptions(**options), Path(path).absolute()
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir():
        return xr.open_zarr(path, consolidated=False)
    with np.load(path, allow_pickle=False) as archive:
        arrays = dict(archive)
    labels = arrays.pop(settings.label or "y", None)
    ids, groups = arrays.pop("sample", None), arrays.pop("group", None)
    return make_dataset(arrays, labels, ids=ids, groups=groups)
