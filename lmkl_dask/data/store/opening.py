"""Opens one state of a store as a Dataset whose dense views stay on disk."""

from typing import Any

import numpy as np
import xarray as xr
import zarr
from scipy import sparse
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.data.lazy import DiskMatrix, block_bytes, require_room
from lmkl_dask.data.limits import require_size
from lmkl_dask.data.sparse_view import SparseView
from lmkl_dask.data.store.layout import LAYOUT, State, StoredArray, root_metadata
from lmkl_dask.errors import InputError
from lmkl_dask.storage.faults import require_no_fault
from lmkl_dask.storage.formats import require_format, zarr_store

_INTERNAL = (LAYOUT, "coordinates")


def open_dataset(path: UPath) -> xr.Dataset:
    attributes = root_metadata(path).get("attributes", {})
    if LAYOUT in attributes:
        return _current_rows(State.of(path))
    if "lmkl_kind" in attributes:
        if attributes["lmkl_kind"] != "dataset":
            raise InputError(f"{path} holds a {attributes['lmkl_kind']}, not data.")
        require_format(attributes, "dataset", path)
    try:
        store = zarr_store(path, read_only=True)
        # xarray reads the ids as it opens a store.
        for name, array in zarr.open_group(store, mode="r", use_consolidated=False).arrays():
            require_size(f"{name!r} in {path.name}", array.shape)
        dataset = xr.open_zarr(store, consolidated=False)
    except InputError:
        raise
    except (OSError, ValueError, KeyError) as error:
        require_no_fault(error, path)
        raise InputError(f"{path} is not a Dataset in Zarr: {error}") from None
    if "sample" not in dataset.dims:
        raise InputError(f"{path} has no dimension 'sample', only {list(dataset.dims)}.")
    return dataset


def _current_rows(state: State) -> xr.Dataset:
    current = state.removed_in() == 0
    if not current.any():
        raise InputError("Every sample of the store has been removed.")
    rows: Any = slice(None) if current.all() else np.flatnonzero(current)
    coords = {}
    for name in state.layout["coordinates"]:
        array = state.arrays[name]
        values = _with_gaps(array.read(), name)
        coords[name] = (array.dims, values[rows] if array.dims[:1] == ("sample",) else values)
    views = {}
    for view in state.layout["views"]:
        name = view["name"]
        if view["sparse"]:
            matrix = SparseView(_sparse(state, name, view["features"])[rows])
        else:
            matrix = _dense(state.arrays[name])[rows]
        views[name] = (("sample", f"{name}_feature"), matrix, view["attributes"])
    attributes = {key: value for key, value in state.attributes.items() if key not in _INTERNAL}
    return xr.Dataset(views, coords, attributes | {"own_ids": state.layout["own_ids"]})


def _with_gaps(values: Array, name: str) -> Array:
    """Text has no NaN, so a missing label or group is stored as the empty string."""
    if values.dtype.kind == "O" and name in ("label", "group"):
        values[values == ""] = None
    return values


def _dense(array: StoredArray) -> Any:
    dtype = np.dtype(array.metadata["data_type"])
    chunk = array.metadata["chunk_grid"]["configuration"]["chunk_shape"][0]
    chunks = max(block_bytes() // (chunk * array.shape[1] * dtype.itemsize), 1)
    return DiskMatrix(array.read, array.shape, dtype).to_dask(chunk * chunks)


def _sparse(state: State, name: str, features: int) -> Any:
    data, indices, ends = (state.arrays[f"{name}_{part}"] for part in ("data", "indices", "end"))
    require_room(16 * data.shape[0], f"The sparse view {name!r}", "Use fewer samples.")
    parts = data.read(), indices.read(), np.concatenate([[0], ends.read()])
    return sparse.csr_array(parts, shape=(ends.shape[0], features))
