"""Finds the columns that a name, a pattern, a number or a range stands for."""

from dataclasses import dataclass, field

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.data.readers.tables import Table, matches
from lmkl_dask.errors import InputError, unknown_name


@dataclass
class Sheet:
    """A table with samples in rows, and the columns that are taken for something but features.

    `absent` is the place of a label column that the training file had and this one lacks.
    Column numbers count it, so they mean what they meant in training.
    """

    table: Table
    absent: int | None = None
    roles: dict[str, list[int]] = field(default_factory=dict)
    dropped: list[int] = field(default_factory=list)

    @property
    def width(self) -> int:
        return self.table.shape[1] + (self.absent is not None)

    def free(self, columns: Array | list[int] | None = None) -> Array:
        chosen = np.arange(self.table.shape[1]) if columns is None else np.array(columns, int)
        taken = np.concatenate([self.dropped, *self.roles.values()])
        return chosen[~np.isin(chosen, taken)]

    def find(self, pattern: str) -> list[int]:
        """`table/pattern` looks in that table alone."""
        header = self.table.header or []
        if pattern in header:
            return [header.index(pattern)]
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
    names = [table.name for table in tables]
    names += [name for table in tables for name in (table.header or [])]
    error = unknown_name(f"{option} column, variable or file", pattern, names)
    return error if len(str(error)) < 400 else InputError(f"{str(error)[:300]}...")
