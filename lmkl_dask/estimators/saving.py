"""A saved model: its arrays, then a manifest that says how they make up the estimator."""

import os
from copy import copy
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError
from lmkl_dask.storage.formats import open_store, replacing, require_replaceable, stamp, write_array
from lmkl_dask.storage.state import decode, encode


def save_model(estimator: Any, path: str | os.PathLike[str]) -> None:
    path = Path(path).absolute()
    require_replaceable(path, "model")
    plain = copy(estimator)
    for name, value in vars(estimator).items():
        if isinstance(value, os.PathLike):
            setattr(plain, name, os.fspath(value))
        elif isinstance(value, np.random.RandomState):
            setattr(plain, name, None)
    arrays: dict[str, Array] = {}

    def put(array: Array) -> str:
        name = f"array{len(arrays)}"
        arrays[name] = array
        return name

    state = encode(plain, put)
    with replacing(path) as draft:
        group = zarr.create_group(draft)
        for name, array in arrays.items():
            write_array(group, name, tuple(f"{name}_{axis}" for axis in range(array.ndim)), array)
        if hasattr(estimator, "_save_parts"):
            estimator._save_parts(draft)
        version = metadata.version("lmkl-dask")
        group.attrs.update({**stamp("model"), "lmkl_version": version, "estimator": state})
    if hasattr(estimator, "_find_parts"):
        estimator._find_parts(path)


def load_model(path: str | os.PathLike[str]) -> Any:
    path = Path(path).absolute()
    group = open_store(path, "model")

    def get(name: str) -> Array:
        try:
            array = zarr.open_array(group.store_path / name, mode="r")
            if array.size and array.nchunks_initialized < array.nchunks:
                raise ValueError("a chunk is lost")
            return np.asarray(array[...])
        except (ValueError, OSError) as error:
            raise InputError(f"The model {path} is damaged in {name}: {error}") from None

    estimator = decode(group.attrs["estimator"], get)
    # A parameter that is newer than the model takes its default.
    for name, default in vars(type(estimator)()).items():
        vars(estimator).setdefault(name, default)
    if hasattr(estimator, "_find_parts"):
        estimator._find_parts(path)
    return estimator
