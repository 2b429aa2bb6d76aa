"""A sample's nearest others, from its distances to them. Those that must not count are infinite."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lmkl_dask.arrays import Array, row_means


def near_mean(distances: Array, count: int) -> Array:
    """The mean of the `count` least of each row, where 1 stands in for any that lack.

    It reorders the rows of `distances`.
    """
    count = min(count, distances.shape[1])
    distances.partition(count - 1, axis=1)
    near = distances[:, :count]
    return row_means(np.maximum(np.where(np.isfinite(near), near, 1.0), 0))


class Neighbours(NamedTuple):
    """Each sample's nearest others in order, as (sample, rank). Any that lack are at infinity."""

    distances: Array
    places: Array

    @classmethod
    def among(cls, distances: Array, places: Array, count: int) -> "Neighbours":
        """The `count` least of each row. `places` names the columns, or each cell."""
        if (short := count + 1 - distances.shape[1]) > 0:
            distances = np.pad(distances, [(0, 0), (0, short)], constant_values=np.inf)
        least = np.argpartition(distances, count, axis=1)[:, :count]
        least = np.take_along_axis(least, np.take_along_axis(distances, least, 1).argsort(1), 1)
        places = np.broadcast_to(places, (len(least), places.shape[-1]))
        named = np.take_along_axis(places, least.clip(max=places.shape[1] - 1), 1)
        return cls(np.take_along_axis(distances, least, 1), named)

    @classmethod
    def best_of(cls, parts: Sequence["Neighbours"]) -> "Neighbours":
        """From the same samples' neighbours in several blocks."""
        distances, places = map(np.hstack, zip(*parts, strict=True))
        return cls.among(distances, places, parts[0].places.shape[1])

    @classmethod
    def join(cls, parts: Sequence["Neighbours"]) -> "Neighbours":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def reach(self) -> Array:
        """(sample, 2): the distance to the nearest and to the last of them."""
        last = np.maximum(np.isfinite(self.distances).sum(axis=1) - 1, 0)
        return np.column_stack([self.distances[:, 0], self.distances[np.arange(len(last)), last]])
