"""Where the heavy arithmetic of a task runs: in NumPy, or through PyTorch.

A task is marked with `on_device`, and takes each array through `put`. It returns an array through
`hold` if later tasks on the device use it, and else through `get`.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import Any, TypeAlias, TypeVar

import numpy as np

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.blocks import RowCodes
from lmkl_dask.gp.kernel.covariance import PointKernel, Points
from lmkl_dask.gp.kernel.mixture import TermTiles
from lmkl_dask.tiles import blas

T = TypeVar("T")

Tensor: TypeAlias = Any
"""An array on a device. Code that takes one uses only what NumPy and PyTorch spell alike."""
Held: TypeAlias = Any
"""An array between tasks, here or on a device. It can be added, and `np.asarray` brings it here."""


def on_device(task: Callable[..., T]) -> Callable[..., T]:
    """Marks a function that computes on the `Device` among its arguments."""

    @wraps(task)
    def run(*arguments: Any) -> T:
        with next(one for one in arguments if isinstance(one, Device)).turn():
            return task(*arguments)

    return run


class Device:
    """NumPy."""

    tile_size = 1024
    """Such a tile stays in the cache."""

    def check(self, session: Session, kernel: Any) -> None:
        """Fail unless every worker can run the kernel here."""

    def turn(self) -> AbstractContextManager[None]:
        return nullcontext()

    def put(self, array: Held) -> Tensor:
        """Neither the array nor the result may change while the array lives."""
        return blas.aligned(array)

    def get(self, tensor: Tensor) -> Array:
        return tensor

    def hold(self, tensor: Tensor) -> Held:
        return tensor

    def put_points(self, points: Points) -> Points:
        """Their noise stays in NumPy."""
        return points

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Tensor:
        return np.zeros(shape, dtype)

    def cast(self, tensor: Tensor, dtype: Any) -> Tensor:
        return tensor.astype(dtype, copy=False)

    def column_products(self, left: Tensor, right: Tensor) -> Array:
        """The inner product of each pair of columns, in float64."""
        return np.einsum("ic,ic->c", left, right, dtype=np.float64)

    def tile(self, kernel: PointKernel, rows: Points, cols: Points) -> Tensor:
        """Between points that were put here."""
        return kernel.tile(rows, cols)

    def terms(self, kernel: PointKernel, rows: Points, cols: Points, block: Array) -> Array:
        return kernel.terms(rows, cols, block)

    def root(self, matrix: Tensor, shift: Array) -> Tensor:
        """L, where L Lᵀ = matrix + diag(shift). Only the lower triangle is read."""
        root = matrix.copy()
        root[np.diag_indices(len(root))] += shift
        blas.factorize(root)
        return root

    def inverse_root(self, matrix: Tensor, shift: Array) -> Tensor:
        root = self.root(matrix, shift)
        blas.invert_triangular(root)
        return root

    def solve_lower(self, lower: Tensor, block: Tensor, transpose: bool = False) -> Tensor:
        """lower⁻¹ block, or lower⁻ᵀ block"""
        solved = np.array(block, order="C")
        blas.solve_triangular(solved, lower, left=True, transpose=transpose)
        return solved

    def times_upper(self, matrix: Tensor, lower: Tensor) -> Tensor:
        """matrix @ lowerᵀ. It may overwrite `matrix`."""
        blas.multiply_triangular(matrix, 1, lower, left=False, transpose=True)
        return matrix

    def subtract_square(self, matrix: Tensor, factor: Tensor) -> None:
        """At least the lower triangle of matrix -= factor @ factorᵀ"""
        blas.add_square(matrix, -1, factor, transpose=False)


class KernelOnDevice:
    """A kernel whose products are made on a device."""

    def __init__(self, kernel: PointKernel, device: Device) -> None:
        self._kernel, self._device = kernel, device

    def embed(self, views: Sequence[Rows], codes: RowCodes, dtype: Any) -> Points:
        return self._kernel.embed(views, codes, dtype)

    def tile(self, rows: Points, cols: Points) -> Array:
        device = self._device
        with device.turn():
            return device.get(device.tile(self._kernel, *map(device.put_points, (rows, cols))))

    def terms(self, rows: Points, cols: Points, block: Array) -> Array:
        with self._device.turn():
            return self._device.terms(self._kernel, rows, cols, block)

    def term_tiles(self, rows: Points, cols: Points) -> TermTiles:
        return self._kernel.term_tiles(rows, cols)

    def diagonal(self, points: Points) -> Array:
        return self._kernel.diagonal(points)
