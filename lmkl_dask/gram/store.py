"""The Gram store: describing it, claiming it for one job, and reading it as a user."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import dask.array as da
import numpy as np
import xarray as xr
from upath import UPath

from lmkl_dask.arrays import Array, spans
from lmkl_dask.errors import InputError
from lmkl_dask.execution.session import Session
from lmkl_dask.gram.layers import Layer
from lmkl_dask.storage.formats import attributes_of, open_store, rebuilding, write_array, zarr_store
from lmkl_dask.storage.leases import claimed
from lmkl_dask.storage.paths import Location, reaching, resolve_path
from lmkl_dask.storage.schema import digest
from lmkl_dask.tiles.layout import lower_pairs
from lmkl_dask.tiles.store import TileStore, create_tiles


@contextmanager
def gram_store(
    session: Session,
    where: Location | None,
    layers: Sequence[Layer],
    ids: Array,
    hashes: Array,
    tile_size: int,
) -> Iterator[TileStore | None]:
    """Lock the store at `where`, if any. One that holds other samples or kernels starts anew."""
    if where is None:
        yield None
        return
    path = resolve_path(where)
    fingerprint = digest([list(layers), ids, hashes, min(tile_size, len(ids))])
    with claimed(path):
        with reaching(path):
            recorded = attributes_of(path, "gram").get("fingerprint")
            if recorded != fingerprint or not TileStore.at(path, "gram"):
                _describe(path, [layer.name for layer in layers], ids, tile_size, fingerprint)
        session.require_access(path)
        yield TileStore.at(path, "gram")


def _describe(path: UPath, names: list[str], ids: Array, tile_size: int, fingerprint: str) -> None:
    note = "Only the lower tiles are stored; lmkl_dask.read_gram gives the symmetric tensor."
    attributes = {"tiles": "lower", "note": note, "fingerprint": fingerprint}
    with rebuilding(path, "gram", attributes) as group:
        write_array(group, "view", ("view",), np.array(names, dtype=object))
        for axis in ("sample", "other"):
            write_array(group, axis, (axis,), ids if ids.dtype.kind in "iuf" else ids.astype(str))
        shape = (len(names), len(ids), len(ids))
        create_tiles(group, "gram", ("view", "sample", "other"), shape, tile_size, dtype="float64")


def read_gram(path: Location) -> xr.DataArray:
    """The lazy symmetric tensor (view, sample, other) of a Gram store or run folder.

    Entries of a missing view are 0. A tile that is lost or damaged raises when it is read.
    """
    path = resolve_path(path)
    if (path / "gram.zarr").exists():
        path = path / "gram.zarr"
    group, store = open_store(path, "gram"), TileStore.at(path, "gram")
    if store is None or "fingerprint" not in group.attrs:
        raise InputError(f"{path} is unfinished or damaged. Run the job again to mend it.")
    labels = xr.open_zarr(zarr_store(path, read_only=True), consolidated=False)["gram"]
    cuts = spans(labels.shape[-1], labels.encoding["chunks"][-1])
    if absent := set(lower_pairs(len(cuts))) - store.complete():
        raise InputError(f"{path} lacks {len(absent)} tiles. Run the job again to finish it.")
    sizes = tuple(cut.stop - cut.start for cut in cuts)
    chunks = ((labels.shape[0],), sizes, sizes)
    tensor = da.map_blocks(_symmetric_tile, store, chunks=chunks, meta=np.empty((0, 0, 0)))
    return xr.DataArray(tensor, labels.coords, labels.dims, name="gram")


def _symmetric_tile(store: TileStore, block_id: tuple[int, int, int]) -> Array:
    _, i, j = block_id
    tile = store.read(max(i, j), min(i, j))
    if tile is None:
        raise InputError(f"Tile {i, j} of {store.path} is damaged. Run the job again to mend it.")
    return tile if i >= j else tile.transpose(0, 2, 1)
