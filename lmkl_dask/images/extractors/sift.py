"""SIFT descriptors on a regular grid."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from lmkl_dask.arrays import Array

PATCH, STRIDE = 16, 8
_CELL, _ORIENTATIONS = 4, 8
_LEAST_CONTRAST = 0.1
"""A weaker descriptor is noise on a flat patch, and is not scaled up to unit length."""


def dense_sift(grey: Array) -> tuple[Array, Array]:
    """Descriptors (point, 128), and their centres (point, 2) as fractions of height and width."""
    down, across = np.gradient(ndimage.gaussian_filter(grey, 0.8))
    turn = np.arctan2(down, across) * np.float32(_ORIENTATIONS / (2 * np.pi))
    apart = np.abs(turn - np.arange(-4, 4, dtype=np.float32)[:, None, None])
    channels = np.maximum(1 - np.minimum(apart, _ORIENTATIONS - apart), 0) * np.hypot(down, across)
    cells = _pooling(grey.shape[0]) @ channels @ _pooling(grey.shape[1]).T
    step = STRIDE // _CELL
    patches = sliding_window_view(cells, (4, 4), axis=(1, 2))[:, ::step, ::step]
    window = np.exp(-((np.arange(4, dtype=np.float32) - 1.5) ** 2) / 8)
    weighted = patches * np.outer(window, window)
    descriptors = weighted.transpose(1, 2, 3, 4, 0).reshape(-1, 128)
    lengths = np.linalg.norm(descriptors, axis=1, keepdims=True)
    clipped = np.minimum(descriptors / np.maximum(lengths, 1e-12), 0.2)
    clipped /= np.maximum(np.linalg.norm(clipped, axis=1, keepdims=True), 1e-12)
    centres = np.indices(patches.shape[1:3]).reshape(2, -1).T * STRIDE + PATCH / 2
    return clipped * np.minimum(lengths / _LEAST_CONTRAST, 1), centres / grey.shape


def _pooling(length: int) -> Array:
    """(cell, pixel): each pixel is shared between the two nearest cells."""
    centres = np.arange(length // _CELL) * _CELL + (_CELL - 1) / 2
    return np.maximum(1 - np.abs(np.arange(length) - centres[:, None]) / _CELL, 0).astype("f4")
