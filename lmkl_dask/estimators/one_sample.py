"""Turns one raw sample into a batch of one, by what the model knows of its views and columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from PIL.Image import Image
from scipy import sparse

from lmkl_dask.data.reading import some
from lmkl_dask.data.sparse_view import SparseView
from lmkl_dask.errors import InputError
from lmkl_dask.images import extract
from lmkl_dask.images.folder import find_photos, holds_images
from lmkl_dask.images.records import COLUMN, EXTRACTOR
from lmkl_dask.storage.paths import is_location


def as_batch(estimator: Any, X: Any) -> Any:
    """X with an axis of samples. What has one already comes back as it is."""
    if isinstance(X, xr.Dataset | xr.DataArray):
        return _with_sample_axis(X) if "sample" in X.coords and not X["sample"].ndim else X
    if _are_photos(estimator, X):
        return extract(X, like=estimator)
    if isinstance(X, pd.Series) and _is_numbered_row(estimator, X):
        X = X.rename(index=str)
    if isinstance(X, pd.Series) and len(X) and all(isinstance(name, str) for name in X.index):
        if X.index.has_duplicates:
            raise InputError(f"The row has {X.index[X.index.duplicated()][0]!r} more than once.")
        return _from_mapping(estimator, dict(X.items()), X.name)
    if isinstance(X, Mapping) and not sparse.issparse(X):
        return _from_mapping(estimator, X, None)
    return X


def _are_photos(estimator: Any, X: Any) -> bool:
    """Whether X is a PIL image, a file or folder of photos, or a list of images and paths."""
    views = estimator.view_attributes_.values()
    from_table = any(COLUMN in own for own in views)
    if is_location(X):
        takes_photos = any(EXTRACTOR in own for own in views)
        # For a catalogue, a folder may hold the table beside its photos.
        return takes_photos and holds_images(str(X)) and not (from_table and find_photos(X).tables)
    if isinstance(X, list | tuple) or (isinstance(X, pd.Series) and not from_table):
        first = next((item for item in X if item is not None), None)
        paths = is_location(first) and any(EXTRACTOR in own for own in views)
        return paths or isinstance(first, Image)
    return isinstance(X, Image)


def _is_numbered_row(estimator: Any, X: pd.Series) -> bool:
    """Whether its index has the numbers that named the columns in training."""
    columns = {column for own in _columns(estimator).values() for column in own}
    return len(X) == len(columns) and set(map(str, X.index)) == columns


def _with_sample_axis(X: Any) -> Any:
    own = [name for name, one in X.coords.items() if name != "sample" and _is_own(name, one)]
    coords = {name: X[name].variable.set_dims(("sample", *X[name].dims)) for name in own}
    return X.drop_vars(own).expand_dims("sample").assign_coords(coords)


def _is_own(name: Any, coordinate: xr.DataArray) -> bool:
    """Whether it describes the sample, and not the features."""
    return not coordinate.ndim or name in ("label", "self_similarity")


def _from_mapping(estimator: Any, X: Mapping[Any, Any], name: Any) -> Any:
    widths = estimator.layout_.widths
    axes = {key: _axes(value) for key, value in X.items()}
    if 0 in axes.values() and max(axes.values()) < 2 and _holds_cells(estimator, X, axes):
        return _frame(estimator, X, name)
    # One value for each sample is a batch, and only a view of one feature can be given so.
    rows = {key for key in X if not axes[key] or (axes[key] == 1 and _is_row(X[key], key, widths))}
    if not rows:
        return X
    for key in X.keys() - rows:
        if key in widths and (count := _length(X[key])) != 1:
            raise InputError(
                f"View {min(rows, key=str)!r} holds one sample, but view {key!r} holds {count}. "
                "For several samples, give every view as (samples, features)."
            )
    return {key: _row(X[key], widths.get(key, 1)) if key in rows else X[key] for key in X}


def _axes(value: Any) -> int:
    """Of a list, by its first item: the door checks the rest."""
    if isinstance(value, list | tuple):
        return 1 + (_axes(value[0]) if value else 0)
    return int(getattr(value, "ndim", 0))


def _length(values: Any) -> Any:
    return len(values) if isinstance(values, list | tuple) else values.shape[0]


def _is_row(values: Any, view: Any, widths: Mapping[str, int]) -> bool:
    lazy = hasattr(values, "to_dask_array")
    return widths.get(view, 1) > 1 and not lazy and "sample" not in getattr(values, "dims", ())


def _row(values: Any, width: int) -> Any:
    """None is a missing view. Names of features are kept, so that they are checked."""
    if values is None or values is pd.NA:
        return np.full((1, width), np.nan)
    if isinstance(values, xr.DataArray):
        named = values.indexes and isinstance(values.data, np.ndarray)
        values = values.to_series() if named else values.data
    if isinstance(values, pd.Series):
        return values.to_frame().T.reset_index(drop=True)
    if isinstance(values, SparseView):
        values = values.matrix
    if _axes(values) and hasattr(values, "reshape"):
        return values.reshape((1, -1))
    return [values] if _axes(values) else [[values]]


def _columns(estimator: Any) -> dict[str, list[str]]:
    """For each view, the columns of the training table that it was made from, if it was."""
    attributes = estimator.view_attributes_
    made = {view: [own[COLUMN]["name"]] for view, own in attributes.items() if COLUMN in own}
    return estimator.layout_.feature_names | made


def _holds_cells(estimator: Any, X: Mapping[Any, Any], axes: Mapping[Any, int]) -> bool:
    """Whether the keys name columns of a table, and not views."""
    widths = estimator.layout_.widths
    by_view = _columns(estimator)
    columns = {column for own in by_view.values() for column in own}
    if X.keys() - widths.keys():
        if columns.isdisjoint(X) and widths.keys().isdisjoint(X):
            known = f"the columns {some(sorted(columns))}" if columns else "no names of columns"
            raise InputError(
                f"The sample has {some(list(X))}, but the model has the views "
                f"{some(list(widths))}, and {known}."
            )
        return not columns.isdisjoint(X)
    if X.keys() - columns:
        return False
    for view in X:
        if not axes[view] and widths[view] == 1 and by_view.get(view, [view]) != [view]:
            raise InputError(
                f"{view!r} names both a view and a column of another view. Give the sample as a "
                "frame of one row, or each view as a list."
            )
    return any(not axes[view] and X[view] is not None for view in X) or not any(axes.values())


def _frame(estimator: Any, cells: Mapping[Any, Any], name: Any) -> pd.DataFrame:
    """In the order of the training frame, since the keys of a dict have none that counts."""
    for attributes in estimator.view_attributes_.values():
        column = attributes.get(COLUMN, {}).get("name")
        if isinstance(cells.get(column), Image):
            raise InputError(f"The column {column!r} takes a photo's path, not a PIL image.")
        if pd.api.types.is_list_like(cells.get(column)):
            raise InputError(f"The column {column!r} takes one value, not {cells[column]!r}.")
    trained = [column for column in getattr(estimator, "feature_names_in_", []) if column in cells]
    values = {key: [np.nan if cells[key] is None else cells[key]] for key in [*trained, *cells]}
    return pd.DataFrame(values, None if name is None else pd.Index([name], tupleize_cols=False))
