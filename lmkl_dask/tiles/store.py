"""Lower tiles in Zarr. A tile counts only once it is recorded as complete and reads back whole."""

import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.errors import BusyError
from lmkl_dask.storage.files import copy_file, remove
from lmkl_dask.storage.formats import create_array, zarr_store
from lmkl_dask.tiles.layout import lower_pairs

_DAMAGE = (ValueError, KeyError, FileNotFoundError)
"""What Zarr raises for a failed checksum, and for metadata that is cut or lost."""


def create_tiles(
    group: zarr.Group,
    name: str,
    dims: tuple[str, ...],
    shape: tuple[int, ...],
    size: int,
    **kw: Any,
) -> None:
    """The last two axes are tiled. One task writes a tile, and no two tiles share a chunk."""
    size = min(size, shape[-1])
    chunks = (*[1] * (len(shape) - 2), size, size)
    kw["attributes"] = {"token": uuid.uuid4().hex}
    create_array(group, name, dims, shape=shape, chunks=chunks, fill_value=np.nan, **kw)
    side = -(-shape[-1] // size)
    layout: dict[str, Any] = {"shape": (side, side), "chunks": (1, 1), "dtype": bool}
    create_array(group, f"{name}_complete", ("tile_row", "tile_column"), **layout)


@dataclass(frozen=True)
class TileStore:
    """A handle that tasks can take. `token` ties it to the array that was there when it was made,
    since a task of a killed job may outlive that array."""

    path: UPath
    name: str
    token: str

    @classmethod
    def at(cls, path: UPath, name: str) -> "TileStore | None":
        """None unless its arrays can be opened."""
        try:
            _open(path, f"{name}_complete")
            return cls(path, name, str(_open(path, name).attrs["token"]))
        except _DAMAGE:
            return None

    def complete(self) -> set[tuple[int, int]]:
        flags = self._flags()
        try:
            return {(int(i), int(j)) for i, j in np.argwhere(np.asarray(flags[...]))}
        except _DAMAGE:
            return {at for at in lower_pairs(flags.shape[0]) if _is_set(flags, *at)}

    def read(self, i: int, j: int) -> Array | None:
        """None unless the tile is whole. Zarr reads a lost chunk as the fill value, NaN."""
        try:
            array = _open(self.path, self.name)
            if array.attrs["token"] != self.token or not _is_set(self._flags(), i, j):
                return None
            tile = np.asarray(array[_region(array, i, j)])
        except _DAMAGE:
            return None
        return None if np.isnan(tile[..., 0, 0]).any() else tile

    def write(self, i: int, j: int, tile: Array) -> None:
        array = self._own_array()
        # Else Zarr compares every cell with the fill value.
        array.with_config({"write_empty_chunks": True})[_region(array, i, j)] = tile
        self._flags("r+")[i, j] = True

    def take_over(self, i: int, j: int, other: UPath) -> None:
        """The chunk of a matrix at `other` that has the same tiles, without decoding it."""
        chunk = f"{self.name}/{self._own_array().metadata.encode_chunk_key((i, j))}"
        remove(self.path / chunk)
        copy_file(other / chunk, self.path / chunk)
        self._flags("r+")[i, j] = True

    def _own_array(self) -> zarr.Array:
        with suppress(*_DAMAGE):
            if (array := _open(self.path, self.name, "r+")).attrs["token"] == self.token:
                return array
        raise BusyError(f"{self.path} was removed or replaced. Run the same command again.")

    def _flags(self, mode: Any = "r") -> zarr.Array:
        return _open(self.path, f"{self.name}_complete", mode)


def _open(path: UPath, name: str, mode: Any = "r") -> zarr.Array:
    return zarr.open_array(zarr_store(path / name, mode == "r"), mode=mode, zarr_format=3)


def _is_set(flags: zarr.Array, i: int, j: int) -> bool:
    try:
        return bool(flags[i, j])
    except _DAMAGE:
        return False


def _region(array: zarr.Array, i: int, j: int) -> tuple[Any, ...]:
    size = array.chunks[-1]
    return ..., slice(i * size, (i + 1) * size), slice(j * size, (j + 1) * size)
