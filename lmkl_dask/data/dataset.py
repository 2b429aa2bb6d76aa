"""Builds the Dataset: a variable per view, with the coordinates `sample`, `label` and `group`."""

from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from lmkl_dask.arrays import Array
from lmkl_dask.data.sparse_view import SparseView
from lmkl_dask.errors import InputError

JOINT = "joint"


def make_dataset(
    views: Mapping[str, Any], labels: Any = None, *, ids: Any = None, groups: Any = None
) -> xr.Dataset:
    """Views are 2-D, samples in rows: NumPy, SciPy sparse, Dask arrays or frames.

    Labels are 1-D, or `(sample, target)` for several regression targets. A variable's attribute
    `kernel` names the kernel that the view takes by default, such as "precomputed".
    """
    if not views:
        raise InputError("The data has no view.")
    tables = {_view_name(name): as_rows(name, values) for name, values in views.items()}
    first, count = next((name, rows.shape[0]) for name, rows in tables.items())
    for name, rows in tables.items():
        if rows.shape[0] != count:
            raise InputError(
                f"View {name!r} has {rows.shape[0]} rows, but view {first!r} has {count}. "
                "Every view needs one row per sample; a row of NaN marks a missing view."
            )
    coords: dict[str, Any] = {}
    for key, values in {"sample": ids, "label": labels, "group": groups}.items():
        if values is not None:
            column = per_sample(values, key, count, f"view {first!r}")
            coords[key] = (("sample", "target")[: column.ndim], column)
    coords.setdefault("sample", np.arange(count))
    variables = {
        name: (("sample", f"{name}_feature"), SparseView(rows) if sparse.issparse(rows) else rows)
        for name, rows in tables.items()
    }
    return xr.Dataset(variables, coords)


def _view_name(name: object) -> str:
    if name in (JOINT, "sample", "label", "group", "target"):
        raise InputError(f"The view name {name!r} is reserved. Rename that view.")
    return str(name)


def as_rows(name: str, values: Any) -> Any:
    """A 2-D numeric NumPy, CSR or Dask array, copied only where it must be."""
    if isinstance(values, xr.DataArray):
        values = values.data
    if isinstance(values, SparseView):
        values = values.matrix
    if hasattr(values, "to_dask_array"):
        values = values.to_dask_array(lengths=True)
    try:
        if isinstance(values, pd.DataFrame | pd.Series):
            plain = set(map(str, np.atleast_1d(values.dtypes))) == {"float32"}
            values = values.to_numpy(np.float32 if plain else np.float64, na_value=np.nan)
        if sparse.issparse(values):
            values = sparse.csr_array(values)
        elif np.ma.isMaskedArray(values):
            values = np.ma.filled(values.astype(np.float64), np.nan)
        elif not isinstance(values, da.Array):
            values = np.asarray(values)
        if values.dtype.kind == "O":
            values = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"View {name!r} is not a table of numbers: {error}") from None
    if values.dtype.kind not in "fiub":
        raise InputError(f"View {name!r} holds {values.dtype} values, not real numbers.")
    if values.ndim == 1:
        values = values.reshape(-1, 1)
    if values.ndim != 2 or 0 in values.shape:
        raise InputError(
            f"View {name!r} has shape {values.shape}; expected (samples, features), neither empty."
        )
    return values


def per_sample(values: Any, what: str, count: int, beside: str = "the data") -> Array:
    """Ids, labels, groups or weights as a NumPy array with one row per sample."""
    column = np.asarray(values)
    if column.dtype.kind in "ST":
        column = column.astype(object) if column.dtype.kind == "T" else np.char.decode(column)
    if column.ndim == 0 or column.ndim > (2 if what == "label" else 1):
        raise InputError(f"Expected one {what} per sample, but got shape {column.shape}.")
    if len(column) != count:
        raise InputError(f"There are {len(column)} {what} values, but {beside} has {count} rows.")
    return column
