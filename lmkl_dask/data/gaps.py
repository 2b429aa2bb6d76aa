"""Marks missing views, and fills scattered gaps."""

from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array
from lmkl_dask.data.sparse_view import missing_sparse_rows

ABSENT = -1


def take_rows(view: Any, rows: Array) -> Any:
    """Select rows of a view. The row `ABSENT` gives a missing view."""
    if np.array_equal(rows, np.arange(view.shape[0])):
        return view
    if (rows != ABSENT).all():
        return view[rows]
    kind = np.result_type(view.dtype, np.float32)
    rows = np.where(rows == ABSENT, view.shape[0], rows)
    if sparse.issparse(view):
        marker = sparse.csr_array(([np.nan], ([0], [0])), (1, view.shape[1]), kind)
        return sparse.vstack([view, marker], "csr", kind)[rows]
    library = da if isinstance(view, da.Array) else np
    return library.concatenate([view.astype(kind), np.full((1, view.shape[1]), np.nan, kind)])[rows]


def treat_gaps(
    views: dict[str, Any],
    missing_value: float | None,
    impute: bool | None,
    known: Mapping[str, list[float]] | None,
) -> dict[str, list[float]]:
    """Apply the two options to `views` in place, and return the means that filled the gaps.

    New data is filled with the `known` training means, so that no row depends on its batch.
    """
    fills = {}
    for name, view in views.items():
        if missing_value is not None:
            view = mark_missing(view, missing_value)
        if impute and (known is None or name in known):
            means = column_means(view) if known is None else np.array(known[name])
            view, fills[name] = fill_cells(view, means), means.tolist()
        views[name] = view
    return fills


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
