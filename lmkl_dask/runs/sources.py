"""The one door for a path given to a command: files, a store, or photos."""

from typing import Any

import xarray as xr

from lmkl_dask.catalogue.reading import is_photo_folder, read_for_model, read_for_training
from lmkl_dask.data.readers.stored import is_store
from lmkl_dask.errors import InputError
from lmkl_dask.images import extract
from lmkl_dask.images.folder import find_photos, holds_images, require_classes
from lmkl_dask.images.records import view_attributes
from lmkl_dask.storage.paths import resolve_path


def training_data(
    path: str, options: dict[str, Any], work_folder: str | None, tags: bool | None = None
) -> xr.Dataset:
    """`options` is the job's [data] table without `path`. `tags` is what its task implies.

    The features of photos are kept in `work_folder`, and in memory if there is none.
    """
    given = _given(options)
    out = None if work_folder is None else resolve_path(work_folder) / "features.zarr"
    if is_photo_folder(path, given):
        require_classes(find_photos(path))
    elif tags is not None and not is_store(resolve_path(path)):
        given = {"tags": tags} | given
    return read_for_training(path, given, out)


def prediction_data(
    path: str, model: Any, recorded: dict[str, Any], overrides: dict[str, Any]
) -> xr.Dataset:
    """New data, read or extracted as the model's training data was."""
    attributes = view_attributes(model)
    if holds_images(path) and not ("photos" in recorded and find_photos(path).tables):
        for name in _given(overrides):
            raise InputError(f"The option {name} does not apply: the model knows its extractors.")
        return extract(path, like=model)
    recorded = {name: value for name, value in recorded.items() if name != "nested"}
    absent = getattr(model, "allow_absent_views", False)
    return read_for_model(path, recorded, model.layout_.widths, attributes, absent, **overrides)


def with_coordinates(dataset: xr.Dataset) -> xr.Dataset:
    """Labels and groups may be given as variables, which are otherwise views."""
    return dataset.set_coords([name for name in ("label", "group") if name in dataset])


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
