"""MATLAB files. Both versions are decoded to arrays, lists for cells and dicts for structs."""

import math
from typing import IO, Any

import h5py
import numpy as np
import scipy.io
from scipy import sparse
from scipy.io import matlab
from upath import UPath

from lmkl_dask.data.lazy import require_room
from lmkl_dask.data.limits import require_size, require_stored
from lmkl_dask.data.readers.hdf5 import load_dataset, require_unseen, whole
from lmkl_dask.data.readers.options import ReadOptions
from lmkl_dask.data.readers.tables import Contents
from lmkl_dask.errors import InputError

_OBJECT = "is a MATLAB object (string, categorical, table); save it with double() or cellstr()"


def read_matlab(path: UPath, options: ReadOptions) -> Contents:
    with path.open("rb") as stream:
        if (version := matlab.matfile_version(stream)[0]) == 2:
            with h5py.File(stream) as file:
                variables = _from_hdf5(path, file, set())
        else:
            variables = _variables(path, stream, version)
    contents = Contents()
    for name, value in variables.items():
        _add(contents, name, name, value)
    contents.shorten_names()
    return contents


def _variables(path: UPath, stream: IO[bytes], version: int) -> dict[str, Any]:
    """Each is listed on its own, since `whosmat` fails on a MATLAB object."""
    remedy, stored, size = "Save it with -v7.3, which is read in blocks.", path.stat().st_size, 0
    require_room(stored, path.name, remedy)
    variables: dict[str, Any] = {}
    for name, part in matlab.varmats_from_mat(stream) if version else [("", stream)]:
        try:
            listed = scipy.io.whosmat(part)
        except TypeError:
            variables[name if name != "None" else f"variable {len(variables) + 1}"] = None
            continue
        for _, shape, kind in listed:
            require_size(f"A variable of {path.name}", shape)
            size += 8 * math.prod(shape) * (kind in ("double", "cell", "struct"))
        require_stored(path.name, size, stored)
        require_room(size, path.name, remedy)
        loaded = scipy.io.loadmat(part, spmatrix=False) if name or not version else {}
        variables |= {key: _from_v5(value) for key, value in loaded.items() if key[:2] != "__"}
    return variables


def _from_v5(value: Any) -> Any:
    if isinstance(value, matlab.MatlabOpaque | matlab.MatlabObject | matlab.MatlabFunction):
        return None
    if sparse.issparse(value):
        return value
    if value.dtype.names:
        structs = [{key: _from_v5(item[key]) for key in value.dtype.names} for item in value.flat]
        return structs[0] if len(structs) == 1 else structs
    if value.dtype.kind == "O":
        return [_from_v5(item) for item in value.ravel("F")]
    if value.dtype.kind == "U":
        return _text(value.ravel().tolist())
    return value.astype(value.dtype.newbyteorder("="), copy=False)


def _from_hdf5(path: UPath, node: Any, seen: set) -> Any:
    kind = bytes(node.attrs.get("MATLAB_class", b"")).decode()
    if "MATLAB_object_decode" in node.attrs:
        return None
    if "MATLAB_sparse" in node.attrs:
        starts = whole(path, node["jc"]).astype(np.int64)
        values, rows = (whole(path, node[k]) if k in node else np.empty(0) for k in ("data", "ir"))
        shape = (int(node.attrs["MATLAB_sparse"]), len(starts) - 1)
        matrix = sparse.csc_array((values, rows.astype(np.int64), starts), shape=shape)
        matrix.check_format()
        return matrix
    if isinstance(node, h5py.Group):
        require_unseen(path, node, seen)
        return {key: _from_hdf5(path, node[key], seen) for key in node if not key.startswith("#")}
    if node.attrs.get("MATLAB_empty"):
        return "" if kind == "char" else np.empty((0, 0))
    if h5py.check_ref_dtype(node.dtype):
        require_unseen(path, node, seen)
        return [_from_hdf5(path, node.file[one], seen) for one in whole(path, node).ravel()]
    if kind == "char":
        return _text(
            [row.astype("<u2").tobytes().decode("utf-16-le") for row in whole(path, node).T]
        )
    if node.dtype.names == ("real", "imag"):
        return np.empty(0, complex)
    return load_dataset(path, node).T  # HDF5 shows MATLAB's axes reversed


def _text(rows: list[str]) -> Any:
    """The rows of a char matrix are padded with spaces."""
    return np.array([row.rstrip() for row in rows], object) if len(rows) > 1 else "".join(rows)


def _add(contents: Contents, name: str, base: str, value: Any) -> None:
    if value is None or isinstance(value, str):
        contents.unused.append(f"{name}: {_OBJECT if value is None else 'is text'}")
    elif isinstance(value, dict):
        for key, item in value.items():
            _add(contents, f"{name}_{key}", key, item)
    elif isinstance(value, list):
        _add_cell(contents, name, base, value)
    else:
        before = len(contents.tables)
        contents.add_array(name, value, from_matlab=True)
        for table in contents.tables[before:]:
            table.base = base


def _add_cell(contents: Contents, name: str, base: str, items: list[Any]) -> None:
    shapes = [getattr(item, "shape", None) for item in items]
    if all(isinstance(item, str) for item in items):
        _add(contents, name, base, np.array([item or None for item in items], object))
    elif all(shape == (1, 1) for shape in shapes):
        _add(contents, name, base, np.concatenate(items))
    elif len(items) == 1 and shapes[0] is None:
        _add(contents, name, base, items[0])
    else:
        if any(s and 0 in s for s in shapes) and any(s and min(s) > 1 for s in shapes):
            raise InputError(f"The cell array {name!r} has an empty matrix among its views.")
        for number, item in enumerate(items, 1):
            before = len(contents.tables)
            _add(contents, f"{name}{number}", f"{base}{number}", item)
            for table in contents.tables[before:]:
                table.family = table.family or (table.base if isinstance(item, dict) else base)
