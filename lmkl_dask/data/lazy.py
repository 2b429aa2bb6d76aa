"""Keeps large matrices on disk, and refuses what must be in memory and does not fit."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError

EAGER_BYTES = 2**27
"""Anything larger is read block by block, where its format allows."""

BLOCK_BYTES = 2**25


def is_large(size: int) -> bool:
    return size > EAGER_BYTES


def block_bytes() -> int:
    return min(BLOCK_BYTES, EAGER_BYTES)


def piece_bytes(file_size: int) -> int:
    """A small file is one piece, unless it unpacks to a large one."""
    return block_bytes() if is_large(file_size) else EAGER_BYTES


def require_room(size: int, what: str, remedy: str) -> None:
    if not is_large(size):
        return
    from distributed.system import MEMORY_LIMIT  # knows of container limits

    if size > MEMORY_LIMIT / 2:
        raise InputError(
            f"{what} is read whole and needs {size / 1e9:.1f} GB, more than half of the "
            f"{MEMORY_LIMIT / 1e9:.1f} GB of memory. {remedy}"
        )


@dataclass(frozen=True)
class DiskMatrix:
    """`fetch` opens the file anew for each pair of slices, so any worker can call it."""

    fetch: Callable[[tuple[slice, ...]], Array]
    shape: tuple[int, ...]
    dtype: np.dtype
    turned: bool = False
    ndim = 2

    @property
    def T(self) -> "DiskMatrix":
        return replace(self, shape=self.shape[::-1], turned=not self.turned)

    def __getitem__(self, key: tuple[slice, ...]) -> Array:
        block = self.fetch(key[::-1]).T if self.turned else self.fetch(key)
        return np.ascontiguousarray(block, self.dtype)

    def to_dask(self, rows: int | None = None) -> Any:
        rows = rows or max(block_bytes() // (self.shape[1] * self.dtype.itemsize), 1)
        return da.from_array(
            self,
            chunks=(rows, -1),
            name=f"read-{uuid.uuid4().hex}",
            fancy=False,
            inline_array=True,
            getitem=_block,
            meta=np.empty((0, 0), self.dtype),
        )


def _block(matrix: DiskMatrix, key: tuple[slice, ...], *_: Any, **__: Any) -> Array:
    return matrix[key]
