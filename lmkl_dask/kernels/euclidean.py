"""Kernels made of inner products."""

from typing import Self

import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array, Rows, dense, mean_squared_distance, squared_norms
from lmkl_dask.errors import InputError
from lmkl_dask.kernels.base import ExponentialKernel, Kernel


class Linear(Kernel):
    """k(x, z) = x · z"""

    euclidean = True
    accepts_sparse = True

    def tile(self, rows: Rows, cols: Rows) -> Array:
        return dense(rows @ cols.T)

    def diagonal(self, rows: Rows) -> Array:
        return squared_norms(rows)


class Gaussian(ExponentialKernel):
    """k(x, z) = exp(-|x - z|² / width²)

    By default width² is `relative_width` times the mean squared distance between samples.
    """

    euclidean = True
    accepts_sparse = True

    def __init__(self, width: float | None = None, relative_width: float = 1.0) -> None:
        self.width = width
        self.relative_width = relative_width

    def fit(self, reference: Rows) -> Self:
        if self.relative_width <= 0 or (self.width is not None and self.width <= 0):
            raise InputError(f"Widths must be positive in {self!r}.")
        spread = mean_squared_distance(reference) or 1.0
        self.width_ = self.width or float(np.sqrt(self.relative_width * spread))
        # Far from the origin, |x|² + |z|² - 2 x·z would lose its digits.
        self.centre_ = None if sparse.issparse(reference) else reference.mean(axis=0)
        return self

    def prepare(self, rows: Rows) -> Rows:
        return (rows if self.centre_ is None else rows - self.centre_) / self.width_

    def log_tile(self, rows: Rows, cols: Rows) -> Array:
        return negative_squared_distances(rows, cols)


def negative_squared_distances(rows: Rows, cols: Rows) -> Array:
    row_norms, col_norms = squared_norms(rows), squared_norms(cols)
    if sparse.issparse(rows) or sparse.issparse(cols):
        tile = dense((2 * rows) @ cols.T)
        tile -= row_norms[:, None]
        tile -= col_norms
    else:
        # Two more columns put the norms inside the product, which saves passes over the tile.
        left = np.column_stack([2 * rows, -row_norms, np.ones_like(row_norms)])
        tile = left @ np.column_stack([cols, np.ones_like(col_norms), -col_norms]).T
    return np.minimum(tile, 0, out=tile)
