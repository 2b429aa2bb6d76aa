"""The Gram store: describing it, claiming it for one job, and reading it as a user."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr
import zarr

from lmkl_dask.arrays import Array, spans
from lmkl_dask.errors import InputError
from lmkl_dask.execution.session import Session
from lmkl_dask.gram.layers import Layer
from lmkl_dask.storage.formats import open_store, replacing, require_replaceable, stamp, write_array
from lmkl_dask.storage.locks import locked
from lmkl_dask.storage.state import digest
from lmkl_dask.tiles.layout import lower_pairs
from lmkl_dask.tiles.store import TileStore, create_tiles


@contextmanager
def gram_store(
    session: Session,
    path: str | os.PathLike[str] | None,
    layers: Sequence[Layer],
    ids: Array,
    hashes: Array,
    tile_size: int,
) -> Iterator[TileStore | None]:
    """Lock the store at `path`, if any. One that holds other samples or kernels starts anew."""
    if path is None:
        yield None
        return
    path = Path(path).absolute()
    fingerprint = digest([list(layers), ids, hashes, min(tile_size, len(ids))])
    with locked(path):
        require_replaceable(path, "gram")
        has_store = (path / "zarr.json").exists()
        if not has_store or open_store(path, "gram").attrs["fingerprint"] != fingerprint:
            _describe(path, [layer.name for layer in layers], ids, tile_size, fingerprint)
        session.require_access(path)
        yield TileStore(path, "gram")


def _describe(path: Path, names: list[str], ids: Array, tile_size: int, fingerprint: str) -> None:
    with replacing(path) as draft:
        group = zarr.create_group(draft)
        write_array(group, "view", ("view",), np.array(names, dtype=object))
        for axis in ("sample", "other"):
            write_array(group, axis, (axis,), ids if ids.dtype.kind in "iuf" else ids.astype(str))
        shape = (len(names), len(ids), len(ids))
        create_tiles(group, "gram", ("view", "sample", "other"), shape, tile_size, dtype="float64")
        note = "Only the lower tiles are stored; lmkl_dask.read_gram gives the symmetric tensor."
        group.attrs.update({**stamp("gram"), "tiles": "lower", "note": note})
        group.attrs["fingerprint"] = fingerprint


def read_gram(path: str | os.PathLike[str]) -> xr.DataArray:
    """The lazy symmetric tensor (view, sample, other) of a Gram store or run folder.

    Entries of a missing view are 0. A tile that is lost or damaged raises when it is read.
    """
    path = Path(path).absolute()
    if (path / "gram.zarr").exists():
        path = path / "gram.zarr"
    array = zarr.open_array(open_store(path, "gram").store_path / "gram", mode="r")
    store, cuts = TileStore(path, "gram"), spans(array.shape[-1], array.chunks[-1])
    if absent := set(lower_pairs(len(cuts))) - store.complete():
        raise InputError(f"{path} lacks {len(absent)} tiles. Run the job again to finish it.")
    sizes = tuple(cut.stop - cut.start for cut in cuts)
    chunks = ((array.shape[0],), sizes, sizes)
    tensor = da.map_blocks(_symmetric_tile, store, chunks=chunks, meta=np.empty((0, 0, 0)))
    labels = xr.open_zarr(path, consolidated=False)["gram"]
    return xr.DataArray(tensor, labels.coords, labels.dims, name="gram")


def _symmetric_tile(store: TileStore, block_id: tuple[int, int, int]) -> Array:
    _, i, j = block_id
    tile = store.read(max(i, j), min(i, j))
    if tile is None:
        raise InputError(f"Tile {i, j} of {store.path} is damaged. Run the job again to mend it.")
    return tile if i >= j else tile.transpose(0, 2, 1)
