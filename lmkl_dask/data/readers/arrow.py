"""Turns Arrow's types into columns of numbers or text, for Parquet files and frames."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas.core.arrays.arrow.extension_types  # noqa: F401  (teaches Arrow periods and intervals)
import pyarrow as pa
import pyarrow.compute as pc

from lmkl_dask.arrays import Array
from lmkl_dask.data.limits import require_columns
from lmkl_dask.data.names import spellings
from lmkl_dask.data.readers.options import ReadOptions
from lmkl_dask.data.vocabulary import is_label_name
from lmkl_dask.errors import InputError


def _holds_numbers(kind: pa.DataType, nested: bool = False) -> bool:
    kind = getattr(kind, "storage_type", kind)
    if hasattr(kind, "value_field"):
        return _holds_numbers(kind.value_type, nested=True)
    return nested and pa.types.is_primitive(kind) and not pa.types.is_temporal(kind)


def _leaves(column: pa.ChunkedArray) -> tuple[Array, Array]:
    """The numbers of all arrays in a row, and each array's length: 0 if it holds only NaN."""
    values, rows = column.combine_chunks(), np.arange(len(column))
    while hasattr((values := getattr(values, "storage", values)).type, "value_field"):
        rows = np.repeat(rows, pc.list_value_length(values).fill_null(0))
        values = values.flatten()
    kind = pa.float32() if values.type in (pa.float16(), pa.float32()) else pa.float64()
    numbers = values.cast(kind, safe=False).to_numpy(zero_copy_only=False)
    kept = np.isin(rows, rows[~np.isnan(numbers)], kind="table")
    return numbers[kept], np.bincount(rows[kept], minlength=len(column))


def array_lengths(
    schema: pa.Schema, parts: Callable[[str], Iterable[pa.ChunkedArray]], options: ReadOptions
) -> dict[str, int]:
    """The usual length of each column's arrays, from the first of its `parts` that has any."""
    lengths = {}
    for name in (one.name for one in schema if _holds_numbers(one.type) or one.type == pa.null()):
        labels = name == options.label if options.label else is_label_name(name) or name == "tags"
        lengths[name] = 0
        for part in parts(name):
            numbers, counts = _leaves(part)
            uneven = len(set(counts[part.is_valid().to_numpy()])) > 1
            numbered = uneven or (options.tags and numbers.max(initial=0) > 1)
            if labels and numbered and not (numbers % 1).any():
                del lengths[name]  # these are the numbers of tags
            elif counts.any():
                lengths[name] = int(np.bincount(counts)[1:].argmax()) + 1
            if counts.any():
                break
    return lengths


def flat_names(file: str, names: Iterable[str], lengths: dict[str, int]) -> list[str]:
    """A column of arrays, such as embeddings, stands for as many columns as they are long."""
    require_columns(file, sum(lengths.values()))
    each = ([f"{name}_{at}" for at in range(lengths.get(name, 0))] or [name] for name in names)
    return [flat for own in each for flat in own]


def flat_table(file: str, table: pa.Table, lengths: dict[str, int], above: int = 0) -> pa.Table:
    """The columns that `flat_names` names. `above` counts the file's rows before this table."""

    def columns(name: str, column: pa.ChunkedArray) -> Iterator[pa.Array]:
        if not (length := lengths.get(name)):
            empty = length == 0 and not _leaves(column)[1].any()
            yield pa.nulls(len(column), pa.float32()) if empty else _plain(column)
            return
        numbers, counts = _leaves(column)
        for row in np.flatnonzero((counts > 0) & (counts != length))[:1]:
            raise InputError(
                f"{file}, column {name!r}, data row {above + row + 1}: the array has {counts[row]} "
                f"numbers, and the others {length}. Mend it, or empty it to mark a missing view."
            )
        block = np.full((length, len(column)), np.nan, numbers.dtype)
        block[:, counts > 0] = numbers.reshape(-1, length).T
        yield from (pa.array(values, from_pandas=True) for values in block)

    named = zip(table.column_names, table.columns, strict=True)
    flat = [one for name, column in named for one in columns(name, column)]
    return pa.table(flat, [str(at) for at in range(len(flat))])


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Numbers or text. What is neither, such as an image's bytes, shows as its type's name."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        decoded = [one.dictionary_decode() for one in column.chunks]
        return _plain(pa.chunked_array(decoded, kind.value_type))
    if pa.types.is_temporal(kind) or kind == pa.uuid() or "<pandas." in str(kind):
        cells = column.to_pylist() if kind == pa.uuid() else column.to_pandas()
        return pa.array(spellings(cells), pa.string())
    if hasattr(kind, "storage_type"):
        return _plain(pa.chunked_array([one.storage for one in column.chunks], kind.storage_type))
    if hasattr(kind, "value_field") and not pa.types.is_nested(kind.value_type):
        return pa.array([listed(cell) for cell in column.to_pylist()], pa.string())
    if pa.types.is_primitive(kind) and kind != pa.null():
        return column
    try:
        return column.cast(pa.string())
    except pa.ArrowException:
        return pa.repeat(f"<{kind}>", len(column))


def listed(cell: Any) -> str | None:
    """A list of tags as text."""
    return None if cell is None else json.dumps([*filter(None, map(str, cell))], ensure_ascii=False)
