"""Lets a sparse matrix be a variable of an `xarray.Dataset` without becoming dense."""

from typing import Any

import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array


class SparseView:
    """The least that xarray asks of an array. A row that stores only NaN is a missing view."""

    ndim = 2

    def __init__(self, matrix: Any) -> None:
        self.matrix = sparse.csr_array(matrix)

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @property
    def dtype(self) -> np.dtype:
        return self.matrix.dtype

    @property
    def nbytes(self) -> int:
        return self.matrix.data.nbytes + self.matrix.indices.nbytes + self.matrix.indptr.nbytes

    def __getitem__(self, key: Any) -> "SparseView | Array":
        part = self.matrix[key]
        if not sparse.issparse(part):
            return part
        if part.ndim == 2:
            return SparseView(part)
        row, *columns = key if isinstance(key, tuple) else (key,)
        if isinstance(row, int | np.integer):  # a missing row must come out wholly NaN
            return np.asarray(self[[row], :])[0][tuple(columns)]
        return part.toarray()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        rows = self.matrix.toarray()
        if rows.dtype.kind == "f":
            rows[missing_sparse_rows(self.matrix)] = np.nan
        return rows.astype(dtype or self.dtype, copy=False)

    def __array_function__(self, *_: Any, **__: Any) -> Any:
        return NotImplemented

    def __array_ufunc__(self, *_: Any, **__: Any) -> Any:
        return NotImplemented

    def __repr__(self) -> str:
        return f"SparseView({self.matrix.nnz} stored values)"


def missing_sparse_rows(matrix: Any) -> Array:
    stored = np.diff(matrix.indptr)
    nans = np.diff(np.concatenate([[0], np.cumsum(np.isnan(matrix.data))])[matrix.indptr])
    return (stored > 0) & (nans == stored)


def as_sparse_rows(rows: Any) -> Any:
    """CSR in which a missing row stores a single NaN."""
    if sparse.issparse(rows):
        return rows
    marker = np.zeros(rows.shape[1], np.float32)
    marker[0] = np.nan
    return sparse.csr_array(np.where(np.isnan(rows).all(axis=1, keepdims=True), marker, rows))
