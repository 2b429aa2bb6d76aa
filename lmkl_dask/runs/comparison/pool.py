"""The labelled samples of a comparison, from which every training and test set is cut."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from lmkl_dask.arrays import Array
from lmkl_dask.data.blocks import stored_width
from lmkl_dask.data.checks import require_finite, scan
from lmkl_dask.data.labels import class_labels, regression_targets
from lmkl_dask.data.samples import Samples
from lmkl_dask.data.tags import tag_matrix
from lmkl_dask.errors import InputError
from lmkl_dask.execution.session import Session
from lmkl_dask.kernels import Precomputed
from lmkl_dask.kernels.names import assign_kernels


@dataclass(frozen=True)
class Pool:
    """`classes` is what splits keep in proportion, and 0 in regression.

    `present` is (sample, view). `kernel_names` is by view.
    `pairwise` has the dimensions that run over training samples.
    """

    data: xr.Dataset
    labels: Array
    classes: Array
    groups: Array | None
    present: Array
    hashes: Array
    kernel_names: dict[str, list[str]]
    pairwise: list[Any]

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def n_kernels(self) -> int:
        return sum(map(len, self.kernel_names.values()))

    @property
    def width(self) -> int:
        """Columns in all views."""
        return sum(self.data[view].size // len(self) for view in self.kernel_names)

    @property
    def stored_width(self) -> float:
        return sum(map(stored_width, Samples.from_dataset(self.data).views.values()))

    def cut(self, rows: Array, training_rows: Array) -> xr.Dataset:
        return self.data.isel({"sample": rows, **dict.fromkeys(self.pairwise, training_rows)})

    def groups_of(self, rows: Array) -> Array | None:
        return None if self.groups is None else self.groups[rows]


def make_pool(session: Session, data: xr.Dataset, task: str, kernels: Any) -> Pool:
    samples = Samples.from_dataset(data)
    if samples.labels is None:
        raise InputError("A comparison needs labels, and the data has none.")
    labels = checked_labels(task, samples.labels)
    classes = _strata(task, labels)
    cells = scan(session, samples.views)
    require_finite(cells.states, list(samples.views))
    assigned = assign_kernels(
        kernels, {v: at.get("kernel") for v, at in samples.attributes.items()}
    )
    names = {view: [n for n, one in assigned.items() if one[0] == view] for view in samples.views}
    square = {view for view, kernel in assigned.values() if isinstance(kernel, Precomputed)}
    pairwise = [dim for view in square for dim in data[view].dims if dim != "sample"]
    data = data.set_coords([key for key in ("label", "group") if key in data])
    return Pool(data, labels, classes, samples.groups, cells.present, cells.hashes, names, pairwise)


def checked_labels(task: str, labels: Array) -> Array:
    checks: dict[str, Callable[[Array], Array]] = {
        "classification": class_labels,
        "regression": regression_targets,
        "multilabel": tag_matrix,
    }
    return checks[task](labels)


def _strata(task: str, labels: Array) -> Array:
    if task == "regression":
        return np.zeros(len(labels), int)
    if task == "multilabel":
        # A sample goes by its rarest tag, so that each tag reaches both sides of a split.
        rarest_first = labels[:, np.argsort(labels.sum(axis=0), kind="stable")]
        labels = np.where(labels.any(axis=1), rarest_first.argmax(axis=1), -1)
    return np.unique(labels, return_inverse=True)[1]


def with_self_similarity(pool: Pool) -> Pool:
    """A test sample's similarity to itself is lost when a precomputed kernel is cut."""
    own = {}
    for name, view in Samples.from_dataset(pool.data).views.items():
        if not set(pool.data[name].dims) & set(pool.pairwise):
            continue
        if view.shape != (len(pool),) * 2:
            raise InputError(
                f"Precomputed kernel {name!r} has shape {view.shape}; a comparison needs "
                f"{(len(pool),) * 2}."
            )
        diagonal = view.diagonal() if hasattr(view, "diagonal") else np.diagonal(view)
        own[f"{name}_self_similarity"] = ("sample", np.asarray(diagonal))
    return replace(pool, data=pool.data.assign_coords(own))
