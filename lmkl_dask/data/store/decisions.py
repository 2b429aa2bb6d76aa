"""Keeps an overwrite from undoing what people have decided in a store."""

import numpy as np
import pandas as pd

from lmkl_dask.arrays import Array
from lmkl_dask.data.names import names
from lmkl_dask.data.reading import some, warn
from lmkl_dask.data.store.batch import Batch
from lmkl_dask.data.store.columns import Column
from lmkl_dask.data.store.draft import Draft
from lmkl_dask.errors import InputError

LABELLED_BY_ID = "labelled_by_id"
"""The attribute of a store that has labels which did not come with its data."""


def guard_decisions(draft: Draft, batch: Batch) -> None:
    """Refuse to lose labels that were set by id. Tell of corrections and removals that end."""
    ids = draft.row_names()
    labels = draft.column("label")
    rows = draft.current_rows()
    places = pd.Index(names(batch.ids), dtype=object).get_indexer(ids)
    lost = rows[_lost(labels, batch.columns.get("label"), rows, places[rows])]
    if len(lost) and draft.attributes.get(LABELLED_BY_ID):
        raise InputError(
            f"{draft.path} has labels that were set with --labels, and overwriting it would lose "
            f"or change {len(lost):,}, as of {some(ids[lost], 2)}. To keep them, use --add-views, "
            "--replace-views or --update. To give them up, delete the store."
        )
    if not (draft.layout["own_ids"] and batch.own_ids):
        return
    if len(changed := ids[lost[places[lost] >= 0]]):
        warn(
            f"Overwriting takes away or changes the labels of {len(changed):,} samples: "
            f"{some(changed, 3)}. If you had corrected them, give --relabel your review again."
        )
    if back := sorted(set(ids[places >= 0]) - set(ids[rows])):
        warn(f"Overwriting brings back {len(back):,} samples that were removed: {some(back, 3)}.")


def _lost(old: Column | None, new: Column | None, rows: Array, places: Array) -> Array:
    """Marks the `rows` with a label that the `new` ones lack at these `places`, or contradict."""
    if old is None:
        return np.zeros(len(rows), bool)
    old = old.take(rows)
    lost = ~old.gaps
    if new is not None and new.values.shape[1:] == old.values.shape[1:]:
        lost &= old.differs_from(new.take(places))
    return np.asarray(lost.any(axis=tuple(range(1, lost.ndim))))
