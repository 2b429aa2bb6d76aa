"""NumPy's `.npy` and `.npz`, SciPy's sparse `.npz`, and Matrix Market."""

import gzip
import math
import struct
import zipfile
from functools import partial
from typing import IO, Any

import numpy as np
import scipy.io
from numpy.lib import format as npy
from scipy import sparse
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.data.lazy import DiskMatrix, is_large, require_room
from lmkl_dask.data.readers.options import ReadOptions
from lmkl_dask.data.readers.tables import LONE_VIEW, Contents, matches
from lmkl_dask.errors import InputError
from lmkl_dask.storage.paths import is_local


def read_npy(path: UPath, options: ReadOptions) -> Contents:
    contents = Contents()
    with path.open("rb") as stream:
        contents.add_array(LONE_VIEW, _array(path, path.name, stream, 0))
    return contents


def read_npz(path: UPath, options: ReadOptions) -> Contents:
    contents = Contents()
    with path.open("rb") as stream, zipfile.ZipFile(stream) as archive:
        if {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist()):
            stream.seek(0)
            contents.add_array(LONE_VIEW, _checked(sparse.load_npz(stream)))
            return contents
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            if name == member.filename or any(matches(name, p) for p in options.ignore or []):
                contents.unused.append(f"{name}: ignored")
                continue
            packed = member.compress_type != zipfile.ZIP_STORED
            start = None if packed else _data_offset(stream, member)
            with archive.open(member) as inner:
                contents.add_array(name, _array(path, f"{name!r} in {path.name}", inner, start))
    return contents


def _checked(matrix: Any) -> Any:
    if hasattr(matrix, "check_format"):
        matrix.check_format()
    return matrix


def _data_offset(stream: IO[bytes], member: zipfile.ZipInfo) -> int:
    """A member follows its 30-byte header, whose last two fields give the length of the rest."""
    stream.seek(member.header_offset + 26)
    return member.header_offset + 30 + sum(struct.unpack("<HH", stream.read(4)))


def _array(path: UPath, what: str, stream: IO[bytes], start: int | None) -> Any:
    """`start` is where the array lies in the file, if it lies there uncompressed."""
    old = npy.read_magic(stream) == (1, 0)
    shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(
        stream
    )
    if dtype.hasobject:
        raise InputError(
            f"{what} holds pickled Python objects, which are never loaded. Save numbers, or text "
            "with astype(str)."
        )
    size = math.prod(shape) * dtype.itemsize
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


def read_matrix_market(path: UPath, options: ReadOptions) -> Contents:
    require_room(path.stat().st_size, path.name, "Split it by samples, and append the parts.")
    contents = Contents()
    with path.open("rb") as stream:
        source = gzip.GzipFile(fileobj=stream) if path.suffix == ".gz" else stream
        contents.add_array(LONE_VIEW, scipy.io.mmread(source, spmatrix=False))
    return contents
