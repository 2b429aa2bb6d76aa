"""HDF5 files, and the parts of them that MATLAB v7.3 files share."""

import math
from functools import partial
from typing import Any

import h5py
import numpy as np
from scipy import sparse
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.data.lazy import DiskMatrix, is_large, require_room
from lmkl_dask.data.readers.options import ReadOptions
from lmkl_dask.data.readers.tables import Contents
from lmkl_dask.errors import InputError


def read_hdf5(path: UPath, options: ReadOptions) -> Contents:
    contents = Contents()
    with path.open("rb") as stream, h5py.File(stream) as file:
        _add_group(contents, path, file, "")
    contents.shorten_names()
    return contents


def _add_group(contents: Contents, path: UPath, group: h5py.Group, prefix: str) -> None:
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
            contents.add_array(prefix + key, _sparse_matrix(node))
        elif isinstance(node, h5py.Group):
            _add_group(contents, path, node, f"{prefix}{key}_")
            continue
        for table in contents.tables[before:]:
            table.base = key


def _sparse_matrix(group: h5py.Group) -> Any:
    """As AnnData and h5sparse write them."""
    layout = str(group.attrs.get("encoding-type", group.attrs.get("h5sparse_format")))
    shape = group.attrs.get("shape", group.attrs.get("h5sparse_shape"))
    if shape is None or not ("csr" in layout or "csc" in layout):
        raise InputError(f"The sparse matrix {group.name} lacks attributes for layout and shape.")
    parts = tuple(group[key][()] for key in ("data", "indices", "indptr"))
    matrix = (sparse.csr_array if "csr" in layout else sparse.csc_array)(parts, shape=tuple(shape))
    matrix.check_format()
    return matrix


def load_dataset(path: UPath, dataset: h5py.Dataset) -> Any:
    if dataset.shape is None or dataset.dtype.kind == "O" or dataset.dtype.kind == "S":
        textual = dataset.shape and h5py.check_string_dtype(dataset.dtype)
        return dataset.asstr("utf-8")[()] if textual else np.empty(0)
    size, dtype = math.prod(dataset.shape) * dataset.dtype.itemsize, dataset.dtype.newbyteorder("=")
    if is_large(size) and dataset.ndim == 2 and 1 not in dataset.shape:
        return DiskMatrix(partial(_fetch, path, dataset.name), dataset.shape, dtype)
    require_room(size, f"{dataset.name} in {path.name}", "Only matrices are read in blocks.")
    return np.asarray(dataset[()], dtype)


def _fetch(path: UPath, name: str, key: tuple[slice, ...]) -> Array:
    with path.open("rb") as stream, h5py.File(stream) as file:
        return file[name][key]
