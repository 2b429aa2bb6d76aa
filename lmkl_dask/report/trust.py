"""The trust in each view of some samples, and where those samples lie."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse
from sklearn.manifold import TSNE
from sklearn.preprocessing import scale
from sklearn.utils.extmath import randomized_svd
from sklearn.utils.validation import check_is_fitted

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.data.blocks import gather_rows, stored_width
from lmkl_dask.data.dataset import JOINT
from lmkl_dask.data.samples import Samples
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.inputs import to_dataset
from lmkl_dask.execution.session import current_session
from lmkl_dask.images.store import FOLDER

MOST_SAMPLES = 10_000
_MOST_MAPPED, _MOST_CELLS = 1000, 20_000_000
_FEWEST_EMBEDDED = 8
_DIRECTIONS = 10


@dataclass(frozen=True)
class Trust:
    """`values` is (sample, view), without the joint view, and NaN where a view is missing."""

    data: xr.Dataset
    values: pd.DataFrame

    @property
    def relative(self) -> pd.DataFrame:
        """As a multiple of the view's median."""
        return self.values / self.values.median()

    @property
    def image_folder(self) -> Path | None:
        folder = self.data.attrs.get(FOLDER)
        return Path(folder) if folder and Path(folder).is_dir() else None


def trust_in(model: Any, data: Any) -> Trust:
    check_is_fitted(model)
    if not hasattr(model, "view_weights"):
        raise InputError(f"{type(model).__name__} gives every sample the same weights.")
    dataset = at_most(to_dataset(model, data, reset=False), MOST_SAMPLES)
    values = model.view_weights(dataset).to_pandas().drop(columns=JOINT, errors="ignore")
    values = values.where(values > 0).dropna(axis=1, how="all")
    if values.empty:
        raise InputError("Every view is missing in every sample.")
    return Trust(dataset, values)


def at_most(dataset: xr.Dataset, count: int) -> xr.Dataset:
    total = dataset.sizes["sample"]
    return dataset if total <= count else dataset.isel(sample=draw(total, count))


def map_of(dataset: xr.Dataset) -> tuple[Array, Array]:
    """Some rows, and their places in a t-SNE plane, in which all views count alike."""
    views = Samples.from_dataset(dataset).views
    fitting = max(int(_MOST_CELLS / (1 + sum(map(stored_width, views.values())))), 50)
    rows = draw(dataset.sizes["sample"], min(_MOST_MAPPED, fitting))
    parts = [_condensed(view) for view in gather_rows(current_session(), views, rows)]
    joined = np.hstack(parts)
    if joined.shape[1] <= 2 or len(rows) < _FEWEST_EMBEDDED or not joined.any():
        return rows, np.pad(joined, ((0, 0), (0, 1)))[:, :2]
    embedding = TSNE(perplexity=min(30, len(rows) / 4), max_iter=350, random_state=0)
    return rows, embedding.fit_transform(joined)


def _condensed(view: Rows) -> Array:
    """A missing row lies at the centre."""
    view = view.astype(float)
    if sparse.issparse(view):
        view.data = np.nan_to_num(view.data)
    else:
        cells = np.ma.masked_invalid(view)
        view = scale((cells - cells.mean(axis=0)).filled(0.0), with_mean=False)
    left, values, _ = randomized_svd(view, min(_DIRECTIONS, *view.shape), random_state=0)
    part = (left - left.mean(axis=0)) * values
    return part / (np.sqrt(part.var(axis=0).sum()) or 1.0)


def draw(total: int, count: int) -> Array:
    return np.sort(np.random.default_rng(0).permutation(total)[:count])
