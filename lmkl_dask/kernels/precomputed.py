"""Similarities that the user computed.

A sample's row holds its similarity to every training sample, then its similarity to itself and
its own place among the training samples. So rows can be subset and reordered like features.
"""

from typing import Any, Self

import numpy as np

from lmkl_dask.arrays import Array, Rows, dense
from lmkl_dask.errors import InputError
from lmkl_dask.kernels.base import Kernel

_SELF, _PLACE = -2, -1
_TOLERANCE = 1e-5
"""Relative; leaves room for kernels that were once stored in float32."""


class Precomputed(Kernel):
    """The view is a matrix (sample, training sample), square in training."""

    def training_rows(self, name: str, matrix: Any) -> Rows:
        """Check the training matrix of view `name`, and lay it out in rows."""
        if matrix.shape[0] != matrix.shape[1]:
            raise InputError(
                f"Precomputed kernel {name!r} has shape {matrix.shape}; training needs "
                f"{(matrix.shape[0],) * 2}. The axes are (sample, training sample, view)."
            )
        square = np.asarray(dense(matrix), dtype=np.float64)
        observed = ~np.isnan(square).all(axis=1)
        square = np.where(observed, square, 0.0)
        if np.abs(square - square.T)[observed].max() > _TOLERANCE * np.abs(square[observed]).max():
            raise InputError(f"Precomputed kernel {name!r} is not symmetric.")
        self.observed_: Array = np.asarray(observed)
        rows = np.column_stack([square, np.diag(square), np.arange(len(square))])
        rows[~observed] = np.nan
        return rows

    def test_rows(self, name: str, matrix: Any, self_similarity: Array | None) -> Rows:
        """Lay out the similarities of new samples to the training samples."""
        count = len(self.observed_)
        if matrix.shape[1] != count:
            raise InputError(
                f"Precomputed kernel {name!r} has shape {matrix.shape}; expected "
                f"{(matrix.shape[0], count)}. The axes are (sample, training sample, view)."
            )
        given = np.asarray(dense(matrix), dtype=np.float64)
        own = np.zeros(len(given)) if self_similarity is None else self_similarity
        rows = np.column_stack([np.where(self.observed_, given, 0.0), own, np.zeros(len(given))])
        rows[np.isnan(given).all(axis=1)] = np.nan
        return rows

    def fit(self, reference: Rows) -> Self:
        values = np.linalg.eigvalsh(self.tile(reference, reference))
        if values[0] < -_TOLERANCE * values[-1]:
            raise InputError(
                f"The precomputed kernel is not positive semidefinite: it has an eigenvalue of "
                f"{values[0]:.3g}."
            )
        return self

    def tile(self, rows: Rows, cols: Rows) -> Array:
        return np.take(rows, cols[:, _PLACE].astype(np.intp), axis=1)

    def diagonal(self, rows: Rows) -> Array:
        return rows[:, _SELF].copy()
