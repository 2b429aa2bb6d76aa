"""Gives each view of a store its version, and sees when its features come from another network."""

import hashlib
import json
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from lmkl_dask.arrays import Array
from lmkl_dask.data.blocks import gather_rows
from lmkl_dask.data.gaps import ABSENT
from lmkl_dask.data.names import names
from lmkl_dask.data.store.batch import Batch
from lmkl_dask.data.store.draft import Draft
from lmkl_dask.data.store.opening import stored_view
from lmkl_dask.data.versions import VERSION, split_version
from lmkl_dask.errors import DamageError
from lmkl_dask.execution.session import Session

_COMPARED = 200
_NEARLY_ALL = 0.9
_ROUNDING = 0.01
"""The same network on another processor, or in 16 bits, differs by less."""


def set_version(draft: Draft, name: str, digest: str) -> None:
    """Give a view its next version, or the one that features of this `digest` had before."""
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
    history["since"] = draft.log["state"]
    _write_version(draft, name, f"{history['series']}.{history['digests'].index(digest) + 1}")


def _write_version(draft: Draft, name: str, version: str) -> None:
    attributes = draft.views[name]["attributes"]
    attributes[VERSION] = version
    if name in draft.arrays:
        draft.arrays[name]["attributes"] = attributes


def is_remade_by_updates(
    session: Session, draft: Draft, name: str, view: Any, replaced: Array
) -> bool:
    """Whether this update and the earlier ones give nearly all samples other features.

    `view` has the update's rows, and `replaced` the store's row for each, or `ABSENT`. Replaced
    rows stay on disk, so each sample is compared with the first row that it had in this version.
    """
    since = draft.layout["versions"][name].setdefault("since", draft.log["state"] - 1)
    if draft.views[name]["attributes"].keys() & {"extractor", "column"}:
        return False  # it records how it is made, and the update must agree with that
    last = draft.current_rows()
    first = _first_rows(draft, since)
    is_updated = np.isin(last, replaced)
    if 2 * np.sum(is_updated | (first != last)) <= len(last):
        return False
    chosen = _spread_over(np.argsort(first))
    if not is_updated[chosen].any():
        return False
    first, last, is_updated = first[chosen], last[chosen], is_updated[chosen]
    count = len(chosen)
    given = _gathered(session, view, pd.Index(replaced).get_indexer_for(last).clip(0))
    stored = _gathered(session, stored_view(draft.before, draft.views[name]), np.r_[first, last])
    rows = sparse.vstack([stored, given], "csr")
    had_view = np.isfinite(stored[:count].sum(axis=1))
    old = rows[np.arange(count) + np.where(had_view, 0, count)]
    new = rows[np.arange(count) + np.where(is_updated, 2 * count, count)]
    return _nearly_all_differ(old, new)


def _first_rows(draft: Draft, since: int) -> Array:
    """For each current sample, the first row that it has had from the state `since` on."""
    rows = np.flatnonzero((draft.removed_in == 0) | (draft.removed_in > since))
    by_id = pd.Series(rows, pd.Index(draft.row_names()[rows], dtype=object))
    by_id = by_id[~by_id.index.duplicated()]
    return by_id.reindex(draft.row_names()[draft.current_rows()]).to_numpy()


def continue_histories(session: Session, old: Draft, new: Draft, batch: Batch) -> None:
    """Let a store that overwrites one of much the same samples carry on its views' versions.

    The `new` store has been given the `batch`, and nothing else.
    """
    if not (old.layout["own_ids"] and batch.own_ids):
        return
    rows = old.rows_of(batch.ids)
    shared = np.flatnonzero(rows != ABSENT)
    if 2 * len(shared) <= min(len(rows), len(old.current_rows())):
        return
    shared = _spread_over(shared)
    histories = new.layout["versions"]
    for name, history in old.layout["versions"].items():
        own = histories.get(name)
        histories[name] = history | {"since": new.log["state"]}
        if own is None:
            continue
        brought = split_version(batch.view_attributes[name].get(VERSION))
        if brought and brought[0] == history["series"]:  # a copy of the store keeps its version
            history["digests"] += own["digests"][len(history["digests"]) :]
        elif _has_same_features(session, old, batch, name, rows[shared], shared):
            _write_version(new, name, old.views[name]["attributes"][VERSION])
        else:
            set_version(new, name, own["digests"][-1])


def _has_same_features(
    session: Session, old: Draft, batch: Batch, name: str, rows: Array, places: Array
) -> bool:
    """Whether a view has in the `rows` of the store much what it has at `places` in the batch."""
    if name not in old.views:
        return False
    try:
        stored = _gathered(session, stored_view(old.before, old.views[name]), rows)
        known = old.column(f"{name}_feature")
    except DamageError:
        return True  # overwriting is how a damaged store is mended
    given = _gathered(session, batch.views[name], places)
    titles = batch.columns.get(f"{name}_feature")
    if known and titles:
        place = {title: at for at, title in enumerate(names(titles.values))}
        order = [place.get(title) for title in names(known.values)]
        given = given if None in order else given[:, order]
    return stored.shape == given.shape and not _nearly_all_differ(stored, given)


def _spread_over(items: Array) -> Array:
    return items[:: -(-len(items) // _COMPARED)]


def _gathered(session: Session, view: Any, rows: Array) -> Any:
    return sparse.csr_array(gather_rows(session, {"view": view}, rows)[0], dtype=float)


def _nearly_all_differ(old: Any, new: Any) -> bool:
    """Rows that lack the view on either side do not count."""
    change = abs(new - old).sum(axis=1)
    differs = change > _ROUNDING * abs(old).sum(axis=1)
    return bool(differs.sum() > _NEARLY_ALL * np.isfinite(change).sum())
