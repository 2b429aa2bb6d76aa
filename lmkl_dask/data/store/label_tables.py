"""Reads a table of ids and labels, for a store that has those samples."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lmkl_dask.arrays import Array
from lmkl_dask.data import vocabulary
from lmkl_dask.data.corrections import CORRECTION, KEY, rows_by_key, sample_of
from lmkl_dask.data.gaps import ABSENT
from lmkl_dask.data.label_studio import exported_labels, is_export
from lmkl_dask.data.names import names, spellings
from lmkl_dask.data.readers.expected import Expected
from lmkl_dask.data.readers.join import Alignment
from lmkl_dask.data.readers.labelling import Labelling
from lmkl_dask.data.readers.options import NONE, ReadOptions, UnsettledError, parse_options
from lmkl_dask.data.readers.selection import Sheet, is_position, not_found
from lmkl_dask.data.readers.stored import is_store
from lmkl_dask.data.readers.tables import Table
from lmkl_dask.data.reading import READING, RECORD, some
from lmkl_dask.data.store.columns import Column
from lmkl_dask.data.store.draft import Draft
from lmkl_dask.data.store.opening import open_dataset
from lmkl_dask.data.store.sources import load_contents
from lmkl_dask.data.tags import look_like_tags
from lmkl_dask.errors import InputError
from lmkl_dask.storage.paths import Location, existing, is_location

_OF_FILES = {"header", "skip_rows", "delimiter", "decimal", "encoding", "part", "shards"}
_OF_LABELS = {"label", "tags", "keep_na"}
_OF_A_MODEL = ("prediction", "priority", "probability", "suggested")
"""Columns that a model wrote, which are labels only if the user says so."""
_GUARD = re.compile(r"^'(?=[=+\-@\t\r])")
"""What our own tables put before text that a spreadsheet would take for a formula."""


@dataclass(frozen=True)
class GivenLabels:
    """For each id, once, at least one label. `attributes` say how they were read."""

    ids: Array
    labels: Column
    targets: Column | None
    attributes: dict[str, Any]
    unused: list[str]


class _Columns:
    """The columns of a table by title. Vectors that are files or variables count as columns."""

    def __init__(self, tables: list[Table]) -> None:
        self.tables = tables
        self.places: dict[str, tuple[Table, int]] = {}
        for table in tables:
            for at in range(table.shape[1]):
                named = table.header or len(tables) == 1
                lone = table.name if table.shape[1] == 1 else f"{table.name}/{at + 1}"
                self.places[_GUARD.sub("", table.title(at)) if named else lone] = (table, at)
        if len({table.shape[0] for table in tables}) > 1:
            raise InputError("Ids and labels must be the columns of one table.")

    def find(self, pattern: str) -> list[str]:
        found = [
            title
            for title, (table, at) in self.places.items()
            if at in Sheet(table).find(pattern) or (len(self.tables) > 1 and table.name == pattern)
        ]
        each = [self.find(one.strip()) for one in pattern.split(",")] if "," in pattern else [[]]
        return found or [title for own in each for title in own if all(each)]

    def require(self, option: str, pattern: str) -> list[str]:
        if not (found := self.find(pattern)):
            raise not_found(option, pattern, self.tables)
        return found

    def values(self, title: str, verbatim: bool) -> Array:
        table, at = self.places[title]
        return table.values(at, verbatim)


def is_review(table: Any, options: Mapping[str, Any]) -> bool:
    """Whether it is a file of `lmkl audit`, whose column `label` has the labels to correct."""
    if "label" in options or not is_location(table) or not existing(table).is_file():
        return False
    if is_export(table):
        return False
    titles = _Columns(load_contents(table, parse_options(options)).tables).places
    return KEY in titles and any(title.startswith(CORRECTION) for title in titles)


def read_labels(table: Any, draft: Draft, options: Mapping[str, Any]) -> GivenLabels:
    """Rows without any label are passed over."""
    for name in sorted(options.keys() - {"id", "ignore", *_OF_FILES, *_OF_LABELS}):
        raise InputError(f"The option {name} does not apply to a table of labels.")
    if is_location(table) and is_store(existing(table)):
        table = open_dataset(existing(table))
    elif is_export(table):
        table, options = _frame_of_export(table, draft, options)
    if isinstance(table, xr.Dataset | xr.DataArray):
        table, options = _frame_of(table, options)
    elif isinstance(table, Mapping) and not any(map(pd.api.types.is_list_like, table.values())):
        table = pd.Series(table, dtype=object)
    if isinstance(table, pd.Series):
        table = table.to_frame("label").rename_axis("sample")
    settings = parse_options(options)
    columns = _Columns(load_contents(table, settings).tables)
    for pattern in settings.ignore or []:
        for title in columns.require("ignore", pattern):
            del columns.places[title]
    recorded = draft.attributes.get(RECORD, {})
    kept = {name: recorded[name] for name in ("tags", "keep_na") if name in recorded}
    if _is_of_suggest(columns):  # the store's own names for ids and labels may match our columns
        recorded = {"id": "sample"}
        if "annotation_id" in columns.places and settings.label is None:
            raise InputError("This is a CSV export of Label Studio. Export as JSON instead.")
    keys = _id_columns(columns, settings, recorded)
    titles = _label_columns(columns, settings, recorded, keys, draft)
    labelling = _labelling(columns, titles, draft, parse_options(kept | dict(options)))
    labels, targets = _labels(labelling, columns, titles, draft)
    rows = np.flatnonzero(~labels.gaps.reshape(len(labels), -1).all(axis=1))
    if not len(rows):
        raise InputError(f"There is no label in the column {some(titles)}. Nothing was changed.")
    ids, labels = _once_each(_ids(columns, keys, rows, draft), labels.take(rows))
    record = {"label": ",".join(titles), "found": labelling.found} | labelling.settled
    others = [title for title in columns.places if title not in (*keys, *titles, KEY)]
    return GivenLabels(
        ids=ids,
        labels=labels,
        targets=Column.of(("target",), targets) if targets else None,
        attributes={RECORD: record, READING: {"label": f"set by id, from {some(titles)}"}},
        unused=[f"column {some(others, 10)}"] if others and not _is_of_suggest(columns) else [],
    )


def _is_of_suggest(columns: _Columns) -> bool:
    titles = columns.places.keys()
    return {"sample", KEY} <= titles and any(title.startswith(_OF_A_MODEL) for title in titles)


def _frame_of_export(
    path: Location, draft: Draft, options: Mapping[str, Any]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    has_tags = options.get("tags")
    if has_tags is None and (stored := draft.column("label")) and stored.width > 1:
        has_tags = look_like_tags(stored.values[~stored.gaps.any(axis=1)])
    frame = exported_labels(path, options.get("id") or "sample", bool(has_tags))
    lists = {"tags": bool(has_tags)} if list(frame) == ["sample", "label"] else {}
    return frame, {"id": "sample", "label": "label" if lists else f"2:{frame.shape[1]}"} | lists


def _frame_of(
    labelled: xr.Dataset | xr.DataArray, options: Mapping[str, Any]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    if isinstance(labelled, xr.Dataset) and "label" not in labelled.variables:
        raise InputError("The Dataset has no labels.")
    labels = labelled["label"] if isinstance(labelled, xr.Dataset) else labelled
    table: Any = labels.transpose("sample", ...).to_pandas()
    frame = table.to_frame("label") if isinstance(table, pd.Series) else table.rename(columns=str)
    return frame.reset_index(), {"id": "sample", "label": f"2:{frame.shape[1] + 1}", **options}


def _recorded(columns: _Columns, recorded: Mapping[str, Any], role: str) -> list[str]:
    """The number of a column means nothing in a file of other columns."""
    pattern = recorded.get(role)
    return [] if pattern in (None, NONE) or is_position(pattern) else columns.find(pattern)


def _id_columns(columns: _Columns, options: ReadOptions, recorded: Mapping[str, Any]) -> list[str]:
    if options.id is not None:
        return columns.require("id", options.id)
    titles = list(columns.places)
    indexes = [
        one for one, (table, _) in columns.places.items() if table.declared.get(one) == "index"
    ]
    candidates = [
        _recorded(columns, recorded, "id"),
        [title for title in titles if vocabulary.is_id_name(title)][:1],
        [title for title in titles if vocabulary.may_be_id(title)][:1],
        indexes,
        titles[:1] if len(titles) > 1 and not vocabulary.is_label_name(titles[0]) else [],
    ]
    for found in filter(None, candidates):
        return found
    raise UnsettledError(f"The labels have no ids, only {some(titles)}.", "id", "to their column")


def _label_columns(
    columns: _Columns,
    options: ReadOptions,
    recorded: Mapping[str, Any],
    keys: list[str],
    draft: Draft,
) -> list[str]:
    if options.label is not None:
        return [title for title in columns.require("label", options.label) if title not in keys]
    titles = [title for title in columns.places if title not in (*keys, KEY)]
    if CORRECTION in titles:
        return [CORRECTION]
    targets = [title for title in titles if title in _targets(draft)]
    listed = [title for title in _recorded(columns, recorded, "label") if title in titles]
    if found := list(dict.fromkeys(targets + listed)):
        return found
    free = [title for title in titles if not title.lower().startswith(_OF_A_MODEL)]
    if _is_of_suggest(columns):
        free = [title for title in free if not title.endswith("_raw")]
        stored = draft.column("label")
        fits = stored is None or stored.width == len(free)
        if free and fits and not any(map(vocabulary.is_label_name, free)):
            return free
    for found in (list(filter(vocabulary.is_label_name, free)), free):
        if len(found) == 1:
            return found
    question = f"Which of the columns {some(titles, 10)} holds the labels?"
    raise UnsettledError(question, "label", "to it, or to several for tags or targets")


def _labelling(
    columns: _Columns, titles: list[str], draft: Draft, options: ReadOptions
) -> Labelling:
    """The first labels are read as those of any table, and later ones like the first."""
    table, _ = columns.places[titles[0]]
    sheet = Sheet(table, roles={"label": [columns.places[title][1] for title in titles]})
    if any(columns.places[title][0] is not table for title in titles):
        raise InputError("The label columns must lie in one table.")
    alignment = Alignment(None, {table.name: np.arange(table.shape[0])})
    stored = draft.column("label")
    if stored is None or stored.gaps[draft.current_rows()].all():
        return Labelling([sheet], alignment, options, None)
    found = draft.attributes.get(RECORD, {}).get("found", {})
    expected = Expected(
        {},
        targets=_targets(draft),
        several_labels=stored.width > 1,
        classes=found.get("classes", []),
        ticks=found.get("ticks", False),
    )
    if titles[0] in expected.targets:  # the column of one tag is no list of tags
        options = replace(options, tags=None)
    return Labelling([sheet], alignment, options, expected)


def _targets(draft: Draft) -> list[str]:
    return list(names(known.values)) if (known := draft.column("target")) else []


def _labels(
    labelling: Labelling, columns: _Columns, titles: list[str], draft: Draft
) -> tuple[Column, list[str]]:
    """With the names of their columns, if they are tags or targets."""
    values = labelling.labels()
    values = np.full(columns.tables[0].shape[0], None) if values is None else values
    written = [spellings(_unguarded(columns.values(title, True))) for title in titles]
    stored = draft.column("label")
    targets = [_GUARD.sub("", name) for name in labelling.found.get("targets", [])]
    if values.ndim == 1 and len(titles) == 1 and stored and stored.width > 1 and _targets(draft):
        values = values[:, None]
        targets = titles
    elif values.ndim == 1 and len(titles) == 1 and stored and stored.is_text:
        # As a number, the class 1.10 would be 1.1, and the class NA a gap.
        is_known = pd.Series(written[0]).isin(pd.unique(stored.values[~stored.gaps])).to_numpy()
        given = pd.notna(values) | is_known
        values = np.where(given, written[0], None)  # type: ignore[call-overload]
    labels = Column.of(("sample", "target")[: values.ndim], _unguarded(values))
    # Among ticks a blank means no, but a row of blanks has not been filled in.
    blank = np.all([pd.isna(cells) for cells in written], axis=0)
    return labels.take(np.where(blank, ABSENT, np.arange(len(blank)))), targets


def _unguarded(cells: Array) -> Array:
    if cells.dtype.kind != "O" or cells.ndim > 1:
        return cells
    plain = pd.Series(cells, dtype=object).map(
        lambda cell: _GUARD.sub("", cell) if isinstance(cell, str) else cell
    )
    return plain.to_numpy(object)


def _ids(columns: _Columns, keys: list[str], rows: Array, draft: Draft) -> Array:
    """Our own files have a `key`, which names the sample whatever a spreadsheet did to its id."""
    table, _ = columns.places[keys[0]]
    if len(keys) > 1:
        given = Sheet(table).spelled([columns.places[key][1] for key in keys]).to_numpy(object)
    else:
        given = columns.values(keys[0], True)
    ids = names(given[rows])
    for row in rows[pd.isna(ids)][:1]:
        raise InputError(f"Data row {row + 1} has a label, but no id.")
    ids = np.where(draft.rows_of(ids) == ABSENT, _unguarded(ids), ids)
    if KEY in columns.places and KEY not in keys:
        known = draft.row_names()[draft.current_rows()]
        by_key = rows_by_key(known)
        cells = columns.values(KEY, True)[rows]
        found = np.array([by_key.get(sample_of(str(cell)), ABSENT) for cell in cells])
        ids = np.where(found == ABSENT, ids, known[found])
    return ids


def _once_each(ids: Array, labels: Column) -> tuple[Array, Column]:
    codes, distinct = pd.factorize(ids)
    first = np.unique(codes, return_index=True)[1]
    clashes = labels.differs_from(labels.take(first[codes])).reshape(len(ids), -1).any(axis=1)
    if clashes.any():
        raise InputError(f"The id {ids[clashes][0]!r} has two labels. Nothing was changed.")
    return distinct, labels.take(first)
