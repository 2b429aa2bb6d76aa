"""Writes data to a Zarr store, and adds, replaces and removes its samples."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.data.corrections import corrected_labels
from lmkl_dask.data.dataset import has_own_ids
from lmkl_dask.data.readers import read, read_like
from lmkl_dask.data.samples import Samples
from lmkl_dask.data.store.layout import LAYOUT, NEXT, REMOVED_IN, State, root_metadata
from lmkl_dask.data.store.opening import open_dataset
from lmkl_dask.data.store.replacing import finish_move, new_store
from lmkl_dask.data.store.writing import Draft, as_json, coordinates_of, start_store
from lmkl_dask.errors import InputError, unknown_name
from lmkl_dask.execution.session import Session, current_session
from lmkl_dask.storage.files import DRAFT, is_vacant
from lmkl_dask.storage.leases import claimed
from lmkl_dask.storage.paths import (
    Location,
    existing,
    is_location,
    is_root,
    reaching,
    resolve_path,
)

_MODES = ("create", "overwrite", "append", "update")
_RESERVED = ("", ".", "..", "zarr.json", REMOVED_IN, NEXT)


def convert(
    data: Any,
    out: Location,
    mode: Literal["create", "overwrite", "append", "update"] = "create",
    *,
    verbose: bool | str = False,
    **options: Any,
) -> dict[str, Any]:
    """Write `data`, a Dataset or what `read` takes with `options`, to the store `out`.

    "append" refuses ids that the store has, and "update" replaces their samples. Both create a
    store that is not there. Whatever fails, the store keeps the state that it had. Returns how
    many `samples` it now has, how many were `added`, `replaced` and `removed`, and what of the
    data was `unused`.
    """
    if mode not in _MODES:
        raise unknown_name("mode", mode, _MODES)
    target, session = resolve_path(out), current_session(verbose)
    if is_location(data):
        _require_apart(resolve_path(data), target)
    elif options and isinstance(data, xr.Dataset):
        raise InputError(f"The option {next(iter(options))} applies to files, not to a Dataset.")
    with _changing(target):
        exists = _holds_data(target)
        if exists and mode == "create":
            raise InputError(f"{target} exists. Choose --append, --update or --overwrite.")
        if exists and mode != "overwrite":
            return _grow(session, target, data, options, replace=mode == "update")
        dataset = data if isinstance(data, xr.Dataset) else read(data, **options)
        with new_store(target, exists) as folder:
            _create(session, folder, dataset)
        return _outcome(target, dataset.attrs, added=dataset.sizes["sample"])


def remove_samples(store: Location, ids: Any) -> dict[str, Any]:
    """Take samples out of a store. Their rows stay on disk until it is converted to a new one."""
    target = existing(store)
    with _changing(target):
        state = State.of(target)
        wanted = _as_text(np.atleast_1d(np.asarray(ids))).unique()
        if wanted.empty:
            raise InputError("The list of ids to remove is empty.")
        rows = _current_ids(state).reindex(wanted)
        if rows.isna().any():
            raise InputError(
                f"{target} lacks {rows.isna().sum()} of these ids, such as "
                f"{rows.index[rows.isna()][0]!r}. Nothing was removed."
            )
        draft = Draft.after(target, state)
        draft.remove(rows.to_numpy(np.int64))
        draft.commit()
        return _outcome(target, {}, removed=len(rows))


def relabel(store: Location, reviewed: Location) -> dict[str, Any]:
    """Give the samples of a store the corrected labels of a `reviewed` audit file: all, or none.

    As with an update, the samples that change keep their ids and move to the end.
    """
    target, session = existing(store), current_session()
    if target.is_file():
        raise InputError(
            f"{target} is a file, and only a store can be corrected. Make one with lmkl convert, "
            "or copy the corrections into the file yourself."
        )
    with _changing(target):
        if not _holds_data(target):
            raise InputError(f"{target} holds no data to correct.")
        state, dataset = State.of(target), open_dataset(target)
        if any(view.attrs.get("kernel") == "precomputed" for view in dataset.values()):
            raise InputError("Rows of precomputed kernels cannot move. Correct them at the source.")
        rows, labels = corrected_labels(dataset, reviewed)
        if len(rows):
            changed = dataset.isel(sample=rows)
            samples = Samples.from_dataset(changed)
            columns = _sample_columns(changed, samples) | {"label": labels}
            # These rows are known by their stored ids, so they are no batch that comes twice.
            layout = {LAYOUT: state.layout | {"own_ids": True}}
            draft = Draft.after(target, State(state.attributes | layout, state.arrays))
            draft.remove(np.flatnonzero(state.removed_in() == 0)[rows])
            draft.add(session, samples, columns)
            draft.commit()
        return _outcome(target, {}, replaced=len(rows))


def _outcome(
    target: UPath, attributes: dict[Any, Any], added: int = 0, replaced: int = 0, removed: int = 0
) -> dict[str, Any]:
    return {
        "samples": int(np.sum(State.of(target).removed_in() == 0)),
        "added": added,
        "replaced": replaced,
        "removed": removed,
        "unused": list(attributes.get("unused", [])),
    }


def _require_apart(source: UPath, target: UPath) -> None:
    one, other = (f"{str(path.resolve()).rstrip('/')}/" for path in (source, target))
    inside_store = other.startswith(one) and root_metadata(source)
    if one.startswith(other) or inside_store:
        raise InputError(f"Writing {target} would harm the input {source}. Choose another path.")


def _holds_data(target: UPath) -> bool:
    """Only a dataset store may be changed or replaced. An unfinished one counts as nothing."""
    if is_vacant(target):
        return False
    root = root_metadata(target)
    if root.get("attributes", {}).get("lmkl_kind") != "dataset":
        raise InputError(f"{target} is not a dataset store. It is left as it is.")
    return LAYOUT not in root["attributes"] or bool(root.get("consolidated_metadata"))


@contextmanager
def _changing(target: UPath) -> Iterator[None]:
    if is_root(target):
        raise InputError(f"{target} is a whole disk or bucket. Name a store in it.")
    with reaching(target), claimed(target):
        finish_move(target)
        yield


def _create(session: Session, folder: UPath, dataset: xr.Dataset) -> None:
    samples = _checked(dataset)
    draft = start_store(folder, dataset, samples, has_own_ids(dataset))
    draft.add(session, samples, _sample_columns(dataset, samples))
    draft.commit()


def _grow(
    session: Session,
    target: UPath,
    data: Any,
    options: dict[str, Any],
    replace: bool,
) -> dict[str, Any]:
    state = State.of(target)
    widths = {view["name"]: view["features"] for view in state.layout["views"]}
    if not isinstance(data, xr.Dataset):
        data = read_like(data, state.attributes.get("read_options", {}), widths, **options)
    samples = _checked(data)
    columns = _sample_columns(data, samples)
    _require_same_layout(state, data, samples, columns)
    draft, replaced = Draft.after(target, state), 0
    if state.layout["own_ids"]:
        known = _current_ids(state).reindex(_as_text(samples.ids)).dropna()
        if len(known) and not replace:
            raise InputError(
                f"{target} already has {len(known)} of these ids, such as {known.index[0]!r}. "
                "Use --update to replace their samples."
            )
        draft.remove(known.to_numpy(np.int64))
        replaced = len(known)
    elif replace:
        raise InputError(f"{target} was made from data without ids, so it cannot be updated.")
    else:
        columns["sample"] = state.arrays["sample"].shape[0] + np.arange(len(samples))
    draft.add(session, samples, columns)
    draft.commit()
    return _outcome(target, data.attrs, added=len(samples) - replaced, replaced=replaced)


def _checked(dataset: xr.Dataset) -> Samples:
    samples = Samples.from_dataset(dataset)
    for name in samples.views:
        odd = "/" in name or "\\" in name or "::" in name or name.endswith(DRAFT)
        if odd or name.startswith("__") or name in _RESERVED:
            raise InputError(f"A store cannot hold a view named {name!r}. Rename it.")
    if (ids := _as_text(samples.ids)).has_duplicates:
        raise InputError(f"The id {ids[ids.duplicated()][0]!r} occurs more than once.")
    return samples


def _sample_columns(dataset: xr.Dataset, samples: Samples) -> dict[str, Array]:
    coordinates = coordinates_of(dataset, samples).items()
    return {name: values for name, (dims, values) in coordinates if dims[0] == "sample"}


def _as_text(ids: Array) -> pd.Index:
    return pd.Index([str(name) for name in ids], dtype=object)


def _current_ids(state: State) -> pd.Series:
    """Row numbers, indexed by id."""
    rows = np.flatnonzero(state.removed_in() == 0)
    return pd.Series(rows, _as_text(state.arrays["sample"].read()[rows]))


def _require_same_layout(
    state: State, dataset: xr.Dataset, samples: Samples, columns: dict[str, Array]
) -> None:
    def require(what: str, stored: Any, given: Any) -> None:
        if stored != given:
            raise InputError(f"{what} differ: the store has {stored}, and the new data {given}.")

    views = state.layout["views"]
    widths = {name: view.shape[1] for name, view in samples.views.items()}
    require("The views", {view["name"]: view["features"] for view in views}, widths)
    for view in views:
        name, titles = view["name"], f"{view['name']}_feature"
        if view["attributes"].get("kernel") == "precomputed":
            raise InputError(f"View {name!r} is a precomputed kernel, which cannot grow by rows.")
        require(
            f"The attributes of {name!r}", view["attributes"], as_json(samples.attributes[name])
        )
        if titles in state.arrays and titles in dataset.coords:
            for stored, given in zip(
                state.arrays[titles].read(), dataset[titles].data, strict=True
            ):
                require(f"The features of {name!r}", str(stored), str(given))
    have = {True: "ids", False: "no ids"}
    require("The ids", have[state.layout["own_ids"]], have[has_own_ids(dataset)])
    arrays = {name: state.arrays[name] for name in state.layout["coordinates"]}
    shapes = {name: array.shape[1:] for name, array in arrays.items() if array.dims[0] == "sample"}
    require("The values per sample", sorted(shapes), sorted(columns))
    for name, shape in shapes.items():
        require(f"The shapes of one {name}", shape, columns[name].shape[1:])
