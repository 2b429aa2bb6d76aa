"""The options `missing_value` and `impute`."""

from typing import Any

import dask.array as da
import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array
from lmkl_dask.data.readers.join import ABSENT, take_rows
from lmkl_dask.data.sparse_view import missing_sparse_rows


def mark_missing(view: Any, value: float) -> Any:
    """Rows that hold nothing but `value` become missing views."""
    if sparse.issparse(view):
        others = (view != 0).sum(axis=1) if value == 0 else view.shape[1] - (view == value).sum(1)
        return take_rows(view, np.where(others == 0, ABSENT, np.arange(view.shape[0])))
    view = view.astype(np.result_type(view.dtype, np.float32))
    return np.where((view == value).all(axis=1, keepdims=True), np.nan, view)


def column_means(view: Any) -> Array:
    """Over the cells that are there; 0 for a column that has none."""
    if sparse.issparse(view):
        view = view[~missing_sparse_rows(view)]
        known = np.isfinite(view.data)
        sums = np.bincount(view.indices[known], view.data[known], view.shape[1])
        counts = view.shape[0] - np.bincount(view.indices[~known], minlength=view.shape[1])
    else:
        known = np.isfinite(view)
        sums, counts = da.compute(np.where(known, view, 0).sum(0, np.float64), known.sum(0))
    return sums / np.maximum(counts, 1)


def fill_cells(view: Any, fills: Array) -> Any:
    """Rows that are wholly NaN stay missing views."""
    if view.dtype.kind != "f":
        return view
    if sparse.issparse(view):
        view = view.copy()
        gaps = np.isnan(view.data) & ~np.repeat(missing_sparse_rows(view), np.diff(view.indptr))
        view.data[gaps] = fills[view.indices[gaps]]
        return view
    gaps = np.isnan(view)
    return np.where(gaps & ~gaps.all(axis=1, keepdims=True), fills.astype(view.dtype), view)
