"""What the rooms above work on: the Dataset's parts as plain arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from lmkl_dask.arrays import Array
from lmkl_dask.data.dataset import as_tables, has_own_ids, make_dataset, per_sample
from lmkl_dask.data.reading import PENDING, some
from lmkl_dask.data.sparse_view import SparseView
from lmkl_dask.errors import InputError

_SELF = "self_similarity"
_Result = TypeVar("_Result", xr.Dataset, xr.DataArray)


@dataclass(frozen=True)
class Samples:
    """Views are 2-D NumPy, CSR or Dask arrays. `attributes` holds each variable's attributes.

    `coordinates` are all of the Dataset's that have one value for each sample. Unless it `has_ids`,
    the `ids` only count the samples.
    """

    views: dict[str, Any]
    ids: Array
    labels: Array | None = None
    groups: Array | None = None
    attributes: dict[str, dict[str, Any]] = field(default_factory=dict)
    self_similarity: dict[str, Array] = field(default_factory=dict)
    coordinates: dict[str, Any] = field(default_factory=dict)
    has_ids: bool = False

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Array) -> "Samples":
        return replace(
            self,
            views={name: view[rows] for name, view in self.views.items()},
            ids=self.ids[rows],
            labels=None if self.labels is None else self.labels[rows],
            groups=None if self.groups is None else self.groups[rows],
            self_similarity={name: own[rows] for name, own in self.self_similarity.items()},
            coordinates={name: own[rows] for name, own in self.coordinates.items()},
        )

    def labelling(self, result: _Result) -> _Result:
        """A result along `sample`, with the ids, labels and other coordinates of the data."""
        own = result.variables if isinstance(result, xr.Dataset) else result.coords
        kept = {name: ("sample", one) for name, one in self.coordinates.items() if name not in own}
        return result.assign_coords(kept | {"sample": self.ids})

    @classmethod
    def from_arrays(cls, views: Mapping[str, Any]) -> "Samples":
        """From views that have no index and no names of features."""
        tables = as_tables(views)
        ids = np.arange(next(iter(tables.values())).shape[0])
        return cls(tables, ids, attributes={name: {} for name in tables})

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> "Samples":
        if "sample" not in dataset.dims:
            raise InputError(f"The Dataset has no dimension 'sample', only {list(dataset.dims)}.")
        if PENDING in dataset.attrs:
            columns = some(list(dataset.attrs[PENDING]))
            raise InputError(f"To make views of {columns}, read the data with lmkl_dask.read.")
        dataset = dataset.set_coords([key for key in ("label", "group") if key in dataset])
        for name, variable in dataset.data_vars.items():
            if "sample" not in variable.dims:
                raise InputError(f"View {name!r} has dimensions {variable.dims}, not 'sample'.")

        def column(key: str) -> Array | None:
            if key not in dataset.coords:
                return None
            values = dataset[key].transpose("sample", ...).to_numpy()
            return per_sample(values, key, dataset.sizes["sample"])

        views = {str(name): _samples_first(view).data for name, view in dataset.data_vars.items()}
        checked = make_dataset(views, ids=column("sample"))
        own = {name: column(f"{name}_{_SELF}") for name in views}
        return cls(
            views={name: _unwrapped(checked[name].data) for name in views},
            ids=checked["sample"].to_numpy(),
            has_ids=has_own_ids(dataset),
            labels=column("label"),
            groups=column("group"),
            attributes={str(name): dict(view.attrs) for name, view in dataset.data_vars.items()},
            self_similarity={name: values for name, values in own.items() if values is not None},
            coordinates={
                str(name): one.data
                for name, one in dataset.coords.items()
                if one.dims == ("sample",) and name != "sample"
            },
        )


def _samples_first(view: xr.DataArray) -> xr.DataArray:
    return view if view.dims[0] == "sample" else view.transpose("sample", ...)


def _unwrapped(values: Any) -> Any:
    return values.matrix if isinstance(values, SparseView) else values


def kernels_dataset(kernels: xr.DataArray | Array) -> xr.Dataset:
    """Precomputed kernels `(sample, training sample, view)` as a Dataset of one view per kernel."""
    if not isinstance(kernels, xr.DataArray):
        kernels = xr.DataArray(np.asarray(kernels), dims=("sample", "other", "view"))
    if kernels.ndim != 3 or not {"sample", "view"} <= set(kernels.dims):
        raise InputError(
            f"Precomputed kernels need the dimensions (sample, other, view), not {kernels.dims}."
        )
    kernels = kernels.transpose("sample", ..., "view")
    named = "view" in kernels.coords
    views = {
        str(name) if named else f"kernel{index}": kernels.isel(view=index, drop=True)
        for index, name in enumerate(kernels["view"].to_numpy())
    }
    if len(views) != kernels.sizes["view"]:
        raise InputError("Two precomputed kernels have the same name.")
    coords = kernels.coords
    dataset = make_dataset(
        views, coords.get("label"), ids=kernels.indexes.get("sample"), groups=coords.get("group")
    )
    for name, view in views.items():
        dataset[name].attrs["kernel"] = "precomputed"
        if _SELF in view.coords:
            dataset.coords[f"{name}_{_SELF}"] = ("sample", view[_SELF].to_numpy())
    return dataset
