"""Fits new labels to those of a store, by the names of tags and targets, and sets them by id."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lmkl_dask.arrays import Array
from lmkl_dask.data.gaps import ABSENT
from lmkl_dask.data.leaks import two_spellings
from lmkl_dask.data.names import names, places
from lmkl_dask.data.reading import RECORD, some, warn
from lmkl_dask.data.store import records
from lmkl_dask.data.store.columns import Column
from lmkl_dask.data.store.draft import Draft
from lmkl_dask.data.tags import look_like_tags, tag_matrix
from lmkl_dask.errors import InputError


def set_labels(draft: Draft, rows: Array, labels: Column) -> int:
    """Put `labels` into these rows, but for gaps. Returns how many samples' labels changed."""
    stored = draft.column("label") or labels.blank(draft.row_count)
    changed = stored.with_rows(rows, labels)
    draft.set_column("label", changed)
    differs = changed.take(rows).differs_from(stored.take(rows))
    return int(differs.reshape(len(rows), -1).any(axis=1).sum()) if len(rows) else 0


def fitted_labels(
    draft: Draft, labels: Column, targets: Column | None, rows: Array, attributes: dict[str, Any]
) -> Column:
    """The `labels` in the store's columns and spelling. The store gets the columns that it lacks.

    `rows` are those of the store that they are for, and `attributes` those of their data.
    """
    stored = draft.column("label")
    if stored is None or stored.gaps[draft.current_rows()].all():
        # Labels of another kind may be left in removed rows.
        if stored is not None and stored.values.shape[1:] != labels.values.shape[1:]:
            draft.drop_column("label")
        draft.drop_column("target")
        if targets is not None and labels.values.ndim == 2:
            draft.set_column("target", targets)
        records.note_labels(draft, attributes)
        return labels
    known = draft.column("target")
    if stored.values.ndim == labels.values.ndim == 2 and known and targets:
        labels = _by_name(draft, labels, targets, rows, attributes)
    elif stored.width == labels.width == 1:
        shape = (len(labels), *stored.values.shape[1:])
        labels = Column(stored.dims, labels.values.reshape(shape), labels.gaps.reshape(shape))
    elif stored.values.shape[1:] != labels.values.shape[1:]:
        raise InputError(f"The store has {stored.width} label columns, the data {labels.width}.")
    elif known or targets:
        warn("The label columns have names only in the store or only in the data: taken in order.")
    return _spelled_alike(draft.column("label") or stored, labels, draft.current_rows())


def _by_name(
    draft: Draft, labels: Column, targets: Column, rows: Array, attributes: dict[str, Any]
) -> Column:
    stored = draft.column("label")
    known = draft.column("target")
    assert stored is not None and known is not None
    given = pd.Index(names(targets.values), dtype=object)
    if given.has_duplicates:
        raise InputError(f"Two label columns are named {given[given.duplicated()][0]!r}.")
    further = ~given.isin(names(known.values))
    listed = _are_lists(attributes)
    if further.any():
        others = np.setdiff1d(draft.current_rows(), rows)
        if not listed and (count := int((~stored.gaps[others].all(axis=1)).sum())):
            raise InputError(
                f"The store has the label columns {some(known.values, 12)}, and the data also "
                f"{some(given[further])}. Rename that, or first give it for the store's {count:,} "
                "other labelled samples too (--labels)."
            )
        width = len(known)
        known = known.followed_by(targets.take(np.flatnonzero(further)))
        columns = np.where(np.arange(len(known)) < width, np.arange(len(known)), ABSENT)
        draft.set_column("label", _with_columns(stored, columns, listed))
        draft.set_column("target", known)
        records.note_labels(draft, attributes)
    return _with_columns(labels, given.get_indexer(names(known.values)), listed)


def _are_lists(attributes: dict[str, Any]) -> bool:
    """Whether the tags were read from one column that lists them."""
    record = attributes.get(RECORD, {})
    column = record.get("label", "")
    is_pattern = bool(set(column) & set(",*?:"))
    is_a_tag = column in record.get("found", {}).get("targets", [])
    return bool(record.get("tags")) and not (is_pattern or is_a_tag)


def _with_columns(labels: Column, columns: Array, listed: bool) -> Column:
    """The labels in these columns. An `ABSENT` one is a gap, or "no" if the tags were `listed`."""
    taken = labels.take_columns(columns)
    if not listed:
        return taken
    unlabelled = labels.gaps.all(axis=1, keepdims=True)
    return replace(taken, gaps=np.where(columns == ABSENT, unlabelled, taken.gaps))


def _spelled_alike(stored: Column, labels: Column, current: Array) -> Column:
    """A class or a tag that the store has is written as it is there."""
    known = pd.unique(stored.values[current][~stored.gaps[current]])
    codes, given = pd.factorize(labels.values[~labels.gaps])
    if stored.values.ndim == 2 and _are_tags(known) and _are_tags(given):
        spelling = dict(zip(_as_tags(known).tolist(), known.tolist(), strict=True))
        alike = [spelling.get(tag, int(tag)) for tag in _as_tags(given).tolist()]
    elif stored.is_text or (labels.is_text and known.dtype.kind == "b"):
        # 7 may be what a spreadsheet left of 007, but 007 is not what it left of 7.
        found = np.where([_is_plain(name) for name in names(given)], places(given, known), ABSENT)
        pairs = zip(given.tolist(), found, strict=True)
        alike = [own if at == ABSENT else known[at] for own, at in pairs]
    else:
        return labels
    values = np.full(labels.values.shape, None)
    values[~labels.gaps] = np.array(alike, object)[codes]
    return Column.of(labels.dims, values)


def _is_plain(name: str) -> bool:
    return bool(re.fullmatch(r"(?i:true|false)|-?(0|[1-9]\d*)(\.\d*[1-9])?", name))


def _are_tags(values: Array) -> bool:
    return bool(len(values)) and look_like_tags(np.column_stack([values, values]))


def _as_tags(values: Array) -> Array:
    return tag_matrix(np.column_stack([values, values]))[:, 0]


def classes_of(draft: Draft) -> list[str] | None:
    """The names of the current samples' classes or tags. None for numeric targets."""
    labels = draft.column("label")
    if labels is None:
        return []
    if labels.values.ndim == 2:
        return list(names(targets.values)) if (targets := draft.column("target")) else None
    rows = draft.current_rows()
    known = pd.unique(labels.values[rows][~labels.gaps[rows]])
    return None if known.dtype.kind == "f" and (known % 1).any() else list(names(known))


def new_classes(before: list[str] | None, draft: Draft) -> list[str]:
    """The classes that the draft has gained. A warning tells of likely slips."""
    after = classes_of(draft)
    if after is None:
        return []
    new = sorted(set(after) - set(before or []))
    labels = draft.column("label")
    had_numbers = before is None or _are_numbers(before)
    if labels and labels.is_text and had_numbers:
        words = [name for name in new if not _are_numbers([name])]
        if words:
            warn(f"The store's labels are numbers, but for {some(words)}. So all are now classes.")
            return words
    if (pair := two_spellings([*(before or []), *new])) and pair[1] in new:
        warn(f"The classes {pair[0]!r} and {pair[1]!r} are different.")
    return new if before is not None else []


def _are_numbers(texts: list[str]) -> bool:
    return bool(texts) and bool(pd.to_numeric(pd.Series(texts), errors="coerce").notna().all())
