"""Evidence maximisation for two classes, by Laplace's approximation (Tipping 2001)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit

from lmkl_dask.arrays import Array
from lmkl_dask.mkl.solvers.bayes.search import Products, RelevanceSearch, posterior_covariance
from lmkl_dask.mkl.solvers.solution import Stopping

_ACTIONS_PER_ROUND = 3
_PATIENCE = 10
_NEWTON_STEPS, _HALVINGS = 50, 30
_INTERCEPT_PRECISION = 1e-2


@dataclass(frozen=True)
class Mode:
    """The Gaussian around the most probable coefficients. The last one is the intercept."""

    active: Array
    precisions: Array
    mean: Array
    covariance: Array
    logits: Array
    log_evidence: float


def maximise_laplace_evidence(
    columns: Array, signs: Array, stopping: Stopping
) -> tuple[Mode, list[float], bool]:
    """The best mode, the history of minus its log evidence, and whether it converged.

    The approximation moves with every step, so the evidence can fall and the search can cycle.
    It ends when no step gains `tol` nats, or when several rounds have not beaten the best.
    """
    best = mode = find_mode(columns, signs, np.empty(0, np.intp), np.empty(0), np.zeros(1))
    history: list[float] = []
    stopping.record(history, -best.log_evidence)
    stale = 0
    while stale < _PATIENCE and len(history) <= stopping.max_iter:
        search = RelevanceSearch(linearise(columns, signs, mode), mode.active, mode.precisions, 1.0)
        if not search.improve(_ACTIONS_PER_ROUND, stopping.tol, stopping.min_gain):
            return best, history, True
        start = np.append(search.mean, mode.mean[-1])
        mode = find_mode(columns, signs, search.active, search.precisions, start)
        stale = 0 if mode.log_evidence > best.log_evidence + stopping.tol else stale + 1
        best = max(best, mode, key=lambda one: one.log_evidence)
        stopping.record(history, -best.log_evidence)
    return best, history, stale >= _PATIENCE


def find_mode(columns: Array, signs: Array, active: Array, precisions: Array, mean: Array) -> Mode:
    """Newton's method with step halving, from `mean`."""
    basis = np.vstack([columns[active], np.ones(len(signs))])
    prior = np.append(precisions, _INTERCEPT_PRECISION)

    def log_joint(mean: Array) -> float:
        return log_expit(signs * (mean @ basis)).sum() - prior @ mean**2 / 2

    value = log_joint(mean)
    for _ in range(_NEWTON_STEPS):
        slopes, curvatures = _derivatives(signs, mean @ basis)
        covariance, log_volume = posterior_covariance(prior, (basis * curvatures) @ basis.T)
        gradient = basis @ slopes - prior * mean
        step = covariance @ gradient
        if gradient @ step < 1e-10:
            break
        for _ in range(_HALVINGS):
            if (raised := log_joint(mean + step)) > value:
                break
            step /= 2
        else:
            break
        mean, value = mean + step, raised
    return Mode(active, precisions, mean, covariance, mean @ basis, value + log_volume / 2)


def _derivatives(signs: Array, logits: Array) -> tuple[Array, Array]:
    """Of the log likelihood by the logits: the first, and minus the second."""
    wrong = expit(-signs * logits)
    return signs * wrong, wrong * (1 - wrong)


def linearise(columns: Array, signs: Array, mode: Mode) -> Products:
    """The weighted regression that matches the likelihood at `mode`, less the intercept."""
    slopes, curvatures = _derivatives(signs, mode.logits)
    working = curvatures * mode.logits + slopes
    with_intercept, projections = np.array([curvatures, working]) @ columns.T
    share = with_intercept / (curvatures.sum() + _INTERCEPT_PRECISION)

    def rows(chosen: Array) -> Array:
        return (columns[chosen] * curvatures) @ columns.T - np.outer(with_intercept[chosen], share)

    squares = np.einsum("mn,mn,n->m", columns, columns, curvatures) - with_intercept * share
    return Products(squares, (projections - working.sum() * share)[:, None], rows)
