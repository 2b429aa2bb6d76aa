"""Streams the rows of views into a draft."""

import hashlib
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any

import dask.array as da
import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array, Rows, spans
from lmkl_dask.data.blocks import RowBlocks, block_size
from lmkl_dask.data.checks import MISSING, require_finite, row_states
from lmkl_dask.data.gaps import ABSENT, take_rows
from lmkl_dask.data.lazy import block_bytes
from lmkl_dask.data.sparse_view import SparseView, as_sparse_rows
from lmkl_dask.data.store.draft import Draft
from lmkl_dask.execution.session import Session


class Digests:
    """Hashes of each view's written values: as 64 bits, and as stored, which format 1 hashed."""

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
            digests.add(name, values, dtype if draft.log["batches"] else None)
        done += len(states)
    return digests


def write_chosen(session: Session, draft: Draft, name: str, view: Any, source: Array) -> Digests:
    """Add the rows `source` of a view, in which `ABSENT` stands for a missing one."""
    places = np.flatnonzero(source != ABSENT)
    if not isinstance(view, da.Array) or (np.diff(source[places]) > 0).all():
        return write_rows(session, draft, {name: take_rows(view, source)}, source)
    # Read in another order than its own, a file would be read whole for each block.
    places = places[np.argsort(source[places])]
    blocks = RowBlocks(session, {name: view}, block_size({name: view}), source[places])
    dtype = np.result_type(view.dtype, np.float32)
    with tempfile.TemporaryFile() as file:
        ordered = np.memmap(file, dtype, "w+", shape=(len(source), view.shape[1]))
        ordered[source == ABSENT] = np.nan
        for span, (rows,) in zip(blocks.spans, blocks.map(list, stage="sort"), strict=True):
            ordered[places[span]] = rows
        return write_rows(session, draft, {name: np.asarray(ordered)}, source)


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
    """Add rows to a view. Returns their values, and the type in which format 1 hashed them."""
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
