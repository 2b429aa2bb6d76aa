"""Lines the tables up, by id where they have ids and else by row."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lmkl_dask.arrays import Array
from lmkl_dask.data.gaps import ABSENT
from lmkl_dask.data.indexes import loose_id
from lmkl_dask.data.names import names, spellings, typed
from lmkl_dask.data.readers.options import NONE, ReadOptions, UnsettledError
from lmkl_dask.data.readers.selection import Sheet
from lmkl_dask.data.reading import advice, some, warn
from lmkl_dask.data.vocabulary import is_saved_index
from lmkl_dask.errors import InputError


@dataclass(frozen=True)
class Alignment:
    """For each table, its row for each sample, or `ABSENT`. `told` says how they were joined."""

    ids: Array | None
    rows: dict[str, Array]
    told: str | None = None

    def column(self, sheet: Sheet, at: int, verbatim: bool = False) -> pd.Series:
        """One column, with a value or a gap for each sample."""
        values = sheet.table.values(at, verbatim)
        # Beside a gap, whole numbers turn into floats, which would round long ones.
        long = values.dtype.kind in "iu" and np.abs(values).max() >= 2**53
        own = pd.Series(values, dtype=object if long else values.dtype)
        return own.reindex(self.rows[sheet.table.name]).reset_index(drop=True)


def align(
    sheets: list[Sheet], carriers: set[str], unused: list[str], options: ReadOptions
) -> Alignment:
    """The samples are those that occur in one of the `carriers`, the tables that hold views."""
    ids = {sheet.table.name: own for sheet in sheets if (own := _ids(sheet)) is not None}
    bare = [sheet.table for sheet in sheets if sheet.table.name not in ids]
    # A list of ids names the rows of every table that has none.
    for listed in (ids[sheet.table.name] for sheet in sheets if sheet.side == "id"):
        ids |= {table.name: listed for table in bare if table.shape[0] == len(listed)}
    keys = [sheet.table.title(at) for sheet in sheets for at in sheet.roles.get("id", [])]
    if len(sheets) > 1 and options.id is None and all(map(is_saved_index, keys)):
        counted = (table for table in bare if table.index is not None)
        ids |= {one.name: pd.Series(range(one.shape[0]), names(one.index)) for one in counted}
    if len(ids) < len(sheets):
        return _by_row(sheets, ids, unused)
    ids = {sheet.table.name: ids[sheet.table.name] for sheet in sheets}
    _require_one_spelling(ids)
    _restore_spelling(ids)
    order = pd.Index(pd.unique(np.concatenate([ids[n].index for n in ids if n in carriers])))
    rows = {}
    for name, own in ids.items():
        rows[name] = own.reindex(order, fill_value=ABSENT).to_numpy()
        others = [other.index for key, other in ids.items() if key != name]
        if others and not any(own.index.isin(other).any() for other in others):
            raise InputError(
                f"{name} has no id in common with the other tables: it has {own.index[0]!r}, "
                f"and they have {others[0][0]!r}. If one has its samples in columns, set "
                "samples_in. To join by row instead, set id to none."
            )
        if extra := len(own) - np.count_nonzero(rows[name] != ABSENT):
            unused.append(f"{name}: {extra} ids that no view has")
    lacks = {name: np.count_nonzero(own == ABSENT) for name, own in rows.items()}
    told = "by id" + "".join(f"; {name} lacks {n} samples" for name, n in lacks.items() if n)
    return Alignment(typed(order.to_numpy(object)), rows, told if len(sheets) > 1 else None)


def check_by_row(
    sheets: list[Sheet], alignment: Alignment, options: ReadOptions, inherited: bool
) -> None:
    """Warn of a join by row among files that could have had ids, and refuse it if `id` is set."""
    if alignment.told != "by row" or options.id == NONE:
        return
    if options.id and alignment.ids is not None and not inherited:
        bare = some([sheet.table.name for sheet in sheets if _ids(sheet) is None])
        question = f"{bare} has no ids to be joined by. Add the column, or list them in ids.txt."
        raise UnsettledError(question, "id", "to none to join by row, or leave it unset")
    tables = [sheet.table for sheet in sheets]
    files = {table.file for table in tables if table.blank is not None and table.file != table.name}
    keyed = alignment.ids is not None and any(table.blank is not None for table in tables)
    if len(files) > 1 or (keyed and files):
        settle = advice("id", "to a column that all have, or to none to confirm it")
        warn(f"{some([table.name for table in tables])} are joined row by row. {settle}")


def _filled_rows(sheet: Sheet) -> Array:
    blank = sheet.table.blank
    return np.arange(sheet.table.shape[0]) if blank is None else np.flatnonzero(~blank)


def _ids(sheet: Sheet) -> pd.Series | None:
    """Row numbers, indexed by the ids as text."""
    table, rows = sheet.table, _filled_rows(sheet)
    if len(sheet.roles.get("id", [])) > 1:
        values = sheet.spelled(sheet.roles["id"]).to_numpy(object)[rows]
    elif "id" in sheet.roles:
        values = table.values(sheet.roles["id"][0], verbatim=True)[rows]
    elif table.ids is not None:
        values = table.ids[: len(rows)]
    else:
        return None
    if (gaps := np.flatnonzero(pd.isna(found := names(values)))).size:
        where = sheet.origin(sheet.roles["id"]) if "id" in sheet.roles else table.file
        question = f"Data row {rows[gaps[0]] + 1} has no id in {where}. Fill it in."
        raise UnsettledError(question, "id", "to none and ignore to that column, if it holds none")
    # Beside 1.1 and 1.2, the id 1.0 keeps its spelling.
    fractions = any("." in name for name in found)
    index = pd.Index(spellings(values) if fractions else found, dtype=object)
    if index.has_duplicates:
        raise InputError(
            f"{table.file} has the id {index[index.duplicated()][0]!r} more than once, but a "
            "sample has one row and one label. If the column ties related samples together, "
            "name it as group."
        )
    return pd.Series(rows, index)


def _require_one_spelling(ids: dict[str, pd.Series]) -> None:
    """A spreadsheet turns 007 into 7, which would pass for another sample."""
    seen: dict[str, tuple[str, str]] = {}
    for name, own in ids.items() if len(ids) > 1 else ():
        for spelling in own.index:
            key = spelling.removesuffix(".0").lstrip("0").casefold()
            source, earlier = seen.setdefault(key, (name, spelling))
            if earlier != spelling and earlier not in own.index and spelling not in ids[source]:
                raise InputError(
                    f"{source} has the id {earlier!r} and {name} has {spelling!r}. Write the "
                    "ids the same way in both."
                )


def _restore_spelling(ids: dict[str, pd.Series]) -> None:
    """R rewrites S-1 as S.1. Both are one sample, unless a table has both."""
    odd = {name: own.index for name, own in ids.items()}
    odd = {n: own[~np.all([own.isin(o) for o in odd.values()], axis=0)] for n, own in odd.items()}
    spellings: dict[str, dict[str, set[str]]] = {}
    for name, index in odd.items():
        for spelling in index:
            spellings.setdefault(loose_id(spelling), {}).setdefault(spelling, set()).add(name)
    mended: dict[str, str] = {}
    for key, found in spellings.items():
        if len(found) > 1 and sum(map(len, found.values())) == len(set.union(*found.values())):
            right = max(found, key=lambda one: (one != key, not one.startswith("X")))
            mended |= {spelling: right for spelling in found if spelling != right}
    for name in ids if mended else ():
        ids[name] = ids[name].rename(mended)
    for wrong, right in list(mended.items())[:1]:
        warn(
            f"The ids {wrong!r} and {right!r} are taken as one sample; {len(mended)} ids differ in "
            "this way between the tables. Write them the same way in all."
        )


def _by_row(sheets: list[Sheet], ids: dict[str, pd.Series], unused: list[str]) -> Alignment:
    """A row that is empty everywhere is a sample, unless it lacks a label or id that others have.

    Without ids, only their order pairs the results with the rows.
    """
    rows = {sheet.table.name: _filled_rows(sheet) for sheet in sheets}
    if len(lengths := {sheet.table.shape[0] for sheet in sheets}) == 1:
        kept, every = np.unique(np.concatenate(list(rows.values()))), np.arange(lengths.pop())
        if (empty := len(every) - len(kept)) and len(kept):
            if ids or any(sheet.roles.get("label") for sheet in sheets):
                unused.append(f"{sheets[0].table.name}: {empty} empty rows")
            else:
                kept = every
                if any(sheet.table.is_text for sheet in sheets):
                    warn(f"{empty} empty rows of {sheets[0].table.file} are taken as samples.")
        rows = dict.fromkeys(rows, kept)
    lists = [sheet.table.name for sheet in sheets if sheet.side == "id"]
    (first, count), *others = ((name, len(rows[name])) for name in [*lists, *rows])
    for name, length in others:
        if length != count and not (lists and name in ids):
            raise InputError(
                f"{first} has {count} {'ids' if lists else 'rows'}, but {name} has {length} rows. "
                "Without ids in every table, each needs one row per sample. Set ignore to leave "
                "one out, or header if a first row was misjudged."
            )
    if not count:
        raise InputError("The data has only empty rows.")
    told = "by row" if len(sheets) > 1 else None
    if not ids:
        return Alignment(None, rows, told)
    (first, known), *rest = ids.items()
    for name, own in rest:
        if not own.index.equals(known.index):
            bare = next(key for key in rows if key not in ids)
            raise InputError(
                f"{first} and {name} list different ids, and {bare} has none to be joined by."
            )
    if len(known) != count:
        raise InputError(f"{first} has {len(known)} ids for {count} samples.")
    return Alignment(typed(known.index.to_numpy(object)), rows, told)
