"""Writes data to a Zarr store, and changes its samples, labels and views."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args

import xarray as xr
from upath import UPath

from lmkl_dask.catalogue.columns import as_stored
from lmkl_dask.catalogue.reading import checked_options, is_photo_folder, read_photos
from lmkl_dask.data import readers
from lmkl_dask.data.corrections import corrected_labels
from lmkl_dask.data.reading import RECORD, UNUSED
from lmkl_dask.data.store import samples, views
from lmkl_dask.data.store.batch import Batch
from lmkl_dask.data.store.changes import Outcome, holds_data, one_change, write_store
from lmkl_dask.data.store.decisions import LABELLED_BY_ID
from lmkl_dask.data.store.draft import locked
from lmkl_dask.data.store.label_tables import is_review, read_labels
from lmkl_dask.data.store.labels import fitted_labels, set_labels
from lmkl_dask.data.store.layout import State, root_metadata
from lmkl_dask.data.store.sources import read_batch, read_views
from lmkl_dask.errors import InputError, unknown_name
from lmkl_dask.execution.session import Session, current_session
from lmkl_dask.images.records import COLUMN
from lmkl_dask.images.store import with_removals
from lmkl_dask.storage.paths import Location, existing, is_location, resolve_path

Mode = Literal["create", "overwrite", "append", "update", "labels", "add_views", "replace_views"]


def convert(
    data: Any,
    out: Location,
    mode: Mode = "create",
    *,
    verbose: bool | str = False,
    **options: Any,
) -> dict[str, Any]:
    """Write `data`, a Dataset or what `read` takes with `options`, to the Zarr store `out`.

    "append" refuses ids that the store has, and "update" replaces their samples. Both create a
    store that is not there. "labels" sets labels from a table of ids and labels. "add_views" and
    "replace_views" take whole views, by id. Whatever fails, the store keeps the state that it had.

    Returns how many `samples` it now has, how many are `unlabelled`, how many were `added`,
    `replaced`, `removed` and `labelled`, the `new_classes`, each of its `views` with its version,
    the `views_added`, `views_replaced` and `views_dropped`, how many samples were `lacking` in
    the data of these views, and what of it was `unused`.
    """
    if mode not in get_args(Mode):
        raise unknown_name("mode", mode, get_args(Mode))
    target = resolve_path(out)
    if is_location(data):
        _require_apart(resolve_path(data), target)
    elif options and isinstance(data, xr.Dataset):
        raise InputError(f"The option {next(iter(options))} applies to files, not to a Dataset.")
    if mode == "labels":
        return _set_labels(data, target, options)
    state = _state_for(target, mode)
    dataset = _dataset_for(data, state, mode, options)
    outcome = _write(current_session(verbose), Batch.of(dataset), target, mode, state is None)
    return outcome | {"unused": list(dataset.attrs.get(UNUSED, []))}


def remove_samples(store: Location, ids: Any) -> dict[str, Any]:
    """Take samples out of a store. Their rows stay on disk until it is converted to a new one."""
    with one_change(existing(store)) as (draft, outcome):
        outcome["removed"] = samples.remove_samples(draft, ids)
    return outcome


def drop_views(store: Location, names: str | Iterable[str]) -> dict[str, Any]:
    """Take whole views out of a store, and delete their features."""
    wanted = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    if not wanted:
        raise InputError("The list of views to drop is empty.")
    with one_change(existing(store)) as (draft, outcome):
        views.drop_views(draft, wanted)
    return outcome


def relabel(store: Location, reviewed: Location) -> dict[str, Any]:
    """Give the samples of a store the corrected labels of a `reviewed` audit file: all, or none."""
    with one_change(existing(store)) as (draft, outcome):
        rows, labels = corrected_labels(draft, reviewed, new_classes=False)
        outcome["replaced"] = set_labels(draft, rows, labels)
    return outcome


def _set_labels(table: Any, target: UPath, options: dict[str, Any]) -> Outcome:
    with one_change(target) as (draft, outcome):
        if is_review(table, options):
            rows, labels = corrected_labels(draft, table, new_classes=True)
        else:
            given = read_labels(table, draft, options)
            rows = samples.require_rows(draft, given.ids)
            labels = fitted_labels(draft, given.labels, given.targets, rows, given.attributes)
            outcome["unused"] = given.unused
        outcome["labelled"] = set_labels(draft, rows, labels)
        draft.attributes[LABELLED_BY_ID] = True
    return outcome


def _require_apart(source: UPath, target: UPath) -> None:
    one, other = (f"{str(path.resolve()).rstrip('/')}/" for path in (source, target))
    inside_store = other.startswith(one) and root_metadata(source)
    if one.startswith(other) or inside_store:
        raise InputError(f"Writing {target} would harm the input {source}. Choose another path.")


def _state_for(target: UPath, mode: Mode) -> State | None:
    """What the data must fit. A refusal comes here, before the long work of reading."""
    with locked(target):
        if mode in ("create", "overwrite"):
            _require_room_at(target, mode)
            return None
        state = State.of(target) if holds_data(target) else None
    if state is None and mode not in ("append", "update"):
        raise InputError(f"There is no store at {target}. Make one with lmkl convert first.")
    return state


def _require_room_at(target: UPath, mode: Mode) -> None:
    if holds_data(target) and mode != "overwrite":
        raise InputError(f"{target} exists. Choose --append, --update or --overwrite.")


def _dataset_for(
    data: Any, state: State | None, mode: Mode, options: Mapping[str, Any]
) -> xr.Dataset:
    """Read the data for a store. Photos and embedded text become views, and words stay cells."""
    if isinstance(data, xr.Dataset):
        return data
    if is_photo_folder(data, options):
        if state is not None:
            raise InputError(f"{data} is a folder of photos. Take them in with lmkl features.")
        return read_photos(data, options)
    given = checked_options(options)
    if state is None:
        return with_removals(as_stored(readers.read(data, **given), data, {}, {}), data)
    recorded = state.attributes.get(RECORD, {})
    stored = {view["name"]: view for view in state.layout["views"]}
    if mode in ("add_views", "replace_views"):
        replaceable = list(stored) if mode == "replace_views" else []
        return as_stored(read_views(data, recorded, replaceable, given), data, {}, {})
    made = {name: own["attributes"] for name, own in stored.items() if COLUMN in own["attributes"]}
    widths = {name: own["features"] for name, own in stored.items() if name not in made}
    return as_stored(read_batch(data, recorded, widths, given), data, made, state.layout["cells"])


def _write(session: Session, batch: Batch, target: UPath, mode: Mode, is_new: bool) -> Outcome:
    if is_new:
        with locked(target):
            _require_room_at(target, mode)
            return write_store(session, target, batch)
    with one_change(target) as (draft, outcome):
        if mode in ("append", "update"):
            outcome["replaced"] = samples.put_samples(session, draft, batch, mode == "update")
            outcome["added"] = len(batch) - outcome["replaced"]
        else:
            outcome["lacking"] = views.put_views(session, draft, batch, mode == "replace_views")
            outcome["views_replaced"] = views.view_names(batch) if mode == "replace_views" else []
    return outcome
