"""The door: every form of input becomes `Samples`, and new data must match the training data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from lmkl_dask.catalogue.columns import as_trained
from lmkl_dask.catalogue.reading import read_for_model
from lmkl_dask.data.dataset import column_names, has_own_ids, make_dataset, per_sample
from lmkl_dask.data.indexes import follow, ids_of, index_of, joint_index
from lmkl_dask.data.labels import labelled_and_pool
from lmkl_dask.data.reading import some
from lmkl_dask.data.samples import Samples, kernels_dataset
from lmkl_dask.data.tags import in_tag_order
from lmkl_dask.data.xy import DatasetRows
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.frames import table_dataset, table_views
from lmkl_dask.estimators.method import has_tags
from lmkl_dask.estimators.one_sample import as_batch
from lmkl_dask.images.records import require_same_extractors, view_attributes
from lmkl_dask.kernels import Kernel, Precomputed
from lmkl_dask.storage.paths import is_location
from lmkl_dask.storage.schema import Stored

_DENSE_CELLS = 2**14


def to_dataset(estimator: Any, X: Any, reset: bool) -> xr.Dataset:
    """From a Dataset, a dict of views, precomputed kernels or a table; for new data, also a path.

    Unless the estimator is `reset`, photos, text and categories become the views that it knows,
    and X may be one sample.
    """
    return _dataset(estimator, X if reset else as_batch(estimator, X), reset)


def new_samples(estimator: Any, X: Any, allow_absent: bool, variances: bool) -> Samples:
    """New data as the model's views. Bare arrays skip the Dataset, which takes milliseconds."""
    X = as_batch(estimator, X)
    dataset = None
    if _holds_views(X) and not isinstance(X, xr.Dataset) and all(map(_is_bare, X.values())):
        samples = Samples.from_arrays(X)
    elif isinstance(X, np.ndarray) and X.ndim == 2:
        samples = Samples.from_arrays(table_views(estimator, X, reset=False)[0])
    else:
        dataset = _dataset(estimator, X, reset=False)
        known = dataset.data_vars.keys() & estimator.layout_.widths.keys()
        if known and isinstance(X, xr.Dataset | DatasetRows):  # a store may have gained views
            dataset = dataset.drop_vars(dataset.data_vars.keys() - known - {"label", "group"})
        samples = Samples.from_dataset(dataset)
    return estimator.layout_.matching(dataset, samples, allow_absent, variances)


def _is_bare(view: Any) -> bool:
    return isinstance(view, np.ndarray | list | tuple) or sparse.issparse(view)


def _dataset(estimator: Any, X: Any, reset: bool) -> xr.Dataset:
    dataset = _any_dataset(estimator, X, reset)
    if not reset:
        require_same_extractors(estimator.view_attributes_, view_attributes(dataset))
    return dataset


def _any_dataset(estimator: Any, X: Any, reset: bool) -> xr.Dataset:
    X = X.dataset if isinstance(X, DatasetRows) else X
    if isinstance(X, xr.Dataset):
        return X if reset else as_trained(X, estimator.view_attributes_)
    if is_location(X) and not reset:
        known = (estimator.layout_.widths, estimator.view_attributes_)
        absent = getattr(estimator, "allow_absent_views", False)
        return read_for_model(X, getattr(estimator, "read_options_", {}), *known, absent)
    if _holds_views(X):
        return make_dataset(X)
    if isinstance(X, list | tuple) and len(X) and np.ndim(X[0]) == 2:
        raise InputError('A list of views is ambiguous. Name them: {"hog": a, "lbp": b}.')
    if getattr(X, "ndim", 2) == 3 and (isinstance(X, xr.DataArray) or is_pairwise(estimator)):
        return _kernels(X, square=reset)
    dataset = table_dataset(estimator, X, reset)
    ids = ids_of(X)
    return dataset if ids is None else dataset.assign_coords(sample=ids)


def _kernels(X: Any, square: bool) -> xr.Dataset:
    dataset = kernels_dataset(X)
    if square and any(len(set(view.shape)) > 1 for view in dataset.values()):
        raise InputError(
            f"Precomputed kernels have shape {X.shape}, but the axes are (sample, training sample, "
            "view), and training needs the first two equal. Reorder them with numpy.moveaxis, or "
            "give features as a dict of views."
        )
    return dataset


def _holds_views(X: Any) -> bool:
    return isinstance(X, Mapping) and not sparse.issparse(X)  # the DOK format is a dict


def in_order_of(X: Any, values: Any, what: str) -> Any:
    """Labels, groups or weights in the order of the samples of X, if both have an index."""
    X = X.dataset if isinstance(X, DatasetRows) else X
    # Row numbers that a reader gave say nothing of a frame's index.
    counted = isinstance(X, xr.Dataset) and not has_own_ids(X)
    if index_of(values) is None or (counted and not isinstance(values, xr.DataArray)):
        return values
    return follow(values, _sample_index(X), what)


def _sample_index(X: Any) -> pd.Index | None:
    return joint_index(X) if _holds_views(X) and not isinstance(X, xr.Dataset) else index_of(X)


def training_dataset(
    estimator: Any, X: Any, given: Mapping[str, Any], reset: bool = True
) -> xr.Dataset:
    """X with the `given` coordinates, such as `label` and `group`, matched to its samples."""
    return training_parts(estimator, X, given, reset, takes_pool=False)[0]


def training_parts(
    estimator: Any, X: Any, given: Mapping[str, Any], reset: bool, takes_pool: bool
) -> tuple[xr.Dataset, xr.Dataset | None]:
    """As `training_dataset`, and the samples without a label for a caller who `takes_pool`."""
    X = X if reset else as_batch(estimator, X)
    dataset = _dataset(estimator, X, reset)
    if "sample" not in dataset.dims:
        raise InputError(f"The Dataset has no dimension 'sample', only {list(dataset.dims)}.")
    for key, values in given.items():
        if values is None:
            continue
        what = key.replace("_", " ")
        column = in_order_of(X, values, f"{what}s")
        column = per_sample(column, what, dataset.sizes["sample"])
        stale = [key, "target"] if key == "label" else [key]
        dataset = dataset.drop_vars(stale, errors="ignore")
        dataset.coords[key] = (("sample", "target")[: column.ndim], column)
        if names := column_names(values):
            dataset.coords["target"] = np.array(names, object)
    if not reset and (names := getattr(estimator, "target_names_", None)):
        dataset = (in_tag_order if has_tags(estimator) else _with_targets)(dataset, names)
    # Among bare arrays, scikit-learn's convention holds: NaN is an error.
    y = given["label"]
    bare = y is not None and (index_of(y) is None or _sample_index(X) is None)
    return (dataset, None) if bare else labelled_and_pool(dataset, takes_pool)


def _with_targets(dataset: xr.Dataset, names: Sequence[str]) -> xr.Dataset:
    """With its targets in the order of a model's `names`, if it names them."""
    if "target" not in dataset.indexes:
        return dataset
    given = [str(name) for name in dataset["target"].to_numpy()]
    if sorted(given) != sorted(names):
        raise InputError(f"The model has the targets {some(names)}, the data {some(given)}.")
    return dataset.isel(target=[given.index(name) for name in names])


def is_pairwise(estimator: Any) -> bool:
    kernels = estimator.kernels
    each = kernels.values() if isinstance(kernels, Mapping) and kernels else [kernels]
    return all(isinstance(one, Precomputed) or one == "precomputed" for one in each)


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
        self, dataset: xr.Dataset | None, samples: Samples, allow_absent: bool, variances: bool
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
        kernel = self.precomputed[name]
        own = samples.self_similarity.get(name)
        if own is None and (variances or getattr(kernel, "needs_self_similarity", False)):
            raise InputError(
                f"Variances and normalisation need each sample's similarity to itself in kernel "
                f"{name!r}. Give a DataArray with the coordinate self_similarity (sample, view)."
            )
        return kernel.test_rows(name, samples.views[name], own)

    def _features(self, name: str, view: Any, dataset: xr.Dataset | None) -> Any:
        if view.shape[1] != self.widths[name]:
            raise InputError(
                f"View {name!r} has {view.shape[1]} features, but had {self.widths[name]} in "
                "training."
            )
        trained = self.feature_names.get(name)
        given = _feature_names(dataset, name) if trained and dataset is not None else None
        if not trained or not given or trained == given:
            return view
        place = {column: at for at, column in enumerate(given)}
        for column in trained:
            if column not in place or len(place) < len(given):
                raise InputError(f"View {name!r} needs one column {column!r}, as in training.")
        return view[:, [place[column] for column in trained]]


def _feature_names(dataset: xr.Dataset, view: str) -> list[str] | None:
    (axis,) = [dim for dim in dataset[view].dims if dim != "sample"] or [None]
    if axis not in dataset.coords:
        return None
    titles = dataset[axis].to_numpy()
    counted = titles.dtype.kind in "iu" and np.array_equal(titles, np.arange(len(titles)))
    return None if counted else list(map(str, titles))


def _all_missing(count: int, width: int) -> Any:
    """One stored NaN per row, so that a wide view takes no memory."""
    if count * width <= _DENSE_CELLS:
        return np.full((count, width), np.nan)
    cells = (np.full(count, np.nan), np.zeros(count, int), np.arange(count + 1))
    return sparse.csr_array(cells, shape=(count, width))
