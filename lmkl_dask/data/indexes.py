"""Matches labelled things in Python by their index: frames, Series, DataArrays and Datasets."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lmkl_dask.data.names import names
from lmkl_dask.data.reading import some, warn
from lmkl_dask.errors import InputError


def index_of(values: Any) -> pd.Index | None:
    """The labels of the rows, if there are any."""
    if isinstance(values, pd.DataFrame | pd.Series):
        return values.index
    if _is_dask_frame(values):
        # Numbers that start anew in each partition label nothing.
        index = values.index.compute()
        return index if holds_ids(index) or index.is_unique else None
    if isinstance(values, xr.Dataset | xr.DataArray) and values.sizes:
        axis = "sample" if "sample" in values.dims else next(iter(values.dims))
        return values.indexes[axis].rename(None) if axis in values.indexes else None
    return None


def _is_dask_frame(values: Any) -> bool:
    return hasattr(values, "to_dask_array")


def ids_of(table: Any) -> np.ndarray | None:
    """The ids in a table's index. A Dask frame is read only if its index can hold any."""
    if _is_dask_frame(table) and not holds_ids(table._meta.index):
        return None
    return ids_in(index_of(table))


def holds_ids(index: pd.Index) -> bool:
    """A nameless index of numbers may be left over from counting rows."""
    return index.name is not None or not pd.api.types.is_numeric_dtype(index.dtype)


def ids_in(index: pd.Index | None) -> np.ndarray | None:
    """The index as ids of samples, if it can serve as such."""
    if index is None or not (holds_ids(index) and index.is_unique):
        return None
    return index.to_numpy() if index.nlevels == 1 else index.map(str).to_numpy()


def counts_rows(index: pd.Index) -> bool:
    return index.name is None and index.equals(pd.RangeIndex(len(index)))


def loose_id(name: Any) -> str:
    """An id without what R changes in it: S-1 becomes S.1, and 7a becomes X7a."""
    text = str(int(name)) if isinstance(name, float) and name.is_integer() else str(name)
    return re.sub(r"^X(?=\d)", "", re.sub(r"(?<=.)[^\w.]", ".", text))


def _rows(values: Any, places: np.ndarray) -> Any:
    """The rows at `places`, with NaN for -1."""
    if _is_dask_frame(values) and values.ndim == 1:
        values = values.compute()
    elif _is_dask_frame(values):
        cells, columns = values.to_dask_array(lengths=True), {"column": list(values.columns)}
        values = xr.DataArray(cells, columns, ("sample", "column"))
    if isinstance(values, xr.DataArray):
        axis = "sample" if "sample" in values.dims else values.dims[0]
        plain = values.copy(data=values.data if values.chunks else values.to_numpy())
        numbered = plain.assign_coords({axis: np.arange(values.sizes[axis])})
        return numbered.reindex({axis: places}).drop_vars([axis])
    return values.reset_index(drop=True).reindex(places)


def _places(own: pd.Index, wanted: pd.Index) -> np.ndarray:
    """One source's 7 is another's "7"."""
    if own.dtype == wanted.dtype != object:
        return own.get_indexer(wanted)
    known = pd.Series(np.arange(len(own)), names(own.to_flat_index()))
    known = known[~known.index.duplicated()]
    return known.reindex(names(wanted.to_flat_index()), fill_value=-1).to_numpy()


def follow(values: Any, index: pd.Index | None, what: str) -> Any:
    """Put labels, groups or weights that have an index in the order of the samples' `index`."""
    own = index_of(values)
    if own is None or index is None or own.equals(index):
        return values
    numbered = counts_rows(own) or counts_rows(index)
    places = _places(own, index) if own.is_unique else np.full(len(index), -1)
    leftover = len(own) == len(index) and not holds_ids(own) and holds_ids(index)
    leftover &= bool((places < 0).all())
    if (numbered or leftover) and ((places < 0).any() or not index.is_unique):
        if len(own) == len(index) and not (holds_ids(own) and holds_ids(index)):
            warn(
                f"The index of the {what} is not that of the samples, so they are paired row by "
                "row. Give both the same index, or confirm it with to_numpy()."
            )
        return values
    if counts_rows(own) and counts_rows(index):
        return values
    # Two runs of bare numbers may overlap by chance.
    doubtful = len(own) == len(index) and not (holds_ids(own) or holds_ids(index))
    if (places < 0).all() or (doubtful and (places < 0).any()):
        fault = "shares no value with" if (places < 0).all() else "is only in part"
        fault = fault if own.is_unique else "repeats values, and differs from"
        raise InputError(
            f"The index of the {what} ({some(own, 3)}) {fault} that of the samples "
            f"({some(index, 3)}). To pair them row by row, use to_numpy()."
        )
    if numbered:
        warn(
            f"The {what} are matched to the samples by their index, which is in another order. "
            "If one index was reset, pair them row by row with to_numpy()."
        )
    return _rows(values, places)


def aligned(views: Mapping[str, Any]) -> tuple[dict[str, Any], pd.Index | None]:
    """The views in one order of samples, and its index. An id that one lacks is a missing view."""
    index, ordered = joint_index(views), dict(views)
    for name, view in views.items():
        if (own := index_of(view)) is not None and not own.equals(index):
            ordered[name] = _rows(view, _places(own, index))
    return ordered, index


def joint_index(views: Mapping[str, Any]) -> pd.Index | None:
    """The index of the first view, then the ids that only others have."""
    indexes = {name: own for name, view in views.items() if (own := index_of(view)) is not None}
    first = next(iter(indexes.values()), None)
    if first is None or all(index.equals(first) for index in indexes.values()):
        return first
    if len(indexes) == len(views) and all(
        index.is_unique and not counts_rows(index) and (_places(index, first) >= 0).any()
        for index in indexes.values()
    ):
        for index in indexes.values():
            first = first.append(index[_places(first, index) < 0])
        return first
    raise InputError(
        f"The views {list(indexes)} have different indexes. To join them by id, give every view "
        'an index with a name, as rename_axis("id") does; to join them by row, use to_numpy().'
    )
