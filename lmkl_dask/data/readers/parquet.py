"""Parquet: one file, or the parts that Dask and Spark write into a folder."""

import re
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from upath import UPath

from lmkl_dask.data.lazy import is_large, require_room
from lmkl_dask.data.readers.cells import Notation
from lmkl_dask.data.readers.columns import ColumnTable, Piece
from lmkl_dask.data.readers.options import ReadOptions
from lmkl_dask.data.readers.tables import Contents
from lmkl_dask.errors import InputError


def parts_in(folder: UPath) -> list[UPath]:
    """The files of one table, in the order of their numbers; none for any other folder."""
    files = [file for file in folder.iterdir() if not file.name.startswith((".", "_"))]
    if not all(re.fullmatch(r"part[-._]?\d.*\.parquet", file.name) for file in files):
        return []
    return sorted(files, key=lambda file: [int(n) for n in re.findall(r"\d+", file.name)])


def read_parquet(path: UPath, options: ReadOptions) -> Contents:
    groups, size, schemas = [], 0, []
    for file in parts_in(path) if path.is_dir() else [path]:
        with file.open("rb") as stream:
            footer = pq.read_metadata(stream)
        schemas.append(footer.schema.to_arrow_schema())
        for number in range(footer.num_row_groups):
            group = footer.row_group(number)
            needed = 8 * sum(group.column(at).num_values for at in range(group.num_columns))
            require_room(needed, f"A row group of {file.name}", "Write smaller row groups.")
            size += needed
            groups += [(file, number)] if group.num_rows else []
    if not groups:
        raise InputError(f"{path.name} has no rows of data.")
    if any(schema.names != schemas[0].names for schema in schemas):
        raise InputError(f"The parts of {path.name} have different columns.")
    lengths = _list_lengths(groups, schemas[0])
    batches = [[group] for group in groups] if is_large(size) else [groups]
    pieces: list[Piece] = [partial(_read_groups, batch, lengths) for batch in batches]
    header = [
        flat
        for name in schemas[0].names
        for flat in ([f"{name}_{at}" for at in range(lengths[name])] if name in lengths else [name])
    ]
    table = ColumnTable(path.name, pieces, header, Notation())
    index = (schemas[0].pandas_metadata or {}).get("index_columns", [])
    if len(index) == 1 and index[0] in header:
        table.declared["index"] = header.index(index[0])
    return Contents([table])


def _list_lengths(groups: list[tuple[UPath, int]], schema: pa.Schema) -> dict[str, int]:
    """A column of lists, such as embeddings, becomes as many columns as its lists are long."""
    lengths = {}
    for name in (field.name for field in schema if hasattr(field.type, "value_field")):
        for file, number in groups:
            with file.open("rb") as stream:
                lists = pq.ParquetFile(stream).read_row_group(number, [name]).column(0)
            if length := pc.max(pc.list_value_length(lists)).as_py():
                lengths[name] = length
                break
    return lengths


def _read_groups(groups: list[tuple[UPath, int]], lengths: dict[str, int]) -> pa.Table:
    parts = []
    for file, number in groups:
        with file.open("rb") as stream:
            parts.append(pq.ParquetFile(stream).read_row_group(number, use_threads=False))
    table = pa.concat_tables(parts, promote_options="permissive")
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name in lengths:
            if pc.any(pc.not_equal(pc.list_value_length(column), lengths[name])).as_py():
                raise InputError(f"The lists in column {name!r} differ in length.")
            columns += [pc.list_element(column, at) for at in range(lengths[name])]
        else:
            columns.append(plain_column(column))
    return pa.table(columns, [str(at) for at in range(len(columns))])


def plain_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Numbers or text. What is neither, such as an image's bytes, shows as its type's name."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return plain_column(column.cast(kind.value_type))
    if pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return pa.chunked_array([pa.repeat(f"<{kind}>", len(column))])
    if pa.types.is_temporal(kind) or pa.types.is_large_string(kind) or pa.types.is_null(kind):
        return column.cast(pa.string())
    return column
