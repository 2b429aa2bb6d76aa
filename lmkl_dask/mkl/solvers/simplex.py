"""Quadratic programs on the simplex."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from lmkl_dask.arrays import Array

_RIDGE = 1e-12
_NEGLIGIBLE = 1e-8


def minimise_on_simplex(hessian: Array, linear: Array) -> Array:
    """argmin ½ vᵀ hessian v - linearᵀ v over v ≥ 0, Σv = 1."""
    size = len(linear)
    scale = np.trace(hessian) / size or 1.0
    lower = np.linalg.cholesky(hessian / scale + _RIDGE * size * np.eye(size))
    # On the simplex the objective is ½|Mv|² + constant: the point of a convex hull nearest the
    # origin. Non-negative least squares with a row of ones finds a multiple of it exactly.
    target = solve_triangular(lower, linear / scale, lower=True, check_finite=False)
    corners = lower.T - target[:, None]
    corners /= np.linalg.norm(corners, axis=0).min() or 1.0
    system = np.vstack([corners, np.ones(size)])
    multiple, _ = nnls(system, np.append(np.zeros(size), 1.0), maxiter=30 * size)
    return snap(multiple / multiple.sum())


def snap(weights: Array, negligible: float = _NEGLIGIBLE) -> Array:
    """Back onto the simplex, with rounding errors turned into exact zeros."""
    kept = np.where(weights < negligible, 0.0, weights)
    return kept / kept.sum()
