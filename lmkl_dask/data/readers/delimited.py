"""Text files: CSV and its kin, ARFF and KEEL, lists of names and lists of classes."""

import csv
import gzip
import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv
from upath import UPath

from lmkl_dask.data.lazy import piece_bytes
from lmkl_dask.data.limits import MAX_COLUMNS, MAX_LINE, require_columns
from lmkl_dask.data.names import spellings
from lmkl_dask.data.readers.columns import ColumnTable, Piece, Source
from lmkl_dask.data.readers.options import ReadOptions, UnsettledError
from lmkl_dask.data.readers.tables import Contents, Matrix
from lmkl_dask.data.readers.text_layout import Layout, find_layout, requoted, single_spaced
from lmkl_dask.data.vocabulary import is_id_name
from lmkl_dask.errors import InputError

_HEAD_LINES, _HEAD_CHARACTERS = 200, 2**19


@contextmanager
def _open(path: UPath, encoding: str | None) -> Iterator[IO[str]]:
    with path.open("rb") as raw:
        stream = gzip.GzipFile(fileobj=raw) if path.suffix == ".gz" else raw
        try:
            yield io.TextIOWrapper(stream, "utf-8-sig" if encoding in (None, "utf-8") else encoding)
        except UnicodeError:
            raise UnsettledError(
                f"{path.name} is not {encoding or 'UTF-8'} text.",
                "encoding",
                "to its encoding, such as cp1252 or utf-16, or save it as UTF-8",
            ) from None


def text_source(path: UPath, options: ReadOptions) -> Source:
    with _open(path, options.encoding) as text:
        try:
            layout = find_layout(path.name, _head(path, text, options.skip_rows or 0), options)
        except csv.Error as error:
            raise InputError(f"{path.name} is not a table: {error}.") from None
        text.seek(0)
        for _ in range(layout.start):
            text.readline()
        pieces: list[Piece] = [
            partial(_read_piece, path, options.encoding, layout, start, length)
            for start, length in _cut(path, text, layout, piece_bytes(path.stat().st_size))
        ]
    declared = {layout.label: "label"} if layout.label else {}
    size = max(path.stat().st_size, (len(pieces) - 1) * piece_bytes(0) * (path.suffix == ".gz") + 1)
    return Source(path.name, layout.header, pieces, size, declared, notation=layout.notation)


def _line(path: UPath, text: IO[str]) -> str:
    if len(line := text.readline(MAX_LINE + 1)) > MAX_LINE:
        raise InputError(
            f"{path.name} has a line above the limit of {MAX_LINE:,} characters. If its line ends "
            "were lost, save it again. Save a wider matrix as .npy or HDF5."
        )
    return line


def _head(path: UPath, text: IO[str], skipped: int) -> list[str]:
    lines: list[str] = []
    size = 0
    while len(lines) < skipped + _HEAD_LINES and (size < _HEAD_CHARACTERS or len(lines) < 20):
        if not (line := _line(path, text)):
            break
        if "\0" in line:
            raise InputError(
                f"{path.name} is not a text table: line {len(lines) + 1} has a NUL character. "
                "Delete it, or for UTF-16 text set encoding."
            )
        if re.fullmatch(
            r"[-+.,\d]+( qid:\d+)?( \d+:[-+.\de]+)+ ", line[:99].rpartition(" ")[0] + " "
        ):
            raise InputError(
                f"{path.name} is in the LIBSVM format, which is not read. In Python, take X and y "
                'from sklearn.datasets.load_svmlight_file, and read or convert {"x": X, "y": y}.'
            )
        if len(line) > MAX_COLUMNS:  # counted roughly, since splitting it would take gigabytes
            require_columns(path.name, max(map(line.count, "\t;|,")) or len(line.split()))
        lines.append(line)
        size += len(line)
        skipped += line.lstrip().startswith(("@", "%")) or not line.strip()
    return lines


def _cut(path: UPath, text: IO[str], layout: Layout, size: int) -> Iterator[tuple[int, int]]:
    """Each piece's place and length. A piece ends with a line that leaves no quote open."""
    while True:
        start = text.tell()
        piece = text.read(size) + _line(path, text)
        length, quotes, line = len(piece), piece.count(layout.quote), piece[-2:]
        while (quotes % 2 or not line.strip("\n")) and (line := _line(path, text)):
            length, quotes = length + len(line), quotes + line.count(layout.quote)
        if not length:
            return
        yield start, length


def _read_piece(
    path: UPath, encoding: str | None, layout: Layout, start: int, length: int
) -> pa.Table:
    with _open(path, encoding) as text:
        text.seek(start)
        body = text.read(length)
    if layout.delimiter == " ":
        body = single_spaced(body)
    body = requoted(body, layout.delimiter, layout.width, layout.quote, path.name)
    ragged = []

    def judge(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f" \t\x1a{layout.delimiter}") or row.text.startswith(("#", "%")):
            return "skip"
        ragged.append(row)
        return "error"

    names = [str(column) for column in range(layout.width)]
    encoded = (body.rstrip("\n") + "\n").encode()
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(encoded),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(encoded)),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter,
                quote_char=layout.quote,
                newlines_in_values=True,
                ignore_empty_lines=layout.width > 1,  # in a lone column, it is an empty cell
                invalid_row_handler=judge,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise InputError(f"{path.name} is not a table: {error}") from None
        raise InputError(
            f"{path.name} has rows of {layout.width} cells, but the row {ragged[0].text[:50]!r} "
            f"has {ragged[0].actual_columns}."
        ) from None


def read_names(path: UPath, options: ReadOptions) -> Contents:
    """One name a line, or a JSON list: the ids or the terms that go with a matrix."""
    with _open(path, options.encoding) as text:
        lines = json.load(text) if path.suffix == ".json" else text
        if isinstance(lines, dict):
            raise InputError(f"{path.name} must hold a list of ids, not an object.")
        names = [name for name in spellings(list(lines)) if name]
    header = any(map(is_id_name, names[:1])) if options.header is None else options.header
    if header and path.suffix not in (".docs", ".ids", ".terms", ".json"):
        names = names[1:]
    return Contents([Matrix(path.name, np.array(names, object))] if names else [])


def read_class_lists(path: UPath, options: ReadOptions) -> Contents:
    """Lines of the form `class: id,id,...`."""
    ids, labels = [], []
    with _open(path, options.encoding) as text:
        for line in filter(str.strip, text):
            label, colon, members = line.rpartition(":")
            if not colon:
                raise InputError(f"{path.name}: expected 'class: id,id,...', not {line[:40]!r}.")
            found = re.findall(r"[^,\s]+", members)
            ids += found
            labels += [label] * len(found)
    pairs = pa.table([pa.array(ids, pa.string()), pa.array(labels, pa.string())], ["id", "label"])
    return Contents([ColumnTable(Source(path.name, pairs.column_names, [lambda: pairs]))])
