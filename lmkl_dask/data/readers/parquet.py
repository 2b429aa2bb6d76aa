"""A Parquet file, whole or by row group."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from lmkl_dask.data.lazy import is_large, require_room
from lmkl_dask.data.limits import require_size
from lmkl_dask.data.readers.arrow import array_length, flat_names, flat_table, holds_arrays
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
        lengths = {
            one.name: array_length(file.read_row_group(at, [one.name])[0] for at in numbers)
            for one in schema
            if holds_arrays(one.type) or pa.types.is_null(one.type)
        }
    starts = np.cumsum([0, *(group.num_rows for group in groups)])
    batches = [[at] for at in numbers] if is_large(sum(sizes)) else [numbers] * bool(numbers)
    pieces = [partial(_read_groups, path, own, lengths, starts[own[0]]) for own in batches]
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    declared = {one.name: "category" for one in schema if pa.types.is_dictionary(one.type)}
    declared |= {name: "index" for name in indexes if isinstance(name, str) and len(indexes) == 1}
    header = flat_names(path.name, schema.names, lengths)
    return Source(path.name, header, pieces, sum(sizes), declared, lengths)


def _read_groups(path: UPath, groups: list[int], lengths: dict[str, int], above: int) -> pa.Table:
    with path.open("rb") as stream:
        table = pq.ParquetFile(stream).read_row_groups(groups, use_threads=False)
    return flat_table(path.name, table, lengths, above)
