"""NumPy's `.npy` and `.npz`, SciPy's sparse `.npz`, safetensors and Matrix Market."""

import gzip
import io
import math
import struct
import zipfile
from functools import partial
from typing import IO, Any

import numpy as np
import safetensors
import scipy.io
from numpy.lib import format as npy
from scipy import sparse
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.data.lazy import DiskMatrix, is_large, require_room
from lmkl_dask.data.limits import require_size, require_stored
from lmkl_dask.data.readers.options import ReadOptions
from lmkl_dask.data.readers.tables import LONE_VIEW, Contents, matches
from lmkl_dask.errors import InputError
from lmkl_dask.storage.paths import is_local

_SPLIT = "Split it by samples, and append the parts."
_TENSOR_TYPES = {"BOOL": "?"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "FIU" for size in (1, 2, 4, 8)
}


def read_npy(path: UPath, options: ReadOptions) -> Contents:
    contents = Contents()
    with path.open("rb") as stream:
        contents.add_array(LONE_VIEW, _array(path, path.name, stream, 0, path.stat().st_size))
    return contents


def read_npz(path: UPath, options: ReadOptions) -> Contents:
    contents = Contents()
    with path.open("rb") as stream, zipfile.ZipFile(stream) as archive:
        if {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist()):
            for member in archive.infolist():
                with archive.open(member) as inner:
                    _header(path.name, inner, member.compress_size)
            require_room(sum(one.file_size for one in archive.infolist()), path.name, _SPLIT)
            stream.seek(0)
            matrix = sparse.load_npz(stream)
            require_size(path.name, matrix.shape)
            getattr(matrix, "check_format", bool)()
            contents.add_array(LONE_VIEW, matrix)
            return contents
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            if name == member.filename or any(matches(name, p) for p in options.ignore or []):
                contents.unused.append(f"{name}: ignored")
                continue
            packed = member.compress_type != zipfile.ZIP_STORED
            start = None if packed else _data_offset(stream, member)
            with archive.open(member) as inner:
                what = f"{name!r} in {path.name}"
                contents.add_array(name, _array(path, what, inner, start, member.compress_size))
    return contents


def _data_offset(stream: IO[bytes], member: zipfile.ZipInfo) -> int:
    """A member follows its 30-byte header, whose last two fields give the length of the rest."""
    stream.seek(member.header_offset + 26)
    return member.header_offset + 30 + sum(struct.unpack("<HH", stream.read(4)))


def _header(what: str, stream: IO[bytes], stored: int) -> tuple[tuple[int, ...], bool, np.dtype]:
    old = npy.read_magic(stream) == (1, 0)
    read = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
    shape, fortran, dtype = read(stream)
    if dtype.hasobject:
        raise InputError(
            f"{what} holds pickled Python objects, which are never loaded. Save numbers, or text "
            "with astype(str)."
        )
    require_stored(what, math.prod(shape) * dtype.itemsize, stored)
    return shape, fortran, dtype


def _array(path: UPath, what: str, stream: IO[bytes], start: int | None, stored: int) -> Any:
    """`start` is where the array lies in the file, if it lies there uncompressed."""
    shape, fortran, dtype = _header(what, stream, stored)
    size = math.prod(shape) * dtype.itemsize
    require_size(what, shape)
    if start is not None and size > stored:
        raise EOFError(f"{what} needs {size:,} bytes, and has {stored:,}")
    if is_large(size) and len(shape) == 2 and start is not None and is_local(path):
        order = "F" if fortran else "C"
        fetch = partial(_fetch, path.path, dtype, start + stream.tell(), shape, order)
        return DiskMatrix(fetch, shape, dtype.newbyteorder("="))
    require_room(size, what, "A local, uncompressed matrix or an HDF5 file is read in blocks.")
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False).astype(dtype.newbyteorder("="), copy=False)


def _fetch(
    file: str, dtype: np.dtype, offset: int, shape: tuple[int, ...], order: Any, key: Any
) -> Array:
    return np.array(np.memmap(file, dtype, "r", offset, shape, order)[key])


def read_safetensors(path: UPath, options: ReadOptions) -> Contents:
    """Matrices, or a vector for each sample under its id."""
    require_room(2 * path.stat().st_size, path.name, _SPLIT)
    contents, arrays = Contents(), {}
    for name, tensor in sorted(safetensors.deserialize(path.read_bytes())):
        if tensor["dtype"] == "BF16":  # the upper half of a float32
            values = (np.frombuffer(tensor["data"], "<u2").astype("<u4") << 16).view("<f4")
        else:
            values = np.frombuffer(tensor["data"], _TENSOR_TYPES[tensor["dtype"]])
        arrays[name] = values.reshape(tensor["shape"])
    shapes = {array.squeeze().shape for array in arrays.values()}
    are_alike_vectors = len(shapes) == 1 and all(len(shape) == 1 for shape in shapes)
    if len(arrays) > 1 and are_alike_vectors and "y" not in arrays:
        contents.add_array(LONE_VIEW, np.vstack(list(arrays.values())))
        contents.tables[0].ids = np.array(list(arrays), object)
        return contents
    for name, array in arrays.items():
        contents.add_array(name, array)
    return contents


def read_matrix_market(path: UPath, options: ReadOptions) -> Contents:
    contents = Contents()
    with path.open("rb") as stream:
        source = gzip.GzipFile(fileobj=stream) if path.suffix == ".gz" else stream
        *shape, entries = scipy.io.mminfo(io.BytesIO(source.read(2**20)))[:3]
        require_size(path.name, shape)
        require_stored(path.name, 16 * entries, path.stat().st_size)
        require_room(16 * entries, path.name, _SPLIT)
        source.seek(0)
        contents.add_array(LONE_VIEW, scipy.io.mmread(source, spmatrix=False))
    return contents
