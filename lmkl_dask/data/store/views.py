"""Adds, replaces and drops the whole views of a draft."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array
from lmkl_dask.data.gaps import ABSENT
from lmkl_dask.data.reading import raw_name, some, storable, warn
from lmkl_dask.data.store import records
from lmkl_dask.data.store.batch import Batch
from lmkl_dask.data.store.draft import Draft
from lmkl_dask.data.store.history import set_version
from lmkl_dask.data.store.layout import array_names
from lmkl_dask.data.store.rows import write_chosen
from lmkl_dask.errors import InputError, unknown_name
from lmkl_dask.execution.session import Session


def put_views(session: Session, draft: Draft, batch: Batch, replace: bool) -> int:
    """Add or replace whole views by id. Returns how many of the store's samples the batch lacks."""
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
        digests = write_chosen(session, draft, name, view, source)
        set_version(draft, name, digests.of_views[name])
    records.note_views(draft, batch, batch.views)
    return int(np.sum(source[draft.current_rows()] == ABSENT))


def _put_cells(draft: Draft, name: str, batch: Batch, source: Array) -> None:
    """Set a column's cells. Those that the batch lacks stay, as other views may come from them."""
    cells = batch.columns[name].take(source)
    known = draft.column(name)
    draft.set_column(name, known.with_rows(np.arange(len(source)), cells) if known else cells)


def view_names(batch: Batch) -> list[str]:
    return [*batch.views, *map(storable, batch.cells)]


def stored_names(draft: Draft) -> list[str]:
    """The names of all views, also those that training makes of words and categories."""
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
    """Drop views, with the coordinates that only they need."""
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
    layout = {"name": name, "features": view.shape[1], "sparse": sparse.issparse(view)}
    draft.layout["views"].append(layout | {"attributes": dict(attributes)})
    for key, column in batch.columns.items():
        if column.dims == (f"{name}_feature",):
            draft.set_column(key, column)
