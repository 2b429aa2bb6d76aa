"""The multinomial probit: the class is the largest of the scores plus unit Gaussian noise."""

import numpy as np
from scipy.special import log_ndtr, logsumexp, softmax

from lmkl_dask.arrays import Array

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(32)
_LOG_NODE_WEIGHTS = np.log(_NODE_WEIGHTS / _NODE_WEIGHTS.sum())
_GRID = np.linspace(-8.0, 8.0, 49)


def _log_hazard(points: Array, log_cdf: Array) -> Array:
    """log(pdf / cdf)"""
    return -(points**2 + np.log(2 * np.pi)) / 2 - log_cdf


def expected_latents(scores: Array, codes: Array) -> tuple[Array, float]:
    """The mean of the noisy scores given each sample's class, and the log likelihood."""
    rows = np.arange(len(codes))
    leads = (scores[rows, codes][:, None] - scores)[..., None] + _NODES
    log_cdf = log_ndtr(leads)
    hazards = np.exp(_log_hazard(leads, log_cdf))
    log_cdf[rows, codes] = hazards[rows, codes] = 0.0
    log_terms = log_cdf.sum(axis=1) + _LOG_NODE_WEIGHTS
    shifts = np.einsum("ncq,nq->nc", hazards, softmax(log_terms, axis=1))
    shifts[rows, codes] = -shifts.sum(axis=1)
    return scores - shifts, logsumexp(log_terms, axis=1).sum()


def class_probabilities(scores: Array) -> Array:
    """Integrates over the winning value, on one grid for all classes: linear in their number."""
    leads = (scores.max(axis=1, keepdims=True) - scores)[..., None] + _GRID
    log_cdf = log_ndtr(leads)
    log_terms = _log_hazard(leads, log_cdf) + log_cdf.sum(axis=1, keepdims=True)
    return softmax(logsumexp(log_terms, axis=2), axis=1)
