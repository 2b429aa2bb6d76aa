"""The one rule for what an id, a group, a category or a class is: its name, as text.

A value has the same name from a CSV file, a Parquet file and a frame, whatever stands beside it.
So 7, 7.0 and "7" are one, and "007" is another. None, NaN and "" are gaps, and have no name.
"""

import re
import unicodedata
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pandas as pd

from lmkl_dask.arrays import Array

_WHOLE = re.compile(r"0|-?[1-9][0-9]*")
_PLAIN = re.compile(r"[A-Za-z_/][!-~]*|[0-9]+")
_FLOAT = re.compile(r"-?(0|[1-9][0-9]*)\.0+|-?[1-9](\.[0-9]+)?e\+[0-9]{2,3}")
_TIME = re.compile(r"(\d{4}-\d\d-\d\d|-?\d+ days) \+?\d\d:\d\d:\d\d(\.\d+)?([+-][\d:]+)?")
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:[\d.]+(Z|[+-][\d:]+)?")
_TRUTH = {"true": "1", "false": "0"}


def names(values: Any) -> Array:
    """Each value's name, or None for a gap. Compare, join and hash these, never the values."""
    return _each(values, _name)


def spellings(values: Any) -> Array:
    """Each value as text, or None for a gap. Unlike in a name, "7.0" stays as it is."""
    return _each(values, _spelling)


def places(values: Any, known: Any) -> Array:
    """Where each value stands among the `known` classes or categories, or -1.

    Spreadsheets and pandas write 01234 as 1234, and TRUE as True. So a name that is not known
    stands for the known one of equal value, if there is just one.
    """
    codes, given = pd.factorize(names(values))
    by_name = {name: at for at, name in reversed(list(enumerate(names(known))))}
    by_value: dict[Any, int] = {}
    for name, at in by_name.items():
        by_value[_value(name)] = -1 if _value(name) in by_value else at
    found = [by_name.get(name, by_value.get(_value(name), -1)) for name in given]
    return np.array([*found, -1], np.int64)[codes]


def typed(values: Any) -> Array:
    """As a Dataset holds them: whole numbers or booleans if all are, and else text.

    Beside a gap, whole numbers are floats, or text where floats would round them.
    """
    found = names(values)
    gaps = pd.isna(found)
    distinct = set(found[~gaps])
    if distinct and distinct <= {"True", "False"}:
        return with_gaps(found == "True", gaps)
    if not all(map(_WHOLE.fullmatch, distinct)):
        return spellings(values)
    limit = 2**53 if gaps.any() else 2**63
    if any(len(name) > 20 or abs(int(name)) >= limit for name in distinct):
        return found
    return np.where(gaps, "nan", found).astype(np.float64 if gaps.any() else np.int64)


def gaps_in(values: Array) -> Array:
    """Marks None, NaN and the empty text."""
    gaps = np.asarray(pd.isna(values))
    return gaps | (np.where(gaps, "", values) == "") if values.dtype.kind in "OU" else gaps


def with_gaps(values: Array, gaps: Array) -> Array:
    """The values as they are, or as objects with None where there are `gaps`."""
    return np.where(gaps, np.array(None), values) if gaps.any() else values


def _each(values: Any, describe: Any) -> Array:
    """`describe` of each value, or None for a gap."""
    # pandas would take 1 and True for one value, and a list of numbers with a gap for floats.
    mixed = isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.dtype(object)
    column = pd.Series(values, dtype=object if mixed else None)
    if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
        gaps = column.isna().to_numpy()
        cells = zip(column, gaps, strict=True)
        return np.array([None if gap else describe(cell) or None for cell, gap in cells], object)
    codes, distinct = column.factorize()
    if column.dtype.kind in "iu":
        return np.append(distinct.to_numpy().astype(str).astype(object), [None])[codes]
    # A float32 would gain digits as a Python float.
    values = distinct.to_numpy() if column.dtype.kind == "f" else distinct.tolist()
    found = [one if _is_plain(one) else describe(one) or None for one in values]
    return np.array([*found, None], object)[codes]


def _is_plain(value: Any) -> bool:
    """Most ids are their own name and spelling, and there may be millions."""
    return type(value) is str and bool(_PLAIN.fullmatch(value))


def _spelling(value: Any) -> str:
    if isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    text = unicodedata.normalize("NFC", text.strip())
    if _TIME.fullmatch(text):
        # pandas writes as many digits as the longest time in the column needs.
        text = re.sub(r"\.\d+", lambda fraction: fraction[0].rstrip("0").rstrip("."), text)
        return re.sub(r" \+?00:00:00$", "", text)
    return text


def _name(value: Any) -> str:
    text = _spelling(value)
    if _FLOAT.fullmatch(text):
        return str(int(Decimal(text)))
    if _ISO_TIME.fullmatch(text):
        return _spelling(text.replace("T", " ").replace("Z", "+00:00"))
    return text


def _value(name: str | None) -> Any:
    try:
        number = Decimal(_TRUTH.get(str(name).lower(), str(name)))
    except InvalidOperation:
        return name
    return number if number.is_finite() and "_" not in str(name) else name
