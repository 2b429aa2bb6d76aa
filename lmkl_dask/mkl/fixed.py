"""The SVM on a given combination of kernels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError, unknown_name
from lmkl_dask.estimators.base import coordinate
from lmkl_dask.mkl.costs import SvmClassifier, SvmEstimator, SvmRegressor
from lmkl_dask.mkl.parameters import with_parameters
from lmkl_dask.mkl.solvers.solution import Solution
from lmkl_dask.mkl.solvers.svm import fit_fixed
from lmkl_dask.mkl.training import Training


@with_parameters
class _FixedMKL(SvmEstimator):
    weights: Any = None

    def _solve(self, training: Training) -> Solution:
        weights = self._given_weights([layer.name for layer in training.layers])
        return fit_fixed(training.grams, self._problem(training), weights)

    def _given_weights(self, names: list[str]) -> Array:
        given = self.weights
        if given is None:
            return np.full(len(names), 1 / len(names))
        if coordinate(given, "view") is not None:
            given = given.to_series().to_dict()
        if isinstance(given, Mapping):
            for name in given.keys() - set(names):
                raise unknown_name("kernel in weights", name, names)
            given = [given.get(name, np.nan) for name in names]
        try:
            weights = np.array(given, dtype=np.float64)
        except (TypeError, ValueError):
            weights = np.empty(0)
        if weights.shape != (len(names),) or not (
            weights.min() >= 0 and 0 < weights.max() < np.inf
        ):
            raise InputError(
                f"weights needs a number of 0 or more for each of the kernels {names}, not all 0, "
                f"but is {self.weights!r}."
            )
        return weights

    def _remedy(self) -> str:
        return "Lower C, or scale the features."


@with_parameters
class FixedMKLClassifier(_FixedMKL, SvmClassifier, kind="svm_classifier"):
    """An SVM on Σ_k weights[k] G_k. `weights` is a list or a map by name; by default the mean."""


@with_parameters
class FixedMKLRegressor(_FixedMKL, SvmRegressor, kind="svm_regressor"):
    """An SVR on Σ_k weights[k] G_k. `weights` is a list or a map by name; by default the mean."""
