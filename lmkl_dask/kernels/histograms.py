"""Kernels for histograms, and for any other features that are never negative."""

from typing import Annotated, Self

import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.errors import InputError
from lmkl_dask.kernels import settings
from lmkl_dask.kernels.base import ExponentialKernel, Kernel

_WIDTH_SAMPLES = 512


class _OnHistograms(Kernel):
    accepts_sparse = True
    normalize: bool

    def fit(self, reference: Rows) -> Self:
        settings.flag(self, "normalize")
        self.prepare(reference)
        return self

    def prepare(self, rows: Rows) -> Rows:
        if sparse.issparse(rows) and not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        least = (rows.data if sparse.issparse(rows) else rows).min(initial=0)
        if least < 0:
            raise InputError(
                f"{type(self).__name__} compares histograms, but the view holds the negative "
                f"value {least:.3g}. Choose another kernel for it, such as 'rbf'."
            )
        if not self.normalize:
            return rows
        totals = _totals(rows)
        shares = (1 / np.where(totals > 0, totals, 1)).astype(rows.dtype)[:, None]
        return sparse.csr_array(rows.multiply(shares)) if sparse.issparse(rows) else rows * shares


class Intersection(_OnHistograms, kind="intersection"):
    """k(x, z) = Σ min(x, z). With `normalize`, each row is first divided by its sum."""

    def __init__(self, normalize: bool = False) -> None:
        self.normalize = normalize

    def tile(self, rows: Rows, cols: Rows) -> Array:
        return overlaps(rows, cols).astype(rows.dtype, copy=False)

    def diagonal(self, rows: Rows) -> Array:
        return _totals(rows).astype(rows.dtype)


class AdditiveChiSquared(_OnHistograms, kind="additive_chi2"):
    """k(x, z) = Σ 2xz / (x + z). With `normalize`, each row is first divided by its sum."""

    def __init__(self, normalize: bool = True) -> None:
        self.normalize = normalize

    def tile(self, rows: Rows, cols: Rows) -> Array:
        return np.multiply(overlaps(rows, cols, harmonic=True), 2, dtype=rows.dtype)

    def diagonal(self, rows: Rows) -> Array:
        return _totals(rows).astype(rows.dtype)


class ChiSquared(_OnHistograms, ExponentialKernel, kind="chi2"):
    """k(x, z) = exp(-D / width), where D = Σ (x - z)² / (x + z)

    By default the width is `relative_width` times the mean D between samples. With `normalize`,
    each row is first divided by its sum.
    """

    width_: Annotated[float, "width"]

    def __init__(
        self, width: float | None = None, relative_width: float = 1.0, normalize: bool = True
    ) -> None:
        self.width = width
        self.relative_width = relative_width
        self.normalize = normalize

    def fit(self, reference: Rows) -> Self:
        super().fit(reference)
        relative = settings.positive(self, "relative_width")
        if self.width is None:
            rows = self.prepare(spread_out(reference, _WIDTH_SAMPLES))
            mean = float(_chi_squared(rows, rows).mean())
            # Between equal rows, what is left is rounding.
            varies = mean > 10 * np.finfo(rows.dtype).eps * _totals(rows).mean()
            self.width_ = relative * (mean if varies else float(_totals(rows).mean()) or 1.0)
        elif relative == 1:
            self.width_ = settings.positive(self, "width")
        else:
            raise InputError("ChiSquared: give only one of width and relative_width.")
        return self

    def log_tile(self, rows: Rows, cols: Rows) -> Array:
        return np.multiply(_chi_squared(rows, cols), -1 / self.width_, dtype=rows.dtype)


def spread_out(rows: Rows, limit: int) -> Rows:
    """At most `limit` rows, evenly spaced."""
    count = rows.shape[0]
    return rows if count <= limit else rows[np.arange(limit) * count // limit]


def overlaps(rows: Rows, cols: Rows, harmonic: bool = False) -> Array:
    from lmkl_dask.kernels import loops

    return loops.overlaps(rows, cols, harmonic)


def _chi_squared(rows: Rows, cols: Rows) -> Array:
    """(x - z)² / (x + z) = x + z - 4xz / (x + z), and only the last term needs a loop."""
    distances = overlaps(rows, cols, harmonic=True)
    distances *= -4
    distances += _totals(rows)[:, None]
    distances += _totals(cols)
    return np.maximum(distances, 0, out=distances)


def _totals(rows: Rows) -> Array:
    if sparse.issparse(rows):
        return np.asarray(rows.astype(np.float64).sum(axis=1)).ravel()
    return rows.sum(axis=1, dtype=np.float64)
