"""Where the heavy arithmetic of a task runs: in NumPy, or through PyTorch."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.gp.blocks import RowCodes
from lmkl_dask.gp.kernel.covariance import PointKernel, Points
from lmkl_dask.tiles import blas

Tensor: TypeAlias = Any
"""An array on a device. Code that takes one uses only what NumPy and PyTorch spell alike."""


class Device:
    """NumPy. Tasks take and return NumPy arrays on every device, and move them in between."""

    def check(self, kernel: Any) -> None:
        """Fail unless this process can run the kernel here."""

    def put(self, array: Array) -> Tensor:
        return blas.aligned(array)

    def get(self, tensor: Tensor) -> Array:
        return tensor

    def put_points(self, points: Points) -> Points:
        return points

    def tile(self, kernel: PointKernel, rows: Points, cols: Points) -> Tensor:
        """Between points that were put here."""
        return kernel.tile(rows, cols)

    def terms(self, kernel: PointKernel, rows: Points, cols: Points, block: Array) -> Array:
        return kernel.terms(rows, cols, block)

    def inverse_root(self, matrix: Tensor, shift: Array) -> Tensor:
        """L⁻¹, where L Lᵀ = matrix + diag(shift)."""
        root = matrix.copy()
        root[np.diag_indices(len(root))] += shift
        blas.factorize(root)
        blas.invert_triangular(root)
        return root

    def times_lower(self, lower: Tensor, matrix: Tensor, left: bool) -> Tensor:
        """lower @ matrix on the left, or else matrix @ lowerᵀ. It may overwrite `matrix`."""
        blas.multiply_triangular(matrix, 1, lower, left, transpose=not left)
        return matrix


class KernelOnDevice:
    """A kernel whose products are made on a device."""

    def __init__(self, kernel: PointKernel, device: Device) -> None:
        self._kernel, self._device = kernel, device

    def embed(self, views: Sequence[Rows], codes: RowCodes, dtype: Any) -> Points:
        return self._kernel.embed(views, codes, dtype)

    def tile(self, rows: Points, cols: Points) -> Array:
        device = self._device
        return device.get(device.tile(self._kernel, *map(device.put_points, (rows, cols))))

    def terms(self, rows: Points, cols: Points, block: Array) -> Array:
        return self._device.terms(self._kernel, rows, cols, block)

    def diagonal(self, points: Points) -> Array:
        return self._kernel.diagonal(points)
