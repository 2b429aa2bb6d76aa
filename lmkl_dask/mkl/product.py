"""The learned product of kernels."""

from collections.abc import Sequence
from numbers import Real
from typing import ClassVar

import numpy as np

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.mkl.base import IterativeEstimator
from lmkl_dask.mkl.costs import SvmClassifier, SvmEstimator, SvmRegressor
from lmkl_dask.mkl.parameters import with_parameters
from lmkl_dask.mkl.predictor import ExpansionPredictor
from lmkl_dask.mkl.solvers.product import fit_product
from lmkl_dask.mkl.solvers.solution import Solution, Stopping
from lmkl_dask.mkl.training import Training
from lmkl_dask.validation import require_number


def _feature_distances(tile: Array, row_diagonal: Array, col_diagonal: Array) -> Array:
    """Squared distances in the kernel's feature space. Their exp(-v d²) is a kernel for any v."""
    return np.maximum(row_diagonal[:, None] + col_diagonal - 2 * tile, 0.0)


class ProductPredictor(ExpansionPredictor, kind="product_predictor"):
    """The expansion sums distances, and the basis is their exponential."""

    def basis(self, views: Sequence[Rows], present: Array) -> Array:
        return np.exp(super().basis(views, present))

    def _similarities(self, kernel: int, rows: Rows) -> Array:
        layer, cols = self.layers[kernel], self.retained[kernel]
        tile = layer.tile(rows, cols, log=True)
        if layer.exponential:
            return -tile
        return _feature_distances(tile, layer.diagonal(rows), layer.diagonal(cols))


@with_parameters
class _ProductMKL(IterativeEstimator, SvmEstimator):
    penalty: float = 1.0
    tol: float = 1e-5
    max_iter: int = 100

    _logarithms: ClassVar[bool] = True

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_number("penalty", self.penalty, Real, 0)

    def _iterate(self, training: Training, stopping: Stopping) -> Solution:
        distances = training.grams  # turned in place, to hold the stack only once
        for matrix, layer in zip(distances, training.layers, strict=True):
            own = np.diag(matrix)
            matrix[...] = -matrix if layer.exponential else _feature_distances(matrix, own, own)
        problem = self._problem(training)
        return fit_product(distances, problem, self.penalty * problem.unit, stopping)

    def _predictor(self, training: Training, solution: Solution) -> ExpansionPredictor:
        return ProductPredictor(training, solution.expansion)

    def _needs_self_similarity(self) -> bool:
        return True


@with_parameters
class ProductMKLClassifier(_ProductMKL, SvmClassifier, kind="product_classifier"):
    """An SVM on exp(-Σ_k v_k D_k), with v ≥ 0 minimising its objective plus `penalty` · Σv.

    D_k has mean 1. It is -log G_k for an exponential kernel. For any other, whose powers need not
    be kernels, it is the squared distance in feature space. `tol` bounds the relative change.
    """


@with_parameters
class ProductMKLRegressor(_ProductMKL, SvmRegressor, kind="product_regressor"):
    """`ProductMKLClassifier` for regression. `penalty` is in units of the target's variance."""
