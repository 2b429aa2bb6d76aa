"""Builds the Dataset: a variable per view, with the coordinates `sample`, `label` and `group`."""

from collections.abc import Collection, Mapping
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from lmkl_dask.arrays import Array, dense
from lmkl_dask.data.indexes import aligned, follow, ids_in, index_of
from lmkl_dask.data.reading import OWN_IDS
from lmkl_dask.data.sparse_view import SparseView
from lmkl_dask.errors import InputError

JOINT = "joint"
RESERVED = (JOINT, "sample", "label", "group", "target")


def make_dataset(
    views: Mapping[str, Any], labels: Any = None, *, ids: Any = None, groups: Any = None
) -> xr.Dataset:
    """Build a Dataset from views: 2-D NumPy, SciPy sparse or Dask arrays, or frames.

    Samples are in rows. Labels are 1-D, or `(sample, target)` for several targets. Frames, Series
    and DataArrays are matched by their index, which gives the ids if it has a name or holds text.
    A variable's attribute `kernel` names the view's default kernel, such as "precomputed".
    """
    views, index = aligned(views)
    attributes = {} if ids is None else {OWN_IDS: True}
    tables = as_tables(views)
    first, count = next((name, rows.shape[0]) for name, rows in tables.items())
    if index is None and ids is not None and index_of(ids) is None:
        index = pd.Index(per_sample(ids, "sample", count, f"view {first!r}"))
    elif ids is None:
        ids = ids_in(index)
    given = {"labels": labels, "ids": ids, "groups": groups}
    given = {what: follow(values, index, what) for what, values in given.items()}
    variables = {
        name: (("sample", f"{name}_feature"), SparseView(rows) if sparse.issparse(rows) else rows)
        for name, rows in tables.items()
    }
    coords = sample_coordinates(count, **given, beside=f"view {first!r}")
    for name, view in views.items():
        if names := _feature_names(view):
            coords[f"{name}_feature"] = np.array(names, object)
    return xr.Dataset(variables, coords, attributes)


def as_tables(views: Mapping[str, Any]) -> dict[str, Any]:
    """Each view as rows of numbers, with as many rows in one as in another."""
    if not views:
        raise InputError("The data has no view.")
    tables = {str(name): as_rows(name, values) for name, values in views.items()}
    _require_usable_names(tables)
    first, count = next((name, rows.shape[0]) for name, rows in tables.items())
    for name, rows in tables.items():
        if rows.shape[0] != count:
            raise InputError(
                f"View {name!r} has {rows.shape[0]} rows, but view {first!r} has {count}. "
                "Every view needs one row per sample; a row of NaN marks a missing view."
            )
    return tables


def sample_coordinates(
    count: int, labels: Any, ids: Any, groups: Any, beside: str = "the data"
) -> dict[str, Any]:
    """The coordinates `sample`, `label`, `group` and `target`, as far as they are given."""
    coords: dict[str, Any] = {"sample": np.arange(count)}
    for key, values in {"sample": ids, "label": labels, "group": groups}.items():
        if values is not None:
            column = per_sample(values, key, count, beside)
            coords[key] = (("sample", "target")[: column.ndim], column)
    if names := column_names(labels):
        coords["target"] = np.array(names, object)
    return coords


def has_own_ids(dataset: xr.Dataset) -> bool:
    """Whether the coordinate `sample` names the samples, and does not just count them."""
    counted = np.array_equal(dataset["sample"], np.arange(dataset.sizes["sample"]))
    return bool(dataset.attrs.get(OWN_IDS, not counted))


def column_names(table: Any) -> list[str] | None:
    """The names of the columns of a frame or a 2-D DataArray, unless they only count them."""
    columns = _columns(table)
    return None if columns == list(range(len(columns))) else _feature_names(table)


def _feature_names(table: Any) -> list[str] | None:
    """Numbers name columns too: genes, wavelengths, or the places that they had in training."""
    return [str(column) for column in _columns(table)] or None


def _columns(table: Any) -> list[Any]:
    if isinstance(table, xr.DataArray) and table.ndim == 2:
        return list(table.indexes.get(table.dims[table.dims[1] != "sample"], []))
    return list(getattr(table, "columns", []))


def _require_usable_names(names: Collection[str]) -> None:
    for name in names:
        if name in RESERVED:
            raise InputError(f"The view name {name!r} is reserved. Rename that view.")
        if f"{name}_feature" in names:
            raise InputError(
                f"The view name '{name}_feature' is reserved for the features of view {name!r}. "
                "Rename one of the two; in a file, by listing views (--views NEW=OLD)."
            )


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
    column = np.asarray(dense(values))
    if column.dtype.kind in "ST":
        column = column.astype(object) if column.dtype.kind == "T" else np.char.decode(column)
    if column.ndim == 0 or column.ndim > (2 if what == "label" else 1):
        raise InputError(f"Expected one {what} per sample, but got shape {column.shape}.")
    if len(column) != count:
        raise InputError(f"There are {len(column)} {what} values, but {beside} has {count} rows.")
    return column
