"""Tables that are already in Python: pandas and Dask frames, NumPy and SciPy sparse arrays."""

from collections.abc import Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_list_like
from scipy import sparse

from lmkl_dask.data.indexes import counts_rows, holds_ids, index_of
from lmkl_dask.data.names import spellings
from lmkl_dask.data.readers.arrow import array_lengths, flat_names, flat_table, listed
from lmkl_dask.data.readers.columns import ColumnTable, Source
from lmkl_dask.data.readers.files import load
from lmkl_dask.data.readers.options import ReadOptions
from lmkl_dask.data.readers.tables import LONE_VIEW, Contents
from lmkl_dask.data.vocabulary import may_be_id
from lmkl_dask.errors import InputError
from lmkl_dask.storage.paths import existing, is_location


def load_objects(data: Any, options: ReadOptions) -> Contents:
    """The keys of a dict stand where the names of files or variables would."""
    contents, named = Contents(), data if isinstance(data, dict) else {LONE_VIEW: data}
    if isinstance(data, list) and any(map(is_location, data[:1])):
        raise InputError("Cannot read a list of paths. Give their folder, or a dict of views.")
    by_index = _joined_by_index(named) if options.id is None else set()
    for key, value in named.items():
        name = str(key)
        if _is_frame(value):
            contents.tables.append(_frame_table(name, value, key in by_index, options))
        elif isinstance(value, np.ndarray | list) or sparse.issparse(value):
            contents.add_array(name, np.asarray(value) if isinstance(value, list) else value)
        elif is_location(value):
            contents.add_named(name, load(existing(value), options), f"{value}, ")
        else:
            raise InputError(
                f"Cannot read a {type(value).__name__}. Give paths, frames, or NumPy or SciPy "
                "sparse arrays, alone or in a dict."
            )
    if not contents.tables:
        raise InputError(f"The data holds no table. {'; '.join(contents.unused[:3])}")
    if named is not data:
        contents.tables[0].file = "the frame"
    return contents


def _joined_by_index(named: Mapping[Any, Any]) -> set[Any]:
    """The frames that were sorted or filtered apart, and no longer match row for row."""
    frames = {key: one for key, one in named.items() if _is_frame(one) and len(named) > 1}
    indexes = {key: own for key, one in frames.items() if (own := index_of(one)) is not None}
    numbered = {key: index for key, index in indexes.items() if not holds_ids(index)}
    for key, index in numbered.items():
        # An index of 0, 1, 2 may be the original, or may have been reset since.
        bare = not any(may_be_id(str(name)) for name in getattr(frames[key], "columns", []))
        for other in numbered if bare and counts_rows(index) else ():
            if not (index.equals(numbered[other]) or counts_rows(numbered[other])):
                raise InputError(
                    f"{key} and {other} have different indexes. To join by them, name them with "
                    'rename_axis("id"); to join by row, set id to none.'
                )
    differ = not all(one.equals(other) for one, other in pairwise(indexes.values()))
    return {key for key, index in indexes.items() if differ and not counts_rows(index)}


def _is_frame(value: Any) -> bool:
    return isinstance(value, pd.DataFrame | pd.Series) or hasattr(value, "to_dask_array")


def _frame_table(name: str, frame: Any, by_index: bool, options: ReadOptions) -> ColumnTable:
    frame = frame.to_frame(name) if frame.ndim == 1 else frame
    in_memory = isinstance(frame, pd.DataFrame)
    index = frame.index if in_memory else frame._meta.index
    if index.nlevels > 1:
        raise InputError(f"{name} has an index of {index.nlevels} levels. Use reset_index.")
    indexed = (holds_ids(index) or by_index) and index.name not in frame.columns
    declared = {str(key): "category" for key, kind in frame.dtypes.items() if kind == "category"}
    declared |= {str(index.name or ""): "index"} if indexed else {}
    names = [str(index.name or "")] * indexed + [str(column) for column in frame.columns]
    objects = frame.loc[:, [kind.kind == "O" for kind in frame.dtypes]]
    objects = objects if in_memory else objects.partitions[0].compute()
    first = {str(key): _column(cells) for key, cells in objects.items()}
    lengths = array_lengths(pa.table(first).schema, lambda key: [first[key]], options)
    convert = partial(_to_arrow, name, names, lengths)
    tasks = [] if in_memory else [dask.delayed(convert)(part) for part in frame.to_delayed()]
    pieces = [task.compute for task in tasks] or [partial(convert, frame)]
    header = flat_names(name, names, lengths)
    return ColumnTable(Source(name, header, pieces, 0, declared, lengths), tasks)


def _to_arrow(file: str, names: list[str], lengths: dict[str, int], frame: Any) -> pa.Table:
    columns = [frame.index.to_series(), *(column for _, column in frame.items())][-len(names) :]
    return flat_table(file, pa.table(list(map(_column, columns)), names), lengths)


def _column(values: pd.Series) -> pa.ChunkedArray:
    """Numbers, arrays of numbers, or else the text that a CSV file would have."""
    if isinstance(values.dtype, pd.SparseDtype):
        values = values.sparse.to_dense()
    if values.dtype == object:
        lists = (cell for cell in values if is_list_like(cell) and len(cell))
        first = np.asarray(next(lists, ""))
        if first.ndim and first.dtype.kind in "fiub":
            kind = np.float32 if first.dtype == np.float32 else np.float64
            arrays = values.map(lambda cell: np.asarray(cell, kind).ravel(), na_action="ignore")
            return pa.table({"values": arrays}).column(0)
        cells = [listed(cell) if is_list_like(cell) else cell for cell in values]
        return pa.chunked_array([spellings(cells)], pa.string())
    if values.dtype.kind in "fiub" or isinstance(values.dtype, pd.ArrowDtype | pd.StringDtype):
        return pa.table({"values": values}).column(0)
    return pa.chunked_array([spellings(values)], pa.string())
