"""Keeps a store of features in step with a folder of photos. Every commit is a checkpoint.

What people decided stays: a photo takes its folder's label only when it first comes, and one that
a person removed from the store is left out from then on.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.data.gaps import ABSENT
from lmkl_dask.data.names import names
from lmkl_dask.data.readers.stored import store_at
from lmkl_dask.data.reading import some, warn
from lmkl_dask.data.store.batch import Batch
from lmkl_dask.data.store.changes import one_change, write_store
from lmkl_dask.data.store.columns import Column
from lmkl_dask.data.store.draft import Draft, locked
from lmkl_dask.data.store.layout import LAYOUT, MOVING, NEXT, State, root_metadata
from lmkl_dask.data.store.opening import open_dataset
from lmkl_dask.data.store.samples import put_samples
from lmkl_dask.data.store.views import drop_views, put_views
from lmkl_dask.errors import InputError
from lmkl_dask.execution.session import Session
from lmkl_dask.images.extractors.base import Extractor
from lmkl_dask.images.features import PROBLEM, compute_features
from lmkl_dask.images.folder import Photos, class_of
from lmkl_dask.images.records import EXTRACTOR
from lmkl_dask.storage.files import is_vacant

FOLDER = "image_folder"
NESTED = "nested"
LEFT_OUT = "removed_photos"
"""Attributes of the store. The last lists the removals of the store that it is a copy of."""

FILE_STATE = "file_state"
_GONE = " gone"
"""Ends the file state of a row that was removed because its file was, and not by a person."""

_LISTED = "listed photos"
_COMMIT_SECONDS = 20.0
_COMMIT_BYTES = 2**27


def origin(photos: Photos) -> str:
    return str(photos.root or _LISTED)


@dataclass(frozen=True)
class Contents:
    """What a store knows of photos. `states` and `problems` are those of its current ones, by id.

    `left_out` are those that a person removed, and `views` has each view's attributes.
    """

    attributes: dict[str, Any]
    views: dict[str, dict[str, Any]]
    states: dict[str, str]
    problems: dict[str, str]
    left_out: set[str]

    @classmethod
    def of(cls, draft: Draft) -> "Contents":
        rows = _last_rows(draft)
        rows = rows.set_axis(_text(draft, "sample")[rows])
        states = pd.Series(_text(draft, FILE_STATE)[rows], rows.index, dtype=object)
        problems = pd.Series(_text(draft, PROBLEM)[rows], rows.index, dtype=object)
        current = draft.removed_in[rows] == 0
        removed = states[~current]
        left_out = {name for name, state in removed.items() if not state.endswith(_GONE)}
        left_out |= set(draft.attributes.get(LEFT_OUT, [])) - set(states.index)
        # A sample that came from elsewhere has no file to follow.
        followed = current & (states != "")
        return cls(
            attributes=draft.attributes,
            views={name: view["attributes"] for name, view in draft.views.items()},
            states=states[followed].to_dict(),
            problems=problems[followed].to_dict(),
            left_out=set() if draft.attributes[FOLDER] == _LISTED else left_out,
        )

    def follows(self, photos: Photos, samples: xr.Dataset) -> bool:
        """Whether these are its photos, also if their folder has moved."""
        folder = self.attributes[FOLDER]
        if folder == origin(photos):
            return True
        if _LISTED in (folder, origin(photos)) or Path(folder).exists():
            return False
        now = _by_id(samples, FILE_STATE)
        same = [_size(now.get(name, "")) == _size(own) for name, own in self.states.items()]
        return 2 * sum(same) > len(same)


def contents(path: UPath) -> Contents | None:
    """What the store at `path` holds, or None if it is not begun. Other data is refused."""
    if is_vacant(path):
        return None
    root = root_metadata(path)
    root = root_metadata(path / NEXT) if MOVING in root.get("attributes", {}) else root
    if FOLDER not in root.get("attributes", {}):
        raise InputError(f"{path} is not a store of image features. It is left as it is.")
    if not root.get("consolidated_metadata"):
        return None
    with locked(path):
        return Contents.of(Draft(path, State.of(path)))


def with_removals(dataset: xr.Dataset, source: Any) -> xr.Dataset:
    """List the photos that were removed from `source` for its copy, but for deleted files."""
    path = store_at(source) if FOLDER in dataset.attrs else None
    if path is None or LAYOUT not in root_metadata(path).get("attributes", {}):
        return dataset
    left_out = Contents.of(Draft(path, State.of(path))).left_out
    folder = Path(dataset.attrs[FOLDER])
    kept = [name for name in left_out if (folder / name).exists() or not folder.exists()]
    return dataset.assign_attrs({LEFT_OUT: sorted(kept)})


def follow(
    session: Session,
    path: UPath,
    extractors: Sequence[Extractor],
    photos: Photos,
    samples: xr.Dataset,
    earlier: Contents | None,
) -> set[str]:
    """Extract the `samples` that are new or changed, and remove those that are gone.

    Returns the ids that were written.
    """
    states = earlier.states if earlier else {}
    problems = earlier.problems if earlier else {}
    now = _by_id(samples, FILE_STATE)
    same = {name for name, state in now.items() if states.get(name) == state}
    # An unreadable photo is tried again: the fault may have been its permissions or the disk.
    wanted = np.array([name not in same or problems[name] != "" for name in now], bool)
    written: set[str] = set()
    waves = compute_features(session, extractors, photos, samples.isel(sample=wanted))
    for batch in _batches(waves):
        news = [n not in same or why != problems[n] for n, why in _by_id(batch, PROBLEM).items()]
        if not any(news):
            continue
        batch = batch.isel(sample=np.array(news))
        if earlier is None and not written:
            with locked(path):
                write_store(session, path, Batch.of(batch))
        else:
            with one_change(path) as (draft, _):
                dropped = [name for name in batch.data_vars if name not in draft.views]
                _put_photos(session, draft, batch.drop_vars(dropped))
        written.update(batch["sample"].to_numpy())
    if earlier and (states.keys() - now.keys() or earlier.attributes[FOLDER] != origin(photos)):
        with one_change(path) as (draft, _):
            _remove_gone(draft, samples)
    return written


def take_views(session: Session, path: UPath, staged: UPath) -> None:
    """Add the further views of the store `staged`, which has the same photos."""
    extracted = open_dataset(staged)
    with one_change(path) as (draft, _):
        views = draft.views
        extracted = extracted.drop_vars(
            name
            for name, view in extracted.data_vars.items()
            if name in views
            and views[str(name)]["attributes"].get(EXTRACTOR) == view.attrs[EXTRACTOR]
        )
        put_views(session, draft, Batch.of(extracted), replace=False)
        _set_by_id(draft, PROBLEM, extracted)  # so that the next run tries these again


def take_everything(session: Session, path: UPath, staged: UPath) -> None:
    """Put the features of `staged` in place of all that were extracted, in one commit."""
    extracted = open_dataset(staged)
    samples = extracted.drop_vars(list(extracted.data_vars))
    with one_change(path) as (draft, _):
        before = Contents.of(draft)
        drop_views(draft, [name for name, own in before.views.items() if EXTRACTOR in own])
        _remove_gone(draft, samples)
        states = _by_id(samples, FILE_STATE)
        problems = _by_id(samples, PROBLEM)
        news = [
            (before.states.get(name), before.problems.get(name)) != (state, problems[name])
            for name, state in states.items()
        ]
        _put_photos(session, draft, samples.isel(sample=np.array(news)))
        put_views(session, draft, Batch.of(extracted), replace=False)
        if "group" in samples.coords:
            _set_by_id(draft, "group", samples)
        elif before.attributes[NESTED] == "groups":
            draft.drop_column("group")
        draft.attributes[NESTED] = samples.attrs[NESTED]


def _put_photos(session: Session, draft: Draft, batch: xr.Dataset) -> None:
    """Add or replace photos. People may have changed the store during their extraction."""
    ids = batch["sample"].to_numpy()
    last = _last_rows(draft).reindex(names(ids), fill_value=ABSENT).to_numpy()
    is_current = draft.rows_of(ids) != ABSENT
    states = np.append(_text(draft, FILE_STATE), "")[last]
    was_gone = np.array([state.endswith(_GONE) for state in states], bool) & ~is_current
    is_new = (last == ABSENT) | was_gone | (~is_current & (draft.attributes[FOLDER] == _LISTED))
    # A file that was away for a while is the sample that it was. Another under its name is not.
    sizes = zip(states, batch[FILE_STATE].to_numpy(), strict=True)
    is_back = was_gone & np.array([_size(then) == _size(now) for then, now in sizes], bool)
    draft.restore_rows(last[is_back])
    stored = draft.column("label")
    unlabelled = batch.drop_vars("label", errors="ignore")
    takes_classes = stored is None or stored.values.ndim == 1  # a folder is no tag or target
    for part in (
        unlabelled.drop_vars("group", errors="ignore").isel(sample=is_current),
        unlabelled.isel(sample=is_back),
        (batch if takes_classes else unlabelled).isel(sample=is_new & ~is_back),
    ):
        if part.sizes["sample"]:
            put_samples(session, draft, Batch.of(part), replace=True)


def _remove_gone(draft: Draft, samples: xr.Dataset) -> None:
    """Remove the rows that came from files which are no longer among the `samples`."""
    states = _text(draft, FILE_STATE).copy()
    gone = np.setdiff1d(draft.current_rows(), draft.rows_of(samples["sample"].to_numpy()))
    gone = gone[states[gone] != ""]
    _warn_of_set_labels(draft, gone)
    states[gone] += _GONE
    draft.set_column(FILE_STATE, Column.of(("sample",), states))
    draft.remove_rows(gone)
    draft.attributes[FOLDER] = samples.attrs[FOLDER]


def _warn_of_set_labels(draft: Draft, gone: Array) -> None:
    """A renamed file is a new sample, so a label that its folder does not give would be lost."""
    if (labels := draft.column("label")) is None:
        return
    ids = _text(draft, "sample")[gone]
    labels = labels.take(gone)
    is_set = ~labels.gaps
    if is_set.ndim == 1:
        of_folders = np.array([class_of(name) for name in ids], object)
        is_set &= labels.differs_from(Column.of(("sample",), of_folders))
    if len(lost := ids[is_set if is_set.ndim == 1 else is_set.any(axis=1)]):
        warn(
            f"{len(lost):,} photos whose labels you had set are gone: {some(lost, 3)}. If you "
            "renamed or moved them, put them back, or set their labels again (--labels)."
        )


def _set_by_id(draft: Draft, name: str, samples: xr.Dataset) -> None:
    """Copy a coordinate of the `samples` into the store. An empty cell changes nothing."""
    rows = draft.rows_of(samples["sample"].to_numpy())
    given = Column.of(("sample",), samples[name].to_numpy()[rows != ABSENT])
    stored = draft.column(name) or given.blank(draft.row_count)
    draft.set_column(name, stored.with_rows(rows[rows != ABSENT], given))


def _last_rows(draft: Draft) -> pd.Series:
    """The newest row of each id that the store has ever had, by the id's name."""
    rows = pd.Series(np.arange(draft.row_count), pd.Index(draft.row_names(), dtype=object))
    return rows[~rows.index.duplicated(keep="last")]


def _text(draft: Draft, name: str) -> Array:
    column = draft.column(name)
    if column is None:
        return np.full(draft.row_count, "", object)
    return np.where(column.gaps, "", column.values.astype(object))


def _size(file_state: str) -> str:
    return file_state.partition(" ")[0]


def _by_id(dataset: xr.Dataset, name: str) -> dict[str, str]:
    return dict(zip(dataset["sample"].to_numpy(), dataset[name].to_numpy(), strict=True))


def _batches(waves: Iterable[xr.Dataset]) -> Iterator[xr.Dataset]:
    """Join waves into batches, so that commits, which read every id, take a tenth of the time."""
    waiting = []
    due = time.monotonic() + _COMMIT_SECONDS
    for wave in waves:
        waiting.append(wave)
        if sum(one.nbytes for one in waiting) >= _COMMIT_BYTES or time.monotonic() >= due:
            start = time.monotonic()
            yield xr.concat(waiting, "sample")
            waiting = []
            due = time.monotonic() + max(_COMMIT_SECONDS, 10 * (time.monotonic() - start))
    if waiting:
        yield xr.concat(waiting, "sample")
