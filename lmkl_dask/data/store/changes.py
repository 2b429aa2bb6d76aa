"""Each change of a store as one commit under its lock, and the account of what it did."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from upath import UPath

from lmkl_dask.data.store.batch import Batch
from lmkl_dask.data.store.decisions import guard_decisions
from lmkl_dask.data.store.draft import Draft, beginning, changing, locked
from lmkl_dask.data.store.history import continue_histories
from lmkl_dask.data.store.labels import classes_of, new_classes
from lmkl_dask.data.store.layout import LAYOUT, State, root_metadata
from lmkl_dask.data.store.replacing import new_store
from lmkl_dask.data.store.samples import put_samples
from lmkl_dask.data.store.views import stored_names
from lmkl_dask.data.versions import VERSION
from lmkl_dask.errors import InputError
from lmkl_dask.execution.session import Session
from lmkl_dask.storage.files import is_vacant

Outcome = dict[str, Any]


def holds_data(path: UPath) -> bool:
    """Whether a finished store is there. Anything but a dataset store is refused."""
    if is_vacant(path):
        return False
    root = root_metadata(path)
    if root.get("attributes", {}).get("lmkl_kind") != "dataset":
        raise InputError(f"{path} is not a dataset store. It is left as it is.")
    return LAYOUT not in root["attributes"] or bool(root.get("consolidated_metadata"))


def write_store(session: Session, path: UPath, batch: Batch) -> Outcome:
    """Create or overwrite a `locked` store."""
    if not (batch.views or batch.cells):
        raise InputError("The data has no view.")
    replaces = holds_data(path)
    old = _readable(path) if replaces else None
    if old:
        guard_decisions(old, batch)
    with (
        new_store(path, replaces) as folder,
        beginning(folder, batch.attributes, batch.own_ids) as draft,
    ):
        put_samples(session, draft, batch, replace=False)
        if old:
            continue_histories(session, old, draft, batch)
    return _nothing() | _totals(draft) | {"added": len(batch)}


def _readable(path: UPath) -> Draft | None:
    """The store with its ids and labels read. None if it is damaged, which overwriting mends."""
    try:
        draft = Draft(path, State.of(path))
        draft.row_names()
        draft.column("label")
    except InputError:
        return None
    return draft


@contextmanager
def one_change(path: UPath) -> Iterator[tuple[Draft, Outcome]]:
    """Lock a store that exists. The caller notes its counts in the outcome, which gets the rest."""
    if path.is_file():
        raise InputError(
            f"{path} is a file, and only a store can be corrected or changed. Make one with lmkl "
            "convert, or change the file yourself."
        )
    with locked(path):
        if not holds_data(path):
            raise InputError(f"There is no store at {path}. Make one with lmkl convert first.")
        with changing(path) as draft:
            outcome = _nothing()
            classes = classes_of(draft)
            views = _versions(draft)
            yield draft, outcome
            now = _versions(draft)
            if not now:
                raise InputError("A store needs at least one view. Nothing was changed.")
            outcome |= _totals(draft) | {
                "new_classes": new_classes(classes, draft),
                "views_added": [name for name in now if name not in views],
                "views_dropped": [name for name in views if name not in now],
            }


def _nothing() -> Outcome:
    counts = ("added", "replaced", "removed", "labelled", "lacking")
    lists = ("new_classes", "views_added", "views_replaced", "views_dropped", "unused")
    return dict.fromkeys(counts, 0) | {key: list[str]() for key in lists}


def _versions(draft: Draft) -> dict[str, str | None]:
    stored = {name: view["attributes"][VERSION] for name, view in draft.views.items()}
    return dict.fromkeys(stored_names(draft)) | stored


def _totals(draft: Draft) -> Outcome:
    rows = draft.current_rows()
    labels = draft.column("label")
    gaps = np.ones((len(rows), 1), bool) if labels is None else labels.gaps[rows]
    unlabelled = gaps.any(axis=1) if gaps.ndim == 2 else gaps
    return {"samples": len(rows), "unlabelled": int(unlabelled.sum()), "views": _versions(draft)}
