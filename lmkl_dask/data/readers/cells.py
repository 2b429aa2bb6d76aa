"""Turns a column of cells into numbers or into labels."""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmkl_dask.arrays import Array

GAPS = ("", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
"""Ways to write that a value is missing."""

_NUMBER = r"^(?i)-?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$"
_LIKE_A_NUMBER = re.compile(r"[+\-−]?([.,]?\d[\d.,]*(e[+-]?\d+)?|inf)", re.IGNORECASE)


def looks_numeric(cell: str) -> bool:
    """Whatever the decimal mark."""
    return bool(_LIKE_A_NUMBER.fullmatch(cell))


@dataclass(frozen=True)
class Notation:
    """Thousands are `grouped` only where the decimal mark is certain: 1.234 reads both ways."""

    decimal: str = "."
    grouped: bool = False
    in_one_column: bool = False

    def parse(self, cells: pa.ChunkedArray) -> tuple[Array, Array]:
        """The numbers, with NaN for a gap or a word, and a mask of the words."""
        if _is_numeric(cells.type):
            kind = pa.float32() if cells.type == pa.float32() else pa.float64()
            return cells.cast(kind, safe=False).to_numpy(), np.zeros(len(cells), bool)
        if self.decimal == ".":
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                return cells.cast(pa.float64()).to_numpy(), np.zeros(len(cells), bool)
        text = trimmed(cells)
        plain = self._plain(text)
        numeric = pc.match_substring_regex(plain, _NUMBER)
        words = pc.invert(pc.or_(numeric, pc.is_in(text, pa.array(GAPS))))
        return pc.if_else(numeric, plain, None).cast(pa.float64()).to_numpy(), words.to_numpy()

    def _plain(self, text: pa.ChunkedArray) -> pa.ChunkedArray:
        text = pc.replace_substring(pc.utf8_ltrim(text, "+"), "−", "-")
        other = "," if self.decimal == "." else "."
        if self.grouped:
            groups = rf"^-?\d{{1,3}}([{other} \x{{a0}}\x{{202f}}']\d{{3}})+([{self.decimal}]\d*)?$"
            bare = pc.replace_substring_regex(text, rf"[{other} \x{{a0}}\x{{202f}}']", "")
            text = pc.if_else(pc.match_substring_regex(text, groups), bare, text)
        if self.decimal == ",":
            text = pc.replace_substring(pc.replace_substring(text, ".", "!"), ",", ".")
        text = pc.replace_substring_regex(text, "^(?i)true$", "1")
        return pc.replace_substring_regex(text, "^(?i)false$", "0")


def _is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)


def trimmed(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_trim_whitespace(cells.cast(pa.string())).fill_null("")


def words_of(cells: pa.ChunkedArray, gaps: tuple[str, ...] = GAPS) -> Array:
    """Text with None for a gap. An accent is the same letter however it was composed."""
    words = trimmed(cells).to_pandas().str.normalize("NFC")
    return words.mask(words.isin(gaps)).to_numpy(object, na_value=None)


def any_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(trimmed(cells), pattern)).as_py())
