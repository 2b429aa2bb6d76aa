"""Every store says what it is and which format it has."""

import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError

FORMATS = {"dataset": 1, "factor": 1, "gram": 1, "model": 1, "run": 1}


def stamp(kind: str) -> dict[str, Any]:
    """The attributes that mark a store as ours."""
    return {"lmkl_kind": kind, "lmkl_format": FORMATS[kind]}


def require_format(attributes: Mapping[str, Any], kind: str, path: Path) -> None:
    if attributes.get("lmkl_kind") != kind:
        raise InputError(f"{path} is not a finished lmkl {kind} store.")
    if attributes["lmkl_format"] > FORMATS[kind]:
        raise InputError(
            f"{path} has {kind} format {attributes['lmkl_format']}, and this version reads up to "
            f"{FORMATS[kind]}. Upgrade lmkl-dask."
        )


def open_store(path: Path, kind: str) -> zarr.Group:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    try:
        group = zarr.open_group(path, mode="r")
    except (ValueError, OSError) as error:
        raise InputError(f"{path} is not an lmkl {kind} store, or is damaged: {error}") from None
    require_format(group.attrs, kind, path)
    return group


def require_replaceable(path: Path, kind: str) -> None:
    """Only nothing, an empty folder or a store of the same kind may be written over."""
    if path.exists() and (path.is_file() or any(path.iterdir())):
        try:
            open_store(path, kind)
        except InputError as error:
            raise InputError(f"{error} It is left as it is; choose another path.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Write a file or folder beside `path`, and move it there only once it is whole."""
    path = path.absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft, old = (path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}") for _ in range(2))
    try:
        yield draft
        if path.is_dir() and draft.is_dir():
            path.rename(old)
        draft.replace(path)
        _remove(old)
    finally:
        _remove(draft)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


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
    array[...] = values.astype(np.dtypes.StringDType()) if text else values
