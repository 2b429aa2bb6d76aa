"""A Cholesky factor in Zarr: a checkpoint, the start of a larger factor, or part of a model.

Each row of tiles has a fingerprint of all that it depends on, which is the rows up to it.
"""

from collections.abc import Sequence
from typing import Any

from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError
from lmkl_dask.execution.graph import Graph
from lmkl_dask.storage.formats import attributes_of, rebuilding
from lmkl_dask.tiles.layout import Tiles
from lmkl_dask.tiles.store import TileStore, create_tiles


class DamagedTileError(InputError):
    """Its arguments are a message and the tile's place."""

    def __str__(self) -> str:
        return str(self.args[0])


def create_factor(
    path: UPath, fingerprints: Sequence[str], size: int, tile_size: int, dtype: Any
) -> TileStore:
    """A store that already holds tiles of this very factor is kept."""
    while _fingerprints(path) != list(fingerprints) or not (store := TileStore.at(path, "factor")):
        with rebuilding(path, "factor", {"fingerprints": list(fingerprints)}) as group:
            create_tiles(group, "factor", ("sample", "other"), (size, size), tile_size, dtype=dtype)
    return store


def usable_tiles(path: UPath | None, fingerprints: Sequence[str]) -> set[tuple[int, int]]:
    """The complete tiles at `path` that are also tiles of the factor with these fingerprints."""
    if path is None:
        return set()
    pairs = enumerate(zip(_fingerprints(path), fingerprints, strict=False))
    rows = {row for row, (theirs, ours) in pairs if theirs == ours}
    store = TileStore.at(path, "factor") if rows else None
    return {at for at in store.complete() if at[0] in rows} if store else set()


def read_tiles(graph: Graph, path: UPath, places: Any) -> Tiles:
    store = TileStore.at(path, "factor") or TileStore(path, "factor", token="")
    return {(i, j): graph.add(_read_factor, store, i, j) for i, j in places}


def checkpoint(tile: Array, store: TileStore, i: int, j: int) -> Array:
    store.write(i, j, tile)
    return tile


def carry_over(tile: Array, store: TileStore, i: int, j: int, earlier: UPath) -> Array:
    """As `checkpoint`, for a tile that was read whole from the `earlier` factor."""
    store.take_over(i, j, earlier)
    return tile


def _read_factor(store: TileStore, i: int, j: int) -> Array:
    tile = store.read(i, j)
    if tile is None:
        message = f"Tile {i, j} of {store.path} is damaged. Remove that folder, or train again."
        raise DamagedTileError(message, (i, j))
    return tile


def _fingerprints(path: UPath) -> list[str]:
    return list(attributes_of(path, "factor").get("fingerprints", []))
