"""Every store says what it is and which format it has."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import zarr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from upath import UPath
from zarr.codecs import Crc32cCodec
from zarr.storage import FsspecStore, LocalStore

from lmkl_dask.arrays import Array, spans
from lmkl_dask.errors import DamageError, InputError
from lmkl_dask.storage.faults import require_no_fault
from lmkl_dask.storage.files import children, is_vacant, read_json, remove, write_json
from lmkl_dask.storage.paths import Location, existing, is_local

FORMATS = {
    "checkpoint": 1,
    "dataset": 2,
    "factor": 1,
    "gram": 1,
    "lease": 1,
    "model": 3,
    "prediction": 1,
    "retraining": 1,
    "run": 1,
    "status": 1,
}
MANIFEST = "zarr.json"


def stamp(kind: str) -> dict[str, Any]:
    """The attributes that mark a store as ours."""
    return {"lmkl_kind": kind, "lmkl_format": FORMATS[kind]}


def require_format(attributes: Mapping[str, Any], kind: str, path: Location) -> None:
    if not isinstance(attributes, Mapping) or attributes.get("lmkl_kind") != kind:
        raise DamageError(f"{path} is not a finished lmkl {kind} store.")
    if attributes["lmkl_format"] > FORMATS[kind]:
        raise InputError(
            f"{path} has {kind} format {attributes['lmkl_format']}, and this version reads up to "
            f"{FORMATS[kind]}. Upgrade lmkl-dask."
        )


def zarr_store(path: UPath, read_only: bool = False) -> Any:
    if is_local(path):
        return LocalStore(path.path, read_only=read_only)
    # Zarr's own connection would retry nothing, and expand wildcards when it deletes.
    shared = AsyncFileSystemWrapper(path.fs, asynchronous=True)
    return FsspecStore(shared, read_only=read_only, path=path.path)


def open_store(where: Location, kind: str) -> zarr.Group:
    path = existing(where)
    try:
        group = zarr.open_group(zarr_store(path, read_only=True), mode="r", zarr_format=3)
    except (ValueError, TypeError, OSError) as error:
        require_no_fault(error, path)
        raise DamageError(f"{path} is not an lmkl {kind} store, or is damaged: {error}") from None
    require_format(group.attrs, kind, path)
    return group


def attributes_of(path: UPath, kind: str) -> dict[str, Any]:
    """Of a store that may be written over; empty where there is nothing. Else it is refused."""
    try:
        manifest = read_json(path / MANIFEST)
        if manifest is None and is_vacant(path):
            return {}
        attributes = (manifest or {}).get("attributes", {})
        require_format(attributes, kind, path)
    except InputError as error:
        raise InputError(f"{error} It is left as it is; remove it, or use another path.") from None
    return attributes


def write_manifest(path: UPath, kind: str, attributes: Mapping[str, Any]) -> None:
    """One atomic write, which makes `path` a Zarr group."""
    group = {"zarr_format": 3, "node_type": "group", "attributes": {**stamp(kind), **attributes}}
    write_json(path / MANIFEST, group, durable=True)


@contextmanager
def rebuilding(path: UPath, kind: str, attributes: Mapping[str, Any]) -> Iterator[zarr.Group]:
    """An emptied store, which gets its attributes last. Killed half-way, it is still known as
    ours, and as unfinished."""
    attributes_of(path, kind)
    write_manifest(path, kind, {})
    for child in children(path):
        if child.name != MANIFEST:
            remove(child)
    yield zarr.open_group(zarr_store(path), mode="r+", zarr_format=3)
    write_manifest(path, kind, attributes)


def create_array(group: zarr.Group, name: str, dims: tuple[str, ...], **layout: Any) -> zarr.Array:
    """Checksummed, not compressed (dense floats hardly compress), and no chunk is left out."""
    return group.create_array(
        name,
        dimension_names=dims,
        compressors=Crc32cCodec(),
        config={"write_empty_chunks": True},
        **layout,
    )


def write_array(group: zarr.Group, name: str, dims: tuple[str, ...], values: Array) -> None:
    """Text is written with variable length, since fixed widths cut longer names."""
    text = values.dtype.kind in "OUT"
    rows = max(2**25 // max(values[:1].nbytes, 1), 1)
    chunks = tuple(max(n, 1) for n in (min(rows, len(values)), *values.shape[1:]))
    dtype = str if text else values.dtype
    array = create_array(group, name, dims, shape=values.shape, chunks=chunks, dtype=dtype)
    for span in spans(len(values), rows):
        array[span] = values[span].astype(np.dtypes.StringDType()) if text else values[span]
