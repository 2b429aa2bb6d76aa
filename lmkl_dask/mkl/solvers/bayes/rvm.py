"""The relevance vector machine on several kernels, with one model per output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.mkl.solvers.bayes.logistic import maximise_laplace_evidence
from lmkl_dask.mkl.solvers.bayes.regression import maximise_evidence
from lmkl_dask.mkl.solvers.columns import Columns
from lmkl_dask.mkl.solvers.expansion import side_by_side
from lmkl_dask.mkl.solvers.solution import Solution, Stopping, summed_history
from lmkl_dask.mkl.solvers.stack import combine, uniform_weights

BASES = ("all", "mean", "best")


@dataclass(frozen=True)
class RvmSolution(Solution):
    """Per output: the covariance of its coefficients and intercept, and the noise variance."""

    covariances: list[Array]
    noise_variances: Array


OutputFitter = Callable[[Columns, Array, Stopping], RvmSolution]


def fit_rvm(
    grams: Array, targets: Array, fit_output: OutputFitter, basis: str, stopping: Stopping
) -> RvmSolution:
    """Columns come from "all" kernels, their "mean", or the one with the "best" evidence."""

    def fit(grams: Array) -> RvmSolution:
        columns = Columns.centred(grams)
        parts = [fit_output(columns, target, stopping) for target in targets.T]
        expansion = side_by_side([part.expansion for part in parts])
        return RvmSolution(
            expansion,
            columns.kernel_shares(expansion),
            summed_history([part.history for part in parts]),
            all(part.converged for part in parts),
            [part.covariances[0] for part in parts],
            np.concatenate([part.noise_variances for part in parts]),
        )

    def fit_combination(weights: Array) -> RvmSolution:
        one = fit(combine(grams, weights)[None])
        expansion = replace(one.expansion, scales=weights[:, None] * one.expansion.scales)
        return replace(one, expansion=expansion, weights=weights)

    if basis == "all":
        return fit(grams)
    candidates = np.eye(len(grams)) if basis == "best" else [uniform_weights(grams)]
    return min(map(fit_combination, candidates), key=lambda one: one.history[-1])


def regress(columns: Columns, target: Array, stopping: Stopping) -> RvmSolution:
    centre, spread = target.mean(), target.std() or 1.0
    standard = (target[:, None] - centre) / spread
    search, history, converged = maximise_evidence(columns.flat, standard, stopping)
    expansion = columns.expansion(search.active, spread * search.mean[:, 0], centre)
    noise = spread**2 / search.noise_precision
    covariance = np.pad(spread**2 * search.covariance, (0, 1))
    covariance[-1, -1] = noise / len(target)
    history = [value + len(target) * np.log(spread) for value in history]
    weights = columns.kernel_shares(expansion)
    return RvmSolution(expansion, weights, history, converged, [covariance], np.array([noise]))


def classify(columns: Columns, signs: Array, stopping: Stopping) -> RvmSolution:
    mode, history, converged = maximise_laplace_evidence(columns.flat, signs, stopping)
    expansion = columns.expansion(mode.active, mode.mean[:-1], mode.mean[-1])
    weights = columns.kernel_shares(expansion)
    return RvmSolution(expansion, weights, history, converged, [mode.covariance], np.zeros(1))


def latent_variances(basis: Array, covariances: Sequence[Array]) -> Array:
    """φᵀΣφ, as (sample, output). Each output has its own run of the basis functions."""
    ends = np.cumsum([len(covariance) - 1 for covariance in covariances])
    variances = []
    for own, covariance in zip(np.split(basis, ends[:-1], axis=1), covariances, strict=True):
        own = np.column_stack([own, np.ones(len(own))])
        variances.append(np.einsum("nj,nj->n", own @ covariance, own))
    return np.maximum(np.column_stack(variances), 0.0)
