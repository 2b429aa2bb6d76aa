"""Kernels made of inner products and of distances between features."""

from typing import Annotated, Any, Self

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from lmkl_dask.arrays import Array, Rows, dense, mean_squared_distance, squared_norms
from lmkl_dask.errors import InputError
from lmkl_dask.kernels import settings
from lmkl_dask.kernels.base import ExponentialKernel, Kernel

_FEW_ROWS = 16
"""Passes over a tile of so few rows cost less than a copy of the other samples."""


class Linear(Kernel, kind="linear"):
    """k(x, z) = x · z"""

    euclidean = True
    accepts_sparse = True

    def tile(self, rows: Rows, cols: Rows) -> Array:
        return dense(rows @ cols.T)

    def diagonal(self, rows: Rows) -> Array:
        return squared_norms(rows)


class Polynomial(Kernel, kind="polynomial"):
    """k(x, z) = (scale x · z + offset) ^ degree"""

    euclidean = True
    accepts_sparse = True

    def __init__(self, degree: int = 3, scale: float = 1.0, offset: float = 1.0) -> None:
        self.degree = degree
        self.scale = scale
        self.offset = offset

    def fit(self, reference: Rows) -> Self:
        settings.whole(self, "degree")
        settings.positive(self, "scale")
        settings.positive(self, "offset", or_zero=True)
        return self

    def tile(self, rows: Rows, cols: Rows) -> Array:
        return self._raised(dense(rows @ cols.T))

    def diagonal(self, rows: Rows) -> Array:
        return self._raised(squared_norms(rows))

    def _raised(self, products: Array) -> Array:
        products *= self.scale
        products += self.offset
        return whole_power(products, self.degree)


class Bilinear(Kernel, kind="bilinear"):
    """k(x, z) = xᵀ matrix z, for a symmetric positive semidefinite matrix."""

    root_: Annotated[Array, "root(feature, direction)"]

    accepts_sparse = True

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix

    def fit(self, reference: Rows) -> Self:
        values, vectors = settings.spectrum(self, "matrix", reference.shape[1])
        if values[0] < -1e-6 * values[-1]:
            raise settings.refusal(self, "matrix", "positive semidefinite")
        self.root_ = vectors * np.sqrt(np.maximum(values, 0))
        return self

    def prepare(self, rows: Rows) -> Rows:
        return (rows @ self.root_).astype(rows.dtype, copy=False)

    def tile(self, rows: Rows, cols: Rows) -> Array:
        return rows @ cols.T

    def diagonal(self, rows: Rows) -> Array:
        return squared_norms(rows)


class Gaussian(ExponentialKernel, kind="rbf"):
    """k(x, z) = exp(-|(x - z) / width|²), or exp(-(x - z)ᵀ covariance⁻¹ (x - z))

    `width` is one number or one per feature, in the units of the features as given. By default
    width² is `relative_width` times the mean squared distance between samples.
    """

    width_: Annotated[Any, "width(feature)"]
    centre_: Annotated[Array | None, "centre(feature)"]
    whitening_: Annotated[Array | None, "whitening(feature, direction)"]

    accepts_sparse = True

    def __init__(
        self, width: Any = None, relative_width: float = 1.0, covariance: Any = None
    ) -> None:
        self.width = width
        self.relative_width = relative_width
        self.covariance = covariance

    @property
    def euclidean(self) -> bool:
        return self.width is None and self.covariance is None

    def fit(self, reference: Rows) -> Self:
        relative, features = settings.positive(self, "relative_width"), reference.shape[1]
        if (self.width is not None) + (self.covariance is not None) + (relative != 1) > 1:
            raise InputError("Gaussian: give only one of width, relative_width and covariance.")
        self.whitening_ = None if self.covariance is None else self._whitening(features)
        self.width_ = 1.0
        if self.width is not None:
            self.width_ = _given_width(self, features)
        elif self.covariance is None:
            self.width_ = float(np.sqrt(relative * (mean_squared_distance(reference) or 1.0)))
        # Far from the origin, |x|² + |z|² - 2 x·z would lose its digits.
        self.centre_ = None if sparse.issparse(reference) else reference.mean(axis=0)
        return self

    def _whitening(self, features: int) -> Array:
        values, vectors = settings.spectrum(self, "covariance", features)
        if values[0] <= np.finfo(np.float64).eps * values[-1]:
            raise settings.refusal(self, "covariance", "positive definite")
        return vectors / np.sqrt(values)

    def prepare(self, rows: Rows) -> Rows:
        dtype = rows.dtype
        if self.centre_ is not None:
            rows = dense(rows) - self.centre_.astype(dtype)
        if self.whitening_ is not None:
            return (rows @ self.whitening_).astype(dtype, copy=False)
        width = np.asarray(self.width_, dtype)
        return sparse.csr_array(rows.multiply(1 / width)) if sparse.issparse(rows) else rows / width

    def log_tile(self, rows: Rows, cols: Rows) -> Array:
        return negative_squared_distances(rows, cols)


class HeavyTailed(Gaussian, kind="heavy_tailed"):
    """k(x, z) = exp(-0.8 (√(d² + 0.02) - √0.02)), where `Gaussian` would give exp(-d²)

    It falls with the distance and not with its square, which suits rough functions. The 0.02 keeps
    it smooth at 0, where rounding would otherwise show.
    """

    SLOPE, TIP = 0.8, 0.02

    def log_tile(self, rows: Rows, cols: Rows) -> Array:
        tile = negative_squared_distances(rows, cols)
        np.sqrt(np.subtract(self.TIP, tile, out=tile), out=tile)
        tile -= np.sqrt(tile.dtype.type(self.TIP))
        return np.multiply(tile, -self.SLOPE, out=tile)

    def squared_distances(self, log_tile: Array) -> Array:
        return (self.TIP**0.5 - log_tile / self.SLOPE) ** 2 - self.TIP


class Laplacian(ExponentialKernel, kind="laplacian"):
    """k(x, z) = exp(-Σ |x - z| / width)

    `width` is one number or one per feature, in the units of the features as given. By default
    it is `relative_width` times the mean L1 distance between samples.
    """

    width_: Annotated[Any, "width(feature)"]

    def __init__(self, width: Any = None, relative_width: float = 1.0) -> None:
        self.width = width
        self.relative_width = relative_width

    @property
    def euclidean(self) -> bool:
        return self.width is None

    def fit(self, reference: Rows) -> Self:
        relative = settings.positive(self, "relative_width")
        if self.width is None:
            self.width_ = relative * (_mean_l1_distance(reference) or 1.0)
        elif relative == 1:
            self.width_ = _given_width(self, reference.shape[1])
        else:
            raise InputError("Laplacian: give only one of width and relative_width.")
        return self

    def prepare(self, rows: Rows) -> Rows:
        return rows / np.asarray(self.width_, rows.dtype)

    def log_tile(self, rows: Rows, cols: Rows) -> Array:
        return np.negative(cdist(rows, cols, "cityblock"), dtype=rows.dtype)


def _given_width(kernel: Kernel, features: int) -> float | Array:
    width = settings.numbers(kernel, "width")
    if width.shape not in ((), (features,)) or (width <= 0).any():
        raise settings.refusal(kernel, "width", f"one positive number, or {features} of them")
    return width if width.ndim else float(width)


def _mean_l1_distance(rows: Array) -> float:
    """Over all pairs: the gap after the k-th smallest value separates k(n - k) of them."""
    count = len(rows)
    below = np.arange(1.0, count)
    gaps = np.diff(np.sort(rows, axis=0), axis=0).sum(axis=1, dtype=np.float64)
    return 2 * float((below * (count - below)) @ gaps) / count**2


def whole_power(values: Array, exponent: int) -> Array:
    """By squaring, which is several times faster than `pow` on negative numbers."""
    if exponent == 1:
        return values
    result = whole_power(np.square(values), exponent // 2)
    return np.multiply(result, values, out=result) if exponent % 2 else result


def negative_squared_distances(rows: Rows, cols: Rows) -> Array:
    row_norms, col_norms = squared_norms(rows), squared_norms(cols)
    if len(row_norms) <= _FEW_ROWS or sparse.issparse(rows) or sparse.issparse(cols):
        tile = dense((2 * rows) @ cols.T)
        tile -= row_norms[:, None]
        tile -= col_norms
    else:
        # Two more columns put the norms inside the product, which saves passes over the tile.
        left = np.column_stack([2 * rows, -row_norms, np.ones_like(row_norms)])
        tile = left @ np.column_stack([cols, np.ones_like(col_norms), -col_norms]).T
    return np.minimum(tile, 0, out=tile)
