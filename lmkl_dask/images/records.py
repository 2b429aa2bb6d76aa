"""An extractor, with all that it learned, as a JSON attribute of each view that it makes."""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from lmkl_dask.arrays import Array
from lmkl_dask.data.versions import OLDEST, VERSION, is_other_version
from lmkl_dask.errors import InputError
from lmkl_dask.images.extractors.base import DEPTHS_KEY, Extractor
from lmkl_dask.images.extractors.names import make_extractor

EXTRACTOR, COLUMN = "extractor", "column"
"""Attributes of a view. The second says which column of a table it was made from, and how."""

_VERSION = 1
"""Raise it when an extractor's values change, so that old and new rows never mix."""

ViewAttributes = Mapping[str, Mapping[str, Any]]


def record_of(extractor: Extractor) -> dict[str, Any]:
    return {
        "version": _VERSION,
        "settings": {"kind": extractor.kind} | extractor.settings,
        "learned": {name: _as_text(values) for name, values in extractor.learned.items()},
    }


def view_attributes(source: Any) -> ViewAttributes:
    """Of a Dataset, or of the data that a model was trained on."""
    if isinstance(source, xr.Dataset):
        return {str(name): view.attrs for name, view in source.data_vars.items()}
    if not hasattr(source, "view_attributes_"):
        raise InputError(f"Expected a Dataset or a fitted model, not {type(source).__name__}.")
    return source.view_attributes_


def recorded_extractors(attributes: ViewAttributes) -> list[Extractor]:
    """The extractors that made these views, each once."""
    records: list[Any] = []
    for view in attributes.values():
        if EXTRACTOR in view and view[EXTRACTOR] not in records:
            records.append(view[EXTRACTOR])
    return [_restored(record) for record in records]


def replaced_views(trained: ViewAttributes, given: ViewAttributes) -> list[str]:
    """The views whose features are known to be made in another way than in training."""
    return [name for name in trained if name in given and _differs(trained[name], given[name])]


def _differs(trained: Mapping[str, Any], given: Mapping[str, Any]) -> bool:
    ours = trained.get(EXTRACTOR)
    theirs = given.get(EXTRACTOR)
    if ours and theirs:
        return theirs != ours and _comparable(theirs) != _comparable(ours)
    return is_other_version(trained, given)


def require_same_extractors(trained: ViewAttributes, given: ViewAttributes) -> None:
    """Refuse views made in another way than in training, whose width may still be right."""
    for name in replaced_views(trained, given):
        if EXTRACTOR in trained[name] and EXTRACTOR in given[name]:
            raise InputError(
                f"View {name!r} was extracted with other settings or another vocabulary than in "
                "training. Train again on these features, give the photos themselves, or extract "
                "them with like (--like) set to the training features."
            )
        raise InputError(
            f"View {name!r} has been replaced: the model learned from version "
            f"{trained[name].get(VERSION, OLDEST)}, and the data has {given[name][VERSION]}. Train "
            "again on this store (lmkl retrain, or lmkl train --overwrite), choose a model that "
            "learned from it (lmkl versions --use), or give features made as in training."
        )


def _comparable(record: Mapping[str, Any]) -> dict[str, Any]:
    """With a network's folder absolute, and without what earlier releases did not record."""
    extractor = _restored(record)
    later = (DEPTHS_KEY, "revision")
    learned = {key: values for key, values in extractor.learned.items() if key not in later}
    return record_of(replace(extractor, learned=learned))


def _restored(record: Mapping[str, Any]) -> Extractor:
    if record["version"] != _VERSION:
        raise InputError(
            f"The features come from extractors of version {record['version']}, and this "
            f"lmkl-dask has version {_VERSION}. Use the release that made them, or extract anew."
        )
    learned = {name: _from_text(**stored) for name, stored in record["learned"].items()}
    return replace(make_extractor(record["settings"]), learned=learned)


def _as_text(values: Array) -> dict[str, Any]:
    return {
        "shape": list(values.shape),
        "float32": b64encode(values.astype("<f4").tobytes()).decode(),
    }


def _from_text(shape: list[int], float32: str) -> Array:
    return np.frombuffer(b64decode(float32), "<f4").reshape(shape)
