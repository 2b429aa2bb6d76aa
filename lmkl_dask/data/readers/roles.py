"""Finds the columns that hold labels, ids and groups."""

import re

import pandas as pd

from lmkl_dask.data.readers import vocabulary
from lmkl_dask.data.readers.expected import Expected
from lmkl_dask.data.readers.options import NONE, ReadOptions, UnsettledError
from lmkl_dask.data.readers.selection import Sheet, not_found
from lmkl_dask.data.readers.side_tables import looks_like_classes
from lmkl_dask.data.readers.tables import Table
from lmkl_dask.errors import InputError

_QUANTITY = re.compile(r"[-+($€£\s]*\d[\d.,\s']*([%)$€£]|\s\w{1,3})?")
"""A number with a sign or a unit around it is a faulty feature, not a name."""


def assign_roles(
    sheets: list[Sheet],
    sides: dict[str, list[Table]],
    options: ReadOptions,
    expected: Expected | None,
) -> list[Sheet]:
    """Mark the columns of `sheets`, and return the side tables as sheets with theirs marked."""
    tables = [sheet.table for sheet in sheets]
    for role in ("label", "id", "group"):
        pattern = getattr(options, role)
        if pattern in (None, NONE) or sides[role]:
            continue
        for sheet in sheets:
            # The terms beside a matrix of word counts may include "id" and "label".
            if sheet.table.ids is not None and (role == "id" or _is_feature(pattern, expected)):
                continue
            if columns := sheet.find(pattern):
                sheet.roles[role] = columns
        given = any(role in sheet.roles for sheet in sheets)
        companions = role == "id" and any(table.ids is not None for table in tables)
        if not (given or companions or expected):
            raise not_found(role, pattern, tables + sides["label"])
    for sheet in sheets:
        for pattern in options.ignore or []:
            sheet.dropped += sheet.free(sheet.find(pattern)).tolist()
    for sheet in sheets:
        _guess_by_name(sheet, options, labelled=bool(sides["label"]), expected=expected)
    if options.label is None and not sides["label"] and not _any_labels(sheets):
        for sheet in sheets:
            _guess_label_by_content(sheet, options, expected)
    if options.id is None:
        for sheet in sheets:
            _guess_id_by_content(sheet)
    roles = ("label", "id", "group")
    return [_side_sheet(table, role, options) for role in roles for table in sides[role]]


def _is_feature(name: str, expected: Expected | None) -> bool:
    return bool(expected and any(name in columns for columns in expected.columns.values()))


def _any_labels(sheets: list[Sheet]) -> bool:
    return any("label" in sheet.roles for sheet in sheets)


def _unclaimed(sheet: Sheet, options: ReadOptions, expected: Expected | None) -> dict[int, str]:
    """The named columns that have no role yet, and that no view names in full."""
    features = {pattern for view in (options.views or {}).values() for pattern in view}
    if expected:
        features.update(*expected.columns.values())
    header = sheet.table.header
    if not header or sheet.table.ids is not None:
        return {}
    return {int(at): header[at] for at in sheet.free() if header[at] not in features}


def _guess_by_name(
    sheet: Sheet, options: ReadOptions, labelled: bool, expected: Expected | None
) -> None:
    table, names = sheet.table, _unclaimed(sheet, options, expected)
    if options.id is None and (ids := _id_columns(table, names)):
        sheet.roles["id"], sheet.dropped = ids[:1], sheet.dropped + ids[1:]
    elif options.id is not None:
        sheet.dropped += _id_columns(table, names)
    groups = [at for at, name in names.items() if vocabulary.is_group_name(name)]
    if groups and options.group is None:
        sheet.roles["group"] = groups[:1]
    labels = [at for at, name in names.items() if vocabulary.is_label_name(name)]
    if options.label is not None or labelled:
        sheet.dropped += labels
        return
    if "label" in table.declared:
        labels = [table.declared["label"]]
    elif not labels and "x" not in map(str.lower, names.values()):
        labels = [at for at, name in names.items() if vocabulary.is_y(name)]
    if len(labels) > 1:
        raise _which(table, labels)
    if labels:
        sheet.roles["label"] = labels


def _id_columns(table: Table, names: dict[int, str]) -> list[int]:
    """The best first. A frame's index comes last, since it often only counts the rows."""
    named = [at for at, name in names.items() if vocabulary.is_id_name(name)]
    keys = [at for at, name in names.items() if vocabulary.may_be_id(name) and _unique(table, at)]
    index = [
        at
        for at, name in names.items()
        if at == table.declared.get("index") or (at == 0 and name in ("", "Unnamed: 0"))
    ]
    return list(dict.fromkeys(named + keys + index))


def _unique(table: Table, column: int) -> bool:
    return pd.Series(table.values(column, verbatim=True)).dropna().is_unique


def _guess_label_by_content(sheet: Sheet, options: ReadOptions, expected: Expected | None) -> None:
    """A lone column of recurring words can be nothing else."""
    table = sheet.table
    words = sheet.free(table.text_columns()).tolist()
    classes = [at for at in words if not _unique(table, at)]
    if expected and len(words) == 1 and options.id is not None:
        classes = words
    if len(classes) > 1 and not expected:
        raise _which(table, classes)
    if len(classes) == 1:
        sheet.roles["label"] = classes


def _guess_id_by_content(sheet: Sheet) -> None:
    """Words that never recur, in the first column, are names."""
    table = sheet.table
    if "id" in sheet.roles or table.ids is not None or table.shape[1] == 1:
        return
    if 0 in sheet.free(table.text_columns()) and _unique(table, 0):
        quantities = [_QUANTITY.fullmatch(str(word)) for word in table.values(0)[:20]]
        if not any(quantities):
            sheet.roles["id"] = [0]


def _which(table: Table, columns: list[int]) -> InputError:
    names = ", ".join(table.title(column) for column in columns[:6])
    return UnsettledError(
        f"The labels of {table.file} may be in these columns: {names}.", "label", "to one of them"
    )


def _side_sheet(table: Table, role: str, options: ReadOptions) -> Sheet:
    """A file of labels or groups may have its own ids."""
    sheet = Sheet(table)
    if table.shape[1] > 1 and role != "id":
        if options.id and table.blank is not None and sheet.find(options.id):
            sheet.roles["id"] = sheet.find(options.id)
        elif options.id != NONE:
            if ids := _id_columns(table, dict(enumerate(table.header or []))):
                sheet.roles["id"], sheet.dropped = ids[:1], ids[1:]
            _guess_id_by_content(sheet)
    columns = sheet.free().tolist()
    named = [at for at in columns if vocabulary.is_label_name(table.title(at))]
    if role == "label" and len(named) == 1:
        groups = [at for at in columns if vocabulary.is_group_name(table.title(at))]
        if groups and options.group is None:
            sheet.roles["group"] = groups[:1]
        columns = named
    if len(columns) > 1 and (role != "label" or set(columns) & set(table.text_columns())):
        raise UnsettledError(
            f"{table.name} has {len(columns)} columns.", role, f"to one, as {table.name}/COLUMN"
        )
    sheet.roles[role] = columns
    return sheet


def require_no_hidden_labels(sheets: list[Sheet]) -> None:
    """No labels were found. Refuse to take what looks like them for a feature."""
    for edge, name in ((-1, "last"), (0, "first")):
        wide = [sheet for sheet in sheets if len(sheet.free()) > 1]
        if not wide or (len(wide) == 1 and wide[0].table.blank is None):
            return
        first, *others = (sheet.table.values(int(sheet.free()[edge])) for sheet in wide)
        if looks_like_classes(first) and all(pd.Index(first).equals(pd.Index(o)) for o in others):
            place = "last" if edge else str(wide[0].free()[0] + 1)
            where = "is the same in every view, and may" if others else "may"
            raise UnsettledError(
                f"No labels were found, but the {name} column {where} hold them.",
                "label",
                f"to {place} or another column, or to none",
            )
