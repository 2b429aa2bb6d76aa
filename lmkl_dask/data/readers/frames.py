"""Tables that are already in Python: pandas and Dask frames, NumPy and SciPy sparse arrays."""

from collections.abc import Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from lmkl_dask.data.readers.cells import Notation
from lmkl_dask.data.readers.columns import ColumnTable
from lmkl_dask.data.readers.options import ReadOptions
from lmkl_dask.data.readers.parquet import plain_column
from lmkl_dask.data.readers.tables import LONE_VIEW, Contents
from lmkl_dask.data.readers.vocabulary import is_id_name
from lmkl_dask.errors import InputError


def load_objects(data: Any, options: ReadOptions) -> Contents:
    """The keys of a dict stand where the names of files or variables would."""
    contents, named = Contents(), data if isinstance(data, dict) else {LONE_VIEW: data}
    if options.id is None:
        _require_same_rows(named)
    for key, value in named.items():
        name = str(key)
        if isinstance(value, pd.DataFrame | pd.Series) or hasattr(value, "to_dask_array"):
            contents.tables.append(_frame_table(name, value))
        elif isinstance(value, np.ndarray | list) or sparse.issparse(value):
            contents.add_array(name, np.asarray(value) if isinstance(value, list) else value)
        else:
            raise InputError(
                f"Cannot read a {type(value).__name__}. Give a path, or frames, NumPy or SciPy "
                "sparse arrays, alone or in a dict."
            )
    if not contents.tables:
        raise InputError(f"The data holds no table. {'; '.join(contents.unused[:3])}")
    return contents


def _holds_ids(index: pd.Index) -> bool:
    """A nameless index of numbers only counts the rows."""
    return index.name is not None or not pd.api.types.is_numeric_dtype(index.dtype)


def _require_same_rows(named: Mapping[Any, Any]) -> None:
    """Frames that were sorted or filtered apart no longer match row for row."""
    counted = {
        name: frame.index
        for name, frame in named.items()
        if isinstance(frame, pd.DataFrame | pd.Series)
        and not _holds_ids(frame.index)
        and not any(is_id_name(str(column)) for column in getattr(frame, "columns", []))
    }
    for (one, index), (other, following) in pairwise(counted.items()):
        if not index.equals(following):
            raise InputError(
                f"{one} and {other} have different indexes. To join by them, name them with "
                'rename_axis("id"); to join by row, set id to none.'
            )


def _frame_table(name: str, frame: Any) -> ColumnTable:
    frame = frame.to_frame(name) if frame.ndim == 1 else frame
    in_memory = isinstance(frame, pd.DataFrame)
    index = frame.index if in_memory else frame._meta.index
    if index.nlevels > 1:
        raise InputError(f"{name} has an index of {index.nlevels} levels. Use reset_index.")
    indexed = _holds_ids(index)
    header = [str(index.name or "")] * indexed + [str(column) for column in frame.columns]
    if in_memory:
        table = ColumnTable(name, [partial(_to_arrow, frame, indexed)], header, Notation())
    else:
        tasks = [dask.delayed(_to_arrow)(part, indexed) for part in frame.to_delayed()]
        table = ColumnTable(name, [task.compute for task in tasks], header, Notation(), tasks)
    if indexed:
        table.declared["index"] = 0
    return table


def _to_arrow(frame: pd.DataFrame, indexed: bool) -> pa.Table:
    columns = [frame.index.to_series()] * indexed + [column for _, column in frame.items()]
    return pa.table(list(map(_column, columns)), [str(at) for at in range(len(columns))])


def _column(values: pd.Series) -> pa.ChunkedArray:
    """Objects may mix numbers and words, so they are read as a text file's cells are."""
    values = values.astype("string") if values.dtype == object else values
    return plain_column(pa.table({"values": values}).column(0))
