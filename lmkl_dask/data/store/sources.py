"""Reads data that is to go into a store that exists: further samples, or whole views."""

import re
import warnings
from collections.abc import Collection, Mapping
from typing import Any

import pandas as pd
import xarray as xr
from scipy import sparse

from lmkl_dask.data.dataset import as_rows
from lmkl_dask.data.gaps import take_rows
from lmkl_dask.data.readers.assemble import assemble
from lmkl_dask.data.readers.options import KINDS, NONE, ROLES, parse_options
from lmkl_dask.data.readers.read import load_contents, read, read_like
from lmkl_dask.data.readers.selection import Sheet, is_position
from lmkl_dask.data.readers.stored import store_at
from lmkl_dask.data.readers.tables import LONE_VIEW
from lmkl_dask.data.readers.views import MismatchError
from lmkl_dask.data.reading import READING, RECORD, UNUSED, warn
from lmkl_dask.data.sparse_view import SparseView
from lmkl_dask.data.vocabulary import REST
from lmkl_dask.errors import DataWarning, InputError

_NUMBERED = re.compile(r"(.*?[^\W\d_].*?)[-_.: ]?\d+")


def read_views(
    data: Any, recorded: Mapping[str, Any], replaceable: Collection[str], options: Mapping[str, Any]
) -> xr.Dataset:
    """Read views of a store's samples. Its columns of ids, labels and groups are no features.

    `replaceable` are the store's views, if the data is to replace some.
    """
    dataset = _read_anew(data, recorded, options, ROLES)
    if LONE_VIEW in dataset and "views" not in options and not store_at(data):
        name = _name_of_lone_view(dataset, recorded)
        if name not in dataset.variables and (name in replaceable or LONE_VIEW not in replaceable):
            dataset = _renamed(dataset, name)
    beside = [f"the {role}s" for role in ("label", "group") if role in dataset.coords]
    unused = [f"{name}: only views are taken" for name in beside]
    return dataset.assign_attrs({UNUSED: [*dataset.attrs.get(UNUSED, []), *unused]})


def _name_of_lone_view(dataset: xr.Dataset, recorded: Mapping[str, Any]) -> str:
    """The name of the store's view that has such columns, or else their own prefix."""
    titles = dataset.attrs[RECORD]["found"]["columns"].get(LONE_VIEW, [])
    prefix = _prefix(titles)
    for name, known in recorded.get("found", {}).get("columns", {}).items():
        # Columns named 0, 1, 2 say nothing of their view.
        same = sorted(known) == sorted(titles) and not all(map(str.isdecimal, titles))
        if same or (prefix and prefix == _prefix(known)):
            return name
    return prefix or LONE_VIEW


def _prefix(titles: list[str]) -> str | None:
    """The prefix that all titles share, such as hog for hog_0, hog_1."""
    found = {match and match[1] for match in map(_NUMBERED.fullmatch, titles)}
    return found.pop() if len(found) == 1 else None


def _renamed(dataset: xr.Dataset, name: str) -> xr.Dataset:
    dataset = dataset.rename({LONE_VIEW: name, f"{LONE_VIEW}_feature": f"{name}_feature"})
    found = dataset.attrs[RECORD]["found"]
    for by_view in (found["columns"], found["fills"], dataset.attrs[READING]["views"]):
        if LONE_VIEW in by_view:
            by_view[name] = by_view.pop(LONE_VIEW)
    return dataset


def read_batch(
    data: Any, recorded: Mapping[str, Any], widths: Mapping[str, int], options: Mapping[str, Any]
) -> xr.Dataset:
    """Read further samples as the store's first were read. `widths` are those of its views.

    The data may lack some of these, and have others.
    """
    if store_at(data):
        return read(data, **options)
    named = {kind: [*recorded.get(kind, []), *(options.get(kind) or [])] for kind in KINDS}
    options = dict(options) | {kind: list(dict.fromkeys(own)) for kind, own in named.items()}
    # Where the first batch's views were listed, other columns were left out on purpose.
    takes_further = "views" in options or "views" not in recorded
    try:
        batch = read_like(data, recorded, widths, True, **options)
    except MismatchError:
        # It may lack a view and bring another, or lack one that is listed under views.
        if (whole := _with_every_view(data, recorded, options)) is None:
            raise
        batch = _read_present(data, recorded, widths, options, whole)
    else:
        _warn_if_renamed(batch, recorded)
        has_more = takes_further and batch.attrs[UNUSED]
        whole = _with_every_view(data, recorded, options) if has_more else None
    if whole is None or not takes_further:
        return batch
    return _with_further_views(batch, whole, recorded, widths)


def _read_present(
    data: Any,
    recorded: Mapping[str, Any],
    widths: Mapping[str, int],
    options: Mapping[str, Any],
    whole: xr.Dataset,
) -> xr.Dataset:
    """Read only the store's views that the data has. `whole` is the data as read on its own."""
    present = {name: width for name, width in widths.items() if name in whole}
    if not present:
        given = ", ".join(f"{name} ({view.shape[1]})" for name, view in whole.data_vars.items())
        known = ", ".join(f"{name} ({width})" for name, width in widths.items())
        raise InputError(
            f"The data has none of the store's views, {known}, but {given}. Name them (--views), "
            "or use --add-views for a new one."
        )
    listed = {name: own for name, own in recorded.get("views", {}).items() if name in present}
    return read_like(data, {**recorded, "views": listed or None}, present, **options)


def _warn_if_renamed(batch: xr.Dataset, recorded: Mapping[str, Any]) -> None:
    """The readers take a lone view for the one that is expected, whatever its name."""
    for name, origin in batch.attrs[READING]["views"].items():
        if origin.isidentifier() and origin not in (name, LONE_VIEW) and "views" not in recorded:
            warn(f"{origin!r} is taken as the view {name!r}. For a new view, use --add-views.")


def _read_anew(
    data: Any, recorded: Mapping[str, Any], options: Mapping[str, Any], kept: tuple[str, ...]
) -> xr.Dataset:
    """Read data as for a new store, with those of the `kept` options whose columns it has."""
    if store_at(data):
        return read(data, **options)
    contents = load_contents(data, parse_options(options))
    sheets = [Sheet(table) for table in contents.tables]

    def is_there(pattern: str) -> bool:
        parts = [pattern, pattern.partition(",")[0]]
        return any(one.find(part) or one.table.answers_to(part) for one in sheets for part in parts)

    given = dict(options)
    for option in kept:
        value = given.get(option) or recorded.get(option)
        if isinstance(value, list):
            given[option] = [pattern for pattern in value if is_there(pattern)]
        # The number of a column means nothing in a file of other columns.
        elif value not in (None, NONE) and not is_position(value) and is_there(value):
            given[option] = value
    if recorded.get("id") == NONE:
        given.setdefault("id", NONE)
    return assemble(contents, parse_options(given))


def _with_every_view(
    data: Any, recorded: Mapping[str, Any], options: Mapping[str, Any]
) -> xr.Dataset | None:
    """Read the data on its own. None if it makes sense only in the light of the store."""
    treatment = {key: recorded[key] for key in ("impute", "missing_value") if key in recorded}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # the reading that counts has given them
        try:
            return _read_anew(data, recorded, treatment | dict(options), (*ROLES, *KINDS, "ignore"))
        except InputError:
            return None


def _with_further_views(
    batch: xr.Dataset, whole: xr.Dataset, recorded: Mapping[str, Any], widths: Mapping[str, int]
) -> xr.Dataset:
    """Add the views of `whole` that the store lacks, if a file, variable or prefix names them."""
    taken = batch.attrs[READING]["views"].values()
    used = {title for own in batch.attrs[RECORD]["found"]["columns"].values() for title in own}
    found = whole.attrs[RECORD]["found"]
    # A lone column may be the labels under another name.
    least = 1 if "label" in batch.coords or recorded.get("label") in (None, NONE) else 2
    further = [
        str(name)
        for name, view in whole.data_vars.items()
        if name not in (*widths, REST, LONE_VIEW) and view.shape[1] >= least
        if whole.attrs[READING]["views"][name] not in taken
        if name in whole.attrs[RECORD].get("views", {})
        or used.isdisjoint(found["columns"].get(name, []))
    ]
    if not further:
        return batch
    rows = pd.Index(whole["sample"].to_numpy()).get_indexer(batch["sample"].to_numpy())
    batch = batch.copy(deep=False)
    for name in further:
        values = take_rows(as_rows(name, whole[name]), rows)
        values = SparseView(values) if sparse.issparse(values) else values
        batch[name] = (whole[name].dims, values, whole[name].attrs)
        if f"{name}_feature" in whole.coords:
            batch.coords[f"{name}_feature"] = whole[f"{name}_feature"].variable
    record = batch.attrs[RECORD] | {"found": batch.attrs[RECORD]["found"] | found}
    unused = whole.attrs[UNUSED]
    unused += [f"{name}: is no view of the store" for name in whole if name not in batch]
    return batch.assign_attrs({RECORD: record, READING: whole.attrs[READING], UNUSED: unused})
