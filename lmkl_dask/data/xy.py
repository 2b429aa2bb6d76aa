"""A Dataset as the X and y that scikit-learn's tools can split."""

from typing import Any

import numpy as np
import xarray as xr

from lmkl_dask.arrays import Array
from lmkl_dask.data.labels import without_unlabelled
from lmkl_dask.errors import InputError


def as_xy(data: xr.Dataset) -> tuple["DatasetRows", Array]:
    """X and y for scikit-learn's model selection, as in `cross_val_score(model, *as_xy(data))`.

    X is split by samples, and keeps its views, their kernels and its groups. Samples without a
    label are left out. For precomputed kernels, set the estimator's `kernels` to "precomputed".
    """
    if not isinstance(data, xr.Dataset) or "label" not in data.variables:
        raise InputError("as_xy takes a Dataset with labels, as read and make_dataset give it.")
    data = without_unlabelled(data)
    return DatasetRows(data), data["label"].transpose("sample", ...).to_numpy()


class DatasetRows:
    """Indexes a Dataset by sample, where the Dataset itself is indexed by view."""

    def __init__(self, dataset: xr.Dataset) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return self.dataset.sizes["sample"]

    @property
    def shape(self) -> tuple[int, int]:
        """The samples, and the columns of the widest view. A precomputed kernel is square."""
        return len(self), max(view.size // len(self) for view in self.dataset.values())

    def __getitem__(self, key: Any) -> "DatasetRows":
        rows, columns = key if isinstance(key, tuple) else (key, ...)
        cuts = {"sample": rows if isinstance(rows, slice) else np.ravel(rows)}
        for name, view in self.dataset.items():
            if columns is not ... and not isinstance(columns, slice):
                cuts |= {str(dim): np.ravel(columns) for dim in view.dims if dim != "sample"}
            elif view.attrs.get("kernel") == "precomputed":
                raise InputError(
                    f"View {name!r} is a precomputed kernel, which must be split along both axes. "
                    'Set the estimator\'s kernels to "precomputed", or use compare.'
                )
        return DatasetRows(self.dataset.isel(cuts))
