"""Lines the tables up, by id where they have ids and else by row."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lmkl_dask.arrays import Array
from lmkl_dask.data.gaps import ABSENT
from lmkl_dask.data.indexes import loose_id
from lmkl_dask.data.readers.options import ReadOptions, UnsettledError
from lmkl_dask.data.readers.selection import Sheet
from lmkl_dask.data.readers.tables import whole_if_possible
from lmkl_dask.data.reading import advice, some, warn
from lmkl_dask.data.tags import from_words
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
        own = pd.Series(values, dtype=values.dtype)
        return own.reindex(self.rows[sheet.table.name]).reset_index(drop=True)


def align(sheets: list[Sheet], carriers: set[str], unused: list[str]) -> Alignment:
    """The samples are those that occur in one of the `carriers`, the tables that hold views."""
    ids = {sheet.table.name: own for sheet in sheets if (own := _ids(sheet)) is not None}
    if len(ids) < len(sheets):
        return _by_row(sheets, ids)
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
    return Alignment(_typed(order.to_numpy(object)), rows, told if len(sheets) > 1 else None)


def warn_if_by_row(sheets: list[Sheet], alignment: Alignment, options: ReadOptions) -> None:
    """Arrays and frames of one index have no other way. Files of columns could have had ids."""
    tables = [sheet.table for sheet in sheets]
    files = {table.file for table in tables if table.blank is not None and table.file != table.name}
    keyed = alignment.ids is not None and any(table.blank is not None for table in tables)
    if alignment.told == "by row" and options.id is None and (len(files) > 1 or (keyed and files)):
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
    if (gaps := np.flatnonzero(pd.isna(values))).size:
        raise InputError(f"{table.file}, data row {rows[gaps[0]] + 1} has no id.")
    index = pd.Index([str(value) for value in whole_if_possible(values)], dtype=object)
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


def _typed(ids: Array) -> Array:
    plain = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in ids)
    return ids.astype(np.int64) if plain else ids


def _by_row(sheets: list[Sheet], ids: dict[str, pd.Series]) -> Alignment:
    """An empty row is a missing view if the other tables have a row there, and else nothing."""
    rows = {sheet.table.name: _filled_rows(sheet) for sheet in sheets}
    lengths = {sheet.table.shape[0] for sheet in sheets}
    if len(lengths) == 1:
        anywhere = np.unique(np.concatenate(list(rows.values())))
        rows = dict.fromkeys(rows, anywhere)
    (first, count), *others = ((name, len(own)) for name, own in rows.items())
    for name, length in others:
        if length != count:
            raise InputError(
                f"{first} has {count} rows, but {name} has {length}. Without ids in every table, "
                "each needs one row per sample. Set ignore to leave one out, or header if a "
                "first row was misjudged."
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
    return Alignment(_typed(known.index.to_numpy(object)), rows, told)


def merge_role(
    sheets: list[Sheet], role: str, alignment: Alignment, keep_columns: bool = False
) -> Array | None:
    """The labels or groups of all samples. Tables that hold them must agree.

    A column for each class becomes one of class numbers, unless `keep_columns`.
    """
    merged, source = None, ""
    for sheet in (sheet for sheet in sheets if sheet.roles.get(role)):
        name, columns = sheet.table.name, sheet.roles[role]
        own = pd.DataFrame(dict(enumerate(alignment.column(sheet, at) for at in columns)))
        if merged is None:
            merged, source = own, name
            continue
        if own.shape != merged.shape:
            raise InputError(f"{source} and {name} have different numbers of {role} columns.")
        both = (own.notna() & merged.notna()).to_numpy()
        clash = np.argwhere(both & (own.to_numpy(object) != merged.to_numpy(object)))
        if len(clash):
            at = tuple(clash[0])
            sample = at[0] + 1 if alignment.ids is None else alignment.ids[at[0]]
            raise UnsettledError(
                f"Sample {sample} has the {role} {merged.iat[at]} in {source}, but "
                f"{own.iat[at]} in {name}.",
                role,
                "to the one that is right, as TABLE or TABLE/COLUMN",
            )
        merged = merged.combine_first(own)
    if merged is None or merged.isna().all(axis=None):
        return None
    values = merged.to_numpy()
    if values.dtype.kind == "O":
        values = np.where(pd.isna(values), None, values)  # type: ignore[call-overload]
    elif not _kept_as_floats(sheets, role):
        values = whole_if_possible(values)
    if values.shape[1] == 1:
        return values[:, 0]
    numbers = from_words(values) if values.dtype.kind == "O" else values
    if numbers is None:
        raise InputError(
            "Several label columns must be numbers, or for tags yes and no; classes take a single "
            "column."
        )
    numbers = whole_if_possible(numbers) if values.dtype.kind == "O" else numbers
    return numbers if keep_columns else _from_one_hot(numbers)


def _kept_as_floats(sheets: list[Sheet], role: str) -> bool:
    """Whole numbers only turn into floats to hold a gap; those given as floats stay floats."""
    columns = [s.table.values(s.roles[role][0]) for s in sheets if s.roles.get(role)]
    return all(column.dtype.kind == "f" and not np.isnan(column).any() for column in columns)


def _from_one_hot(targets: Array) -> Array:
    """One column per class, of 0 and 1 or of -1 and 1, gives the class's number from 0."""
    marks, known = targets == 1, ~np.isnan(targets).all(axis=1)
    if (marks[known].sum(axis=1) == 1).all() and np.isin(targets[known], (-1, 0, 1)).all():
        return whole_if_possible(np.where(known, marks.argmax(axis=1), np.nan))
    return targets
