"""Chooses the reader for a file, and gathers the files of a folder."""

import re
import zipfile
import zlib
from collections.abc import Callable
from itertools import chain

import pyarrow as pa
from scipy.io.matlab import MatReadError
from upath import UPath

from lmkl_dask.data.readers.array_files import read_matrix_market, read_npy, read_npz
from lmkl_dask.data.readers.delimited import read_class_lists, read_delimited, read_names
from lmkl_dask.data.readers.hdf5 import read_hdf5
from lmkl_dask.data.readers.matlab import read_matlab
from lmkl_dask.data.readers.options import ReadOptions, UnsettledError
from lmkl_dask.data.readers.parquet import parts_in, read_parquet
from lmkl_dask.data.readers.tables import LONE_VIEW, Contents, Matrix, matches
from lmkl_dask.errors import InputError

Reader = Callable[[UPath, ReadOptions], Contents]

_READERS: dict[str, Reader] = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt", ".data", ".dat", ".arff"], read_delimited),
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], read_hdf5),
    **dict.fromkeys([".parquet", ".pq"], read_parquet),
    ".mat": read_matlab,
    ".npy": read_npy,
    ".npz": read_npz,
    ".mtx": read_matrix_market,
    ".clist": read_class_lists,
}
_NAME_LISTS = (".docs", ".ids", ".terms")
_NOTES = re.compile(r"(readme|licen[sc]e|notes?|description|citation)\b", re.IGNORECASE)
_DAMAGE = (
    *(OSError, ValueError, EOFError, KeyError, IndexError, TypeError),
    *(MatReadError, zipfile.BadZipFile, zlib.error, pa.ArrowException),
)


def load(path: UPath, options: ReadOptions) -> Contents:
    if path.is_dir() and not parts_in(path):
        contents = _load_folder(path, options)
    else:
        contents = load_file(path, options, read_parquet if path.is_dir() else _reader(path))
        if len(contents.tables) == 1 and contents.tables[0].name == path.name:
            contents.tables[0].name = contents.tables[0].base = LONE_VIEW
    _choose_part(contents, options)
    names = [table.name for table in contents.tables]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{path} holds two tables named {twice[0]!r}. Rename or ignore one.")
    if not names:
        raise InputError(f"{path} holds no table. {'; '.join(contents.unused[:3])}")
    return contents


def _split_name(file: UPath) -> tuple[str, str]:
    stem, dot, suffix = file.name.removesuffix(".gz").rpartition(".")
    return (stem, dot + suffix.lower()) if stem else (suffix, "")


def _reader(file: UPath) -> Reader:
    suffix = _split_name(file)[1]
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{file.name} is a spreadsheet. Save it as CSV.")
    if suffix in (".pkl", ".pickle", ".pt", ".joblib"):
        raise InputError(f"{file.name} is a pickle, which is never loaded. Save it as .npz.")
    if suffix and suffix not in _READERS:
        raise InputError(f"Cannot read {suffix} files, only {' '.join(_READERS)} and Zarr.")
    return _READERS.get(suffix, read_delimited)


def load_file(file: UPath, options: ReadOptions, reader: Reader) -> Contents:
    try:
        contents = reader(file, options)
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{file} cannot be read, or is damaged: {error}") from None
    for table in contents.tables:
        table.file = file.name
    return contents


def _load_folder(folder: UPath, options: ReadOptions) -> Contents:
    contents = Contents()
    for file in sorted(folder.iterdir(), key=lambda file: file.name):
        if file.name.startswith((".", "~$")):
            continue
        stem, suffix = _split_name(file)
        if any(matches(name, p) for name in (stem, file.name) for p in options.ignore or []):
            contents.unused.append(f"{file.name}: ignored")
        elif reader := _reader_in_folder(file, options):
            found = load_file(file, options, reader)
            for table in found.tables:
                if len(found.tables) == 1:
                    table.name = table.base = stem if suffix in _READERS else file.name
                else:
                    table.name = f"{stem}_{table.name}"
            contents.tables += found.tables
            contents.unused += [f"{file.name}, {line}" for line in found.unused]
        else:
            contents.unused.append(f"{file.name}: is not a known kind of data file")
    return contents


def _reader_in_folder(file: UPath, options: ReadOptions) -> Reader | None:
    suffix = _split_name(file)[1]
    if file.is_dir():
        return read_parquet if parts_in(file) else None
    if suffix in _READERS:
        return None if _NOTES.match(file.name) else _READERS[suffix]
    if suffix in _NAME_LISTS or matches(file.name, options.id or ""):
        return read_names
    named = [options.label, options.group, *chain(*(options.views or {}).values())]
    return read_delimited if file.name in named else None


def _choose_part(contents: Contents, options: ReadOptions) -> None:
    """Keep one side of a split, under names that the other side would have too."""
    if options.part is None:
        if options.views is None:
            _require_one_part(contents)
        return
    mark = re.compile(rf"[-_. ]?{re.escape(options.part)}", re.IGNORECASE)

    def bare(name: str) -> str:
        return mark.sub("", name, count=1).strip("-_. ") or LONE_VIEW

    names = ", ".join(table.name for table in contents.tables[:6])
    for table in list(contents.tables):
        if not mark.search(table.name):
            contents.leave(table, f"is not in part {options.part}")
            continue
        table.name, table.base = bare(table.name), bare(table.base)
        table.family = table.family and bare(table.family)
    if not contents.tables:
        raise InputError(f"No file or variable has {options.part!r} in its name: {names}, ...")


def _require_one_part(contents: Contents) -> None:
    for table in contents.tables:
        before, test, after = table.name.lower().partition("test")
        if not test or (isinstance(table, Matrix) and table.is_vector):
            continue
        sibling = re.compile(f"{re.escape(before)}(train(?:ing)?|cal){re.escape(after)}")
        for other in contents.tables:
            if found := sibling.fullmatch(other.name.lower()):
                raise UnsettledError(
                    f"The data comes in parts, such as {other.name} and {table.name}.",
                    "part",
                    f"to {found[1]} or test",
                )
