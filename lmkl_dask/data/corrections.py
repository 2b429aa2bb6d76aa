"""Reads the corrected labels in a reviewed audit file, whatever a spreadsheet did to it.

A spreadsheet turns an id such as 007 into 7. So each row has a `key` that it leaves alone: a letter
for the kind of label, a hash of the id, and a hash of the label that was audited.
"""

import csv
import hashlib
import io
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lmkl_dask.arrays import Array
from lmkl_dask.data.names import names
from lmkl_dask.data.store.columns import Column
from lmkl_dask.data.store.draft import Draft
from lmkl_dask.data.tags import has_columns, tag_matrix
from lmkl_dask.errors import InputError, unknown_name
from lmkl_dask.storage.paths import Location, existing

KEY, CORRECTION = "key", "correction"
_CLASS, _TAGS, _NUMBER = "k", "t", "n"


def row_keys(ids: Array, labels: Array, has_classes: bool) -> list[str]:
    kind = (_TAGS if has_columns(labels) else _CLASS) if has_classes else _NUMBER
    rows = labels.reshape(len(ids), -1)
    pairs = zip(names(ids), rows, strict=True)
    return [f"{kind}{_id_hash(one)}-{_label_hash(row)}" for one, row in pairs]


def column_suffixes(labels: xr.DataArray) -> list[str]:
    """What ends the name of each label's columns: nothing for one, else its name or number."""
    if labels.ndim == 1 or labels.shape[1] == 1:
        return [""]
    return [f"_{name}" for name in labels[labels.dims[1]].to_numpy()]


def rows_by_key(ids: Array) -> dict[str, int]:
    """Each sample's place, under the part of a key that names it."""
    return {_id_hash(one): at for at, one in enumerate(ids)}


def sample_of(key: str) -> str:
    return key[1:].partition("-")[0]


def corrected_labels(draft: Draft, path: Location, new_classes: bool) -> tuple[Array, Column]:
    """The rows of the store whose labels the file changes, and their new labels."""
    stored = draft.column("label")
    if stored is None:
        raise InputError("The store has no labels to correct.")
    current = draft.current_rows()
    ids = draft.row_names()[current]
    labels = stored.take(current).to_values()
    targets = draft.column("target")
    coords = {} if targets is None else {"target": targets.values}
    table = _read(path)
    suffixes = column_suffixes(xr.DataArray(labels, coords, stored.dims))
    titles = [CORRECTION + suffix for suffix in suffixes]
    found = [name for name in table if name.startswith(CORRECTION)]
    if sorted(found) != sorted(titles) or list(table).count(KEY) != 1:
        raise InputError(
            f"{path} needs the columns {KEY} and {', '.join(titles)} once each, as lmkl audit "
            f"writes them for this data. It has {', '.join(table)}."
        )
    table = table[(table[titles].map(str.strip) != "").any(axis=1)]
    if table.empty:
        raise InputError(f"{path} has no corrections. Type them into the column {titles[0]}.")
    old = labels.reshape(len(ids), -1)
    places = rows_by_key(ids)
    known = pd.unique(old[~pd.isna(old)]).tolist()
    readers = _READERS | ({_CLASS: _any_class} if new_classes else {})
    changes: dict[int, list] = {}
    for line, key, *cells in table[[KEY, *titles]].itertuples():
        try:
            kind = key[:1]
            if (row := places.get(sample_of(key))) is None or kind not in readers:
                raise InputError(f"The store has no sample with the key {key!r}.")
            new = [
                readers[kind](cell, known) if cell.strip() else own
                for cell, own in zip(cells, old[row].tolist(), strict=True)
            ]
            if labels.dtype == np.float32 and not any(isinstance(one, str) for one in new):
                new = np.array(new, labels.dtype).tolist()
            now = tag_matrix(old[[row]])[0] if kind == _TAGS else old[row]
            if key.partition("-")[2] != _label_hash(now) and new != old[row].tolist():
                raise InputError(f"The label of sample {ids[row]} is not the one that was audited.")
            if changes.setdefault(row, new) != new:
                raise InputError(f"Sample {ids[row]} has another correction above.")
        except InputError as error:
            raise InputError(f"{path}, row {line + 2}: {error} Nothing was changed.") from None
    rows = sorted(row for row, new in changes.items() if new != old[row].tolist())
    values = np.array([changes[row] for row in rows], object).reshape(-1, *labels.shape[1:])
    return current[rows], Column.of(stored.dims, values)


def _read(path: Location) -> pd.DataFrame:
    """Every cell as text."""
    source = existing(path)
    try:
        content = source.read_bytes()
        if source.suffix.lower() == ".parquet":
            return pd.read_parquet(io.BytesIO(content)).astype("string").fillna("")
        text = content.decode("utf-8-sig")
        separator = max(",;\t", key=text.partition("\n")[0].count)
        header, *rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True)
    except (ValueError, csv.Error, IsADirectoryError) as error:
        raise InputError(f"Cannot read {path}. Save it as CSV in UTF-8. ({error})") from None
    for line, row in enumerate(rows, 2):
        if row and len(row) != len(header):
            raise InputError(f"{path}, row {line} has {len(row)} cells, not {len(header)}.")
    return pd.DataFrame([row or [""] * len(header) for row in rows], columns=header, dtype=object)


def _class(cell: str, classes: Sequence[Any]) -> Any:
    """An apostrophe marks text. Without one, 7 may be what is left of 007."""
    named = {str(one): one for one in classes}
    if cell.startswith("'") and cell not in named and cell[1:] in named:
        return named[cell[1:]]
    alike = [one for one in classes if _as_shown(one) == _as_shown(cell)]
    if len(alike) > 1:
        raise InputError(f"{cell!r} may stand for any of {alike}. Write it as '{alike[0]}.")
    if not alike:
        raise InputError(f"{unknown_name('class', cell, list(named))} --labels takes new classes.")
    return alike[0]


def _any_class(cell: str, classes: Sequence[Any]) -> Any:
    if any(
        _as_shown(one) in (_as_shown(cell), _as_shown(cell.removeprefix("'"))) for one in classes
    ):
        return _class(cell, classes)
    return cell.strip().removeprefix("'")


def _as_shown(value: Any) -> Any:
    text = str(value).strip()
    try:
        number = float({"true": "1", "false": "0"}.get(text.lower(), text))
    except ValueError:
        return text
    return number if math.isfinite(number) else text


def _tag(cell: str, known: list) -> Any:
    """In the store's own spelling, which may be -1 and 1, or no and yes."""
    spellings = dict(zip(tag_matrix(np.array([known * 2], object))[0], known * 2, strict=True))
    wanted = {0: False, 1: True, "no": False, "yes": True}.get(_as_shown(cell.lower()))
    if wanted not in spellings:
        raise InputError(f"A tag is 0 or 1, not {cell!r}.")
    return spellings[wanted]


def _number(cell: str, known: Sequence[Any]) -> float:
    if isinstance(value := _as_shown(cell.removeprefix("'")), str):
        raise InputError(f"{cell!r} is not a number such as 1.5.")
    return value


_READERS: dict[str, Callable[[str, list], Any]] = {_CLASS: _class, _TAGS: _tag, _NUMBER: _number}


def _id_hash(name: str) -> str:
    return hashlib.blake2b(name.encode(), digest_size=8).hexdigest()


def _label_hash(values: Array) -> str:
    plain = [one if isinstance(one, str | None) else float(one) for one in values.tolist()]
    return hashlib.blake2b(repr(plain).encode(), digest_size=3).hexdigest()
