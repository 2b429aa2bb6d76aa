"""Cuts one table into views: by the estimator's `views`, or as the training data was read."""

from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from sklearn.utils.validation import validate_data

from lmkl_dask.arrays import Array
from lmkl_dask.catalogue.reading import read_for_model, read_for_training
from lmkl_dask.data.dataset import as_rows, column_names, make_dataset
from lmkl_dask.data.readers.options import KINDS, NONE, ROLES
from lmkl_dask.data.readers.tables import matches
from lmkl_dask.data.reading import some, warn
from lmkl_dask.data.vocabulary import by_prefix
from lmkl_dask.errors import InputError, unknown_name
from lmkl_dask.images.records import COLUMN

ONLY_VIEW = "features"
_FILLED = {"(filled)": 1}
"""A column that keeps the readers from dropping an empty row, which here is a sample."""


def table_dataset(estimator: Any, X: Any, reset: bool) -> xr.Dataset:
    """From a 2-D array, or a pandas or Dask frame."""
    is_frame = isinstance(X, pd.DataFrame) or (hasattr(X, "to_dask_array") and X.ndim == 2)
    if is_frame and not (reset or hasattr(estimator, "feature_names_in_")):
        places = list(range(len(X.columns)))
        X = X[places] if set(X.columns) == set(places) else X  # their names are their places
    if is_frame and column_names(X):
        X = X.rename(columns=str)  # scikit-learn checks only names that are text
    if is_frame and reset and any(kind == "category" for kind in X.dtypes):
        return _with_categories(estimator, X)
    if is_frame and not reset and _is_read_by_name(estimator, X):
        return _read_as_trained(estimator, X)
    views, titles = table_views(estimator, X, reset)
    return make_dataset(views).assign_coords({f"{view}_feature": titles[view] for view in titles})


def table_views(estimator: Any, X: Any, reset: bool) -> tuple[dict[str, Any], dict[str, Array]]:
    """The views in a table of numbers, and the names of their columns if there are any."""
    if isinstance(X, da.Array) or hasattr(X, "to_dask_array"):
        _check_columns(estimator, X, reset)
        table = as_rows("X", X)
    else:
        table = _numbers(estimator, X, reset)
    names = list(getattr(estimator, "feature_names_in_", []))
    groups = _groups(estimator, table.shape[1], names, reset)
    whole = estimator.views is None
    views = {view: table if whole else table[:, at] for view, at in groups.items()}
    return views, {view: np.array(names, object)[at] for view, at in groups.items() if names}


def _check_columns(estimator: Any, X: Any, reset: bool) -> None:
    """scikit-learn sees no names in a Dask frame, but does in its empty pandas twin."""
    named = X._meta if hasattr(X, "to_dask_array") else X
    validate_data(estimator, named, reset=reset, skip_check_array=True)


def _numbers(estimator: Any, X: Any, reset: bool) -> Any:
    checks = {"accept_sparse": "csr", "dtype": "numeric", "ensure_all_finite": False}
    try:
        return validate_data(estimator, X, reset=reset, **checks)
    except ValueError as error:
        others = list(X.select_dtypes(exclude=["number", "bool"])) if hasattr(X, "columns") else []
        if not (others and reset):
            raise
        raise InputError(
            f"X has columns that are not numbers: {some(others)} ({error}). Fit on read(X, ...), "
            "and name them there under photos, text, categorical or ignore."
        ) from None


def _groups(estimator: Any, width: int, names: list[str], reset: bool) -> dict[str, Any]:
    """Each view's columns."""
    groups = estimator.views
    if groups is None:
        if reset and (split := by_prefix(names)):
            patterns = {view: f"{view}*" for view in list(split)[:2]}
            warn(
                f"X is one view, though read would split its columns into {some(list(split))}. "
                f"Set views, as in {patterns}, or to { ({ONLY_VIEW: '*'}) } to confirm it."
            )
        trained = [] if reset else list(estimator.layout_.widths)
        return {trained[0] if len(trained) == 1 else ONLY_VIEW: slice(None)}
    if not isinstance(groups, Mapping):
        groups = {f"view{number}": columns for number, columns in enumerate(groups)}
    return {view: _columns(view, columns, width, names) for view, columns in groups.items()}


def _columns(view: str, columns: Any, width: int, names: list[str]) -> Any:
    """NumPy would cut a slice that runs past the end without a word."""
    if isinstance(columns, slice):
        bounds = [abs(bound or 0) for bound in (columns.start, columns.stop)]
        if max(bounds) <= width:
            return columns
    else:
        listed = [columns] if isinstance(columns, str) else columns
        places = np.array([at for one in listed for at in _places(view, one, names)])
        if places.dtype.kind == "b" and len(places) == width:
            return np.flatnonzero(places)
        if places.dtype.kind in "iu" and places.min() >= -width and places.max() < width:
            return places
    raise InputError(f"View {view!r} asks for columns {columns}, but X has {width} columns.")


def _places(view: str, column: Any, names: list[str]) -> list[Any]:
    if not isinstance(column, str):
        return [column]
    if column in names:
        return [names.index(column)]
    if not (found := [at for at, name in enumerate(names) if matches(name, column)]):
        raise unknown_name(f"column of view {view!r}", column, names)
    return found


def _with_categories(estimator: Any, X: Any) -> xr.Dataset:
    """Each column of the category type becomes a view of its own."""
    _check_columns(estimator, X, reset=True)
    names = np.array([str(name) for name in X.columns], object)
    typed = set(names[[kind == "category" for kind in X.dtypes]])
    groups = {v: names[at] for v, at in _groups(estimator, len(names), list(names), True).items()}
    listed = {name for own in groups.values() for name in own}
    views = {view: [name for name in own if name not in typed] for view, own in groups.items()}
    options = dict.fromkeys(ROLES, NONE) | {
        "views": {view: own for view, own in views.items() if own} or None,
        "categorical": [name for name in names if name in typed & listed],
        "ignore": [*(name for name in names if name not in listed), *_FILLED],
    }
    return read_for_training(_bare(X), options)


def _bare(X: Any) -> Any:
    return X.reset_index(drop=True).rename(columns=str).assign(**_FILLED)


def _is_read_by_name(estimator: Any, X: Any) -> bool:
    """Whether the model learned from a Dataset that says which columns make each view."""
    layout = estimator.layout_
    if any(COLUMN in attributes for attributes in estimator.view_attributes_.values()):
        return True
    if hasattr(estimator, "feature_names_in_") or estimator.views is not None:
        return False
    if not column_names(X) or layout.widths.keys() - layout.feature_names.keys():
        return False
    first, *others = layout.feature_names.values()
    return bool(others) or len(X.columns) != len(first) or not set(first).isdisjoint(X.columns)


def _read_as_trained(estimator: Any, X: Any) -> xr.Dataset:
    layout = estimator.layout_
    recorded = getattr(estimator, "read_options_", {})
    roles = {role: recorded[role] for role in ROLES if recorded.get(role) in list(X.columns)}
    kept = (*KINDS, "missing_value", "impute", "decimal", "tags", "keep_na")
    options = {name: recorded[name] for name in kept if name in recorded}
    options["found"] = recorded.get("found", {}) | {"columns": layout.feature_names}
    # Unlike a file, a frame may hold a sample twice.
    options |= dict.fromkeys(ROLES, NONE) | roles | {"id": NONE, "ignore": list(_FILLED)}
    absent = getattr(estimator, "allow_absent_views", False)
    dataset = read_for_model(_bare(X), options, layout.widths, estimator.view_attributes_, absent)
    return dataset.assign_coords(sample=np.asarray(X[roles["id"]])) if "id" in roles else dataset
