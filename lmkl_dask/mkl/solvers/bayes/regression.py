"""Evidence maximisation with Gaussian noise (Tipping 2001)."""

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.mkl.solvers.bayes.search import Products, RelevanceSearch
from lmkl_dask.mkl.solvers.solution import Stopping

ACTIONS_PER_ROUND = 10
MAX_NOISE_PRECISION = 1e6
"""For targets of variance 1."""


def first_noise_precision(stopping: Stopping) -> float:
    """Tipping's start of 10 inflates the first gains tenfold, which would defeat `min_gain`."""
    return 1.0 if stopping.min_gain else 10.0


def empty_search(columns: Array, targets: Array, noise_precision: float) -> RelevanceSearch:
    products = Products.of(columns, targets)
    return RelevanceSearch(products, np.empty(0, np.intp), np.empty(0), noise_precision)


def maximise_evidence(
    columns: Array, targets: Array, stopping: Stopping
) -> tuple[RelevanceSearch, list[float], bool]:
    """The posterior, the history of minus the log evidence, and whether it converged.

    `columns` is Φᵀ and `targets` are standardised. `tol` bounds the gain of a step, in nats.
    """
    search = empty_search(columns, targets, first_noise_precision(stopping))
    history: list[float] = []
    stopping.record(history, -log_evidence(search, columns, targets))
    converged = False
    while not converged and len(history) <= stopping.max_iter:
        taken = search.improve(ACTIONS_PER_ROUND, stopping.tol, stopping.min_gain)
        stopping.record(history, -update_noise(search, columns, targets, -history[-1]))
        converged = not taken and history[-2] - history[-1] <= stopping.tol
    return search, history, converged


def log_evidence(search: RelevanceSearch, columns: Array, targets: Array) -> float:
    return search.log_evidence(targets - columns[search.active].T @ search.mean)


def update_noise(search: RelevanceSearch, columns: Array, targets: Array, floor: float) -> float:
    """Re-estimate τ and return the log evidence, which does not fall below `floor`."""
    n_samples, determined = len(targets), search.well_determined()
    misfit = np.sum((targets - columns[search.active].T @ search.mean) ** 2) / targets.shape[1]
    # MacKay's update is fast but can overshoot; the EM update never does.
    fast = misfit / max(n_samples - determined, 1e-9)
    safe = (misfit + determined / search.noise_precision) / n_samples
    for variance in (fast, safe):
        search.rebuild(1 / max(variance, 1 / MAX_NOISE_PRECISION))
        evidence = log_evidence(search, columns, targets)
        if evidence >= floor:
            break
    return evidence
