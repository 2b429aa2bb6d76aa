"""From a folder or a list of photos to the Dataset."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from PIL.Image import Image

from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.data.gaps import take_rows
from lmkl_dask.data.indexes import counts_rows, index_of
from lmkl_dask.data.lazy import require_room
from lmkl_dask.data.reading import OWN_IDS, some, warn
from lmkl_dask.data.store.opening import open_dataset
from lmkl_dask.errors import InputError
from lmkl_dask.execution.session import Session, current_session
from lmkl_dask.images import store
from lmkl_dask.images.extractors.base import Extractor
from lmkl_dask.images.extractors.names import make_extractors
from lmkl_dask.images.features import PROBLEM, compute_features, no_features, views_of
from lmkl_dask.images.folder import Photos, find_photos, list_photos
from lmkl_dask.images.following import Extraction, default_extractors, workshop
from lmkl_dask.images.records import COLUMN, recorded_extractors, view_attributes
from lmkl_dask.images.vocabularies import learn
from lmkl_dask.storage.leases import claimed
from lmkl_dask.storage.paths import Location, is_location, reaching, resolve_path

_NAMED = 5


def extract(
    folder: Any,
    out: Location | None = None,
    *,
    features: Any = None,
    like: Any = None,
    nested: str | None = None,
    overwrite: bool = False,
    verbose: bool | str = "auto",
) -> xr.Dataset:
    """Compute the views of the photos below `folder`, whose subfolders are the labels.

    `folder` may also be a list or Series of paths and PIL images. That gives one sample for each,
    in order and without labels; None is a sample whose views are missing.

    `features` names the extractors. `like`, a Dataset or a fitted model, lends its extractors and
    vocabularies instead, as new photos need. Without `out` the views are held in memory.

    With `out` they go to that Zarr store. A later call takes only new or changed photos, and adds
    the extractors that the store lacks. `overwrite` extracts everything anew. Either way, labels
    that were set in the store stay, and photos that were removed from it are left out. The result
    has the views of `features`, or else all of the store's.

    An unreadable photo has every view missing, and the reason in the coordinate `problem`.
    """
    if features is not None and like is not None:
        raise InputError("Give only one of features and like.")
    items: Any = [folder] if isinstance(folder, Image) else folder
    photos, listed = (find_photos(items), None) if is_location(items) else list_photos(items)
    if photos.in_memory and out is not None:
        raise InputError("A store of features follows files. For PIL images, leave out out.")
    if not photos.ids and (like is None or out is not None):
        raise InputError("The list holds no photo.")
    session = current_session(verbose)
    asked = None if features is None else make_extractors(features)
    lent = None if like is None else _lent(like)
    folders = (Path(name).parent for name in photos.ids if os.path.isfile(name))  # noqa: PTH113
    if shared := photos.root or next(folders, None):
        session.require_access(shared)
    if out is None:
        samples = _samples(photos, nested, strict=like is None)
        extractors = lent or learn(session, asked or default_extractors(session), photos)
        dataset = _in_memory(session, extractors, photos, samples)
    else:
        path = resolve_path(out)
        with reaching(path), claimed(workshop(path)):
            earlier = store.contents(path)
            samples = _samples(photos, _nested(nested, earlier, photos), strict=like is None)
            work = Extraction(session, path, photos, samples, asked or lent or [], like is not None)
            dataset = _into_store(work, earlier, overwrite)
        if asked:
            stored = {one.name: one for one in _lent(dataset)}
            dataset = dataset[[view.name for one in asked for view in stored[one.name].views()]]
    if like is not None:
        # A view from a table's column has that column's name before the extractor's.
        attributes = view_attributes(like)
        names = {name: own.get(COLUMN, {}).get("view", name) for name, own in attributes.items()}
        names = {own: name for name, own in reversed(names.items()) if own in dataset.data_vars}
        dataset = dataset[list(reversed(names))].rename_vars(names)
    _warn_of_problems(dataset)
    if listed is not None:
        return _as_listed(dataset, listed, index_of(items))
    roles = {"label": "the top folders", "id": "the paths", "group": "the folders below those"}
    reading = roles | {"views": dict.fromkeys(map(str, dataset), f"the photos in {photos.root}")}
    unused = [*dataset.attrs.get("unused", []), *_unused(photos)]
    return dataset.assign_attrs(unused=unused, reading=reading)


def _as_listed(found: xr.Dataset, ids: list[str | None], index: pd.Index | None) -> xr.Dataset:
    """One sample for each item of the list, under the ids of its index if it has any."""
    rows = pd.Index(found["sample"].to_numpy(), dtype=object).get_indexer(ids)
    views = {str(name): take_rows(view.data, rows) for name, view in found.data_vars.items()}
    own = index is not None and index.nlevels == 1 and index.is_unique
    dataset = make_dataset(views, ids=np.asarray(index) if own else None)
    if index is not None and counts_rows(index):
        dataset.attrs.pop(OWN_IDS, None)
    for name in views:
        dataset[name].attrs = found[name].attrs
    dataset.coords[PROBLEM] = ("sample", np.append(found[PROBLEM].values.astype(object), "")[rows])
    if "changes" in found.attrs:
        dataset.attrs["changes"] = found.attrs["changes"]
    return dataset


def _lent(source: Any) -> list[Extractor]:
    extractors = recorded_extractors(view_attributes(source))
    if not extractors:
        raise InputError(
            "These are images, but the training data was not extracted from images, so there "
            "are no extractors to apply. Give features of the kind used in training."
        )
    return extractors


def _samples(photos: Photos, nested: str | None, strict: bool) -> xr.Dataset:
    """The photos' coordinates. Unless `strict`, as in prediction, they may lie in any folder."""
    if strict or nested:
        photos.require_clear_labels(nested)
    columns = photos.coordinates(nested) | {store.FILE_STATE: photos.file_states()}
    return xr.Dataset(
        coords={name: ("sample", values) for name, values in columns.items()},
        attrs={store.FOLDER: store.origin(photos), store.NESTED: nested, "read_options": {}},
    )


def _in_memory(
    session: Session, extractors: Sequence[Extractor], photos: Photos, samples: xr.Dataset
) -> xr.Dataset:
    size = 4 * len(photos.ids) * sum(view.features for view in views_of(extractors))
    remedy = "Write them to a store with lmkl features (--like, for a trained model)."
    require_room(2 * size, f"The table of features of {len(photos.ids):,} photos", remedy)
    waves = list(compute_features(session, extractors, photos, samples))
    return xr.concat(waves, "sample") if waves else no_features(extractors)


def _nested(asked: str | None, earlier: store.Contents | None, photos: Photos) -> str | None:
    """The option nested as it was asked for, or as the store remembers it for its own folder."""
    if asked or earlier is None:
        return asked
    folder = earlier.attributes[store.FOLDER]
    is_other = folder != store.origin(photos) and (photos.root is None or Path(folder).exists())
    return None if is_other else earlier.attributes[store.NESTED]


def _into_store(work: Extraction, earlier: store.Contents | None, overwrite: bool) -> xr.Dataset:
    """Extract, and return the store with the attributes `changes` and `unused`."""
    same_photos = earlier is not None and earlier.follows(work.photos, work.samples)
    before = earlier.states.keys() if earlier and same_photos else set()
    ids = pd.Index(work.samples["sample"].to_numpy(), dtype=object)
    left_out = ids.isin(earlier.left_out if earlier and same_photos else [])
    if left_out.all():
        raise InputError(f"Every one of these photos has been removed from {work.path}.")
    work = replace(work, samples=work.samples.isel(sample=~left_out))
    if earlier is None:
        written = work.begin()
    elif overwrite:
        written = work.redo(same_photos)
    else:
        _require_same_source(work, earlier, same_photos)
        written = work.carry_on(earlier)
    changes = {
        "added": len(written - before),
        "changed": len(written & before),
        "removed": len(before - set(ids)),
        "unchanged": work.samples.sizes["sample"] - len(written),
    }
    unused = [f"{some(ids[left_out])}: removed from the store earlier"] if left_out.any() else []
    return open_dataset(work.path).assign_attrs(changes=changes, unused=unused)


def _require_same_source(work: Extraction, earlier: store.Contents, same_photos: bool) -> None:
    if not same_photos:
        raise InputError(
            f"{work.path} holds the features of {earlier.attributes[store.FOLDER]}, not of "
            f"{store.origin(work.photos)}. Choose another store, or overwrite it (--overwrite), "
            "which loses its labels."
        )
    nested = work.samples.attrs[store.NESTED]
    if (nested == "groups") != (earlier.attributes[store.NESTED] == "groups"):
        raise InputError(
            f"The store was not made with nested set to {nested}. Choose another store, or "
            "extract everything anew (--overwrite)."
        )


def _warn_of_problems(dataset: xr.Dataset) -> None:
    found = problems(dataset)
    if found:
        named = "; ".join(f"{name} {why}" for name, why in list(found.items())[:_NAMED])
        more = f"; and {len(found) - _NAMED} more" if len(found) > _NAMED else ""
        warn(f"Skipped {len(found)} of {dataset.sizes['sample']} images: {named}{more}.")


def problems(dataset: xr.Dataset) -> dict[str, str]:
    """Why each skipped photo was skipped, by id."""
    pairs = zip(dataset["sample"].to_numpy(), dataset[PROBLEM].to_numpy(), strict=True)
    return {str(name): str(why) for name, why in pairs if why}


def _unused(photos: Photos) -> list[str]:
    lines = [f"{name}: is not an image" for name in photos.other_files[:_NAMED]]
    more = len(photos.other_files) - _NAMED
    return [*lines, f"{more} more files that are not images"] if more > 0 else lines
