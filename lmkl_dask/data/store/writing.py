"""Adds rows to a store and commits them."""

import hashlib
import json
import uuid
import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
import zarr
from scipy import sparse
from upath import UPath

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.data.blocks import RowBlocks, block_size
from lmkl_dask.data.checks import require_finite, row_states
from lmkl_dask.data.samples import Samples
from lmkl_dask.data.sparse_view import SparseView, as_sparse_rows
from lmkl_dask.data.store.layout import LAYOUT, REMOVED_IN, State
from lmkl_dask.errors import InputError
from lmkl_dask.execution.session import Session
from lmkl_dask.storage.formats import create_array, stamp, zarr_store
from lmkl_dask.storage.leases import require_claim

_CHUNK_BYTES = 2**22
_COLUMN_CHUNK = 2**16


def start_store(path: UPath, dataset: xr.Dataset, samples: Samples, own_ids: bool) -> "Draft":
    """Lay out arrays without rows. Until the first commit, the store reads as unfinished."""
    views = [
        {
            "name": name,
            "features": view.shape[1],
            "sparse": sparse.issparse(view),
            "attributes": as_json(samples.attributes[name]),
        }
        for name, view in samples.views.items()
    ]
    coordinates = coordinates_of(dataset, samples)
    layout = {"views": views, "coordinates": list(coordinates), "own_ids": own_ids}
    kept = {key: value for key, value in dataset.attrs.items() if key not in ("unused", "own_ids")}
    attributes = as_json(kept) | stamp("dataset") | {LAYOUT: layout}
    group = zarr.create_group(zarr_store(path), attributes=attributes)

    def column(name: str, dims: tuple[str, ...], dtype: Any, rest: tuple = ()) -> zarr.Array:
        chunks = (max(_COLUMN_CHUNK // max(int(np.prod(rest)), 1), 1), *rest)
        return create_array(group, name, dims, shape=(0, *rest), chunks=chunks, dtype=dtype)

    for name, (dims, values) in coordinates.items():
        array = column(
            name, dims, str if values.dtype.kind == "T" else values.dtype, values.shape[1:]
        )
        if dims[0] != "sample":
            _extend(array, values)
    log: dict[str, Any] = {"token": uuid.uuid4().hex, "state": 0, "batches": []}
    column(REMOVED_IN, ("sample",), np.int64).update_attributes(log)
    # xarray takes the variables that this attribute lists as coordinates.
    beside = [name for name, (dims, _) in coordinates.items() if dims != (name,)]
    group.update_attributes({"coordinates": " ".join([*beside, REMOVED_IN])})
    for name, view in samples.views.items():
        dtype = np.result_type(view.dtype, np.float32)
        if sparse.issparse(view):
            column(f"{name}_data", (f"{name}_entry",), dtype)
            column(f"{name}_indices", (f"{name}_entry",), np.int64)
            column(f"{name}_end", ("sample",), np.int64)
            continue
        rows = 2 ** int(np.log2(max(_CHUNK_BYTES // (view.shape[1] * dtype.itemsize), 1)))
        create_array(
            group,
            name,
            ("sample", f"{name}_feature"),
            shape=(0, view.shape[1]),
            chunks=(min(rows, 4096), view.shape[1]),
            dtype=dtype,
            fill_value=np.nan,
            attributes=as_json(samples.attributes[name]),
        )
    return Draft(path, layout, log, np.zeros(0, np.int64))


def as_json(attributes: dict[Any, Any]) -> dict[str, Any]:
    try:
        return json.loads(json.dumps(attributes, default=lambda value: value.tolist()))
    except (AttributeError, TypeError) as error:
        raise InputError(f"An attribute of the Dataset is not text or numbers: {error}") from None


def coordinates_of(dataset: xr.Dataset, samples: Samples) -> dict[str, tuple[tuple, Array]]:
    """Each coordinate's dimensions and storable values, samples first."""
    found: dict[str, tuple[tuple, Array]] = {"sample": (("sample",), samples.ids)}
    for name, values in (("label", samples.labels), ("group", samples.groups)):
        if values is not None:
            found[name] = (("sample", "target")[: values.ndim], values)
    for key, coordinate in dataset.coords.items():
        if key not in (*found, REMOVED_IN) and coordinate.ndim:
            coordinate = coordinate.transpose("sample", ..., missing_dims="ignore")
            found[str(key)] = (coordinate.dims, coordinate.to_numpy())
    return {name: (dims, _storable(values)) for name, (dims, values) in found.items()}


def _storable(values: Array) -> Array:
    if values.dtype.kind == "O" and values.ndim == 1:
        values = pd.Series(values, dtype=object).infer_objects().to_numpy()
    if values.dtype.kind in "OU":
        return np.where(pd.isna(values), "", values).astype(np.dtypes.StringDType())
    return values.astype(np.int64) if values.dtype.kind in "iu" else values


def _extend(array: zarr.Array, values: Array) -> None:
    if len(values):
        array.append(values)


class Draft:
    """The next state of a store. Readers see nothing of it until `commit`."""

    def __init__(
        self, path: UPath, layout: dict[str, Any], log: dict[str, Any], removed_in: Array
    ) -> None:
        self._path, self._store = path, zarr_store(path)
        self._layout, self._log, self._removed_in = layout, dict(log), removed_in
        self._arrays: dict[str, zarr.Array] = {}

    @classmethod
    def after(cls, path: UPath, state: State) -> "Draft":
        """Cut off whatever an interrupted writer left behind the committed rows."""
        draft = cls(path, state.layout, state.log, state.removed_in())
        for name, committed in state.arrays.items():
            if draft._array(name).shape != committed.shape:
                draft._array(name).resize(committed.shape)
        return draft

    def _array(self, name: str) -> zarr.Array:
        if name not in self._arrays:
            array = zarr.open_array(self._store, path=name, mode="r+")
            self._arrays[name] = array.with_config({"write_empty_chunks": True})
        return self._arrays[name]

    def remove(self, rows: Array) -> None:
        self._removed_in[rows] = self._log["state"] + 1

    def add(self, session: Session, samples: Samples, columns: dict[str, Array]) -> None:
        """`columns` holds the coordinates that have a value per sample."""
        for name, values in columns.items():
            _extend(self._array(name), _as_stored(name, values, self._array(name).dtype))
        layouts = self._layout["views"]
        views = {view["name"]: samples.views[view["name"]] for view in layouts}
        digests, done = [hashlib.sha256() for _ in views], 0
        for block in RowBlocks(session, views, block_size(views)).map(list, stage="convert"):
            require_finite(np.column_stack([row_states(rows) for rows in block]), list(views), done)
            for view, rows, digest in zip(layouts, block, digests, strict=True):
                digest.update(self._add_rows(view, rows))
            done += block[0].shape[0]
        self._removed_in = np.concatenate([self._removed_in, np.zeros(done, np.int64)])
        if not self._layout["own_ids"]:
            self._note_batch(hashlib.sha256(b"".join(d.digest() for d in digests)).hexdigest())

    def _add_rows(self, view: dict[str, Any], rows: Rows) -> bytes:
        """Returns the values as they were stored."""
        name = view["name"]
        if not view["sparse"]:
            array = self._array(name)
            rows = np.asarray(SparseView(rows) if sparse.issparse(rows) else rows, array.dtype)
            _extend(array, rows)
            return rows.tobytes()
        rows, data = as_sparse_rows(rows), self._array(f"{name}_data")
        _extend(self._array(f"{name}_end"), data.shape[0] + rows.indptr[1:].astype(np.int64))
        _extend(self._array(f"{name}_indices"), rows.indices.astype(np.int64))
        _extend(data, rows.data.astype(data.dtype))
        return np.column_stack([rows.data, rows.indices]).astype(np.float64).tobytes()

    def _note_batch(self, digest: str) -> None:
        """Without ids, only their content shows that rows come a second time."""
        if digest in self._log["batches"]:
            raise InputError("The store already has exactly these samples. It is left as it is.")
        self._log["batches"] = [*self._log["batches"], digest]

    def commit(self) -> None:
        require_claim(self._path)
        marks = self._array(REMOVED_IN)
        marks.resize(self._removed_in.shape)
        marks[:] = self._removed_in
        marks.update_attributes(self._log | {"state": self._log["state"] + 1})
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
            warnings.filterwarnings("ignore", "Object at .* is not recognized")
            zarr.consolidate_metadata(self._store)


def _as_stored(name: str, values: Array, dtype: np.dtype) -> Array:
    if dtype.kind == "T" and values.dtype.kind == "f":
        # Whole numbers are floats only to hold a gap, and must keep their spelling.
        words = pd.Series(values.astype(dtype).ravel(), dtype=object).str.removesuffix(".0")
        return np.where(np.isnan(values), "", words.to_numpy().reshape(values.shape)).astype(dtype)
    if dtype.kind == "T":
        return values.astype(dtype)
    if values.dtype.kind != "T":
        with np.errstate(invalid="ignore"):
            cast = values.astype(dtype)
        if dtype.kind == "f" or np.array_equal(cast, values):
            return cast
        values = values[cast != values]
    raise InputError(
        f"The store holds {name} values of type {dtype}, which cannot take the new ones, such "
        f"as {values.ravel()[:1].tolist()[0]!r}."
    )
