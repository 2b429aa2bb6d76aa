"""Saves and loads a model: a Zarr group of arrays, and a manifest with all other fields.

A model is written beside the one that it replaces, in another group, so that one write of the
manifest exchanges them, on a disk and on object storage alike.
"""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from importlib import metadata
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import zarr
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.errors import DamageError, InputError
from lmkl_dask.estimators.format1 import read_estimator
from lmkl_dask.execution.base import active_client
from lmkl_dask.storage import stored_rows
from lmkl_dask.storage.faults import require_no_fault
from lmkl_dask.storage.files import (
    children,
    copy_tree,
    flush_files,
    naming_faults,
    remove,
    write_json,
)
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
from lmkl_dask.storage.schema import Encoder, decode
from lmkl_dask.storage.stored_rows import StoredRows


def is_saved(path: UPath) -> bool:
    return "estimator" in attributes_of(path, "model")


def save_model(estimator: Any, where: Location) -> None:
    path = resolve_path(where)
    with naming_faults(path), reaching(path), claimed(path):
        earlier = attributes_of(path, "model")
        taken = {child.name for child in children(path)} - {MANIFEST}
        contents = next(name for n in itertools.count() if (name := f"arrays{n}") not in taken)
        groups: dict[PurePosixPath, list[Any]] = defaultdict(list)

        def put(array: Array, name: str, dims: tuple[str, ...]) -> str:
            place = PurePosixPath(name)
            groups[place.parent].append((place.name, dims, array))
            return name

        fields = Encoder(put).encode(_without_handles(estimator), contents)
        if not earlier:
            write_manifest(path, "model", {})
        for group in sorted({above for one in groups for above in [one, *one.parents[:-1]]}):
            write_json(path / str(group) / MANIFEST, {"zarr_format": 3, "node_type": "group"})
            opened = zarr.open_group(zarr_store(path / str(group)), mode="r+", zarr_format=3)
            for array in groups.get(group, []):
                write_array(opened, *array)
        flush_files([path / contents])
        factor, posterior = f"{contents}/factor", _posterior(estimator)
        if posterior and posterior.factor_path and resolve_path(posterior.factor_path).exists():
            copy_tree(resolve_path(posterior.factor_path), path / factor)
        version = metadata.version("lmkl-dask")
        manifest = {"lmkl_version": version, "arrays": contents, "estimator": fields}
        write_manifest(path, "model", manifest)
        for group, arrays in groups.items():
            for name, _, rows in arrays:
                if isinstance(rows, StoredRows) and rows.read:  # its store may be the one replaced
                    at = f"{group}/{name}"
                    rows.array = zarr.open_array(zarr_store(path / at, True), mode="r")
                    rows.read = partial(_read_later, path, at, attributes_of(path, "model"))
        for name in taken:
            remove(path / name)
    _find_factor(estimator, path / factor)


def _posterior(estimator: Any) -> Any:
    return estimator.model_.posterior if hasattr(estimator, "model_") else None


def _find_factor(estimator: Any, path: UPath) -> None:
    if posterior := _posterior(estimator):
        posterior.factor_path = str(path) if path.exists() else None


def _without_handles(estimator: Any) -> Any:
    plain = copy(estimator)
    for name, value in vars(estimator).items():
        if isinstance(value, os.PathLike | UPath):
            setattr(plain, name, str(value))
        elif isinstance(value, np.random.RandomState):
            setattr(plain, name, None)
    return plain


@contextmanager
def _naming_damage(path: UPath, name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, OSError) as error:
        require_no_fault(error, path)
        raise DamageError(f"The model {path} is damaged in {name}: {error}") from None


def _read(path: UPath, name: str, array: zarr.Array, rows: Any) -> Array:
    with _naming_damage(path, name):
        values = np.asarray(array[rows])
        # Afterwards, since the model may be deleted while it is read.
        if array.size and array.nchunks_initialized < array.nchunks:
            raise ValueError("a chunk is lost")
        return values


def _read_later(path: UPath, name: str, manifest: Any, array: zarr.Array, rows: Any) -> Array:
    if attributes_of(path, "model") != manifest:
        raise InputError(
            f"The model {path} was replaced or removed since it was loaded. Load it again."
        )
    return _read(path, name, array, rows)


def load_model(where: Location) -> Any:
    path = resolve_path(where)
    group = open_store(path, "model")
    if "estimator" not in group.attrs:
        raise DamageError(f"The model {path} was never finished. Save it again.")

    def get(name: str) -> Any:
        with _naming_damage(path, name):
            array = zarr.open_array(zarr_store(path / name, True), mode="r", zarr_format=3)
        # With threads, the driver is the worker and needs all rows anyway.
        by_sample = array.ndim == 2 and re.search("/posterior/(features|coefficients)", name)
        if (
            by_sample
            and group.attrs["lmkl_format"] != 1
            and active_client()
            and array.nbytes >= stored_rows.LARGE
        ):
            return StoredRows(array, partial(_read_later, path, name, attributes_of(path, "model")))
        return _read(path, name, array, ...)

    if group.attrs["lmkl_format"] == 1:
        estimator, factor = read_estimator(group.attrs["estimator"], get), group.attrs["parts"]
    else:
        estimator, factor = decode(group.attrs["estimator"], get), f"{group.attrs['arrays']}/factor"
    _find_factor(estimator, path / str(factor))
    if estimator.verbose is True:  # that was meant for training
        estimator.verbose = False
    if hasattr(estimator, "device"):  # this machine may have no GPU
        estimator.device = "cpu"
    return estimator
