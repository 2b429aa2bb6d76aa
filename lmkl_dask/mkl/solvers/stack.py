"""Passes over a stack of kernels."""

import numpy as np
from scipy.linalg.blas import daxpy, dsymv

from lmkl_dask.arrays import Array


def uniform_weights(grams: Array) -> Array:
    return np.full(len(grams), 1 / len(grams))


def combine(grams: Array, weights: Array) -> Array:
    """Σ_k weights[k] G_k, reading only the kernels in use."""
    flat = grams.reshape(len(grams), -1)
    active = np.flatnonzero(weights)
    if 2 * len(active) > len(grams):
        return (weights @ flat).reshape(grams.shape[1:])
    total = np.zeros(flat.shape[1])
    for kernel in active:
        total = daxpy(flat[kernel], total, a=weights[kernel])
    return total.reshape(grams.shape[1:])


def apply_each(grams: Array, vectors: Array) -> Array:
    """G_k @ vectors for every k: (kernel, sample, output)."""
    if vectors.shape[1] == 1:
        # The pass is bound by memory, and a symmetric product reads only half of it.
        return np.array([dsymv(1.0, gram.T, vectors[:, 0]) for gram in grams])[:, :, None]
    return (grams.reshape(-1, grams.shape[2]) @ vectors).reshape(*grams.shape[:2], -1)


def inner_products(grams: Array, matrix: Array) -> Array:
    """Σ_ij G_k[i, j] matrix[i, j] for every k."""
    return grams.reshape(len(grams), -1) @ matrix.ravel()
