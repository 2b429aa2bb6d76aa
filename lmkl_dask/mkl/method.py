"""The classical estimators as a `Method`."""

from collections.abc import Iterator, Mapping
from copy import copy
from typing import Any

import numpy as np
import xarray as xr
from sklearn.base import is_classifier

from lmkl_dask.estimators.method import Batch, Method
from lmkl_dask.mkl.plan import StackPlan


class ClassicalMethod(Method):
    def parameters(self) -> dict[str, Any]:
        self.estimator._check_parameters()
        return self.estimator.get_params(deep=False)

    def plan(self, dataset: xr.Dataset, recorded: Mapping[str, Any] | None = None) -> StackPlan:
        samples, kernels, _ = copy(self.estimator)._training_samples(dataset, None)
        plan = self.estimator._plan(len(samples), len(kernels))
        plan.require_fits()
        return plan

    def most_samples(self, n_kernels: int) -> float:
        return self.estimator._plan(1, n_kernels).most_samples

    def batches(self, dataset: xr.Dataset, std: bool = False) -> Iterator[Batch]:
        """One batch: these methods stream their features, and return few numbers per sample."""
        model, rows = self.estimator, slice(0, dataset.sizes["sample"])
        if not is_classifier(model):
            yield Batch(rows, model.predict(dataset).reshape(rows.stop, -1))
        elif hasattr(model, "predict_proba"):
            yield Batch(rows, probability := model.predict_proba(dataset), probability)
        else:
            scores = model.decision_function(dataset)
            yield Batch(rows, np.column_stack([-scores, scores]) if scores.ndim == 1 else scores)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {
            "objective": float(self.estimator.objective_),
            "vectors": len(self.estimator.support_),
            "active_kernels": self.estimator.active_kernels_,
        }
