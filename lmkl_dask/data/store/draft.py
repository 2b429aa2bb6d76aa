"""The next state of a store: its arrays as they are written, and the commit."""

import json
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
import zarr
from upath import UPath
from zarr.storage import MemoryStore, StorePath

from lmkl_dask.arrays import Array, spans
from lmkl_dask.data.gaps import ABSENT
from lmkl_dask.data.lazy import block_bytes
from lmkl_dask.data.names import names
from lmkl_dask.data.store.columns import HOLDS, Column
from lmkl_dask.data.store.layout import LAYOUT, REMOVED_IN, State, StoredArray, read_chunks
from lmkl_dask.data.store.replacing import finish_move
from lmkl_dask.errors import InputError, StorageError
from lmkl_dask.storage.files import DRAFT, children, entries, flush_files, remove, write_json
from lmkl_dask.storage.formats import MANIFEST, create_array, stamp, write_manifest, zarr_store
from lmkl_dask.storage.leases import claimed, require_claim
from lmkl_dask.storage.paths import is_root, reaching

_CHUNK_BYTES = 2**22
_COLUMN_CHUNK = 2**16
_ARRAY_ENTRY = re.compile(r"zarr\.json|c(\.\d+)*")


@contextmanager
def locked(path: UPath) -> Iterator[None]:
    """Be the one writer of the store, which need not exist yet."""
    if is_root(path):
        raise InputError(f"{path} is a whole disk or bucket. Name a store in it.")
    with reaching(path), claimed(path):
        finish_move(path)
        yield


@contextmanager
def changing(path: UPath) -> Iterator["Draft"]:
    """A draft of a `locked` store, which is committed unless the block fails."""
    draft = Draft(path, State.of(path))
    try:
        yield draft
        draft.commit()
    finally:
        with suppress(OSError, StorageError, InputError):  # the next writer tidies too
            require_claim(path)
            _tidy(path)


@contextmanager
def beginning(path: UPath, attributes: dict[str, Any], own_ids: bool) -> Iterator["Draft"]:
    """A draft of a new store in an empty folder. Until its commit, it reads as unfinished."""
    empty: dict[str, Any] = {key: {} for key in ("cells", "versions", "begun", "widened")}
    layout = {"views": [], "coordinates": [], "own_ids": own_ids} | empty
    write_manifest(path, "dataset", attributes | {LAYOUT: layout})
    draft = Draft(path, State(attributes | {LAYOUT: layout}, {}))
    yield draft
    draft.commit()
    _tidy(path)


def as_json(attributes: dict[Any, Any]) -> dict[str, Any]:
    try:
        return json.loads(json.dumps(attributes, default=lambda value: value.tolist()))
    except (AttributeError, TypeError) as error:
        raise InputError(f"An attribute of the Dataset is not text or numbers: {error}") from None


class Draft:
    """A store's next state, which readers see after `commit`. Coordinates wait in memory."""

    def __init__(self, path: UPath, before: State) -> None:
        self.path = path
        self.before = before
        self.attributes = deepcopy(before.attributes)
        self.layout = self.attributes[LAYOUT]
        self.arrays = {name: deepcopy(array.metadata) for name, array in before.arrays.items()}
        first: dict[str, Any] = {"token": uuid.uuid4().hex, "state": 0, "batches": []}
        self.log = deepcopy(before.log) if before.arrays else first
        self.log["state"] += 1
        self.removed_in = before.removed_in() if before.arrays else np.zeros(0, np.int64)
        self._stored: dict[str, Array] = {}
        self._columns: dict[str, Column] = {}
        self._written: set[str] = set()
        self._names = np.zeros(0, object)

    @property
    def views(self) -> dict[str, dict[str, Any]]:
        return {view["name"]: view for view in self.layout["views"]}

    @property
    def row_count(self) -> int:
        """How many rows there are, removed ones included."""
        return len(self.removed_in)

    def current_rows(self) -> Array:
        return np.flatnonzero(self.removed_in == 0)

    def row_names(self) -> Array:
        """The name of the id in each row."""
        if (ids := self.column("sample")) is not None and len(self._names) < len(ids):
            self._names = np.concatenate([self._names, names(ids.values[len(self._names) :])])
        return self._names

    def rows_of(self, ids: Any) -> Array:
        """The current row of each id, or `ABSENT`."""
        rows = self.current_rows()
        places = pd.Index(self.row_names()[rows], dtype=object).get_indexer(names(ids))
        return np.append(rows, ABSENT)[places]

    def remove_rows(self, rows: Array) -> None:
        self.removed_in[rows] = self.log["state"]

    def restore_rows(self, rows: Array) -> None:
        self.removed_in[rows] = 0

    def add_rows(self, count: int) -> None:
        self.removed_in = np.concatenate([self.removed_in, np.zeros(count, np.int64)])

    def column(self, name: str) -> Column | None:
        if name not in self._columns and name in self.layout["coordinates"]:
            array = self.before.arrays[name]
            holds = array.metadata["attributes"].get(HOLDS)
            self._columns[name] = Column.from_stored(array.dims, self._committed(array), holds)
        return self._columns.get(name)

    def set_column(self, name: str, column: Column) -> None:
        if name not in self.layout["coordinates"]:
            self._require_free(name)
            self.layout["coordinates"].append(name)
        self._columns[name] = column

    def drop_column(self, name: str) -> None:
        if name in self.layout["coordinates"]:
            self.layout["coordinates"].remove(name)
            self._columns.pop(name, None)
            self.arrays.pop(name, None)

    def dims_of(self, name: str) -> tuple[str, ...]:
        return self._columns[name].dims if name in self._columns else self.before.arrays[name].dims

    def _committed(self, array: StoredArray) -> Array:
        if array.name not in self._stored:
            self._stored[array.name] = array.read()
        return self._stored[array.name]

    def _require_free(self, name: str) -> None:
        if name in (*self.arrays, *self.layout["coordinates"], REMOVED_IN):
            raise InputError(f"The store already uses the name {name!r}. Rename the new one.")

    def add_array(self, name: str, dims: tuple[str, ...], dtype: Any, width: tuple = ()) -> None:
        """Add an array without rows. `width` is the shape of a row."""
        self._require_free(name)
        self._begin(name, dims, dtype, width)

    def _begin(self, name: str, dims: tuple[str, ...], dtype: Any, width: tuple) -> None:
        """Start an array anew, under the separator that the committed state does not use."""
        committed = self.before.arrays.get(name)
        separator = "." if committed and _separator(committed.metadata) == "/" else "/"
        _remove_chunks(self.path / name, separator)
        rows = max(_COLUMN_CHUNK // max(int(np.prod(width)), 1), 1)
        floats = dtype is not str and np.dtype(dtype).kind == "f"
        if floats and width:
            fitting = max(_CHUNK_BYTES // (width[0] * np.dtype(dtype).itemsize), 1)
            rows = min(2 ** int(np.log2(fitting)), 4096)
        array = create_array(
            zarr.create_group(MemoryStore()),
            "array",
            dims,
            shape=(0, *width),
            chunks=(rows, *width),
            dtype=dtype,
            fill_value=np.nan if floats else None,
            chunk_key_encoding={"name": "default", "separator": separator},
        )
        self.arrays[name] = as_json(array.metadata.to_dict())
        self.layout["begun"][name] = self.log["state"]
        self.layout["widened"].pop(name, None)
        self._written.add(name)

    def extend(self, name: str, values: Array) -> None:
        """Add rows to an array."""
        metadata = self.arrays[name]
        start = metadata["shape"][0]
        if not len(values):
            return
        if name not in self._written and start:
            # Zarr would fill in the rest of a last chunk that is lost.
            read_chunks(self.path, name, metadata, slice(start - 1, start))
        self._written.add(name)
        metadata["shape"][0] += len(values)
        array = zarr.Array.from_dict(StorePath(zarr_store(self.path), name), deepcopy(metadata))
        text = values.dtype.kind == "O"
        values = values.astype(np.dtypes.StringDType()) if text else values
        array.with_config({"write_empty_chunks": True})[start:] = values

    def extend_exactly(self, name: str, numbers: Array) -> None:
        """Add rows to an array of floats, which gets 64 bits if they would be rounded in 32."""
        with np.errstate(over="ignore"):
            cast = numbers.astype(self.arrays[name]["data_type"], copy=False)
        if cast.dtype == np.float32 and cast is not numbers:
            exact = numbers.astype(np.float64)
            if not np.array_equal(cast, exact, equal_nan=True):
                self._widen(name)
                cast = exact
        self.extend(name, cast)

    def _widen(self, name: str) -> None:
        narrow = self.arrays[name]
        count, *width = narrow["shape"]
        begun = self.layout["begun"].get(name, 0)
        assert begun < self.log["state"], "an array that is new in this draft has its batch's type"
        self._begin(name, tuple(narrow["dimension_names"]), np.float64, tuple(width))
        self.arrays[name]["attributes"] = narrow["attributes"]
        self.layout["widened"][name] = begun
        for rows in spans(count, max(block_bytes() // (8 * int(np.prod(width))), 1)):
            self.extend(name, read_chunks(self.path, name, narrow, rows).astype(np.float64))

    def _write_column(self, name: str, column: Column) -> None:
        """Write a coordinate: only its further rows, if the others are as they were."""
        values, attributes = column.to_stored()
        old = self._committed(self.before.arrays[name]) if name in self.arrays else None
        if old is not None and _starts_with(values, old):
            self.extend(name, values[len(old) :])
        else:
            dtype = str if values.dtype.kind == "O" else values.dtype
            self._begin(name, column.dims, dtype, values.shape[1:])
            self.extend(name, values)
        self.arrays[name]["attributes"] = attributes

    def commit(self) -> None:
        marks = Column.of(("sample",), self.removed_in)
        for name, column in (self._columns | {REMOVED_IN: marks}).items():
            self._write_column(name, column)
        self.arrays[REMOVED_IN]["attributes"] = self.log
        # xarray takes the variables that this attribute lists as coordinates.
        beside = [name for name in self.layout["coordinates"] if self.dims_of(name) != (name,)]
        coordinates = {"coordinates": " ".join([*beside, REMOVED_IN])}
        root = {
            "zarr_format": 3,
            "node_type": "group",
            "attributes": self.attributes | stamp("dataset") | coordinates,
            "consolidated_metadata": {
                "kind": "inline",
                "must_understand": False,
                "metadata": self.arrays,
            },
        }
        # What the commit replaces is deleted next, so a power cut must find the new chunks.
        flush_files([self.path / name for name in self._written])
        require_claim(self.path)
        write_json(self.path / MANIFEST, root, durable=True)


def _starts_with(values: Array, old: Array) -> bool:
    alike = values.dtype == old.dtype and values.shape[1:] == old.shape[1:]
    return alike and np.array_equal(values[: len(old)], old, equal_nan=old.dtype.kind in "fmM")


def _separator(metadata: dict[str, Any]) -> str:
    return metadata["chunk_key_encoding"]["configuration"]["separator"]


def _remove_chunks(folder: UPath, separator: str) -> None:
    for entry in entries(folder):
        if f"{entry.name}/".startswith(f"c{separator}"):
            remove(entry)


def _tidy(path: UPath) -> None:
    """Delete the chunks that the committed state does not use, and give each array its metadata.

    This library reads only the root's copy. Others may read the array's own.
    """
    arrays = State.of(path).arrays
    for name, array in arrays.items():
        _remove_chunks(path / name, "." if _separator(array.metadata) == "/" else "/")
        if not _has_metadata(path / name, array.metadata):
            write_json(path / name / MANIFEST, array.metadata)
    for child in children(path):
        if child.name not in arrays and _is_array_folder(child):
            remove(child)


def _has_metadata(folder: UPath, metadata: dict[str, Any]) -> bool:
    try:
        return json.loads((folder / MANIFEST).read_bytes()) == metadata
    except (FileNotFoundError, ValueError):
        return False


def _is_array_folder(folder: UPath) -> bool:
    """Whatever else someone has put into the store stays."""
    inside = [entry.name for entry in entries(folder) if not entry.name.endswith(DRAFT)]
    return folder.is_dir() and all(_ARRAY_ENTRY.fullmatch(name) for name in inside)
