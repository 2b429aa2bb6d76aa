"""The product of kernels (Varma and Babu 2009): G = exp(-Σ_k v_k D_k), v ≥ 0."""

import numpy as np
from scipy.optimize import Bounds

from lmkl_dask.arrays import Array
from lmkl_dask.mkl.solvers.solution import Solution, Stopping
from lmkl_dask.mkl.solvers.stack import combine, inner_products, uniform_weights
from lmkl_dask.mkl.solvers.svm import SvmProblem


def fit_product(
    distances: Array, problem: SvmProblem, penalty: float, stopping: Stopping
) -> Solution:
    """Minimise J + penalty · Σv. The weights refer to each D_k scaled to mean 1.

    The expansion's basis is the logarithm of the kernel, in terms of the unscaled D_k.
    """
    means = distances.mean(axis=(1, 2))
    units = np.divide(1.0, means, out=np.zeros(len(means)), where=means > 0)

    def evaluate(weights: Array) -> tuple[float, Array]:
        value, gradient = objective(distances, problem, weights * units)
        return value + penalty * weights.sum(), gradient * units + penalty

    start = uniform_weights(distances) * (units > 0)
    weights, history, converged = stopping.descend(evaluate, start, Bounds(0, np.inf))
    duals = problem.solve(product_gram(distances, weights * units))
    return Solution(duals.expansion(-(weights * units)[:, None]), weights, history, converged)


def product_gram(distances: Array, exponents: Array) -> Array:
    return np.exp(combine(distances, -exponents))


def objective(distances: Array, problem: SvmProblem, exponents: Array) -> tuple[float, Array]:
    """J and its gradient."""
    gram = product_gram(distances, exponents)
    duals = problem.solve(gram)
    gram *= duals.values @ duals.values.T
    return duals.objective, inner_products(distances, gram) / 2
