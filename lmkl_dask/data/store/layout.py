"""The names in a store, and one committed state of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from upath import UPath
from zarr.storage import WrapperStore

from lmkl_dask.arrays import Array
from lmkl_dask.data.store.format1 import upgraded_layout
from lmkl_dask.errors import BusyError, DamageError, InputError
from lmkl_dask.storage.faults import require_no_fault
from lmkl_dask.storage.files import read_json
from lmkl_dask.storage.formats import MANIFEST, require_format, zarr_store

REMOVED_IN = "removed_in"
"""Its attributes hold the store's `token`, the number of its `state`, and `batches`: a digest of
each part that came without ids."""

LAYOUT = "lmkl_layout"
"""A root attribute. docs/formats.md lists its keys."""

NEXT, MOVING = ".next", "lmkl_moving"
"""A store that replaces another is written into this subfolder. While it is moved up, the root has
this attribute, and readers take the subfolder."""

SPARSE_PARTS = ("data", "indices", "end")


def root_metadata(path: UPath) -> dict[str, Any]:
    """The root's `zarr.json`. Empty where there is no store of Zarr's version 3."""
    return read_json(path / MANIFEST) or {}


def array_names(view: dict[str, Any]) -> list[str]:
    """The names of the arrays that hold a view of the layout."""
    name = view["name"]
    return [f"{name}_{part}" for part in SPARSE_PARTS] if view["sparse"] else [name]


class _Complete(WrapperStore):
    """Raises for a lost chunk. Zarr would give fill values, which pass for missing views."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        found = await self._store.get(key, prototype, byte_range)
        if found is None:
            raise FileNotFoundError(f"chunk {key} is lost")
        return found


def read_chunks(path: UPath, name: str, metadata: dict[str, Any], key: Any) -> Array:
    """A part of the array that `metadata` describes, whatever its own `zarr.json` says."""
    place = zarr.storage.StorePath(_Complete(zarr_store(path, True)), name)
    try:
        values = np.asarray(zarr.Array.from_dict(place, dict(metadata))[key])
    except (OSError, ValueError) as error:
        require_no_fault(error, path)
        raise DamageError(f"{path} is damaged in {name!r}: {error}") from None
    return values.astype(object) if values.dtype.kind == "T" else values


@dataclass(frozen=True)
class StoredArray:
    """An array as one state had it. It is small, and can be sent to workers.

    `begun` is the state in which its chunks were last written anew. If that only turned 32 bits
    into 64, `widened_from` is the `begun` that it had before.
    """

    path: UPath
    token: str
    name: str
    metadata: dict[str, Any]
    begun: int
    widened_from: int | None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.metadata["shape"])

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(self.metadata["dimension_names"])

    def read(self, key: Any = ...) -> Array:
        """Read a part, and check afterwards that no commit has put other chunks in its place."""
        try:
            values = read_chunks(self.path, self.name, self.metadata, key)
        except DamageError:
            if self._now().begun == self.begun:
                raise
        else:
            if self._now().begun == self.begun:
                return values
        return self._read_widened(key)

    def _now(self) -> "StoredArray":
        try:
            state = State.of(self.path)
        except InputError:
            state = None
        if state is None or state.log["token"] != self.token:
            raise BusyError(f"{self.path} was overwritten or deleted while it was being read.")
        if self.name not in state.arrays:
            raise BusyError(f"{self.name!r} was dropped from {self.path} while it was being read.")
        return state.arrays[self.name]

    def _read_widened(self, key: Any) -> Array:
        """A view that went from 32 to 64 bits has the values that it had."""
        now = self._now()
        if now.widened_from != self.begun:
            raise BusyError(f"{self.name!r} was replaced in {self.path} while it was being read.")
        rows = slice(self.shape[0]) if key is ... else key
        return now.read(rows).astype(self.metadata["data_type"])


@dataclass(frozen=True)
class State:
    attributes: dict[str, Any]
    arrays: dict[str, StoredArray]

    @classmethod
    def of(cls, path: UPath) -> "State":
        root = root_metadata(path)
        attributes = root.get("attributes", {})
        require_format(attributes, "dataset", path)
        if MOVING in attributes:
            return cls.of(path / NEXT)
        if LAYOUT not in attributes:
            raise InputError(f"{path} cannot be changed. Convert it to a new store first.")
        listed = (root.get("consolidated_metadata") or {}).get("metadata")
        if not listed:
            raise InputError(f"{path} was never finished. Run the same command again.")
        layout = upgraded_layout(attributes[LAYOUT])
        token = listed[REMOVED_IN]["attributes"]["token"]
        kept = {REMOVED_IN, *layout["coordinates"]}.union(*map(array_names, layout["views"]))
        begun = layout["begun"]
        widened = layout["widened"]
        arrays = {
            name: StoredArray(path, token, name, metadata, begun.get(name, 0), widened.get(name))
            for name, metadata in listed.items()
            if name in kept
        }
        return cls(attributes | {LAYOUT: layout}, arrays)

    @property
    def layout(self) -> dict[str, Any]:
        return self.attributes[LAYOUT]

    @property
    def log(self) -> dict[str, Any]:
        return self.arrays[REMOVED_IN].metadata["attributes"]

    def removed_in(self) -> Array:
        """The state in which each row was removed, or 0."""
        # Format 1 wrote its marks in place, so those of a commit that never came do not count.
        marks = self.arrays[REMOVED_IN].read()
        return np.where(marks > self.log["state"], 0, marks)
