"""A table whose columns differ in kind, read piece by piece: text files and Parquet."""

import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lmkl_dask.arrays import Array
from lmkl_dask.data.lazy import is_large
from lmkl_dask.data.limits import require_columns, require_size
from lmkl_dask.data.names import typed
from lmkl_dask.data.readers import cells
from lmkl_dask.data.readers.cells import Notation
from lmkl_dask.data.readers.tables import Matrix, Table, whole_if_possible
from lmkl_dask.data.vocabulary import is_role_name
from lmkl_dask.errors import InputError

Piece = Callable[[], pa.Table]

_FEW_ROWS, _HEAD_ROWS = 5, 64


@dataclass(frozen=True)
class Source:
    """A table that is not yet read. `size` is in bytes, and `origins` has each piece's file.

    Only a text file has a `notation`.
    """

    file: str
    header: list[str] | None
    pieces: Sequence[Piece]
    size: int = 0
    declared: dict[str, str] = field(default_factory=dict)
    arrays: dict[str, int] = field(default_factory=dict)
    notation: Notation | None = None
    origins: Sequence[str] = ()
    index: Array | None = None


class ColumnTable(Table):
    """One pass learns what each column holds. A small table then stays in memory."""

    def __init__(self, source: Source, tasks: Sequence[Any] = ()) -> None:
        super().__init__(source.file)
        file, header, pieces = source.file, source.header, source.pieces
        require_columns(file, len(header or []))
        self.source, self.file, self.index = source, file, source.index
        self._notation = source.notation or Notation()
        self.is_text = source.notation is not None
        self.declared, self.arrays = source.declared, {k: n for k, n in source.arrays.items() if n}
        small = len(pieces) == 1 or not (tasks or is_large(source.size))
        self._held = [piece() for piece in pieces] if small else None
        self._tasks = tasks or [
            dask.delayed(piece, name=f"piece-{uuid.uuid4().hex}", pure=False)() for piece in pieces
        ]
        if not pieces:
            raise InputError(f"{file} has no rows of data.")
        self._survey([at for at, name in enumerate(header or []) if is_role_name(name)])
        if not sum(self._lengths):
            raise InputError(f"{file} has no rows of data.")
        self._kept = np.arange(len(self._filled))
        if header:
            self._kept = np.flatnonzero((self._filled > 0) | np.array([bool(n) for n in header]))
            self.header = _distinct([header[column] for column in self._kept])
        elif self._filled.any():
            # Only at the edges: an empty column in the middle still has its number.
            first, last = np.flatnonzero(self._filled)[[0, -1]]
            self.margins = (int(first), len(self._filled) - 1 - int(last))

    margins = (0, 0)
    """How many columns without a name or a value lie at the left and at the right."""

    def _read(self) -> Iterator[pa.Table]:
        return (piece() for piece in self.source.pieces) if not self._held else iter(self._held)

    def _survey(self, named: list[int]) -> None:
        """The `named` columns, the first and the last are kept, as labels and ids lie there."""
        kept: dict[int, list[pa.Array]] = {}
        self._lengths: list[int] = []
        self._first_word: dict[int, tuple[int, str]] = {}
        counts: list[Array] = []
        blanks, last_row = [], None
        for piece in self._read():
            if counts and piece.num_columns != counts[0].shape[1]:
                raise InputError(f"{self.file} differ in their number of columns.")
            blank, count = np.ones(len(piece), bool), np.zeros((6, piece.num_columns))
            for at, column in enumerate(piece.columns):
                numbers, words = self._notation.parse(column)
                numeric = filled = ~np.isnan(numbers)
                if not filled.all() and pa.types.is_string(column.type):
                    filled = pc.not_equal(cells.trimmed(column), "").to_numpy()
                total = numbers.sum(where=np.isfinite(numbers), dtype=np.float64)
                head = numbers[:_HEAD_ROWS][np.isfinite(numbers[:_HEAD_ROWS])]
                top = column[:_HEAD_ROWS].to_pylist() if words.any() else head.tolist()
                top = [cell for cell in top if cell not in (None, "")]
                keyless = len(set(top)) < len(top) or (not words.any() and (head % 1).any())
                double = column.type != pa.float32()
                count[:, at] = numeric.sum(), words.sum(), filled.sum(), total, keyless, double
                blank &= ~filled
                if words.any() and at not in self._first_word:
                    row = int(words.argmax())
                    self._first_word[at] = (sum(self._lengths) + row, str(column[row]))
            for at in {0, *named, piece.num_columns - 1}:
                kept.setdefault(at, []).extend(piece.column(at).chunks)
            self._lengths.append(len(piece))
            require_size(self.file, [sum(self._lengths)])
            counts.append(count)
            blanks.append(blank)
            if not blank.all():
                last_row = piece.take([int(np.flatnonzero(~blank)[-1])])
        self._numeric, self._wordy, self._filled, self._sums, self._keyless, self._double = sum(
            counts[1:], counts[0]
        )
        self.blank = np.concatenate(blanks)
        self._fetched = {at: _joined(chunks) for at, chunks in kept.items() if chunks}
        if last_row is not None and np.count_nonzero(~self.blank) > _FEW_ROWS:
            self._require_no_totals(last_row, self._sums)

    def _require_no_totals(self, last_row: pa.Table, sums: Array) -> None:
        """A spreadsheet's row of totals would pass for a sample."""
        last = np.array([self._notation.parse(cell)[0][0] for cell in last_row.columns])
        known = np.isfinite(last)
        adds_up = np.isclose(last[known], sums[known] - last[known], rtol=1e-3, atol=0)
        if adds_up.all() and np.count_nonzero(last[known]) > 1:
            raise InputError(f"The last row of {self.file} is the total of the others. Delete it.")

    def trim_margins(self) -> None:
        """Drop what a spreadsheet's empty columns or a trailing delimiter left."""
        left, right = self.margins
        self._kept, self.margins = self._kept[left : len(self._kept) - right], (0, 0)

    @property
    def shape(self) -> tuple[int, int]:
        return sum(self._lengths), len(self._kept)

    @property
    def is_vector(self) -> bool:
        return self.shape[1] == 1

    def text_columns(self) -> list[int]:
        return np.flatnonzero((self._wordy > self._numeric)[self._kept]).tolist()

    def distinct_columns(self) -> list[int]:
        return np.flatnonzero(((self._keyless == 0) & (self._filled > 0))[self._kept]).tolist()

    def may_count_rows(self, column: int) -> bool:
        """Whether the column adds up as the numbers from 0 or from 1 do."""
        count, total = self._numeric[self._kept[column]], self._sums[self._kept[column]]
        return abs(2 * total - count**2) == count

    def has_decimal_commas(self, column: int) -> bool:
        certain = self._notation.decimal == "," and not self._notation.in_one_column
        return certain and not self._wordy[self._kept[column]]

    def sums(self) -> dict[str, float]:
        kept = zip(self.header or [], self._kept, strict=False)
        return {name: self._sums[at] for name, at in kept if self._sums[at] or self._wordy[at]}

    def numbers(self, columns: Array) -> Any:
        for column in columns:
            self._require_numbers(int(column))
        stored = self._kept[columns].tolist()
        kind = np.float64 if self._double[stored].any() else np.float32
        if self._held is not None:
            return np.vstack([_numbers(one, stored, self._notation, kind) for one in self._held])
        blocks = [
            da.from_delayed(
                dask.delayed(_numbers)(task, np.array(stored), self._notation, kind),
                (length, len(stored)),
                kind,
            )
            for task, length in zip(self._tasks, self._lengths, strict=True)
            if length
        ]
        return da.concatenate(blocks)

    def _require_numbers(self, column: int) -> None:
        if self._kept[column] not in self._first_word:
            return
        row, word = self._first_word[int(self._kept[column])]
        advice = "Correct the cell, or set ignore to leave the column out."
        if cells.looks_numeric(word.replace(" ", "").replace("\xa0", "")):
            advice = "If its thousands are grouped, set decimal to the file's decimal mark."
        elif column in self.text_columns() and not re.fullmatch(r"\W*\d[\d.,]*\W*", word):
            advice = "Name the column as categorical, text, photos, label, id, group or ignore."
        if re.match(r"\[[-+\d\s\[]", word):
            advice = "Arrays written as text are not read. Save the table as Parquet."
        files, starts = self.source.origins, np.cumsum([0, *self._lengths])
        file = files[int(np.sum(starts[1:] <= row))] if files else self.file
        row -= starts[files.index(file)] if files else 0
        raise InputError(
            f"{file}, column {self.title(column)!r}, data row {row + 1}: {word[:40]!r} is "
            f"not a number. {advice}"
        )

    def values(self, column: int, verbatim: bool = False) -> Array:
        at = int(self._kept[column])
        if at not in self._fetched:
            chunks = [chunk for piece in self._read() for chunk in piece.column(at).chunks]
            self._fetched[at] = _joined(chunks)
        found = self._fetched[at]
        if not pa.types.is_string(found.type):
            exact = pa.types.is_integer(found.type) and found.null_count
            return typed(found.to_pylist()) if exact else found.to_numpy()
        if verbatim:
            return cells.words_of(found, gaps=("",))
        # Codes such as 007, and true or false, come back as they were written.
        words = cells.words_of(found)
        if self._wordy[at] or cells.any_match(found, r"^(0\d+|(?i:true|false)|-?\d{16,}(\.0)?)$"):
            return words
        numbers = self._notation.parse(found)[0]
        return words if _are_numbered_sections(words, numbers) else whole_if_possible(numbers)

    def transposed(self) -> Matrix:
        """The header holds the ids, and a first column of words the names of the features."""
        assert self.blank is not None
        first = int(0 in self.text_columns())
        numbers = np.asarray(self.numbers(np.arange(first, self.shape[1])))
        turned = Matrix(self.name, numbers[~self.blank].T)
        turned.file, turned.base, turned.turned = self.file, self.base, True
        if first:
            turned.header = _distinct([str(name) for name in self.values(0)[~self.blank]])
        if self.header:
            turned.ids = np.array(self.header[first:], object)
        return turned


def _joined(chunks: list[pa.Array]) -> pa.ChunkedArray:
    """Shards may give one column different types, which text can all hold."""
    mixed = len({chunk.type for chunk in chunks}) > 1
    return pa.chunked_array([chunk.cast(pa.string()) if mixed else chunk for chunk in chunks])


def _numbers(piece: pa.Table, columns: Sequence[int], notation: Notation, kind: type) -> Array:
    block: Array = np.empty((len(piece), len(columns)), kind)
    for place, column in enumerate(columns):
        block[:, place] = notation.parse(piece.column(int(column)))[0]
    return block


def _distinct(names: list[str]) -> list[str]:
    """A repeated name gets a count, as in pandas: x, x.1."""
    seen: dict[str, int] = {}
    result = []
    for name in names:
        seen[name] = seen.get(name, -1) + 1
        result.append(f"{name}.{seen[name]}" if seen[name] else name)
    return result


def _are_numbered_sections(words: Array, numbers: Array) -> bool:
    """Classes such as 1.1 to 1.10, where two spellings of one fraction are two classes."""
    pairs = pd.DataFrame({"word": words, "number": numbers}).dropna().drop_duplicates()
    twice = pairs["number"][pairs["number"].duplicated()]
    return bool((twice % 1 != 0).any()) and len(pairs) <= len(words) / 2
