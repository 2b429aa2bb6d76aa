"""Chooses the column that names the samples of each table, and sets row numbers aside."""

import math
import re

import numpy as np
import pandas as pd

from lmkl_dask.data import vocabulary
from lmkl_dask.data.indexes import loose_id
from lmkl_dask.data.readers.options import NONE, ReadOptions, UnsettledError
from lmkl_dask.data.readers.selection import Sheet
from lmkl_dask.data.reading import advice, some, warn

Key = dict[Sheet, int]
"""A column in each of several tables."""

_QUANTITY = re.compile(r"[-+($€£\s]*\d[\d.,\s']*([%)$€£]|\s\w{1,3})?|\[[-+\d\s\[].*", re.DOTALL)
"""A number with a sign or a unit around it, or an array, is a faulty feature and not a name."""
_FEWEST_ROWS, _MOST_SHARED = 10, 20


def choose_ids(unclaimed: dict[Sheet, dict[int, str]], options: ReadOptions, new: bool) -> None:
    """An id by name comes first, then a column that tables share, then a saved index."""
    named = {sheet: _named_ids(sheet, names) for sheet, names in unclaimed.items()}
    counters = {sheet: _counters(sheet, names, options) for sheet, names in unclaimed.items()}
    for sheet in unclaimed:
        sheet.dropped += named[sheet] + counters[sheet]
    if options.id is None:
        chosen = {sheet: own[0] for sheet, own in named.items() if own}
        shared = _shared_keys(unclaimed, counters) if len(unclaimed) > 1 else []
        titles = {vocabulary.plain(sheet.table.title(at)) for sheet, at in chosen.items()}
        for key in shared[:1]:
            if chosen.keys() < key.keys() or (chosen.keys() == key.keys() and len(titles) > 1):
                chosen = key
        joint = {} if shared or len(chosen) == len(unclaimed) else _reordered(list(unclaimed))
        for sheet in (sheet for sheet in unclaimed if sheet.table.ids is None):
            at = chosen.get(sheet, _last_resort(sheet, counters[sheet]))
            if own := joint.get(sheet, [] if at is None else [at]):
                _take_ids(sheet, own, own[0] in named[sheet], len(unclaimed) > 1, new)
        for key in shared:
            _require_same_pairs(key, counters)
    elif options.id != NONE and len(unclaimed) > 1:  # a table may have its ids under another name
        for sheet in (one for one in unclaimed if "id" not in one.roles and one.table.ids is None):
            at = next(iter(named[sheet]), _last_resort(sheet, counters[sheet]))
            if at is not None and at not in counters[sheet]:
                _take_ids(sheet, [at], at in named[sheet], True, new)
    for sheet, own in counters.items() if not new else ():
        for title in (sheet.table.title(at) for at in own if at in sheet.dropped):
            if not vocabulary.is_saved_index(title):
                warn(
                    f"The column {title!r} of {sheet.table.file} counts the rows, and is left "
                    "unused. Set ignore or id to it, or list it under views to make it a feature."
                )


def _take_ids(sheet: Sheet, columns: list[int], by_name: bool, joined: bool, new: bool) -> None:
    sheet.roles["id"], sheet.dropped = columns, [at for at in sheet.dropped if at not in columns]
    title = sheet.table.title(columns[0])
    declared = sheet.table.declared.get(title) == "index"
    if not (by_name or declared) and (joined or not (new or vocabulary.is_saved_index(title))):
        other = "to join by row" if joined else "and name the column under photos or text"
        settle = advice("id", f"to the right column, or to none {other}")
        warn(f"Taken as ids: {sheet.origin(columns)}. {settle}")


def is_unique(sheet: Sheet, column: int) -> bool:
    return pd.Series(sheet.table.values(column, verbatim=True)).dropna().is_unique


def _named_ids(sheet: Sheet, names: dict[int, str]) -> list[int]:
    table, words = sheet.table, sheet.table.text_columns()
    found = [at for at, name in names.items() if vocabulary.is_id_name(name)]
    found += [
        at for at, name in names.items() if vocabulary.may_be_id(name) and is_unique(sheet, at)
    ]
    for at, name in names.items():
        saved = vocabulary.is_saved_index(name)
        if at in words if saved else table.declared.get(name) == "index":
            found.append(at)
    return list(dict.fromkeys(found))


def _counters(sheet: Sheet, names: dict[int, str], options: ReadOptions) -> list[int]:
    """Saved indexes of numbers, and columns that number the rows under any other name."""
    table, found = sheet.table, []
    words, distinct, asked = table.text_columns(), table.distinct_columns(), sheet.asked(options)
    for at, name in names.items():
        if at in words or vocabulary.may_be_id(name) or vocabulary.is_role_name(name.strip(": 0")):
            continue
        if vocabulary.is_saved_index(name):
            written = name in ("", "Unnamed: 0") or name.startswith("__")
            found += [at] * (at in distinct or (written and (name != "" or at == 0)))
        elif at in distinct and at not in asked and not vocabulary.is_time_name(name):
            usual = vocabulary.is_counter_name(name)
            if table.shape[0] >= _FEWEST_ROWS and (usual or table.may_count_rows(at)):
                values = pd.Series(table.values(at)).dropna().astype(float)
                counts = any(
                    np.array_equal(np.sort(values) - n, range(len(values))) for n in (0, 1)
                )
                found += [at] * (counts or (usual and values.is_monotonic_increasing))
    # The x of a curve is no counter, if there is nothing else to learn from.
    others = [name for at, name in names.items() if at not in found and name.lower() != "y"]
    bare = all(map(vocabulary.is_role_name, others)) and not sheet.side and not sheet.raw_columns()
    return [at for at in found if not bare or vocabulary.is_saved_index(names[at])]


def _last_resort(sheet: Sheet, counters: list[int]) -> int | None:
    """Words that never recur in the first column, or else a saved index."""
    table = sheet.table
    first = next((at for at in range(table.shape[1]) if at not in counters), 0)
    words = table.shape[1] > 1 + len(counters) and first in sheet.free(table.text_columns())
    if words and is_unique(sheet, first):
        quantities = [_QUANTITY.fullmatch(str(word)) for word in table.values(first)[:20]]
        if not any(quantities):
            return first
    saved = [at for at in counters if vocabulary.is_saved_index(table.title(at))]
    return next((at for at in saved if is_unique(sheet, at)), None)


def _cells(sheet: Sheet, column: int) -> pd.Series:
    return pd.Series(sheet.table.values(column, verbatim=True)).dropna().map(loose_id)


def _shared_keys(unclaimed: dict[Sheet, dict[int, str]], counters: dict[Sheet, list]) -> list[Key]:
    """Columns of one name in several tables, with much the same distinct values. Best first."""
    holders: dict[str, Key] = {}
    for sheet, names in unclaimed.items():
        for at in (at for at in sheet.table.distinct_columns() if at in names):
            if not (vocabulary.is_saved_index(names[at]) or vocabulary.is_label_name(names[at])):
                holders.setdefault(vocabulary.plain(names[at]), {})[sheet] = at

    def rank(key: Key) -> tuple[bool, bool, int]:
        sheet, at = next(iter(key.items()))
        return at in counters[sheet], not vocabulary.may_be_id(sheet.table.title(at)), -len(key)

    found = []
    for key in sorted((key for key in holders.values() if len(key) > 1), key=rank)[:_MOST_SHARED]:
        first, *others = each = [_cells(sheet, at) for sheet, at in key.items()]
        # A few small numbers meet by chance.
        by_chance = len(first) < _FEWEST_ROWS and first.str.isdecimal().all() and rank(key)[1]
        meet = all(2 * first.isin(one).sum() > min(len(first), len(one)) for one in others)
        by_row = rank(key)[0] and all(first.equals(one) for one in others)
        if meet and all(one.is_unique for one in each) and not (by_chance or by_row):
            found.append(key)
    return found


def _reordered(sheets: list[Sheet]) -> dict[Sheet, list[int]]:
    """Columns that hold the same rows in another order in each table: a subject and a visit."""
    sums = {sheet: own for sheet in sheets if (own := sheet.table.sums())}
    if len(sums) < 2:
        return {}
    sheet, own = next(iter(sums.items()))
    names = [
        name
        for name in map(sheet.table.title, sheet.free())
        if all(name in other and math.isclose(other[name], own[name]) for other in sums.values())
        if not vocabulary.is_label_name(name)
    ][:_MOST_SHARED]
    key = {one: [one.find(name)[0] for name in names] for one in sums if names}
    rows = [one.spelled(columns).dropna().reset_index(drop=True) for one, columns in key.items()]
    same = rows and all(set(one) == set(rows[0]) for one in rows)
    if not same or rows[0].nunique() < _FEWEST_ROWS or all(map(rows[0].equals, rows)):
        return {}
    if not rows[0].is_unique:
        files = " and ".join(one.table.file for one in key)
        question = f"{files} list the values of {some(names)} in different orders."
        raise UnsettledError(question, "id", "to columns that all have, or to none to join by row")
    return key


def _require_same_pairs(key: Key, counters: dict[Sheet, list[int]]) -> None:
    """A second key must pair the rows as the ids do."""
    joined = {sheet: at for sheet, at in key.items() if "id" in sheet.roles}
    if len(joined) < 2 or all(at in counters[sheet] for sheet, at in joined.items()):
        return
    each = [{"id": _cells(s, s.roles["id"][0]), "key": _cells(s, at)} for s, at in joined.items()]
    pairs = pd.concat(map(pd.DataFrame, each)).dropna().drop_duplicates()
    if pairs["id"].duplicated().any() and pairs["key"].duplicated().any():
        sheet, at = next(iter(joined.items()))
        columns = f"{sheet.table.title(sheet.roles['id'][0])!r} and {sheet.table.title(at)!r}"
        files = " and ".join(sheet.table.file for sheet in joined)
        question = f"The columns {columns} pair the rows of {files} in different ways."
        raise UnsettledError(question, "id", "to the one that names the samples")
