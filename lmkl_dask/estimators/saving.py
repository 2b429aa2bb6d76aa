"""A saved model: its arrays, then a manifest that says how they make up the estimator.

A model is written beside the one that it replaces, under other names, so that one write of the
manifest exchanges them, on a disk and on object storage alike.
"""

import itertools
import os
from copy import copy
from importlib import metadata
from typing import Any

import numpy as np
import zarr
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError
from lmkl_dask.storage.files import children, flush_files, naming_faults, remove
from lmkl_dask.storage.formats import (
    MANIFEST,
    attributes_of,
    open_store,
    write_array,
    write_manifest,
    zarr_store,
)
from lmkl_dask.storage.leases import claimed
from lmkl_dask.storage.paths import Location, reaching, resolve_path
from lmkl_dask.storage.state import decode, encode


def is_saved(path: UPath) -> bool:
    return "estimator" in attributes_of(path, "model")


def save_model(estimator: Any, where: Location) -> None:
    path = resolve_path(where)
    with naming_faults(path), reaching(path), claimed(path):
        earlier = attributes_of(path, "model")
        taken = {child.name for child in children(path)} - {MANIFEST}
        names = (name for n in itertools.count() if (name := f"array{n}") not in taken)
        arrays: dict[str, Array] = {}

        def put(array: Array) -> str:
            arrays[name := next(names)] = array
            return name

        state = encode(_without_handles(estimator), put)
        if not earlier:
            write_manifest(path, "model", {})
        group = zarr.open_group(zarr_store(path), mode="r+", zarr_format=3)
        for name, array in arrays.items():
            write_array(group, name, tuple(f"{name}_{axis}" for axis in range(array.ndim)), array)
        parts = next(name for n in itertools.count() if (name := f"parts{n}") not in taken)
        if hasattr(estimator, "_save_parts"):
            estimator._save_parts(path / parts)
        flush_files([path / name for name in arrays])
        version = metadata.version("lmkl-dask")
        write_manifest(path, "model", {"lmkl_version": version, "estimator": state, "parts": parts})
        for name in taken:
            remove(path / name)
    if hasattr(estimator, "_find_parts"):
        estimator._find_parts(path / parts)


def _without_handles(estimator: Any) -> Any:
    plain = copy(estimator)
    for name, value in vars(estimator).items():
        if isinstance(value, os.PathLike | UPath):
            setattr(plain, name, str(value))
        elif isinstance(value, np.random.RandomState):
            setattr(plain, name, None)
    return plain


def load_model(where: Location) -> Any:
    path = resolve_path(where)
    group = open_store(path, "model")
    if "estimator" not in group.attrs:
        raise InputError(f"The model {path} was never finished. Save it again.")

    def get(name: str) -> Array:
        try:
            array = zarr.open_array(zarr_store(path / name, True), mode="r", zarr_format=3)
            values = np.asarray(array[...])
            # Afterwards, since the model may be deleted while it is read.
            if array.size and array.nchunks_initialized < array.nchunks:
                raise ValueError("a chunk is lost")
            return values
        except (ValueError, OSError) as error:
            raise InputError(f"The model {path} is damaged in {name}: {error}") from None

    estimator = decode(group.attrs["estimator"], get)
    # A parameter that is newer than the model takes its default.
    for name, default in vars(type(estimator)()).items():
        vars(estimator).setdefault(name, default)
    if hasattr(estimator, "_find_parts"):
        estimator._find_parts(path / str(group.attrs["parts"]))
    return estimator
