"""Saves and loads a model: a manifest with all its fields, and a Zarr group of their arrays.

A model is written beside the one that it replaces, in another group, so that one write of the
manifest exchanges them, on a disk and on object storage alike.
"""

import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from functools import partial
from importlib import metadata
from io import BytesIO
from pathlib import PurePosixPath
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
import zarr
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.errors import DamageError, InputError
from lmkl_dask.execution.base import active_client
from lmkl_dask.migrations import format1, format2
from lmkl_dask.storage import stored_rows
from lmkl_dask.storage.faults import require_no_fault
from lmkl_dask.storage.files import (
    children,
    copy_tree,
    flush_files,
    naming_faults,
    remove,
    write_json,
    writing,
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

_ARCHIVE = "small.npz"
_SMALL = 2**24
"""Arrays of fewer bytes share one archive, since a Zarr array costs milliseconds at any size."""
_DAMAGE = (ValueError, TypeError, KeyError, OSError, EOFError, NotImplementedError, BadZipFile)

Manifest = Mapping[str, Any]


def is_saved(path: UPath) -> bool:
    return "estimator" in attributes_of(path, "model")


def save_model(estimator: Any, where: Location) -> None:
    path = resolve_path(where)
    with naming_faults(path), reaching(path), claimed(path):
        earlier = attributes_of(path, "model")
        taken = {child.name for child in children(path)} - {MANIFEST}
        # Never an earlier name, or a slow reader could mix the arrays of two models.
        contents = f"arrays-{uuid.uuid4().hex[:12]}"
        small: dict[str, Array] = {}
        large: dict[str, tuple[tuple[str, ...], Any]] = {}

        def put(array: Array, name: str, dims: tuple[str, ...]) -> str:
            if _has_own_array(name, array):
                large[name] = (dims, array)
            else:
                small[name.removeprefix(f"{contents}/")] = array
            return name

        fields = Encoder(put).encode(_without_handles(estimator), contents)
        if not earlier:
            write_manifest(path, "model", {})
        _write_groups(path, [f"{contents}/{_ARCHIVE}", *large])
        with writing(path / contents / _ARCHIVE) as draft, draft.open("wb") as file:
            np.savez(file, allow_pickle=False, **small)
        for name, (dims, array) in large.items():
            group = zarr.open_group(zarr_store((path / name).parent), mode="r+", zarr_format=3)
            write_array(group, PurePosixPath(name).name, dims, array)
        flush_files([path / contents])
        factor = f"{contents}/factor"
        posterior = _posterior(estimator)
        if posterior and posterior.factor_path and resolve_path(posterior.factor_path).exists():
            copy_tree(resolve_path(posterior.factor_path), path / factor)
        version = metadata.version("lmkl-dask")
        manifest = {"lmkl_version": version, "arrays": contents, "estimator": fields}
        write_manifest(path, "model", manifest)
        for name, (_, rows) in large.items():
            if isinstance(rows, StoredRows) and rows.read:  # its store may be the one replaced
                rows.array = zarr.open_array(zarr_store(path / name, True), mode="r")
                rows.read = partial(_read_later, path, name, attributes_of(path, "model"))
        for name in taken:
            remove(path / name)
    _find_factor(estimator, path / factor)


def _has_own_array(name: str, array: Array | StoredRows) -> bool:
    """The coefficients always have one, so that xarray opens them."""
    if isinstance(array, StoredRows) or re.search("/(posterior|expansion)/coefficients$", name):
        return True
    return array.nbytes >= _SMALL


def _write_groups(path: UPath, names: list[str]) -> None:
    """Make a Zarr group of each folder above these names."""
    for group in sorted({above for name in names for above in PurePosixPath(name).parents[:-1]}):
        write_json(path / str(group) / MANIFEST, {"zarr_format": 3, "node_type": "group"})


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


def load_model(where: Location) -> Any:
    """A model that is replaced while it is read is read again."""
    path = resolve_path(where)
    while True:
        manifest = _manifest(path)
        try:
            return _load(path, manifest)
        except DamageError:
            if _manifest(path) == manifest:
                raise


def _manifest(path: UPath) -> Manifest:
    manifest = open_store(path, "model").attrs.asdict()
    if "estimator" not in manifest:
        raise DamageError(f"The model {path} is not finished. Wait for its save, or save it again.")
    return manifest


def _load(path: UPath, manifest: Manifest) -> Any:
    small = _read_archive(path, manifest["arrays"]) if manifest["lmkl_format"] >= 3 else {}

    def get(name: str) -> Any:
        return small[name] if name in small else _read_array(path, name, manifest)

    read = {1: format1.read_estimator, 2: format2.read_estimator}.get(
        manifest["lmkl_format"], decode
    )
    estimator = read(manifest["estimator"], get)
    factor = manifest["parts"] if manifest["lmkl_format"] == 1 else f"{manifest['arrays']}/factor"
    _find_factor(estimator, path / str(factor))
    if estimator.verbose is True:  # that was meant for training
        estimator.verbose = False
    if hasattr(estimator, "device"):  # this machine may have no GPU
        estimator.device = "cpu"
    return estimator


@contextmanager
def _naming_damage(path: UPath, name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        require_no_fault(error, path)
        raise DamageError(f"The model {path} is damaged in {name}: {error}") from None


def _read_archive(path: UPath, contents: str) -> dict[str, Array]:
    name = f"{contents}/{_ARCHIVE}"
    with _naming_damage(path, name), (path / name).open("rb") as file, ZipFile(file) as archive:
        # Each member is read whole, which checks its checksum before NumPy trusts its header.
        return {
            f"{contents}/{member.removesuffix('.npy')}": np.load(BytesIO(archive.read(member)))
            for member in archive.namelist()
        }


def _read_array(path: UPath, name: str, manifest: Manifest) -> Array | StoredRows:
    with _naming_damage(path, name):
        array = zarr.open_array(zarr_store(path / name, True), mode="r", zarr_format=3)
    by_sample = array.ndim == 2 and re.search("/posterior/(features|coefficients)", name)
    # With threads, the driver is the worker and needs all rows anyway.
    is_large = by_sample and active_client() and array.nbytes >= stored_rows.LARGE
    if is_large and manifest["lmkl_format"] != 1:
        return StoredRows(array, partial(_read_later, path, name, manifest))
    return _read(path, name, array, ...)


def _read(path: UPath, name: str, array: zarr.Array, rows: Any) -> Array:
    with _naming_damage(path, name):
        values = np.asarray(array[rows])
        # Afterwards, since the model may be deleted while it is read.
        if array.size and array.nchunks_initialized < array.nchunks:
            raise ValueError("a chunk is lost")
        return values


def _read_later(path: UPath, name: str, manifest: Manifest, array: zarr.Array, rows: Any) -> Array:
    if attributes_of(path, "model") != manifest:
        raise InputError(
            f"The model {path} was replaced or removed since it was loaded. Load it again."
        )
    return _read(path, name, array, rows)
