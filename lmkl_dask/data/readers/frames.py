"""Tables that are already in Python: pandas and Dask frames, NumPy and SciPy sparse arrays."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from lmkl_dask.data.readers.cells import Notation
from lmkl_dask.data.readers.columns import ColumnTable
from lmkl_dask.data.readers.parquet import plain_column
from lmkl_dask.data.readers.tables import LONE_VIEW, Contents
from lmkl_dask.errors import InputError


def load_objects(data: Any) -> Contents:
    """The keys of a mapping stand where the names of files or variables would."""
    contents = Contents()
    for key, value in data.items() if isinstance(data, Mapping) else [(LONE_VIEW, data)]:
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


def _frame_table(name: str, frame: Any) -> ColumnTable:
    """An index holds ids, unless it is nameless and numeric: then it only counts the rows."""
    frame = frame.to_frame(name) if frame.ndim == 1 else frame
    in_memory = isinstance(frame, pd.DataFrame)
    index = frame.index if in_memory else frame._meta.index
    if index.nlevels > 1:
        raise InputError(f"{name} has an index of {index.nlevels} levels. Use reset_index.")
    indexed = index.name is not None or not pd.api.types.is_numeric_dtype(index.dtype)
    header = [str(index.name or "id")] * indexed + [str(column) for column in frame.columns]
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
