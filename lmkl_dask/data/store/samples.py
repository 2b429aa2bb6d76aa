"""Adds, replaces and removes the samples of a draft."""

from typing import Any

import numpy as np
import pandas as pd

from lmkl_dask.arrays import Array
from lmkl_dask.data.gaps import ABSENT
from lmkl_dask.data.names import names
from lmkl_dask.data.reading import raw_name, some, storable, warn
from lmkl_dask.data.store import records
from lmkl_dask.data.store.batch import Batch
from lmkl_dask.data.store.columns import Column
from lmkl_dask.data.store.draft import Draft
from lmkl_dask.data.store.history import is_remade_by_updates, set_version
from lmkl_dask.data.store.labels import fitted_labels
from lmkl_dask.data.store.opening import stored_view
from lmkl_dask.data.store.rows import Digests, write_chosen, write_missing, write_rows
from lmkl_dask.data.store.views import begin_view
from lmkl_dask.data.versions import VERSION, is_other_version
from lmkl_dask.errors import InputError
from lmkl_dask.execution.session import Session


def put_samples(session: Session, draft: Draft, batch: Batch, replace: bool) -> int:
    """Add the batch at the end. Returns how many samples it replaces.

    A view or a coordinate that the batch lacks stays as it was in those, and is missing in the
    others. One that the store lacks is missing in the samples that it has.
    """
    earlier = _earlier_rows(draft, batch, replace)
    known = draft.views
    further = [name for name in batch.views if name not in known]
    views = {name: _fitted_view(draft, name, batch) for name in known if name in batch.views}
    if draft.row_count:
        _require_growable(draft, batch, further)
    for name in further:
        begin_view(draft, name, batch)
        views[name] = batch.views[name]
    _add_columns(draft, batch, earlier)
    for name in further:
        write_missing(draft, name, draft.row_count)
    digests = write_rows(session, draft, views)
    for name in known.keys() - views.keys():
        if (earlier == ABSENT).all():
            write_missing(draft, name, len(batch))
        else:
            old = stored_view(draft.before, known[name])
            write_chosen(session, draft, name, old, earlier)
    replaced = earlier[earlier != ABSENT]
    for name, view in views.items():
        is_updated = len(replaced) and name in known
        if name in further or (
            is_updated and is_remade_by_updates(session, draft, name, view, earlier)
        ):
            set_version(draft, name, digests.of_views[name])
    if not draft.layout["own_ids"]:
        _note_batch(draft, batch, digests)
    is_new = bool(further) or bool(batch.cells.keys() - draft.layout["cells"].keys())
    draft.layout["cells"] |= batch.cells
    if is_new and draft.row_count:
        records.note_views(draft, batch, further)
    draft.remove_rows(replaced)
    draft.add_rows(len(batch))
    return len(replaced)


def remove_samples(draft: Draft, ids: Any) -> int:
    wanted = pd.unique(names(np.atleast_1d(np.asarray(ids, object))))
    if not len(wanted):
        raise InputError("The list of ids to remove is empty.")
    draft.remove_rows(require_rows(draft, wanted))
    return len(wanted)


def require_rows(draft: Draft, ids: Array) -> Array:
    """The current row of each id."""
    rows = draft.rows_of(ids)
    if (unknown := rows == ABSENT).any():
        raise InputError(
            f"{draft.path} lacks {unknown.sum():,} of these ids: {some(ids[unknown], 3)}. It has "
            f"{some(draft.row_names()[draft.current_rows()], 2)}. Nothing was changed."
        )
    return rows


def _earlier_rows(draft: Draft, batch: Batch, replace: bool) -> Array:
    """The row that each sample of the batch replaces, or `ABSENT`."""
    own_ids = draft.layout["own_ids"]
    if own_ids != batch.own_ids:
        have = {True: "ids", False: "no ids"}
        raise InputError(f"The store has {have[own_ids]}, and the new data {have[batch.own_ids]}.")
    if not own_ids:
        if replace:
            raise InputError(
                f"{draft.path} was made from data without ids, so it cannot be updated."
            )
        return np.full(len(batch), ABSENT)
    rows = draft.rows_of(batch.ids)
    if len(known := batch.ids[rows != ABSENT]) and not replace:
        raise InputError(
            f"{draft.path} already has {len(known)} of these ids, such as {str(known[0])!r}. "
            "Use --update to replace their samples."
        )
    return rows


def _require_growable(draft: Draft, batch: Batch, further: list[str]) -> None:
    views = draft.views
    attributes = batch.view_attributes | {name: own["attributes"] for name, own in views.items()}
    for name, own in attributes.items():
        if own.get("kernel") == "precomputed":
            raise InputError(f"View {name!r} is a precomputed kernel, which cannot grow by rows.")
    cells = draft.layout["cells"]
    for column, kind in batch.cells.items():
        if cells.get(column, kind) != kind or (column not in cells and storable(column) in views):
            raise InputError(f"The store has {column!r} in another form. Use --replace-views.")
    for name in set(further) & set(map(storable, cells)):
        raise InputError(f"The store has {name!r} in another form. Use --replace-views.")
    if further and (lacking := [name for name in views if name not in batch.views]):
        warn(
            f"The data lacks the views {some(lacking)}, and has the new ones {some(further)}. "
            "If a name is misspelt, drop that view (--drop-views), and update the samples."
        )


def _fitted_view(draft: Draft, name: str, batch: Batch) -> Any:
    """A view of the batch that the store has, with its features in the store's order."""
    stored = draft.views[name]
    view = batch.views[name]
    remedy = "If it is now made in another way, use --replace-views."
    if view.shape[1] != stored["features"]:
        raise InputError(
            f"View {name!r} has {stored['features']} features in the store, and {view.shape[1]} "
            f"in the new data. {remedy}"
        )
    ours = stored["attributes"]
    theirs = batch.view_attributes[name]
    differing = [key for key in theirs if key != VERSION and theirs[key] != ours.get(key)]
    if differing or is_other_version(ours, theirs):
        what = differing[0] if differing else VERSION
        raise InputError(f"View {name!r} has another {what} in the store. {remedy}")
    known = draft.column(f"{name}_feature")
    given = batch.columns.get(f"{name}_feature")
    if not (known and given) or np.array_equal(names(known.values), names(given.values)):
        return view
    place = {title: at for at, title in enumerate(names(given.values))}
    for title in names(known.values):
        if title not in place or len(place) < len(given):
            raise InputError(f"View {name!r} needs one column {title!r}, as in the store.")
    return view[:, [place[title] for title in names(known.values)]]


def _add_columns(draft: Draft, batch: Batch, earlier: Array) -> None:
    given = dict(batch.columns)
    targets = given.pop("target", None)
    if "label" in given and draft.row_count:
        labels = given.pop("label")
        if not labels.gaps.all():
            given["label"] = fitted_labels(draft, labels, targets, earlier, batch.attributes)
    elif targets is not None:
        given["target"] = targets
    if not draft.layout["own_ids"]:
        given["sample"] = Column.of(("sample",), draft.row_count + np.arange(len(batch)))
    for name in dict.fromkeys([*draft.layout["coordinates"], *given]):
        stored = draft.column(name) if name in given or draft.dims_of(name)[0] == "sample" else None
        new = given.get(name)
        if new is not None and new.dims[0] != "sample":
            if stored is None:
                draft.set_column(name, new)
        elif stored is not None:
            draft.set_column(name, stored.followed_by(_updated(name, stored.take(earlier), new)))
        elif new is not None:
            draft.set_column(name, new.blank(draft.row_count).followed_by(new))


def _updated(name: str, old: Column, new: Column | None) -> Column:
    """A coordinate after an update. An empty cell erases no label or group."""
    if new is None:
        return old
    if old.values.shape[1:] != new.values.shape[1:]:
        raise InputError(f"The coordinate {name!r} has another shape than in the store.")
    return old.with_rows(np.arange(len(new)), new) if name in ("label", "group") else new


def _note_batch(draft: Draft, batch: Batch, digests: Digests) -> None:
    """Note the digest of a batch without ids, and refuse one that comes a second time."""
    cells = [batch.columns[raw_name(column)].to_values().tolist() for column in sorted(batch.cells)]
    digest, older = digests.of_batch(repr(cells).encode() if cells else b"")
    if {digest, older} & set(draft.log["batches"]):
        raise InputError("The store already has exactly these samples. It is left as it is.")
    draft.log["batches"].append(digest)
