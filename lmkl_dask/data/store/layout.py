"""The names in a store, and one committed state of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from upath import UPath
from zarr.storage import WrapperStore

from lmkl_dask.arrays import Array
from lmkl_dask.errors import BusyError, InputError
from lmkl_dask.storage.faults import require_no_fault
from lmkl_dask.storage.files import read_json
from lmkl_dask.storage.formats import MANIFEST, require_format, zarr_store

REMOVED_IN = "removed_in"
"""Its attributes hold the store's `token`, the number of its `state`, and `batches`: a digest of
each part that came without ids."""

LAYOUT = "lmkl_layout"
"""A root attribute: the `views` in order, the `coordinates`, and whether it has `own_ids`."""

NEXT, MOVING = ".next", "lmkl_moving"
"""A store that replaces another is written into this subfolder. While it is moved up, the root has
this attribute, and readers take the subfolder."""


def root_metadata(path: UPath) -> dict[str, Any]:
    """Empty where there is no store of Zarr's version 3."""
    return read_json(path / MANIFEST) or {}


class _Complete(WrapperStore):
    """Zarr would read a lost chunk as fill values, which pass for missing views."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        found = await self._store.get(key, prototype, byte_range)
        if found is None:
            raise FileNotFoundError(f"chunk {key} is lost")
        return found


@dataclass(frozen=True)
class StoredArray:
    """An array as one state had it. It is small, and can be sent to workers."""

    path: UPath
    token: str
    name: str
    metadata: dict[str, Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.metadata["shape"])

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(self.metadata["dimension_names"])

    def read(self, key: Any = ...) -> Array:
        place = zarr.storage.StorePath(_Complete(zarr_store(self.path, True)), self.name)
        try:
            values = np.asarray(zarr.Array.from_dict(place, dict(self.metadata))[key])
        except (OSError, ValueError) as error:
            require_no_fault(error, self.path)
            self._require_same_store()
            raise InputError(f"{self.path} is damaged in {self.name!r}: {error}") from None
        self._require_same_store()
        return values.astype(object) if values.dtype.kind == "T" else values

    def _require_same_store(self) -> None:
        # The array's own metadata is small, and written anew with every store.
        if root_metadata(self.path / REMOVED_IN).get("attributes", {}).get("token") != self.token:
            raise BusyError(f"{self.path} was overwritten or deleted while it was being read.")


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
            raise InputError(f"{path} was never finished. Run the same convert again.")
        token = listed[REMOVED_IN]["attributes"]["token"]
        return cls(attributes, {n: StoredArray(path, token, n, m) for n, m in listed.items()})

    @property
    def layout(self) -> dict[str, Any]:
        return self.attributes[LAYOUT]

    @property
    def log(self) -> dict[str, Any]:
        return self.arrays[REMOVED_IN].metadata["attributes"]

    def removed_in(self) -> Array:
        """Marks of a later state, or of a commit that never came, do not count."""
        marks = self.arrays[REMOVED_IN].read()
        return np.where(marks > self.log["state"], 0, marks)
