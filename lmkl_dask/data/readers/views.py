"""Groups the columns that have no other role into views."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lmkl_dask.arrays import Array
from lmkl_dask.data.readers.expected import Expected
from lmkl_dask.data.readers.options import ReadOptions
from lmkl_dask.data.readers.selection import Sheet, not_found
from lmkl_dask.data.vocabulary import REST, by_prefix
from lmkl_dask.errors import InputError


class MismatchError(InputError):
    """New data does not have the views that are expected."""


@dataclass(frozen=True)
class Share:
    """The columns that one table gives to a view."""

    sheet: Sheet
    columns: Array

    @property
    def names(self) -> list[str] | None:
        header = self.sheet.table.header
        return header and [header[column] for column in self.columns]


Views = dict[str, list[Share]]


def group_views(sheets: list[Sheet], options: ReadOptions, expected: Expected | None) -> Views:
    by_name = _by_recorded_names(sheets, expected) if expected else {}
    if expected and len(by_name) == len(expected.views):
        return by_name
    if expected and expected.allow_absent and by_name and len(sheets) == 1:
        return by_name
    if options.views:
        views = {
            name: _listed(name, patterns, sheets, strict=not expected)
            for name, patterns in options.views.items()
        }
    else:
        carriers = [sheet for sheet in sheets if _holds_features(sheet)]
        views, names = {}, {sheet.table.name for sheet in carriers}
        for sheet in carriers:
            whole = expected and (len(expected.views) == 1 or sheet.table.name in expected.views)
            own = {sheet.table.name: [Share(sheet, sheet.free())]}
            views |= own if whole else _split(sheet, len(carriers) == 1, names | views.keys())
    return _as_expected(views | by_name, expected) if expected else views


def _holds_features(sheet: Sheet) -> bool:
    """A file of nothing but words is another labelling, not a view. A catalogue is never one."""
    free = sheet.free()
    words = len(free) == 1 and free[0] in sheet.table.text_columns()
    return len(free) > 0 and not (words and not sheet.raw_columns())


def _listed(name: str, patterns: Sequence[str], sheets: list[Sheet], strict: bool) -> list[Share]:
    found: dict[int, list[int]] = {}
    for pattern in patterns:
        whole = [at for at, sheet in enumerate(sheets) if sheet.table.answers_to(pattern)]
        hits = {at: sheets[at].free() for at in whole}
        if not hits or (len(sheets) == 1 and sheets[0].find(pattern)):
            hits = {at: sheet.free(sheet.find(pattern)) for at, sheet in enumerate(sheets)}
        hits = {at: columns for at, columns in hits.items() if len(columns)}
        if not hits and any(sheet.find(pattern) for sheet in sheets):
            raise InputError(
                f"View {name!r} lists {pattern!r}, which is a label, an id or ignored, or is a "
                "view of its own as photos, text or categorical."
            )
        if not hits:
            error = not_found("views", pattern, [sheet.table for sheet in sheets])
            raise error if strict else MismatchError(str(error))
        for at, columns in hits.items():
            found.setdefault(at, []).extend(columns)
    if not found:
        raise InputError(f"View {name!r} lists no column.")
    return [Share(sheets[at], np.array(list(dict.fromkeys(own)))) for at, own in found.items()]


def _split(sheet: Sheet, lone: bool, taken: Collection[str]) -> Views:
    """Each column of arrays is a view, and a lone table's other columns go by their prefix."""
    table, free = sheet.table, sheet.free()
    groups = {name: sheet.free(sheet.find(name)) for name in table.arrays}
    groups = {name: own for name, own in groups.items() if len(own)}
    rest = np.setdiff1d(free, np.concatenate([[], *groups.values()])).astype(int)
    named = lone and table.header and table.ids is None
    prefixed = by_prefix([table.title(at) for at in rest]) if named else {}
    if not lone:
        groups = {f"{table.name}_{n}" if n in taken else n: own for n, own in groups.items()}
    others = {name: rest[own] for name, own in prefixed.items()}
    if not others or others.keys() & groups.keys():
        others = {REST if lone else table.name: rest} if len(rest) else {}
    groups = groups | others if len(groups | others) > 1 else {table.name: free}
    return {name: [Share(sheet, own)] for name, own in groups.items()}


def _by_recorded_names(sheets: list[Sheet], expected: Expected) -> Views:
    views = {}
    for name, wanted in expected.columns.items():
        named = [sheet for sheet in sheets if sheet.table.header]
        own = [sheet for sheet in named if sheet.table.name == name]
        holders = [sheet for sheet in named if set(wanted) <= set(sheet.table.header or [])]
        holders = [sheet for sheet in holders if sheet.table.arrays]
        if name not in expected.views or not (
            own or len(holders) == 1 or len(sheets) == 1 == len(named)
        ):
            continue
        sheet = (own or holders or named)[0]
        places = {title: at for at, title in enumerate(sheet.table.header or [])}
        places = _empty_arrays(sheet, wanted) | places
        if lacking := [title for title in wanted if title not in places]:
            if expected.allow_absent and len(lacking) == len(wanted) and not own:
                continue
            raise InputError(
                f"{sheet.table.file} lacks {len(lacking)} of the columns of view {name!r}, such "
                f"as {lacking[0]!r}."
            )
        columns = np.array([places[title] for title in wanted])
        if len(sheet.free(columns)) < len(columns):
            raise MismatchError(f"A feature of view {name!r} is named as label, id or ignored.")
        views[name] = [Share(sheet, columns)]
    return views


def _empty_arrays(sheet: Sheet, wanted: list[str]) -> dict[str, int]:
    """Where no row has an array, their column is one empty column. It stands for all `wanted`."""
    name, header = wanted[0].removesuffix("_0"), sheet.table.header or []
    if name not in header or wanted != [f"{name}_{at}" for at in range(len(wanted))]:
        return {}
    at = header.index(name)
    return dict.fromkeys(wanted, at) if pd.isna(sheet.table.values(at)).all() else {}


def _as_expected(views: Views, expected: Expected) -> Views:
    if len(views) == len(expected.views) == 1:
        views = dict(zip(expected.views, views.values(), strict=True))
    # Beside a view of an unknown name, the absent one may only be misspelt.
    if expected.allow_absent and views and views.keys() <= expected.views.keys():
        expected = replace(expected, views={name: expected.views[name] for name in views})
    for name, count in expected.views.items():
        if name not in views:
            raise MismatchError(
                f"The data lacks the view {name!r}; it has {', '.join(views) or 'none'}. Mark "
                "a view that no sample has by rows of NaN, or set allow_absent_views "
                "(--allow-absent-views)."
            )
        if (found := sum(len(share.columns) for share in views[name])) != count:
            raise MismatchError(f"View {name!r} has {found} features here, not {count}.")
    return {name: views[name] for name in expected.views}
