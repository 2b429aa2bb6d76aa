"""Arrays that stay in a Zarr store, so that the driver holds only the rows that pass through it."""

import shutil
import tempfile
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import zarr

from lmkl_dask.arrays import Array

LARGE = 2**26
"""The bytes from which the driver of a cluster leaves a model's array on disk."""
_CHUNK_BYTES = 2**23


class StoredRows:
    """Reads like an array. `read(array, rows)` may check what it gives. A pickle holds all rows."""

    def __init__(self, array: zarr.Array, read: Callable[[zarr.Array, Any], Array] | None = None):
        self.array, self.read = array, read
        self.shape, self.dtype, self.ndim = array.shape, np.dtype(array.dtype), array.ndim

    @classmethod
    def temporary(cls, shape: tuple[int, ...], dtype: Any) -> "StoredRows":
        """An empty one, in a temporary folder that goes with it."""
        folder, rows = tempfile.mkdtemp(prefix="lmkl-"), _CHUNK_BYTES // (8 * shape[1]) + 1
        layout: dict[str, Any] = {"shape": shape, "chunks": (rows, *shape[1:]), "dtype": dtype}
        made = cls(zarr.create_array(folder, compressors=None, **layout))
        weakref.finalize(made, shutil.rmtree, folder, ignore_errors=True)
        return made

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Array:
        return self.read(self.array, rows) if self.read else np.asarray(self.array[rows])

    def __setitem__(self, rows: slice, values: Array) -> None:
        self.array[rows] = values

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self[:], dtype)

    def __reduce__(self) -> tuple:
        return np.asarray, (self[:],)
