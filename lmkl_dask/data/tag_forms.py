"""Turns tags as people write them into a column for each: lists such as sun;sea, and ticks."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from lmkl_dask.arrays import Array
from lmkl_dask.data.lazy import require_room
from lmkl_dask.data.names import names, with_gaps
from lmkl_dask.data.tags import TICKS, from_words
from lmkl_dask.data.vocabulary import plain

_SEPARATORS = ";|, "
_NONE = "\0"
_BRACKETS = re.compile(r"\[.*\]", re.DOTALL)
_LIST = re.compile(r"""\[(\d|\s|,|\.0?(?!\d))*\]|\[(np\.|["']).*\]""", re.DOTALL)
"""Of whole numbers or quoted words, as Python prints one."""
_ITEM = re.compile(r"""np\.\w+\(|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s,()]+)""")
_DECIMAL = re.compile(r"\d+(,\d+)?")


def from_lists(cells: Array, known: Sequence[str] = ()) -> tuple[Array, list[str]]:
    """The tags (sample, tag) in cells of text, and their names, of which the `known` come first."""
    codes, distinct = pd.factorize(cells)
    lists = _split(distinct, _separator(distinct, known))
    new = {tag for own in lists for tag in own} - set(known)
    tags = [*known, *sorted(new, key=lambda tag: tag.zfill(20) if tag.isdecimal() else tag)]
    remedy = "Is it a column of tags?"
    require_room(8 * len(cells) * len(tags), f"A table of {len(tags):,} tags", remedy)
    marks, columns = np.zeros((len(lists), len(tags)), bool), pd.Index(tags, dtype=object)
    for row, own in zip(marks, lists, strict=True):
        row[columns.get_indexer(own)] = True
    return as_tags(np.where(codes[:, None] < 0, np.nan, marks[codes])), tags


def lists_tags(cells: Array, title: str) -> Literal["yes", "no", "perhaps", "or decimals"]:
    """Whether a column of text lists tags. Tags recur in several combinations, and alone."""
    distinct = pd.unique(cells[pd.notna(cells)])
    separator, title = _separator(distinct), plain(title)
    if len(distinct) and all(map(_LIST.fullmatch, distinct)):
        return "yes"
    lists = _split(distinct, separator) if separator != _NONE else []
    several = {tag for own in lists if len(own) > 1 for tag in own}
    counts = Counter(tag for own in lists for tag in own)
    alone = any(len(own) == 1 and own[0] in several for own in lists)
    plural = title == "tags" or (title == "labels" and separator != " ")
    recur = 2 * sum(counts[tag] > 1 for tag in several) > len(several)
    if several and title == "tags":
        return "yes"
    if not (recur and (alone or plural)):
        return "no"
    if all(tag.isdecimal() for tag in counts):
        if not all(map(_DECIMAL.fullmatch, distinct)):
            return "yes"
        padded = any(re.search(r",0\d", cell) for cell in distinct)
        return "no" if padded else "yes" if plural else "or decimals"
    # Classes such as "good" and "very good" share words too.
    wordy = separator == " " and max(map(len, lists)) < 3
    return "yes" if plural else "no" if wordy else "perhaps"


def has_only_ticks(cells: Array) -> bool:
    """Whether label columns have blanks, and never say no, so that a blank must mean it."""
    gaps = pd.isna(cells)
    numbers = from_words(cells[~gaps])
    return bool(gaps.any() and numbers is not None and numbers.all())


def from_ticks(cells: Array, listed: Array, blank_is_no: bool) -> Array | None:
    """Label columns as 1, 0 and NaN, or None if they hold more than yes, no, ticks and blanks.

    In a column with ticks, a blank is always no. Samples that are not `listed` stay unknown.
    """
    if (numbers := from_words(cells)) is None:
        return None
    ticked = [not TICKS.isdisjoint(pd.unique(column)) for column in cells.T]
    blank = np.isnan(numbers) & listed[:, None] & (np.array(ticked) | blank_is_no)
    return np.where(blank, 0, numbers)


def as_tags(numbers: Array) -> Array:
    """Booleans, with None where a number is NaN."""
    return with_gaps(numbers == 1, np.isnan(numbers))


def one_hot_codes(numbers: Array) -> Array | None:
    """Each row's only column with a 1, or -1 for a row of NaN. None if there is more to it."""
    marks, known = numbers == 1, ~np.isnan(numbers).all(axis=1)
    if (marks[known].sum(axis=1) == 1).all() and np.isin(numbers[known], (-1, 0, 1)).all():
        return np.where(known, marks.argmax(axis=1), -1)
    return None


def _separator(cells: Array, known: Sequence[str] = ()) -> str:
    """One that is part of a known tag separates nothing."""
    text, inside = "".join(cells), "".join(known)
    return next((mark for mark in _SEPARATORS if mark in text and mark not in inside), _NONE)


def _split(cells: Array, separator: str) -> list[list[str]]:
    def items(cell: str) -> list[str]:
        if not _BRACKETS.fullmatch(cell):
            return cell.split(separator)
        return [re.sub(r"\\(.)", r"\1", "".join(item)) for item in _ITEM.findall(cell[1:-1])]

    lists = [items(cell) for cell in cells]
    written = list({item for own in lists for item in own})
    name_of = dict(zip(written, names(written), strict=True))
    return [[*dict.fromkeys(filter(None, map(name_of.get, own)))] for own in lists]
