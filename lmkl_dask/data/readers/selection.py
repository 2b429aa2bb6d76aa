"""Finds the columns that a name, a pattern, a number or a range stands for."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from lmkl_dask.arrays import Array
from lmkl_dask.data.names import names
from lmkl_dask.data.readers.options import KINDS, ReadOptions
from lmkl_dask.data.readers.tables import Table, matches
from lmkl_dask.data.reading import some
from lmkl_dask.errors import InputError, unknown_name


@dataclass(eq=False)
class Sheet:
    """A table with samples in rows, and the columns that are taken for something but features.

    `absent` is the place of a label column that the training file had and this one lacks.
    Column numbers count it, so they mean what they meant in training. `side` is the role that
    the table has as a whole, if any.
    """

    table: Table
    absent: int | None = None
    side: str = ""
    roles: dict[str, list[int]] = field(default_factory=dict)
    dropped: list[int] = field(default_factory=list)

    @property
    def width(self) -> int:
        return self.table.shape[1] + (self.absent is not None)

    def free(self, columns: Array | list[int] | None = None) -> Array:
        chosen = np.arange(self.table.shape[1]) if columns is None else np.array(columns, int)
        taken = np.concatenate([self.dropped, *self.roles.values()])
        return chosen[~np.isin(chosen, taken)]

    def declared(self, column: int) -> str | None:
        return self.table.declared.get(self.table.title(column))

    def raw_columns(self) -> list[tuple[str, int]]:
        """The columns of photos, text and categories, each after its kind."""
        return [(kind, at) for kind in KINDS for at in self.roles.get(kind, [])]

    def asked(self, options: ReadOptions) -> set[int]:
        """The columns that a view asks for, other than by taking all."""
        patterns = {pattern for view in (options.views or {}).values() for pattern in view}
        return {at for pattern in patterns - {"*"} for at in self.find(pattern)}

    def spelled(self, columns: list[int]) -> pd.Series:
        """Each row's cells as one text, such as 7/2, in the order of the columns' names."""
        cells = (self.table.values(at, True) for at in sorted(columns, key=self.table.title))
        first, *others = (pd.Series(names(one), dtype="string") for one in cells)
        return first.str.cat(others, "/") if others else first

    def origin(self, columns: Array | list[int]) -> str:
        """Says where these columns lie."""
        table = self.table
        where = table.name if table.blank is None else table.file
        where += " (samples in columns)" * (table.turned and not table.is_vector)
        if len(columns) == table.shape[1] and not table.header:
            return where
        if len(columns) == 1 and not table.title(columns[0]):
            return f"the index of {where}"
        return f"column{'s' * (len(columns) > 1)} {some([*map(table.title, columns)])} of {where}"

    def find(self, pattern: str) -> list[int]:
        """`table/pattern` looks in that table alone."""
        header = self.table.header or []
        if pattern in header:
            return [header.index(pattern)]
        if pattern in self.table.arrays:
            head = header.index(f"{pattern}_0")
            return list(range(head, head + self.table.arrays[pattern]))
        owner, slash, rest = pattern.partition("/")
        if slash and self.table.answers_to(owner):
            return self.find(rest)
        first, colon, last = pattern.partition(":")
        start, end = self.place(first), self.place(last if colon else first)
        if start is not None and end is not None:
            places = [place for place in range(start, end + 1) if place != self.absent]
            return [place - (self.absent is not None and place > self.absent) for place in places]
        if pattern == "*":
            return list(range(self.table.shape[1]))
        return [at for at, name in enumerate(header) if matches(name, pattern)]

    def place(self, name: str) -> int | None:
        header = self.table.header or []
        if name in header:
            at = header.index(name)
            return at + (self.absent is not None and at >= self.absent)
        if name == "last":
            return self.width - 1
        return int(name) - 1 if name.isdecimal() and 1 <= int(name) <= self.width else None


def is_position(pattern: str | None) -> bool:
    return pattern is not None and (pattern.isdecimal() or pattern == "last")


def not_found(option: str, pattern: str, tables: list[Table]) -> InputError:
    if pattern.lstrip("-").partition(":")[0].isdecimal():
        width = max(table.shape[1] for table in tables)
        return InputError(
            f"The option {option} names column {pattern}, but columns count from 1 to {width}; "
            "the last is also called last."
        )
    known = [name for table in tables for name in (table.name, *(table.header or []))]
    error = unknown_name(f"{option} column, variable or file", pattern, known)
    return error if len(str(error)) < 400 else InputError(f"{str(error)[:300]}...")
