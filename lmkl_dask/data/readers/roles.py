"""Finds the columns that hold labels, groups, photos, text and categories."""

import pandas as pd

from lmkl_dask.data import vocabulary
from lmkl_dask.data.readers.expected import Expected
from lmkl_dask.data.readers.keys import choose_ids, is_unique
from lmkl_dask.data.readers.options import KINDS, NONE, ROLES, ReadOptions, UnsettledError
from lmkl_dask.data.readers.selection import Sheet, not_found
from lmkl_dask.data.readers.side_tables import looks_like_classes
from lmkl_dask.data.readers.tables import Table
from lmkl_dask.data.reading import advice, warn
from lmkl_dask.data.tags import from_words
from lmkl_dask.errors import InputError


def assign_roles(
    sheets: list[Sheet],
    sides: dict[str, list[Table]],
    options: ReadOptions,
    expected: Expected | None,
) -> list[Sheet]:
    """Mark the columns of `sheets`, and return the side tables as sheets with theirs marked."""
    side_sheets = [Sheet(table, side=role) for role in ROLES for table in sides[role]]
    keyed = [s for s in side_sheets if s.table.shape[1] > 1 and s.table.blank is not None]
    for role in ROLES:
        name = getattr(options, role)
        if name not in (None, NONE) and not any(table.answers_to(name) for table in sides[role]):
            _mark(sheets + keyed * (role != "label"), role, name, expected)
    for kind in KINDS:
        for pattern in getattr(options, kind) or []:
            _mark(sheets, kind, pattern, expected)
    for sheet in sheets + keyed:
        for pattern in options.ignore or []:
            sheet.dropped += sheet.free(sheet.find(pattern)).tolist()
    names = {sheet: _unclaimed(sheet, options, expected) for sheet in sheets + keyed}
    choose_ids(names, options, new=bool(expected))
    for sheet in sheets:
        _find_by_name(sheet, options, labelled=bool(sides["label"]), expected=expected)
    if options.label is None and not (sides["label"] or any("label" in s.roles for s in sheets)):
        for sheet in sheets:
            _find_label_by_content(sheet, options, expected)
    # Listed views say what the features are, so then a column's type adds none.
    by_type = options.categorical is not None and not (expected or options.views)
    for sheet in sheets if by_type else ():
        typed = [at for at in sheet.free() if sheet.declared(at) == "category"]
        sheet.roles.setdefault("categorical", []).extend(map(int, typed))
    for sheet in side_sheets:
        _fill_side_sheet(sheet, options)
    return side_sheets


def _mark(sheets: list[Sheet], role: str, pattern: str, expected: Expected | None) -> None:
    is_feature = expected and any(pattern in columns for columns in expected.columns.values())
    several = role in ("id", "label")
    found = False
    for sheet in sheets:
        # The terms beside a matrix of word counts may include "id" and "label".
        if sheet.table.ids is not None and (role == "id" or is_feature):
            found |= role == "id"
        elif columns := sheet.find(pattern) or (_find_all(sheet, pattern) if several else []):
            if role in KINDS and set(columns) & set(sheet.roles.get("label", [])):
                raise InputError(f"The option {role} names {pattern!r}, which holds the labels.")
            sheet.roles[role] = [*dict.fromkeys(sheet.roles.get(role, []) + columns)]
            found = True
    if not (found or expected):
        raise not_found(role, pattern, [sheet.table for sheet in sheets])
    if not found and expected and role in KINDS and not expected.allow_absent:
        raise InputError(
            f"The data has no column {pattern!r}. Add it, or set allow_absent_views "
            "(--allow-absent-views)."
        )


def _find_all(sheet: Sheet, names: str) -> list[int]:
    each = [sheet.find(name.strip()) for name in names.split(",")]
    return [at for own in each for at in own if all(each)]


def _unclaimed(sheet: Sheet, options: ReadOptions, expected: Expected | None) -> dict[int, str]:
    """The named columns that have no role yet, and that no view names in full."""
    features = {pattern for view in (options.views or {}).values() for pattern in view}
    if expected:
        features.update(*expected.columns.values())
    header = sheet.table.header
    if not header or sheet.table.ids is not None:
        return {}
    return {int(at): header[at] for at in sheet.free() if header[at] not in features}


def _find_by_name(
    sheet: Sheet, options: ReadOptions, labelled: bool, expected: Expected | None
) -> None:
    names, asked = _unclaimed(sheet, options, expected), sheet.asked(options)
    groups = [at for at, name in names.items() if vocabulary.is_group_name(name)]
    if groups and options.group is None and groups[0] not in asked:
        values = sheet.table.values(groups[0])
        if not (
            values.dtype.kind == "f" and (values % 1 > 0).any() and is_unique(sheet, groups[0])
        ):
            sheet.roles["group"] = groups[:1]  # measurements that never recur tie nothing
    labels = [at for at, name in names.items() if vocabulary.is_label_name(name)]
    if options.label is not None or labelled:
        words = sheet.table.text_columns()
        words = [at for at in labels if at in words and sheet.declared(at) != "category"]
        sheet.dropped += labels if expected or options.label == NONE else words
        for at in words if not (expected or labelled or options.label == NONE) else ():
            settle = "Name it under categorical to make it a view, or under ignore."
            warn(f"Left unused: {sheet.origin([at])}, which is not the label. {settle}")
        return
    labels = [at for at in names if sheet.declared(at) == "label"] or labels
    if not labels and "x" not in map(str.lower, names.values()):
        labels = [at for at, name in names.items() if vocabulary.is_y(name)]
    lists = names if options.tags else set(sheet.table.text_columns()) & names.keys()
    labels = labels or [at for at in lists if names[at].lower() == "tags"]
    if len(labels) > 1:
        raise _which(sheet.table, labels)
    if labels:
        sheet.roles["label"] = labels


def _find_label_by_content(sheet: Sheet, options: ReadOptions, expected: Expected | None) -> None:
    words = sheet.free(sheet.table.text_columns()).tolist()
    classes = [at for at in words if not is_unique(sheet, at)]
    if expected and len(words) == 1 and options.id is not None:
        classes = words
    if len(classes) > 1 and not expected:
        raise _which(sheet.table, classes)
    if len(classes) == 1:
        sheet.roles["label"] = classes
    if len(classes) == 1 and not expected:
        settle = advice("label", "to it to confirm that, or to the column that is to be predicted")
        warn(f"Taken as labels: {sheet.origin(classes)}, the only one of recurring words. {settle}")


def _which(table: Table, columns: list[int]) -> InputError:
    names = ", ".join(table.title(column) for column in columns[:6])
    return UnsettledError(
        f"The labels of {table.file} may be in these columns: {names}.", "label", "to the right one"
    )


def _fill_side_sheet(sheet: Sheet, options: ReadOptions) -> None:
    """A file of labels or groups holds them in the columns that are not its ids."""
    table, role = sheet.table, sheet.side
    columns = sheet.free().tolist() or sheet.roles.get(role, [])
    named = [at for at in columns if vocabulary.is_label_name(table.title(at))]
    if role == "label" and len(named) == 1:
        groups = [at for at in columns if vocabulary.is_group_name(table.title(at))]
        if groups and options.group is None:
            sheet.roles["group"] = groups[:1]
        columns = named
    words = set(columns) & set(table.text_columns())
    if len(columns) != 1 and (
        role != "label" or any(from_words(table.values(at)) is None for at in words)
    ):
        raise UnsettledError(
            f"{table.name} has {len(columns)} columns.", role, f"to one, as {table.name}/COLUMN"
        )
    sheet.roles[role] = columns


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
