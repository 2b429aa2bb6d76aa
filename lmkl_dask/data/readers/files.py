"""Chooses the reader for a file, and gathers the files of a folder."""

import atexit
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import fsspec
import pyarrow as pa
from safetensors import SafetensorError
from scipy import sparse
from scipy.io.matlab import MatReadError
from upath import UPath

from lmkl_dask.data.lazy import is_large
from lmkl_dask.data.limits import BYTES_PER_ROW, require_stored
from lmkl_dask.data.readers import shards
from lmkl_dask.data.readers.array_files import (
    read_matrix_market,
    read_npy,
    read_npz,
    read_safetensors,
)
from lmkl_dask.data.readers.columns import ColumnTable, Source
from lmkl_dask.data.readers.delimited import read_class_lists, read_names, text_source
from lmkl_dask.data.readers.hdf5 import read_hdf5
from lmkl_dask.data.readers.matlab import read_matlab
from lmkl_dask.data.readers.options import ReadOptions, UnsettledError
from lmkl_dask.data.readers.parquet import parquet_source
from lmkl_dask.data.readers.tables import LONE_VIEW, Contents, Matrix, matches
from lmkl_dask.data.reading import advice, some, warn
from lmkl_dask.data.vocabulary import is_id_list
from lmkl_dask.errors import InputError

Reader = Callable[[UPath, ReadOptions], Contents | Source]

_TABLES: dict[str, shards.SourceReader] = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt", ".data", ".dat", ".arff"], text_source),
    **dict.fromkeys([".parquet", ".pq"], parquet_source),
    ".part": text_source,
}
_READERS: dict[str, Reader] = {
    **_TABLES,
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], read_hdf5),
    ".mat": read_matlab,
    ".npy": read_npy,
    ".npz": read_npz,
    ".safetensors": read_safetensors,
    ".mtx": read_matrix_market,
    ".clist": read_class_lists,
}
_NAME_LISTS = (".docs", ".ids", ".terms")
_NOTES = re.compile(r"(readme|licen[sc]e|notes?|description|citation)\b", re.IGNORECASE)
_SPLITS = {"test": "train(?:ing)?|cal", "te": "tr", "tst": "trn", "val(?:id(?:ation)?)?": "train"}
_DAMAGE = (
    *(OSError, ValueError, EOFError, KeyError, IndexError, TypeError, OverflowError),
    *(MemoryError, RecursionError, MatReadError, zipfile.BadZipFile, zlib.error, pa.ArrowException),
    SafetensorError,
)


def load(path: UPath, options: ReadOptions) -> Contents:
    path = _downloaded(path) if path.protocol in ("http", "https") else path
    folder = path.is_dir()
    contents = _load_folder(path, options) if folder else load_file(path, options, _reader(path))
    if len(contents.tables) == 1 and contents.tables[0].name == path.name:
        contents.tables[0].name = contents.tables[0].base = LONE_VIEW
    _choose_part(contents, options)
    if folder and options.shards is not False:
        shards.stack_alike(contents, options)
    lone = contents.tables[0] if len(contents.tables) == 1 else None
    if isinstance(lone, ColumnTable) and lone.source.origins:
        lone.name = LONE_VIEW
    names = [table.name for table in contents.tables]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{path} holds two tables named {twice[0]!r}. Rename or ignore one.")
    if not names:
        raise InputError(f"{path} holds no table. {'; '.join(contents.unused[:3])}")
    return contents


def _downloaded(url: UPath) -> UPath:
    """Download a file, as not every server sends parts. A large one at a plain URL stays there."""
    if is_large(url.fs.size(url.path) or 0) and "?" not in url.path:
        return url
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    copy = UPath(folder, urlsplit(url.path).path.rpartition("/")[2] or "data")
    with _naming_damage(url):
        fsspec.filesystem("http", **url.storage_options).get_file(url.path, copy.path)
    return copy


def _split_name(file: UPath) -> tuple[str, str]:
    stem, dot, suffix = file.name.removesuffix(".gz").rpartition(".")
    return (stem, dot + suffix.lower()) if stem else (suffix, "")


def _reader(file: UPath) -> Reader:
    suffix = _split_name(file)[1]
    if suffix in _NAME_LISTS or _lists_ids(file):
        return read_names
    if suffix and suffix not in _READERS:
        known = " ".join(_READERS)
        raise InputError(f"{file.name} {_refusal(file)}. The formats are {known} and Zarr.")
    return _READERS.get(suffix, text_source)


def _lists_ids(file: UPath) -> bool:
    stem, suffix = _split_name(file)
    return suffix in (".txt", ".json") and (is_id_list(stem) or stem.endswith(("_ids", ".ids")))


def _refusal(file: UPath) -> str:
    suffix = _split_name(file)[1]
    if suffix in (".xlsx", ".xls", ".ods"):
        return "is a spreadsheet. Save it as CSV"
    if suffix in (".pt", ".pth"):
        tensor = f"torch.load({file.name!r}, 'cpu', weights_only=True).detach().float()"
        return f"is a pickle, which is never loaded. Use numpy.save({file.stem!r}, {tensor})"
    if suffix in (".pkl", ".pickle", ".joblib"):
        return "is a pickle, which is never loaded. Save it as .npz"
    return "is not a known kind of data file"


@contextmanager
def _naming_damage(file: UPath) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{file} cannot be read, or is damaged: {error}") from None


def load_file(file: UPath, options: ReadOptions, reader: Reader) -> Contents:
    with _naming_damage(file):
        found = reader(file, options)
        contents = Contents([ColumnTable(found)]) if isinstance(found, Source) else found
    for table in contents.tables:
        table.file = file.name
        if sparse.issparse(getattr(table, "array", None)):
            require_stored(file.name, BYTES_PER_ROW * max(table.shape), file.stat().st_size)
    return contents


def _load_folder(folder: UPath, options: ReadOptions) -> Contents:
    contents = Contents()
    sharded: dict[tuple[str, str], list[UPath]] = {}
    arrays: list[str] = []
    pairs = () if options.shards is False else shards.find_shards(folder, bool(options.shards))
    for name, file in pairs:
        if (suffix := _split_name(file)[1]) in _TABLES and not _ignored(options, name, file.name):
            sharded.setdefault((name, suffix), []).append(file)
        elif suffix in _READERS.keys() - _TABLES.keys() and _is_needed(name, file.name, options):
            arrays += [file.name] * (file.parent == folder and not _ignored(options, file.name))
    if len(arrays) > 1:
        settle = advice("shards", "to false to confirm that, or join them with convert --append")
        warn(f"{some(arrays)} are named like shards, but arrays are taken as views. {settle}")
    for (name, suffix), files in sharded.items():
        with _naming_damage(files[0].parent):
            if sources := shards.read_shards(folder, files, _TABLES[suffix], options):
                contents.add_named(name, Contents([shards.stacked(sources)]), "")
    taken = {file.parts[len(folder.parts)] for files in sharded.values() for file in files}
    for file in (file for file in shards.in_order(folder) if file.name not in taken):
        stem, suffix = _split_name(file)
        if _ignored(options, stem, file.name):
            contents.unused.append(f"{file.name}: ignored")
        elif reader := _reader_in_folder(file, options):
            try:
                found = load_file(file, options, reader)
            except InputError as error:
                if _is_needed(stem, file.name, options):
                    raise
                found = Contents([], [f"which no option names, cannot be read: {error}"])
            name = stem if suffix in (*_READERS, ".json") else file.name
            contents.add_named(name, found, f"{file.name}, ")
        else:
            doubt = options.shards is None and _is_needed(stem, file.name, options)
            inner = file.iterdir() if doubt and file.is_dir() and file.name[0] != "_" else ()
            if any(_split_name(one)[1] in _TABLES for one in inner):
                settle = advice("shards", "to true if they are one table, or set ignore")
                warn(f"Left unused: the tables in the folder {file.name}. {settle}")
            contents.unused.append(f"{file.name}: {_refusal(file)}")
    return contents


def _ignored(options: ReadOptions, *names: str) -> bool:
    return any(matches(name, pattern) for name in names for pattern in options.ignore or [])


def _is_needed(stem: str, file: str, options: ReadOptions) -> bool:
    """Without views or a part, every file is."""
    if options.part:
        return options.part.lower() in file.lower()
    named = any(matches(name, pattern) for name in (stem, file) for pattern in options.names)
    return named or not options.views or ["*"] in options.views.values()


def _reader_in_folder(file: UPath, options: ReadOptions) -> Reader | None:
    suffix = _split_name(file)[1]
    if file.is_dir():
        return None
    if suffix in _READERS or _lists_ids(file):
        return None if _NOTES.match(file.name) else _reader(file)
    if suffix in _NAME_LISTS or matches(file.name, options.id or ""):
        return read_names
    return text_source if file.name in options.names else None


def _choose_part(contents: Contents, options: ReadOptions) -> None:
    """Keep one side of a split, under names that the other side would have too."""
    if options.part is None:
        listed = [name for view in (options.views or {}).values() for name in view]
        if not any(
            t.answers_to(name.partition("/")[0]) for t in contents.tables for name in listed
        ):
            _require_one_part(contents)
        return
    # As a word of its own where it is one, since "te" is also in "protein_tr".
    word = re.escape(options.part)
    marks = [re.compile(rf"(?i)[-_. ]?{one}") for one in (rf"(?<![a-z]){word}(?![a-z])", word)]
    wide = [table for table in contents.tables if not table.is_vector]
    mark = marks[0] if any(marks[0].search(table.name) for table in wide) else marks[1]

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
    wide = [t.name for t in contents.tables if not (isinstance(t, Matrix) and t.is_vector)]
    for held_out, training in _SPLITS.items():
        for name, test in ((n, test) for n in wide for test in re.finditer(f"(?i){held_out}", n)):
            before, after = map(re.escape, (name[: test.start()], name[test.end() :]))
            for other in wide:
                if found := re.fullmatch(f"(?i){before}({training}){after}", other):
                    question = f"The data comes in parts, such as {other} and {name}."
                    raise UnsettledError(question, "part", f"to {found[1]} or {test[0]}")
