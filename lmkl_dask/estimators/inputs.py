"""The door: every form of input becomes `Samples`, and new data must match the training data."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse
from sklearn.utils.validation import validate_data

from lmkl_dask.data.dataset import as_rows, make_dataset
from lmkl_dask.data.samples import Samples, kernels_dataset
from lmkl_dask.errors import InputError, unknown_name
from lmkl_dask.kernels import Kernel, Precomputed
from lmkl_dask.storage.schema import Stored

ONLY_VIEW = "features"


def to_dataset(estimator: Any, X: Any, reset: bool) -> xr.Dataset:
    """From a Dataset, a dict of views, precomputed kernels, or a 2-D X with column groups."""
    if isinstance(X, xr.Dataset):
        return X
    if isinstance(X, Mapping) and not sparse.issparse(X):  # the DOK format is a dict
        named = {f"{name}_feature": _column_names(view) for name, view in X.items()}
        dataset = make_dataset(_aligned(X))
        return dataset.assign_coords({k: v for k, v in named.items() if v is not None})
    if isinstance(X, list | tuple) and len(X) and np.ndim(X[0]) == 2:
        raise InputError('A list of views is ambiguous. Name them: {"hog": a, "lbp": b}.')
    if getattr(X, "ndim", 2) == 3 and (isinstance(X, xr.DataArray) or is_pairwise(estimator)):
        return kernels_dataset(X)
    if isinstance(X, da.Array) or hasattr(X, "to_dask_array"):
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        table = as_rows("X", X)
    else:
        checks = {"accept_sparse": "csr", "dtype": "numeric", "ensure_all_finite": False}
        table = validate_data(estimator, X, reset=reset, **checks)
    groups = estimator.views
    if groups is None:
        trained = [] if reset else list(estimator.layout_.widths)
        return make_dataset({trained[0] if len(trained) == 1 else ONLY_VIEW: table})
    if not isinstance(groups, Mapping):
        groups = {f"view{number}": columns for number, columns in enumerate(groups)}
    names = list(getattr(estimator, "feature_names_in_", []))
    return make_dataset(
        {view: table[:, _columns(view, at, table.shape[1], names)] for view, at in groups.items()}
    )


def _aligned(views: Mapping[str, Any]) -> Mapping[str, Any]:
    """Frames follow the index of the first view. An id that one lacks is a missing view."""
    frames = {name: view for name, view in views.items() if isinstance(view, pd.DataFrame)}
    indexes = [frame.index for frame in frames.values()]
    if all(index.equals(indexes[0]) for index in indexes[1:]):
        return views
    if len(frames) == len(views) and all(
        index.is_unique and index.isin(indexes[0]).all() and not _counts_rows(index)
        for index in indexes
    ):
        return {name: frame.reindex(indexes[0]) for name, frame in frames.items()}
    raise InputError(
        f"The frames of the views {list(frames)} have different indexes. To join them by id, pass "
        "them and the labels to read() as a dict; to join them by row, use to_numpy()."
    )


def _counts_rows(index: pd.Index) -> bool:
    return index.name is None and index.equals(pd.RangeIndex(len(index)))


def is_pairwise(estimator: Any) -> bool:
    kernels = estimator.kernels
    each = kernels.values() if isinstance(kernels, Mapping) and kernels else [kernels]
    return all(isinstance(one, Precomputed) or one == "precomputed" for one in each)


def _column_names(view: Any) -> list[str] | None:
    columns = list(getattr(view, "columns", []))
    return columns if columns and all(isinstance(name, str) for name in columns) else None


def _columns(view: str, columns: Any, width: int, names: list[str]) -> Any:
    """NumPy would cut a slice that runs past the end without a word."""
    if isinstance(columns, slice):
        bounds = [abs(bound or 0) for bound in (columns.start, columns.stop)]
        if max(bounds) <= width:
            return columns
    else:
        for name in columns:
            if isinstance(name, str) and name not in names:
                raise unknown_name(f"column of view {view!r}", name, names)
        places = np.array([names.index(one) if isinstance(one, str) else one for one in columns])
        if places.dtype.kind == "b" and len(places) == width:
            return np.flatnonzero(places)
        if places.dtype.kind in "iu" and places.min() >= -width and places.max() < width:
            return places
    raise InputError(f"View {view!r} asks for columns {columns}, but X has {width} columns.")


class InputLayout(Stored, kind="input_layout"):
    """What the training data looked like."""

    widths: Annotated[dict[str, int], "widths"]
    precomputed: Annotated[dict[str, Precomputed], "precomputed"]
    feature_names: Annotated[dict[str, list[str]], "feature_names"]

    def __init__(
        self, dataset: xr.Dataset, samples: Samples, kernels: Mapping[str, tuple[str, Kernel]]
    ) -> None:
        self.widths = {name: int(view.shape[1]) for name, view in samples.views.items()}
        self.precomputed = {
            view: kernel for view, kernel in kernels.values() if isinstance(kernel, Precomputed)
        }
        self.feature_names = {
            view: names
            for view in self.widths
            if view not in self.precomputed and (names := _feature_names(dataset, view))
        }

    def training(self, samples: Samples) -> Samples:
        laid_out = {
            name: kernel.training_rows(name, samples.views[name])
            for name, kernel in self.precomputed.items()
        }
        return replace(samples, views=samples.views | laid_out)

    def matching(
        self, dataset: xr.Dataset, samples: Samples, allow_absent: bool, variances: bool
    ) -> Samples:
        """The views in training order. An absent one, where allowed, is missing in every row."""
        expected, given = list(self.widths), list(samples.views)
        absent = [name for name in expected if name not in given]
        if set(given) - set(expected) or (absent and not allow_absent):
            hint = "" if set(given) - set(expected) else " allow_absent_views treats it as missing."
            what = f"View {(absent or [v for v in given if v not in expected])[0]!r}"
            raise InputError(
                f"{what} is {'absent' if absent else 'new'}: the model was trained on the views "
                f"{expected}, and the data has {given}.{hint}"
            )
        views = {}
        for name, width in self.widths.items():
            if name in absent:
                views[name] = _all_missing(len(samples), width + 2 * (name in self.precomputed))
            elif name in self.precomputed:
                views[name] = self._similarities(name, samples, variances)
            else:
                views[name] = self._features(name, samples.views[name], dataset)
        return replace(samples, views=views)

    def _similarities(self, name: str, samples: Samples, variances: bool) -> Any:
        kernel, own = self.precomputed[name], samples.self_similarity.get(name)
        if own is None and (variances or getattr(kernel, "needs_self_similarity", False)):
            raise InputError(
                f"Variances and normalisation need each sample's similarity to itself in kernel "
                f"{name!r}. Give a DataArray with the coordinate self_similarity (sample, view)."
            )
        return kernel.test_rows(name, samples.views[name], own)

    def _features(self, name: str, view: Any, dataset: xr.Dataset) -> Any:
        if view.shape[1] != self.widths[name]:
            raise InputError(
                f"View {name!r} has {view.shape[1]} features, but had {self.widths[name]} in "
                "training."
            )
        trained, given = self.feature_names.get(name), _feature_names(dataset, name)
        if not trained or not given or trained == given:
            return view
        place = {column: at for at, column in enumerate(given)}
        for column in trained:
            if column not in place or len(place) < len(given):
                raise InputError(f"View {name!r} needs one column {column!r}, as in training.")
        return view[:, [place[column] for column in trained]]


def _feature_names(dataset: xr.Dataset, view: str) -> list[str] | None:
    (axis,) = [dim for dim in dataset[view].dims if dim != "sample"] or [None]
    if axis not in dataset.coords or dataset[axis].dtype.kind not in "OUT":
        return None
    return list(map(str, dataset[axis].to_numpy()))


def _all_missing(count: int, width: int) -> Any:
    """One stored NaN per row, so that a wide view takes no memory."""
    cells = (np.full(count, np.nan), np.zeros(count, int), np.arange(count + 1))
    return sparse.csr_array(cells, shape=(count, width))
