"""A Parquet file, whole or by row group."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from lmkl_dask.data.lazy import is_large, require_room
from lmkl_dask.data.limits import require_size
from lmkl_dask.data.readers.arrow import array_lengths, flat_names, flat_table
from lmkl_dask.data.readers.columns import Source
from lmkl_dask.data.readers.options import ReadOptions


def parquet_source(path: UPath, options: ReadOptions) -> Source:
    with path.open("rb") as stream:
        file = pq.ParquetFile(stream)
        groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
        sizes = [8 * sum(g.column(at).num_values for at in range(g.num_columns)) for g in groups]
        schema, remedy = file.schema_arrow, "Write smaller row groups."
        require_size(path.name, (file.metadata.num_rows, len(schema)))
        require_room(max(sizes, default=0), f"A row group of {path.name}", remedy)
        numbers = [at for at, group in enumerate(groups) if group.num_rows]
        lengths = array_lengths(
            schema, lambda name: (file.read_row_group(at, [name])[0] for at in numbers), options
        )
    starts = np.cumsum([0, *(group.num_rows for group in groups)])
    saved = schema.pandas_metadata or {"columns": [], "index_columns": []}
    categories = [
        one["field_name"] for one in saved["columns"] if one["pandas_type"] == "categorical"
    ]
    categories += [one.name for one in schema if pa.types.is_dictionary(one.type)]
    declared = dict.fromkeys(categories, "category")
    key, index = _index(saved["index_columns"], schema.names, starts[-1])
    declared |= {key: "index"} if key else {}
    named = {key: index} if key and index is not None else {}
    batches = [[at] for at in numbers] if is_large(sum(sizes)) else [numbers] * bool(numbers)
    pieces = [partial(_read_groups, path, own, lengths, starts[own[0]], named) for own in batches]
    header = flat_names(path.name, [*schema.names, *named], lengths)
    bare = None if key or index is None or index == range(len(index)) else np.array(index)
    return Source(path.name, header, pieces, sum(sizes), declared, lengths, index=bare)


def _index(saved: list[Any], columns: list[str], count: int) -> tuple[str | None, range | None]:
    """The name of pandas' index, and its values where they are a range, which is in no column."""
    if len(saved) != 1 or isinstance(saved[0], str):
        return saved[0] if len(saved) == 1 else None, None
    name, index = saved[0]["name"], range(*(saved[0][key] for key in ("start", "stop", "step")))
    # A program that rewrote the rows may have kept the metadata.
    usable = len(index) == count and name not in columns
    return (name and str(name), index) if usable else (None, None)


def _read_groups(
    path: UPath, groups: list[int], lengths: dict[str, int], above: int, ranges: dict[str, range]
) -> pa.Table:
    with path.open("rb") as stream:
        table = pq.ParquetFile(stream).read_row_groups(groups, use_threads=False)
    for name, index in ranges.items():
        table = table.append_column(name, pa.array(index[above : above + len(table)]))
    return flat_table(path.name, table, lengths, above)
