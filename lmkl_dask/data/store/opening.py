"""Opens one state of a store as a Dataset whose dense views stay on disk."""

from typing import Any

import numpy as np
import xarray as xr
import zarr
from scipy import sparse
from upath import UPath

from lmkl_dask.data.lazy import DiskMatrix, block_bytes, require_room
from lmkl_dask.data.limits import require_size
from lmkl_dask.data.reading import OWN_IDS, PENDING
from lmkl_dask.data.sparse_view import SparseView
from lmkl_dask.data.store.columns import HOLDS, Column
from lmkl_dask.data.store.layout import LAYOUT, State, StoredArray, array_names, root_metadata
from lmkl_dask.errors import BusyError, InputError
from lmkl_dask.storage.faults import require_no_fault
from lmkl_dask.storage.formats import require_format, zarr_store

_INTERNAL = (LAYOUT, "coordinates")


def open_dataset(path: UPath) -> xr.Dataset:
    attributes = root_metadata(path).get("attributes", {})
    if LAYOUT in attributes:
        return _latest(path)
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


def _latest(path: UPath) -> xr.Dataset:
    """Open the newest state, and try again if a commit replaces a coordinate meanwhile."""
    while True:
        state = State.of(path)
        try:
            return current_samples(state)
        except BusyError:
            if State.of(path).log == state.log:
                raise


def current_samples(state: State) -> xr.Dataset:
    """The rows that are not removed. Columns of words and categories are left pending."""
    current = state.removed_in() == 0
    if not current.any():
        raise InputError("Every sample of the store has been removed.")
    rows = np.flatnonzero(current)
    coords = {}
    for name in state.layout["coordinates"]:
        column = stored_column(state, name)
        column = column.take(rows) if column.dims[0] == "sample" else column
        coords[name] = (column.dims, column.to_values(None if name in ("label", "group") else ""))
    views = {}
    for view in state.layout["views"]:
        matrix = stored_view(state, view)[slice(None) if current.all() else rows]
        matrix = SparseView(matrix) if view["sparse"] else matrix
        views[view["name"]] = (("sample", f"{view['name']}_feature"), matrix, view["attributes"])
    attributes = {key: value for key, value in state.attributes.items() if key not in _INTERNAL}
    attributes[OWN_IDS] = state.layout["own_ids"]
    if state.layout["cells"]:
        attributes[PENDING] = state.layout["cells"]
    return xr.Dataset(views, coords, attributes)


def stored_column(state: State, name: str) -> Column:
    array = state.arrays[name]
    return Column.from_stored(array.dims, array.read(), array.metadata["attributes"].get(HOLDS))


def stored_view(state: State, view: dict[str, Any]) -> Any:
    """All its rows, removed ones too: as a Dask array, or in memory if it is sparse."""
    return _sparse(state, view) if view["sparse"] else _dense(state.arrays[view["name"]])


def _dense(array: StoredArray) -> Any:
    dtype = np.dtype(array.metadata["data_type"])
    chunk = array.metadata["chunk_grid"]["configuration"]["chunk_shape"][0]
    chunks = max(block_bytes() // (chunk * array.shape[1] * dtype.itemsize), 1)
    return DiskMatrix(array.read, array.shape, dtype).to_dask(chunk * chunks)


def _sparse(state: State, view: dict[str, Any]) -> Any:
    data, indices, ends = (state.arrays[name] for name in array_names(view))
    require_room(16 * data.shape[0], f"The sparse view {view['name']!r}", "Use fewer samples.")
    parts = data.read(), indices.read(), np.concatenate([[0], ends.read()])
    return sparse.csr_array(parts, shape=(ends.shape[0], view["features"]))
