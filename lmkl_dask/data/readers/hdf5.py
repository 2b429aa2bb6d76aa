"""HDF5 files, and the parts of them that MATLAB v7.3 files share."""

from functools import partial
from typing import Any

import h5py
import numpy as np
from scipy import sparse
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.data.lazy import DiskMatrix, is_large, require_room
from lmkl_dask.data.limits import BYTES_PER_ROW, require_size, require_stored
from lmkl_dask.data.readers.options import ReadOptions
from lmkl_dask.data.readers.tables import Contents
from lmkl_dask.errors import InputError


def read_hdf5(path: UPath, options: ReadOptions) -> Contents:
    contents = Contents()
    with path.open("rb") as stream, h5py.File(stream) as file:
        _add_group(contents, path, file, "", set())
    contents.shorten_names()
    return contents


def _add_group(contents: Contents, path: UPath, group: h5py.Group, prefix: str, seen: set) -> None:
    require_unseen(path, group, seen)
    if "pandas_type" in group.attrs:
        raise InputError(f"{path.name} was written by pandas' to_hdf. Use to_parquet instead.")
    for key in group:
        if not isinstance(group.get(key, getlink=True), h5py.HardLink):
            contents.unused.append(f"{prefix}{key}: is a link")
            continue
        node, before = group[key], len(contents.tables)
        if isinstance(node, h5py.Dataset):
            contents.add_array(prefix + key, load_dataset(path, node))
        elif isinstance(node, h5py.Group) and {"data", "indices", "indptr"} <= set(node):
            contents.add_array(prefix + key, _sparse_matrix(path, node))
        elif isinstance(node, h5py.Group):
            _add_group(contents, path, node, f"{prefix}{key}_", seen)
            continue
        for table in contents.tables[before:]:
            table.base = key


def require_unseen(path: UPath, node: Any, seen: set) -> None:
    if node.id in seen:
        raise InputError(f"In {path.name}, {node.name} is linked to itself, or linked twice.")
    seen.add(node.id)


def whole(path: UPath, dataset: h5py.Dataset, remedy: str = "Use fewer samples.") -> Array:
    """All values of a dataset, once its size is known to be true and to fit."""
    what, stored = f"{dataset.name} in {path.name}", dataset.id.get_storage_size()
    require_stored(what, dataset.nbytes if stored else BYTES_PER_ROW * dataset.size, stored)
    require_room(dataset.nbytes, what, remedy)
    return dataset.asstr("utf-8")[()] if h5py.check_string_dtype(dataset.dtype) else dataset[()]


def _sparse_matrix(path: UPath, group: h5py.Group) -> Any:
    """As AnnData and h5sparse write them."""
    layout = str(group.attrs.get("encoding-type", group.attrs.get("h5sparse_format")))
    shape = group.attrs.get("shape", group.attrs.get("h5sparse_shape"))
    if shape is None or not ("csr" in layout or "csc" in layout):
        raise InputError(f"The sparse matrix {group.name} lacks attributes for layout and shape.")
    require_size(group.name, tuple(shape))
    parts = tuple(whole(path, group[key]) for key in ("data", "indices", "indptr"))
    matrix = (sparse.csr_array if "csr" in layout else sparse.csc_array)(parts, shape=tuple(shape))
    matrix.check_format()
    return matrix


def load_dataset(path: UPath, dataset: h5py.Dataset) -> Any:
    what, dtype = f"{dataset.name} in {path.name}", dataset.dtype.newbyteorder("=")
    require_size(what, dataset.shape or ())
    if dataset.shape is None or dataset.dtype.kind in "OS":
        textual = dataset.shape and h5py.check_string_dtype(dataset.dtype)
        return whole(path, dataset) if textual else np.empty(0)
    if is_large(dataset.nbytes) and dataset.ndim == 2 and 1 not in dataset.shape:
        require_stored(what, dataset.nbytes, dataset.id.get_storage_size())
        return DiskMatrix(partial(_fetch, path, dataset.name), dataset.shape, dtype)
    return np.asarray(whole(path, dataset, "Only matrices are read in blocks."), dtype)


def _fetch(path: UPath, name: str, key: tuple[slice, ...]) -> Array:
    with path.open("rb") as stream, h5py.File(stream) as file:
        return file[name][key]
