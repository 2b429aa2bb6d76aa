"""A Dataset taken apart into what a store keeps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lmkl_dask.data.dataset import has_own_ids
from lmkl_dask.data.names import names
from lmkl_dask.data.reading import (
    ABSENT_LABELS,
    OWN_IDS,
    PENDING,
    UNUSED,
    kind_of_cells,
    raw_name,
    some,
)
from lmkl_dask.data.samples import Samples
from lmkl_dask.data.store.columns import Column
from lmkl_dask.data.store.draft import as_json
from lmkl_dask.data.store.layout import NEXT, REMOVED_IN
from lmkl_dask.errors import InputError
from lmkl_dask.storage.files import DRAFT
from lmkl_dask.storage.formats import MANIFEST

_RESERVED = ("", ".", "..", MANIFEST, REMOVED_IN, NEXT)


@dataclass(frozen=True)
class Batch:
    """The views and the coordinates (`columns`) of the samples that go into a store.

    `cells` has the kind of each column of words or categories, whose cells are in `columns`.
    `attributes` are the Dataset's, and `view_attributes` those of each view.
    """

    views: dict[str, Any]
    view_attributes: dict[str, dict[str, Any]]
    cells: dict[str, str]
    columns: dict[str, Column]
    attributes: dict[str, Any]
    own_ids: bool

    @classmethod
    def of(cls, dataset: xr.Dataset) -> "Batch":
        if "sample" not in dataset.dims:
            raise InputError(f"The Dataset has no dimension 'sample', only {list(dataset.dims)}.")
        if absent := dataset.attrs.get(ABSENT_LABELS):
            raise InputError(
                f"The data has some of the store's label columns, but not {some(absent)}."
            )
        cells, dataset = _without_vocabularies(dataset)
        dataset = dataset.set_coords([key for key in ("label", "group") if key in dataset])
        ids = dataset["sample"].to_numpy()
        samples = Samples.from_dataset(dataset) if dataset.data_vars else Samples({}, ids)
        for name in samples.views:
            _require_storable(name)
        _require_distinct(ids)
        own = {key: value for key, value in dataset.attrs.items() if key not in (UNUSED, OWN_IDS)}
        return cls(
            views=samples.views,
            view_attributes=as_json(samples.attributes),
            cells=cells,
            columns=_columns(dataset),
            attributes=as_json(own),
            own_ids=has_own_ids(dataset),
        )

    def __len__(self) -> int:
        return len(self.columns["sample"])

    @property
    def ids(self) -> Any:
        return self.columns["sample"].values


def _without_vocabularies(dataset: xr.Dataset) -> tuple[dict[str, str], xr.Dataset]:
    """Views of words and categories give way to their cells, from which training makes its own."""
    dataset = dataset.copy()
    cells = dict(dataset.attrs.pop(PENDING, {}))
    for name, view in list(dataset.data_vars.items()):
        kind = kind_of_cells(view.attrs)
        if kind and raw_name(column := view.attrs["column"]["name"]) in dataset.coords:
            cells[column] = kind
            dataset = dataset.drop_vars([name, f"{name}_feature"], errors="ignore")
    return cells, dataset


def _columns(dataset: xr.Dataset) -> dict[str, Column]:
    columns = {"sample": Column.of(("sample",), dataset["sample"].to_numpy())}
    for key, coordinate in dataset.coords.items():
        if key not in ("sample", REMOVED_IN) and coordinate.ndim:
            coordinate = coordinate.transpose("sample", ..., missing_dims="ignore")
            dims = ("sample", "target")[: coordinate.ndim] if key == "label" else coordinate.dims
            columns[str(key)] = Column.of(dims, coordinate.to_numpy())
    return columns


def _require_storable(name: str) -> None:
    odd = "/" in name or "\\" in name or "::" in name or name.endswith(DRAFT)
    if odd or name.startswith("__") or name in _RESERVED:
        raise InputError(f"A store cannot hold a view named {name!r}. Rename it.")


def _require_distinct(ids: Any) -> None:
    index = pd.Index(names(ids), dtype=object)
    if index.hasnans:
        raise InputError(f"Row {np.argmax(index.isna())} has no id.")
    if index.has_duplicates:
        raise InputError(f"The id {index[index.duplicated()][0]!r} occurs more than once.")
