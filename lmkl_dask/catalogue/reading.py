"""The public ways to read data, which make views of every kind of column."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from lmkl_dask.catalogue.columns import featurized, with_cells
from lmkl_dask.data import readers
from lmkl_dask.data.readers.options import KINDS
from lmkl_dask.data.reading import RECORD
from lmkl_dask.errors import InputError, unknown_name
from lmkl_dask.images import extract
from lmkl_dask.images.extractors.names import make_extractors
from lmkl_dask.images.folder import holds_images
from lmkl_dask.images.records import COLUMN, ViewAttributes, view_attributes
from lmkl_dask.storage.paths import Location, is_location

IMAGE_OPTIONS = ("features", "nested")


def read(path: Any, **options: Any) -> xr.Dataset:
    """Read a file, a folder of views, shards or photos, or a Zarr store into a Dataset.

    `path` may be a URL. It may also be a pandas or Dask frame, a NumPy or SciPy sparse array, or a
    dict of these or of paths. The keywords are the options in docs/reference/reading.md; `photos`,
    `text` and `categorical` name columns that become views. Large data stays on disk, as Dask
    arrays. The attribute `reading` says what was taken from where, and `unused` what was left out.
    """
    return read_for_training(path, options)


def read_for_training(
    path: Any, options: Mapping[str, Any], store: Location | None = None
) -> xr.Dataset:
    """`store` keeps the features of photos, so that a later call extracts only new ones."""
    if is_photo_folder(path, options):
        return read_photos(path, options, store)
    return featurized(readers.read(path, **checked_options(options)), path, store=store)


def is_photo_folder(path: Any, options: Mapping[str, Any]) -> bool:
    """A folder with a table of photos is one only if no option names a column."""
    if not is_location(path) or any(options.get(kind) for kind in KINDS):
        return False
    return "nested" in options or holds_images(str(path))


def read_photos(
    path: Location, options: Mapping[str, Any], store: Location | None = None
) -> xr.Dataset:
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() - IMAGE_OPTIONS:
        hint = "To read a table of photos, name its column of paths under photos."
        raise InputError(f"{unknown_name('data option for images', name, IMAGE_OPTIONS)} {hint}")
    return extract(path, store, **given)


def read_cells(path: Any, options: Mapping[str, Any]) -> xr.Dataset:
    """As `read`, but photos, text and categories stay cells, and nothing is extracted."""
    return with_cells(readers.read(path, **checked_options(options)), path, training=False)


def checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """With `categorical`, however empty, the readers also set columns of that type aside."""
    for option, kind in (("features", "photos"), ("text_model", "text")):
        if options.get(option) is not None and not options.get(kind):
            raise InputError(f"The option {option} needs a column: name it under {kind}.")
    if options.get("features") is not None:
        make_extractors(options["features"])
    return dict(options) | {"categorical": options.get("categorical") or []}


def options_for(dataset: xr.Dataset, columns: Mapping[str, list[str]]) -> dict[str, Any]:
    """The options that the Dataset was read with, for the views and `columns` that it has now."""
    options = dict(dataset.attrs[RECORD])
    attributes = view_attributes(dataset)
    made = {name: own[COLUMN] for name, own in attributes.items() if COLUMN in own}
    for kind in KINDS:
        of_kind = (one["name"] for one in made.values() if one["kind"] == kind)
        options[kind] = list(dict.fromkeys(of_kind))
    options["views"] = {n: own for n, own in options.get("views", {}).items() if n in attributes}
    if found := options.get("found"):
        fills = found.get("fills", {})
        fills = {
            n: one for n, one in fills.items() if len(one) == dataset.sizes.get(f"{n}_feature")
        }
        named = {name: own for name, own in columns.items() if name not in made}
        options["found"] = found | {"columns": named, "fills": fills}
    return {name: value for name, value in options.items() if value not in ([], {})}


def read_for_model(
    path: Any,
    recorded: Mapping[str, Any],
    widths: Mapping[str, int],
    attributes: ViewAttributes,
    allow_absent: bool = False,
    **overrides: Any,
) -> xr.Dataset:
    """Read new data for a model whose views have these `widths` and `attributes`."""
    for option in (*KINDS, "features", "text_model"):
        if (given := overrides.pop(option, None)) not in (None, recorded.get(option)):
            raise InputError(
                f"The option {option} cannot be {given!r}: the model has {recorded.get(option)!r}."
            )
    plain = {name: width for name, width in widths.items() if COLUMN not in attributes[name]}
    dataset = readers.read_like(path, recorded, plain, allow_absent, **overrides)
    # A store may have got further columns of photos or text since.
    made = [name for name, own in view_attributes(dataset).items() if COLUMN in own]
    dataset = dataset.drop_vars([name for name in made if name not in attributes])
    return featurized(dataset, path, attributes)
