"""Finds what keeps a square matrix from being a Gram matrix."""

import numpy as np
from scipy import linalg

from lmkl_dask.arrays import Array

_ENTRY_ERROR = 1e-5
"""Relative to the diagonal. Leaves room for kernels computed, or once stored, in float32."""


def inverse_roots(values: Array) -> Array:
    """1 / √value, and 0 where the value is not positive."""
    return (values > 0) / np.sqrt(np.where(values > 0, values, 1))


def defect(square: Array) -> str | None:
    """What is wrong with the matrix beyond rounding, as the end of a sentence."""
    balanced = _balanced(square)
    asymmetry = balanced - balanced.T
    row, col = np.unravel_index(asymmetry.argmax(), asymmetry.shape)
    if asymmetry[row, col] > 10 * _ENTRY_ERROR:
        return (
            f"is not symmetric: it holds {square[row, col]:.6g} for one pair of samples, and "
            f"{square[col, row]:.6g} for the same pair reversed"
        )
    del asymmetry
    # Independent errors add up as √N; an error that all entries share, as a row's sum.
    slack = _ENTRY_ERROR * (np.sqrt(len(square)) + 0.05 * np.abs(balanced).sum(axis=1).max())
    balanced[np.diag_indices_from(balanced)] += slack
    try:
        np.linalg.cholesky(balanced)
    except np.linalg.LinAlgError:
        least = linalg.eigh(square, eigvals_only=True, subset_by_index=(0, 0))[0]
        return f"is not positive semidefinite: it has an eigenvalue of {least:.3g}"
    return None


def _balanced(square: Array) -> Array:
    """With a diagonal of 1, so that a few large samples cannot hide a defect among the rest."""
    own = np.abs(np.diag(square))
    floor = 1e-3 * np.median(own[own > 0]) if own.any() else np.abs(square).max()
    factors = inverse_roots(np.maximum(own, floor))
    balanced = square * factors
    balanced *= factors[:, None]
    return balanced
