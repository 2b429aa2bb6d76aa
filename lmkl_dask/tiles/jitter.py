"""A bounded rescue for factorizations that fail by rounding."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError
from lmkl_dask.tiles.blas import NotPositiveDefiniteError

T = TypeVar("T")

JITTERS = (0.0, 1e-10, 1e-8, 1e-6, 1e-4)
"""Tried in turn, as shares of the matrix's diagonal."""


def with_jitter(attempt: Callable[[float], T], least: float = 0.0) -> tuple[T, float]:
    """The result of the first `attempt(jitter)` that factorizes, and that jitter."""
    for jitter in [least, *(larger for larger in JITTERS if larger > least)]:
        try:
            return attempt(jitter), jitter
        except NotPositiveDefiniteError:
            continue
    raise InputError(
        f"The kernel matrix is not positive definite, even with a jitter of {jitter:g} of its "
        "diagonal. A precomputed or custom kernel is probably indefinite: repair or replace it."
    )


def add_to_diagonal(tile: Array, noise: Array | float, jitter: float) -> Array:
    """In place, on a tile that the caller made."""
    diagonal = np.einsum("ii->i", tile)
    diagonal[...] = (diagonal + noise) * (1 + jitter)
    return tile
