"""Lower tiles in Zarr. A tile counts only once it is recorded as complete and reads back whole."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from lmkl_dask.arrays import Array
from lmkl_dask.storage.formats import create_array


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
    create_array(group, name, dims, shape=shape, chunks=chunks, fill_value=np.nan, **kw)
    side = -(-shape[-1] // size)
    layout = {"shape": (side, side), "chunks": (1, 1), "dtype": bool}
    create_array(group, f"{name}_complete", ("tile_row", "tile_column"), **layout)


@dataclass(frozen=True)
class TileStore:
    """A handle that tasks can take."""

    path: Path
    name: str

    def complete(self) -> set[tuple[int, int]]:
        return {(int(i), int(j)) for i, j in np.argwhere(self._open("_complete")[...])}

    def read(self, i: int, j: int) -> Array | None:
        """None unless the tile is whole. Zarr reads a lost chunk as the fill value, NaN."""
        try:
            if not self._open("_complete")[i, j]:
                return None
            array = self._open()
            tile = np.asarray(array[_region(array, i, j)])
        except ValueError:  # a checksum failed
            return None
        return None if np.isnan(tile[..., 0, 0]).any() else tile

    def write(self, i: int, j: int, tile: Array) -> None:
        array = self._open(mode="r+")
        array[_region(array, i, j)] = tile
        self._open("_complete", "r+")[i, j] = True

    def _open(self, suffix: str = "", mode: Any = "r") -> zarr.Array:
        return zarr.open_array(self.path / f"{self.name}{suffix}", mode=mode, zarr_format=3)


def _region(array: zarr.Array, i: int, j: int) -> tuple[Any, ...]:
    size = array.chunks[-1]
    return ..., slice(i * size, (i + 1) * size), slice(j * size, (j + 1) * size)
