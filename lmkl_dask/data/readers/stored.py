"""Reads a Dataset in Zarr, with the options that make sense for one."""

from dataclasses import asdict
from typing import Any

import xarray as xr
from upath import UPath

from lmkl_dask.data.gaps import treat_gaps
from lmkl_dask.data.readers.expected import Expected
from lmkl_dask.data.readers.options import NONE, ReadOptions
from lmkl_dask.data.readers.tables import matches
from lmkl_dask.data.reading import PENDING, READING, RECORD, UNUSED, raw_name
from lmkl_dask.data.sparse_view import SparseView
from lmkl_dask.data.store.opening import open_dataset
from lmkl_dask.errors import InputError, unknown_name
from lmkl_dask.storage.paths import existing, is_location

_COORDINATES = {"label": "label", "id": "sample", "group": "group"}
_APPLICABLE = {*_COORDINATES, "ignore", "missing_value", "impute"}


def is_store(path: UPath) -> bool:
    return path.is_dir() and any((path / name).exists() for name in ("zarr.json", ".zgroup"))


def store_at(data: Any) -> UPath | None:
    """The path of `data`, if that is the location of a store."""
    return path if is_location(data) and is_store(path := existing(data)) else None


def read_store(path: UPath, options: ReadOptions, expected: Expected | None = None) -> xr.Dataset:
    given = {name: value for name, value in asdict(options).items() if value not in (None, [])}
    if not expected and (foreign := sorted(given.keys() - _APPLICABLE)):
        raise InputError(f"The option {foreign[0]} does not apply to a Zarr store.")
    dataset = _with_roles(open_dataset(path), options, strict=not expected)
    names = [str(name) for name in dataset.data_vars]
    cells = dataset.attrs.pop(PENDING, {})
    left = [
        name
        for name in names
        if expected and name not in expected.views and "column" not in dataset[name].attrs
    ]
    for pattern in [] if expected else options.ignore or []:
        if not (found := [name for name in (*names, *cells) if matches(name, pattern)]):
            raise unknown_name("view", pattern, [*names, *cells])
        left += found
    dataset = dataset.drop_vars({raw_name(name) if name in cells else name for name in left})
    if cells := {column: kind for column, kind in cells.items() if column not in left}:
        dataset.attrs[PENDING] = cells
    dataset.attrs[UNUSED] = [f"{name}: ignored" for name in left]
    roles = {role: given[role] for role in _COORDINATES if role in given}
    dataset.attrs[RECORD] = dataset.attrs.get(RECORD, {}) | roles
    chosen = {role: f"the variable {name}" for role, name in roles.items()}
    dataset.attrs[READING] = dataset.attrs.get(READING, {}) | chosen
    if options.impute or options.missing_value is not None:
        _treat(dataset, options, expected)
    return dataset


def _with_roles(dataset: xr.Dataset, options: ReadOptions, strict: bool) -> xr.Dataset:
    for role, key in _COORDINATES.items():
        name = getattr(options, role) or ("y" if key == "label" and key not in dataset else key)
        if name == NONE:
            dataset = dataset.drop_vars(key, errors="ignore")
        elif name in dataset.variables and (
            name != "y" or dataset[name].ndim == 1 or options.label
        ):
            values = dataset[name].transpose("sample", ...).to_numpy()
            dims = ("sample", "target")[: values.ndim]
            dataset = dataset.drop_vars(name).assign_coords({key: (dims, values)})
        elif strict and getattr(options, role):
            raise unknown_name(f"{role} variable", name, map(str, dataset.variables))
    return dataset


def _treat(dataset: xr.Dataset, options: ReadOptions, expected: Expected | None) -> None:
    variables = {str(name): view.transpose("sample", ...) for name, view in dataset.items()}
    views = {name: getattr(view.data, "matrix", view.data) for name, view in variables.items()}
    fills = treat_gaps(
        views, options.missing_value, options.impute, getattr(expected, "fills", None)
    )
    for name, values in views.items():
        wrapped = SparseView(values) if hasattr(values, "nnz") else values
        dataset[name] = (variables[name].dims, wrapped, variables[name].attrs)
    record = dict(dataset.attrs[RECORD])
    if options.missing_value is not None:
        record["missing_value"] = options.missing_value
    if fills:
        record |= {"impute": True, "found": record.get("found", {}) | {"fills": fills}}
    dataset.attrs[RECORD] = record
