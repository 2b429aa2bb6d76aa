"""The two ways in: for training, and for a model that is already trained."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from lmkl_dask.data.readers.assemble import assemble
from lmkl_dask.data.readers.delimited import read_names
from lmkl_dask.data.readers.expected import Expected
from lmkl_dask.data.readers.files import load, load_file
from lmkl_dask.data.readers.frames import load_objects
from lmkl_dask.data.readers.options import NONE, ReadOptions, UnsettledError, parse_options
from lmkl_dask.data.readers.selection import is_position
from lmkl_dask.data.readers.stored import read_store, store_at
from lmkl_dask.data.readers.tables import Contents
from lmkl_dask.data.readers.views import MismatchError
from lmkl_dask.errors import InputError
from lmkl_dask.storage.paths import Location, existing, is_location

_IF_IN_DOUBT = ("header", "decimal", "encoding", "samples_in", "delimiter", "shards")
_OF_ONE_FILE = (*_IF_IN_DOUBT, "skip_rows", "part")


def read(path: Any, **options: Any) -> xr.Dataset:
    """Read data for training. Columns of photos, text or categories are left pending."""
    settings = parse_options(options)
    if store := store_at(path):
        return read_store(store, settings)
    return assemble(load_contents(path, settings), settings)


def read_like(
    path: Any,
    recorded_options: Mapping[str, Any],
    views: Mapping[str, int],
    allow_absent: bool = False,
    /,
    **overrides: Any,
) -> xr.Dataset:
    """Read new data for a model that has `views`, a map from name to feature count.

    `recorded_options` is the attribute `read_options` of the training Dataset, which is JSON.
    The plain options serve too, but they lack the column names and the means for `impute`.
    Labels may be absent, and named columns may come in any order. How the training file was
    written counts only where this one leaves a doubt.
    """
    recorded = dict(recorded_options)
    found = dict(recorded.pop("found", {}))
    made = found.pop("made", [])
    views = {name: width for name, width in views.items() if name not in made}
    expected = Expected(
        views, **found, allow_absent=allow_absent, inherits_id=not overrides.get("id")
    )
    options = {name: value for name, value in recorded.items() if name not in _OF_ONE_FILE}
    options |= {name: value for name, value in overrides.items() if value not in (None, [])}
    if store := store_at(path):
        return read_store(store, parse_options(options), expected)
    while True:
        settings = parse_options(options)
        try:
            return _fit_to(load_contents(path, settings), settings, expected)
        except (UnsettledError, MismatchError) as doubt:
            option = getattr(doubt, "option", "samples_in")
            if option not in _IF_IN_DOUBT or option in options or recorded.get(option) is None:
                raise
            options[option] = recorded[option]


def read_ids(path: Location, **options: Any) -> list[str]:
    """A text file with one id a line."""
    settings, source = parse_options(options), existing(path)
    if foreign := sorted(options.keys() - {"encoding", "header"}):
        raise InputError(f"The option {foreign[0]} does not apply to a list of ids.")
    tables = load_file(source, settings, read_names).tables
    return [name for table in tables for name in table.values(0)]


def load_contents(path: Any, options: ReadOptions) -> Contents:
    return load(existing(path), options) if is_location(path) else load_objects(path, options)


def _fit_to(contents: Contents, options: ReadOptions, expected: Expected) -> xr.Dataset:
    """Try the file with and without a label column, and insist that just one reading fits."""
    has_margins = any(getattr(t, "margins", (0, 0)) != (0, 0) for t in contents.tables)
    trims = [True, False] if has_margins else [True]
    ways = [(options, False)]
    if is_position(options.label):
        ways.append((options, True))
    fitting, errors = [], []
    for settings, label_absent in ways:
        for trim in trims:
            try:
                fitting.append(
                    assemble(contents, settings, expected, label_absent=label_absent, trim=trim)
                )
            except InputError as error:
                errors.append(error)
    if not fitting:
        return _features_alone(contents, options, expected, errors[0])
    if not all(_same_features(fitting[0], other) for other in fitting[1:]):
        raise InputError(
            f"The file fits the model both with and without labels in column {options.label}. "
            "Give it the same columns as the training file, with ? for an unknown label."
        )
    return fitting[0]


def _features_alone(
    contents: Contents, options: ReadOptions, expected: Expected, error: InputError
) -> xr.Dataset:
    """Tables with exactly one column per feature have no room for anything else."""
    if options.views or sum(t.shape[1] for t in contents.tables) != sum(expected.views.values()):
        raise error
    bare = replace(options, label=NONE, id=NONE, group=NONE, ignore=None)
    try:
        return assemble(contents, bare, expected)
    except InputError:
        raise error from None


def _same_features(one: xr.Dataset, other: xr.Dataset) -> bool:
    return all(
        np.array_equal(view[:64].to_numpy(), other[name][:64].to_numpy(), equal_nan=True)
        for name, view in one.data_vars.items()
    )
