"""From a folder of photos to the Dataset."""

import os
import warnings
from collections.abc import Sequence
from typing import Any

import xarray as xr

from lmkl_dask.data.lazy import require_room
from lmkl_dask.data.store.opening import open_dataset
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.execution.session import Session, current_session
from lmkl_dask.images import store
from lmkl_dask.images.extractors.base import Extractor
from lmkl_dask.images.extractors.names import make_extractors
from lmkl_dask.images.features import PROBLEM, compute_features, views_of
from lmkl_dask.images.folder import Photos, find_photos
from lmkl_dask.images.records import record_of, recorded_extractors, view_attributes
from lmkl_dask.images.vocabularies import learn
from lmkl_dask.storage.leases import claimed
from lmkl_dask.storage.paths import Location, resolve_path

_NAMED = 5


def extract(
    folder: str | os.PathLike[str],
    out: Location | None = None,
    *,
    features: Any = None,
    like: Any = None,
    nested: str | None = None,
    overwrite: bool = False,
    verbose: bool | str = "auto",
) -> xr.Dataset:
    """The views of the photos below `folder`, whose subfolders are the labels.

    `features` names the extractors. `like`, a Dataset or a fitted model, lends its extractors and
    vocabularies instead, as new photos need. With `out` the views go to that Zarr store, and a
    later call takes only new or changed photos; without it they are held in memory.

    An unreadable photo has every view missing, and the reason in the coordinate `problem`.
    """
    if features is not None and like is not None:
        raise InputError("Give only one of features and like.")
    photos, session = find_photos(folder), current_session(verbose)
    asked = None if features is None else make_extractors(features)
    lent = None if like is None else _lent(like)
    session.require_access(photos.root)
    if out is None:
        samples = _samples(photos, nested, strict=like is None)
        extractors = lent or learn(session, asked or make_extractors("default"), photos)
        dataset = _in_memory(session, extractors, photos, samples)
    else:
        path = resolve_path(out)
        # The store's own lock is held only during each commit.
        with claimed(path.with_name(f"{path.name}.extracting")):
            earlier = store.earlier_features(path, photos, overwrite)
            if earlier is not None:
                nested = nested or earlier.attrs["nested"]
                _require_unmixed(earlier, asked, lent, nested)
                lent = _lent(earlier)
            samples = _samples(photos, nested, strict=like is None)
            extractors = lent or learn(session, asked or make_extractors("default"), photos)
            changes = store.update(session, path, extractors, photos, samples, earlier)
            dataset = open_dataset(path).assign_attrs(changes=changes)
    if like is not None:
        dataset = dataset[[name for name in view_attributes(like) if name in dataset.data_vars]]
    _warn_of_problems(dataset)
    return dataset.assign_attrs(unused=_unused(photos))


def _lent(source: Any) -> list[Extractor]:
    extractors = recorded_extractors(view_attributes(source))
    if not extractors:
        raise InputError(
            "These are images, but the training data was not extracted from images, so there "
            "are no extractors to apply. Give features of the kind used in training."
        )
    return extractors


def _samples(photos: Photos, nested: str | None, strict: bool) -> xr.Dataset:
    """Photos that are only to be predicted may lie anywhere below the folder."""
    if strict or nested:
        photos.require_clear_labels(nested)
    columns = photos.coordinates(nested) | {store.FILE_STATE: photos.file_states()}
    return xr.Dataset(
        coords={name: ("sample", values) for name, values in columns.items()},
        attrs={store.FOLDER: str(photos.root), "nested": nested, "read_options": {}},
    )


def _in_memory(
    session: Session, extractors: Sequence[Extractor], photos: Photos, samples: xr.Dataset
) -> xr.Dataset:
    size = 4 * len(photos.ids) * sum(view.features for view in views_of(extractors))
    remedy = "Write them to a store with lmkl features (--like, for a trained model)."
    require_room(2 * size, f"The table of features of {len(photos.ids):,} photos", remedy)
    return xr.concat(list(compute_features(session, extractors, photos.root, samples)), "sample")


def _require_unmixed(
    earlier: xr.Dataset,
    asked: list[Extractor] | None,
    lent: list[Extractor] | None,
    nested: str | None,
) -> None:
    def listed(extractors: list[Extractor]) -> str:
        texts = (
            ":".join([one.kind, *(f"{key}={value}" for key, value in one.settings.items())])
            for one in extractors
        )
        return ",".join(sorted(texts))

    stored, remedy = _lent(earlier), "Choose another store, or overwrite it (--overwrite)."
    given = asked or lent or stored
    if listed(given) != listed(stored):
        raise InputError(
            f"Extractors cannot be mixed: the store has {listed(stored)}, and this run asks for "
            f"{listed(given)}. {remedy}"
        )
    if lent and any(record_of(one) not in map(record_of, stored) for one in lent):
        raise InputError(f"Extractors cannot be mixed: the store has other vocabularies. {remedy}")
    if (nested == "groups") != ("group" in earlier.coords):
        raise InputError(f"The store was not made with nested set to {nested}. {remedy}")


def _warn_of_problems(dataset: xr.Dataset) -> None:
    found = problems(dataset)
    if found:
        named = "; ".join(f"{name} {why}" for name, why in list(found.items())[:_NAMED])
        more = f"; and {len(found) - _NAMED} more" if len(found) > _NAMED else ""
        message = f"Skipped {len(found)} of {dataset.sizes['sample']} images: {named}{more}."
        warnings.warn(message, DataWarning, stacklevel=3)


def problems(dataset: xr.Dataset) -> dict[str, str]:
    """Why each skipped photo was skipped, by id."""
    pairs = zip(dataset["sample"].to_numpy(), dataset[PROBLEM].to_numpy(), strict=True)
    return {str(name): str(why) for name, why in pairs if why}


def _unused(photos: Photos) -> list[str]:
    lines = [f"{name}: is not an image" for name in photos.other_files[:_NAMED]]
    more = len(photos.other_files) - _NAMED
    return [*lines, f"{more} more files that are not images"] if more > 0 else lines
