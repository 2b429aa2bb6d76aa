"""Writes the rows of views into a draft, and adds, replaces and drops whole views."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array, Rows, spans
from lmkl_dask.data.blocks import RowBlocks, block_size
from lmkl_dask.data.checks import MISSING, require_finite, row_states
from lmkl_dask.data.gaps import ABSENT, take_rows
from lmkl_dask.data.lazy import block_bytes
from lmkl_dask.data.reading import raw_name, some, storable, warn
from lmkl_dask.data.sparse_view import SparseView, as_sparse_rows
from lmkl_dask.data.store import records
from lmkl_dask.data.store.batch import Batch
from lmkl_dask.data.store.draft import Draft
from lmkl_dask.data.store.layout import array_names
from lmkl_dask.data.versions import VERSION, split_version
from lmkl_dask.errors import InputError, unknown_name
from lmkl_dask.execution.session import Session


def put_views(session: Session, draft: Draft, batch: Batch, replace: bool) -> int:
    """Add or replace whole views by id. Returns how many of the batch's samples the store lacks."""
    _require_names(draft, batch, replace)
    rows = _rows_for(draft, batch)
    source = np.full(draft.row_count, ABSENT)
    source[rows[rows != ABSENT]] = np.flatnonzero(rows != ABSENT)
    in_order = np.array_equal(source, np.arange(len(batch)))
    for name, attributes in batch.view_attributes.items():
        if attributes.get("kernel") == "precomputed" and not in_order:
            raise InputError(f"The kernel {name!r} needs just the store's samples, in their order.")
    order = list(draft.views)
    _drop(draft, [name for name in view_names(batch) if replace])
    for name in batch.views:
        begin_view(draft, name, batch)
    draft.layout["views"].sort(key=lambda view: [*order, *batch.views].index(view["name"]))
    for column in raw_columns(batch):
        if raw_name(column) in batch.columns:
            _put_cells(draft, raw_name(column), batch, source)
    draft.layout["cells"] |= batch.cells
    for name, view in batch.views.items():
        if (own := batch.columns.get(f"{name}_self_similarity")) is not None:
            draft.set_column(f"{name}_self_similarity", own.take(source))
        digests = write_rows(session, draft, {name: take_rows(view, source)}, source)
        set_version(draft, name, digests.of_views[name])
    records.note_views(draft, batch, batch.views)
    return int(np.sum(rows == ABSENT))


def _put_cells(draft: Draft, name: str, batch: Batch, source: Array) -> None:
    """Other views may have been made from the cells that the batch lacks."""
    cells = batch.columns[name].take(source)
    known = draft.column(name)
    draft.set_column(name, known.with_rows(np.arange(len(source)), cells) if known else cells)


def view_names(batch: Batch) -> list[str]:
    return [*batch.views, *map(storable, batch.cells)]


def stored_names(draft: Draft) -> list[str]:
    """Of the views, those that training makes of words and categories included."""
    return [*draft.views, *map(storable, draft.layout["cells"])]


def raw_columns(batch: Batch) -> list[str]:
    made = [own["column"]["name"] for own in batch.view_attributes.values() if "column" in own]
    return list(dict.fromkeys([*batch.cells, *made]))


def _require_names(draft: Draft, batch: Batch, replace: bool) -> None:
    known = stored_names(draft)
    for name in view_names(batch):
        if replace and name not in known:
            raise InputError(
                f"The store has no view {name!r} to replace, only {some(known, 12)}. Name the "
                "data's view as one of these (--views NAME='*'), or use --add-views."
            )
        if not replace and name in known:
            raise InputError(
                f"The store already has the view {name!r}. Use --replace-views, leave it out "
                "(--ignore), or give it another name (--views NAME='*')."
            )


def _rows_for(draft: Draft, batch: Batch) -> Array:
    """The store's row for each sample of the batch, or `ABSENT`."""
    current = draft.current_rows()
    if not batch.own_ids and draft.layout["own_ids"]:
        raise InputError("The store knows its samples by id, and the data has none. Set id (--id).")
    if not batch.own_ids:
        if len(batch) != len(current):
            raise InputError(
                f"The store has {len(current):,} samples and the data {len(batch):,}. Without "
                "ids, a view needs a row for each sample, in the store's order."
            )
        return current
    rows = draft.rows_of(batch.ids)
    if (rows == ABSENT).all():
        raise InputError(
            f"The store has none of these ids: it has {some(draft.row_names()[current], 2)}, and "
            f"the data {some(batch.ids, 2)}."
        )
    if (rows == ABSENT).any():
        warn(f"The store lacks the samples {some(batch.ids[rows == ABSENT])}. They are left out.")
    return rows


def drop_views(draft: Draft, names: Iterable[str]) -> None:
    known = stored_names(draft)
    for name in names:
        if name not in known:
            raise unknown_name("view", name, known)
    _drop(draft, names)


def _drop(draft: Draft, names: Iterable[str]) -> None:
    """With all that only these views need."""
    for name in names:
        if view := draft.views.get(name):
            draft.layout["views"].remove(view)
            for array in array_names(view):
                del draft.arrays[array]
            for key in list(draft.layout["coordinates"]):
                if f"{name}_feature" in draft.dims_of(key) or key == f"{name}_self_similarity":
                    draft.drop_column(key)
            column = view["attributes"].get("column", {}).get("name")
        else:
            column = next(one for one in draft.layout["cells"] if storable(one) == name)
            del draft.layout["cells"][column]
        if column and column not in records.column_kinds(draft):
            draft.drop_column(raw_name(column))
    records.note_dropped(draft)


def begin_view(draft: Draft, name: str, batch: Batch) -> None:
    """Lay out a view of the batch, without rows."""
    view = batch.views[name]
    attributes = batch.view_attributes[name]
    dtype = np.float32 if np.can_cast(view.dtype, np.float32) else np.float64
    if sparse.issparse(view):
        draft.add_array(f"{name}_data", (f"{name}_entry",), dtype)
        draft.add_array(f"{name}_indices", (f"{name}_entry",), np.int64)
        draft.add_array(f"{name}_end", ("sample",), np.int64)
    else:
        draft.add_array(name, ("sample", f"{name}_feature"), dtype, view.shape[1:])
        draft.arrays[name]["attributes"] = attributes
    layout = {"name": name, "features": view.shape[1], "sparse": sparse.issparse(view)}
    draft.layout["views"].append(layout | {"attributes": attributes})
    for key, column in batch.columns.items():
        if column.dims == (f"{name}_feature",):
            draft.set_column(key, column)


def set_version(draft: Draft, name: str, digest: str) -> None:
    """Of a view that was written whole. The same features get the version that they had before."""
    attributes = draft.views[name]["attributes"]
    if "extractor" in attributes:
        digest = hashlib.sha256(json.dumps(attributes["extractor"]).encode()).hexdigest()
    digest = digest[:16]
    # A view from another store stays in its series.
    series, number = split_version(attributes.get(VERSION)) or (digest[:8], 1)
    first = {"series": series, "digests": [None] * (number - 1)}
    history = draft.layout["versions"].setdefault(name, first)
    if digest not in history["digests"]:
        history["digests"].append(digest)
    attributes[VERSION] = f"{history['series']}.{history['digests'].index(digest) + 1}"


class Digests:
    """Of the values that were written: as 64 bits, and in the type of the stored array."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = {name: hashlib.sha256() for name in names}
        self._as_stored = {name: hashlib.sha256() for name in self._exact}

    def add(self, name: str, values: Array, dtype: Any | None) -> None:
        self._exact[name].update(np.ascontiguousarray(values, np.float64).data)
        if dtype is not None:
            with np.errstate(over="ignore"):
                self._as_stored[name].update(np.ascontiguousarray(values, dtype).data)

    @property
    def of_views(self) -> dict[str, str]:
        return {name: digest.hexdigest() for name, digest in self._exact.items()}

    def of_batch(self, cells: bytes) -> list[str]:
        """Today's digest, and the one that format 1 would have noted."""
        return [
            hashlib.sha256(b"".join(one.digest() for one in each.values()) + cells).hexdigest()
            for each in (self._exact, self._as_stored)
        ]


def write_rows(
    session: Session, draft: Draft, views: Mapping[str, Any], source: Array | None = None
) -> Digests:
    """Add these rows to the stored views. `source` has each one's number in the user's data."""
    digests = Digests(views)
    if not views:
        return digests
    layouts = draft.views
    done = 0
    for block in RowBlocks(session, views, block_size(views)).map(list, stage="convert"):
        states = np.column_stack([row_states(rows) for rows in block])
        if source is None:
            require_finite(states, list(views), done)
        else:
            for row in np.flatnonzero((states > MISSING).any(axis=1))[:1]:
                require_finite(states[[row]], list(views), source[done + row])
        for name, rows in zip(views, block, strict=True):
            values, dtype = _write_block(draft, layouts[name], rows)
            digests.add(name, values, None if draft.layout["own_ids"] else dtype)
        done += len(states)
    return digests


def write_missing(draft: Draft, name: str, count: int) -> None:
    """Add rows in which the view is missing."""
    view = draft.views[name]
    if view["sparse"]:
        cells = (np.full(count, np.nan, np.float32), np.zeros(count, int), np.arange(count + 1))
        _write_block(draft, view, sparse.csr_array(cells, shape=(count, view["features"])))
        return
    for rows in spans(count, max(block_bytes() // (4 * view["features"]), 1)):
        shape = (rows.stop - rows.start, view["features"])
        draft.extend_exactly(name, np.full(shape, np.nan, np.float32))


def _write_block(draft: Draft, view: dict[str, Any], rows: Rows) -> tuple[Array, Any]:
    """Returns the values, and the type in which format 1 took their digest."""
    name = view["name"]
    if not view["sparse"]:
        rows = np.asarray(SparseView(rows) if sparse.issparse(rows) else rows)
        draft.extend_exactly(name, rows)
        return rows, draft.arrays[name]["data_type"]
    rows = as_sparse_rows(rows)
    entries = draft.arrays[f"{name}_data"]["shape"][0]
    draft.extend(f"{name}_end", entries + rows.indptr[1:].astype(np.int64))
    draft.extend(f"{name}_indices", rows.indices.astype(np.int64))
    draft.extend_exactly(f"{name}_data", rows.data)
    return np.column_stack([rows.data, rows.indices]), np.float64
