"""What every format is read into: named tables, of which nothing is yet view or label."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array, dense
from lmkl_dask.data.lazy import DiskMatrix
from lmkl_dask.data.limits import require_size
from lmkl_dask.errors import InputError

LONE_VIEW = "features"
"""The name of a file's only table. The file's own name would differ from batch to batch."""


class Table(ABC):
    """A file or a variable.

    `base` is the name without the file or struct around it, `family` the cell array or tensor
    that the table is a member of, and `blank` marks rows with nothing in them. `declared` has the
    columns that the format calls "label", "index" or "category", and `arrays` the length of each
    column of arrays. `index` is a run of row labels that pandas saved without a name.
    """

    def __init__(self, name: str) -> None:
        self.name = self.base = name
        self.file = ""
        self.family: str | None = None
        self.header: list[str] | None = None
        self.ids: Array | None = None
        self.blank: Array | None = None
        self.declared: dict[str, str] = {}
        self.arrays: dict[str, int] = {}
        self.index: Array | None = None
        self.is_kernel = self.is_text = self.turned = False

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @abstractmethod
    def numbers(self, columns: Array) -> Any:
        """The columns as a NumPy, CSR or Dask array."""

    @abstractmethod
    def values(self, column: int, verbatim: bool = False) -> Array:
        """One column in memory: numbers with NaN, or objects with None. Ids are `verbatim`."""

    @abstractmethod
    def text_columns(self) -> list[int]:
        """The columns that hold words rather than numbers."""

    @abstractmethod
    def transposed(self) -> "Table": ...

    def distinct_columns(self) -> list[int]:
        """The columns of words or whole numbers that do not recur in the first rows."""
        return []

    def may_count_rows(self, column: int) -> bool:
        return False

    def has_decimal_commas(self, column: int) -> bool:
        """Whether the column holds numbers, and other columns show that commas mark decimals."""
        return False

    def sums(self) -> dict[str, float]:
        """The total of each named column that holds more than zeros, if known without reading."""
        return {}

    @property
    def is_vector(self) -> bool:
        return len(self.shape) == 2 and 1 in self.shape

    def title(self, column: int) -> str:
        return self.header[column] if self.header else str(column + 1)

    def answers_to(self, pattern: str) -> bool:
        names = (self.name, self.base, self.family, self.file)
        return any(name and matches(name, pattern) for name in names)


def matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


class Matrix(Table):
    """An array of one type. In MATLAB's, neither axis is the usual one for samples."""

    def __init__(self, name: str, array: Any, from_matlab: bool = False) -> None:
        super().__init__(name)
        self.was_flat = array.ndim == 1
        self.array = array.reshape(-1, 1) if self.was_flat else array
        self.from_matlab = from_matlab

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def numbers(self, columns: Array) -> Any:
        array = self.array
        if isinstance(array, DiskMatrix):
            array = array.to_dask()
        elif sparse.issparse(array):
            array = sparse.csr_array(array)
        return array if np.array_equal(columns, np.arange(self.shape[1])) else array[:, columns]

    def values(self, column: int, verbatim: bool = False) -> Array:
        values = np.asarray(dense(self.numbers(np.array([column])))).ravel()
        if values.dtype.kind == "S":
            values = np.char.decode(values)
        if values.dtype.kind in "UT":
            return values.astype(object)
        inside_matrix = self.shape[1] > 1
        return whole_if_possible(values) if self.from_matlab or inside_matrix else values

    def text_columns(self) -> list[int]:
        return list(range(self.shape[1])) if self.array.dtype.kind in "OSUT" else []

    def transposed(self) -> "Matrix":
        turned = Matrix(self.name, self.array)
        vars(turned).update(vars(self), array=self.array.T, turned=not self.was_flat)
        return turned


def whole_if_possible(values: Array) -> Array:
    if values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and not (values % 1).any():
        return values.astype(np.int64)
    return values


@dataclass
class Contents:
    """The tables of a file or folder, and a line for each thing that is left out."""

    tables: list[Table] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)

    def add_array(self, name: str, array: Any, from_matlab: bool = False) -> None:
        require_size(repr(name), array.shape)
        if array.dtype.kind == "c":
            raise InputError(f"{name!r} holds complex numbers. Save their parts as real ones.")
        if array.dtype.kind not in "fiubOSUT":
            self.unused.append(f"{name}: holds {array.dtype} values")
        elif array.ndim == 0 or 0 in array.shape:
            self.unused.append(f"{name}: is not a table")
        else:
            self.tables.append(Matrix(name, array, from_matlab))

    def add_named(self, name: str, found: "Contents", where: str) -> None:
        """Add the tables of one file among several, under the name that it goes by."""
        for table in found.tables:
            if len(found.tables) == 1:
                table.name = table.base = name
            else:
                table.name = f"{name}_{table.name}"
        self.tables += found.tables
        self.unused += [where + line for line in found.unused]

    def leave(self, table: Table, reason: str) -> None:
        self.tables.remove(table)
        self.unused.append(f"{table.name}: {reason}")

    def swap(self, table: Table, *others: Table) -> None:
        place = self.tables.index(table)
        self.tables[place : place + 1] = others

    def shorten_names(self) -> None:
        """Drop the struct or group from each name that is unique without it."""
        bases = [table.base for table in self.tables]
        for table in self.tables:
            if bases.count(table.base) == 1:
                table.name = table.base
