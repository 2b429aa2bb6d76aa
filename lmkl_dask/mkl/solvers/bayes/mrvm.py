"""The multi-kernel RVM (Damoulas, Ying, Girolami and Campbell 2008; Psorakis et al. 2010).

Scores are G(v) W with v on the simplex. All outputs share v and the relevance vectors.
"""

import numpy as np
from scipy.optimize import Bounds

from lmkl_dask.arrays import Array
from lmkl_dask.mkl.solvers.bayes.probit import expected_latents
from lmkl_dask.mkl.solvers.bayes.regression import (
    ACTIONS_PER_ROUND,
    first_noise_precision,
    update_noise,
)
from lmkl_dask.mkl.solvers.bayes.search import Products, RelevanceSearch, posterior_covariance
from lmkl_dask.mkl.solvers.columns import Columns
from lmkl_dask.mkl.solvers.simplex import minimise_on_simplex
from lmkl_dask.mkl.solvers.solution import Solution, Stopping
from lmkl_dask.mkl.solvers.stack import combine, inner_products, uniform_weights

_HYPERPRIOR = 2e-5
_PRUNED = 1e4
_WEIGHT_STEPS = 10


def fit_constructive(grams: Array, codes: Array, stopping: Stopping) -> Solution:
    """mRVM1 grows the model from nothing. The objective is minus the variational bound."""
    columns, weights = Columns.centred(grams, unit_length=False), uniform_weights(grams)
    latents, _ = expected_latents(np.zeros((len(codes), codes.max() + 1)), codes)
    active, precisions = np.empty(0, np.intp), np.empty(0)
    history: list[float] = []
    while True:
        basis, intercept = combine(columns.values, weights), latents.mean(axis=0)
        search = RelevanceSearch(Products.of(basis, latents), active, precisions, 1.0)
        search.improve(ACTIONS_PER_ROUND, stopping.tol, stopping.min_gain, keep_one=True)
        same_vectors = np.array_equal(active, search.active)
        active, precisions = search.active, search.precisions
        latents, log_likelihood = expected_latents(basis[active].T @ search.mean + intercept, codes)
        _, log_volume = posterior_covariance(precisions, basis[active] @ basis[active].T)
        complexity = np.sum(precisions @ search.mean**2) - latents.shape[1] * log_volume
        stopping.record(history, complexity / 2 - log_likelihood)
        converged = same_vectors and _settled(history, stopping.tol)
        if converged or len(history) > stopping.max_iter:
            expansion = columns.mixed_expansion(active, weights[:, None], search.mean, intercept)
            return Solution(expansion, weights, history, converged)
        weights = _fit_weights(columns, active, search.mean, latents, weights)


def fit_pruning(grams: Array, codes: Array, stopping: Stopping) -> Solution:
    """mRVM2 starts with every sample. The objective is minus the log posterior of W."""
    columns, weights = Columns.centred(grams, unit_length=False), uniform_weights(grams)
    latents, _ = expected_latents(np.zeros((len(codes), codes.max() + 1)), codes)
    active, precisions = np.arange(len(codes)), np.full(latents.shape, 1 / len(codes))
    history: list[float] = []
    while True:
        basis, intercept = combine(columns.values[:, active], weights), latents.mean(axis=0)
        inner = basis @ basis.T
        means = np.column_stack(
            [
                np.linalg.solve(inner + np.diag(prior), projections)
                for prior, projections in zip(precisions.T, (basis @ latents).T, strict=True)
            ]
        )
        latents, log_likelihood = expected_latents(basis.T @ means + intercept, codes)
        complexity = (1 + _HYPERPRIOR) * np.log1p(means**2 / _HYPERPRIOR).sum()
        stopping.record(history, complexity / 2 - log_likelihood)
        precisions = (1 + _HYPERPRIOR) / (means**2 + _HYPERPRIOR)
        kept = precisions.min(axis=1) <= _PRUNED
        converged = bool(kept.all()) and _settled(history, stopping.tol)
        if converged or len(history) > stopping.max_iter:
            expansion = columns.mixed_expansion(active, weights[:, None], means, intercept)
            return Solution(expansion, weights, history, converged)
        active, precisions = active[kept], precisions[kept]
        weights = _fit_weights(columns, active, means[kept], latents, weights)


def fit_gaussian(grams: Array, targets: Array, stopping: Stopping) -> Solution:
    """An extension to regression with Gaussian noise. The objective is minus the log evidence."""
    columns, weights = Columns.centred(grams, unit_length=False), uniform_weights(grams)
    centre, spread = targets.mean(axis=0), targets.std(axis=0)
    spread = np.where(spread > 0, spread, 1.0)
    standard = (targets - centre) / spread
    active, precisions, tau = np.empty(0, np.intp), np.empty(0), first_noise_precision(stopping)
    history: list[float] = []
    while True:
        basis = combine(columns.values, weights)
        search = RelevanceSearch(Products.of(basis, standard), active, precisions, tau)
        search.improve(ACTIONS_PER_ROUND, stopping.tol, stopping.min_gain)
        floor = -history[-1] if history else -np.inf
        stopping.record(history, -update_noise(search, basis, standard, floor))
        same_vectors = np.array_equal(active, search.active)
        active, precisions, tau = search.active, search.precisions, search.noise_precision
        converged = same_vectors and _settled(history, stopping.tol)
        if converged or len(history) > stopping.max_iter:
            break
        weights = _most_evident_weights(columns.values[:, active], search, standard, weights)
        weights, precisions = weights / weights.sum(), precisions / weights.sum() ** 2
    expansion = columns.mixed_expansion(active, weights[:, None], search.mean * spread, centre)
    history = [value + len(targets) * np.log(spread).sum() for value in history]
    return Solution(expansion, weights, history, converged)


def _settled(history: list[float], tol: float) -> bool:
    return len(history) > 1 and abs(history[-2] - history[-1]) <= tol


def _fit_weights(
    columns: Columns, active: Array, means: Array, latents: Array, current: Array
) -> Array:
    """The v on the simplex with the least squared error."""
    if not len(active) or len(current) == 1:
        return current
    scores = (columns.values[:, active].swapaxes(1, 2) @ means).reshape(len(current), -1)
    return minimise_on_simplex(scores @ scores.T, scores @ latents.ravel())


def _most_evident_weights(
    block: Array, search: RelevanceSearch, targets: Array, current: Array
) -> Array:
    """A few steps up the evidence over v ≥ 0. EM steps would need hundreds of rounds instead."""
    if not block.size or len(current) == 1:
        return current
    tau, n_outputs = search.noise_precision, targets.shape[1]

    def evaluate(weights: Array) -> tuple[float, Array]:
        basis = combine(block, weights)
        covariance, log_volume = posterior_covariance(search.precisions, tau * basis @ basis.T)
        means = tau * covariance @ (basis @ targets)
        residual = targets - basis.T @ means
        value = (tau * np.vdot(targets, residual) - n_outputs * log_volume) / 2
        slopes = tau * (n_outputs * covariance @ basis - means @ residual.T)
        return value, inner_products(block, slopes)

    weights, _, _ = Stopping(1e-7, _WEIGHT_STEPS).descend(evaluate, current, Bounds(0, np.inf))
    return weights if weights.any() else current
