"""Sets of points as rows of one length: the count, the points one after another, then zeros."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError


def pack_sets(sets: Sequence[Any], capacity: int | None = None) -> Array:
    """A view from one array (point, coordinate) per sample. An empty set is a missing view.

    `capacity` is the most points a row can hold, by default those of the largest set. Give the
    same one in training and in prediction.
    """
    arrays = [np.asarray(points) for points in sets]
    shapes = {points.shape[1:] for points in arrays if points.size}
    if len(shapes) > 1 or any(len(shape) != 1 for shape in shapes) or not arrays:
        raise InputError("Each set must be an array (point, coordinate), all of one dimension.")
    largest = max(map(len, arrays))
    capacity = largest if capacity is None else capacity
    if largest > capacity:
        raise InputError(f"A set has {largest} points, more than the capacity of {capacity}.")
    dimension = max(points.shape[-1] for points in arrays)
    dtype = np.float32 if all(points.dtype == np.float32 for points in arrays) else np.float64
    rows = np.zeros((len(arrays), 1 + capacity * dimension), dtype)
    for row, points in zip(rows, arrays, strict=True):
        row[0], row[1 : 1 + points.size] = len(points), points.ravel()
        if not points.size:
            row[:] = np.nan
    return rows


def unpack_sets(kernel: object, rows: Array, dimension: int) -> tuple[Array, Array]:
    """The points of all rows, stacked, and the offset at which each row's points start."""
    capacity, surplus = divmod(rows.shape[1] - 1, dimension)
    counts = rows[:, 0]
    if surplus or not np.isin(counts, np.arange(1, capacity + 1)).all():
        raise InputError(
            f"{type(kernel).__name__} needs sets of points with {dimension} coordinates, as "
            f"pack_sets lays them out. This view, of {rows.shape[1]} columns, is not such."
        )
    used = np.arange(capacity) < counts[:, None]
    points = rows[:, 1:].reshape(len(rows), capacity, dimension)[used]
    return points, np.concatenate([[0], np.cumsum(counts.astype(np.int64))])
