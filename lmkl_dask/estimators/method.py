"""What jobs and reports ask of any estimator: plan, fit, predict in batches, describe."""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import xarray as xr
from sklearn.base import is_classifier
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.data.checks import Scan
from lmkl_dask.errors import InputError


class Batch(NamedTuple):
    """Predictions for some rows. `values` is (sample, class) scores or (sample, target) means.

    For tags, both `values` and `probability` are the probabilities, as (sample, tag).
    """

    rows: slice
    values: Array
    probability: Array | None = None
    std: Array | None = None


class LeaveOneOut(NamedTuple):
    """Each held-out sample's labels, and its prediction from the others, as (sample, column).

    Copies of a sample are one row, whose `truth` is the share of them with each class or tag.
    """

    truth: Array
    values: Array
    probability: Array | None


@dataclass(frozen=True)
class WarmStart:
    """A fitted estimator whose weights a new fit starts from, or with `hold` keeps as they are."""

    estimator: Any
    hold: bool = False


class Method:
    """Wraps an estimator, so that callers need not know which family it belongs to.

    The `pool` has the unlabelled samples that go with a dataset, for a method that `takes_pool`.
    """

    def __init__(self, estimator: Any, pool: xr.Dataset | None = None) -> None:
        self.estimator = estimator
        self.pool = pool

    @property
    def takes_pool(self) -> bool:
        return False

    def parameters(self) -> dict[str, Any]:
        """Check the parameters, and return them with every default filled in."""
        raise NotImplementedError

    def laid_out(self, dataset: xr.Dataset) -> Any:
        """An unfitted copy of the estimator that knows the views of this training data."""
        estimator = copy(self.estimator)
        estimator._training_samples(dataset, None)
        return estimator

    def plan(self, dataset: xr.Dataset, recorded: Mapping[str, Any] | None = None) -> Any:
        """How a fit would run, or an error if it cannot. A continued run brings its plan."""
        raise NotImplementedError

    def most_samples(self, n_kernels: int) -> float:
        """How many samples fit in memory at all."""
        return float("inf")

    def holding(self, dataset: xr.Dataset, earlier: Any) -> tuple[Any, list[str]]:
        """A plan whose work can be extended later, and what of this data has changed so that the
        weights of the `earlier` estimator cannot be held."""
        raise InputError(f"{type(self.estimator).__name__} cannot hold its weights.")

    def fit(
        self,
        dataset: xr.Dataset,
        plan: Any,
        cells: Scan,
        checkpoints: UPath,
        warm_start: WarmStart | None,
    ) -> None:
        """Fit the estimator. A method uses what it can of the work that the caller brings."""
        self.estimator.fit(dataset)

    def write_gram(self, dataset: xr.Dataset, everything: bool) -> None:
        """Write the Gram tensor of the learning samples, or of all, to the estimator's `store`."""
        raise InputError("lmkl gram takes no method; the others write their own while they train.")

    @property
    def has_deviations(self) -> bool:
        """Whether `batches` can give each prediction's standard deviation."""
        return False

    def batches(self, dataset: xr.Dataset, std: bool = False) -> Iterator[Batch]:
        raise NotImplementedError

    def leave_one_out(self) -> LeaveOneOut | None:
        return None

    def describe(self) -> dict[str, Any]:
        """What the fitted model says of itself, as plain JSON."""
        model = self.estimator
        return {
            "estimator": type(model).__name__,
            "classes": model.classes_.tolist() if is_classifier(model) else None,
            "multilabel": has_tags(model),
            "views": {name: {"features": width} for name, width in model.layout_.widths.items()},
            "weights": model.weights_.to_series().to_dict(),
            "converged": bool(model.converged_),
            "out_of_time": getattr(model, "out_of_time_", False),
            "iterations": int(model.n_iter_),
            "reading": getattr(model, "reading_", None),
        }


def has_tags(estimator: Any) -> bool:
    """Whether it is a classifier that was fitted on tags. Its `classes_` are then their names."""
    return getattr(estimator, "has_tags_", False)


def method_of(estimator: Any, pool: xr.Dataset | None = None) -> Method:
    return estimator._method(estimator, pool)
