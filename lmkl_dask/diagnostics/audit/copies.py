"""Finds near-copies: samples far closer to each other than chance would put them."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from lmkl_dask.arrays import Array

_LARGEST_RATIO = 0.05
"""Of the squared distance to a near-copy and that to the tenth neighbour."""
_BY_CHANCE = 0.01
"""Pairs in all the data that may be that close by chance."""


def growth_of(distances: Array) -> float:
    """The power of the rank by which squared distances grow: 2 / m, in data of m dimensions.

    The higher it is, the closer neighbours come by chance. `distances` is (entry, rank).
    """
    known = distances[np.isfinite(distances[:, -1])]
    ratios = known[:, -1] / known[:, distances.shape[1] // 2 - 1]
    return float(np.log2(np.median(ratios))) if len(known) else 0.0


def copy_families(distances: Array, closest: Array) -> Array:
    """A code for each entry, shared by near-copies. `distances` is (entry, rank), in order."""
    count, ranks = distances.shape
    ratio = min((_BY_CHANCE / count / ranks) ** growth_of(distances), _LARGEST_RATIO)
    copies = np.flatnonzero(
        (distances[:, 0] < ratio * distances[:, -1]) & (distances[:, -1] < np.inf)
    )
    links = sparse.coo_array((np.ones(len(copies)), (copies, closest[copies])), (count, count))
    return connected_components(links, directed=False)[1]


def originals(families: Array, entries: Array) -> Array:
    """For each row, the first row of its family; -1 if it is that one, or has no entry."""
    used, found = np.flatnonzero(entries >= 0), np.full(len(entries), -1)
    _, firsts, codes = np.unique(families[entries[used]], return_index=True, return_inverse=True)
    found[used] = np.where(used[firsts[codes]] == used, -1, used[firsts[codes]])
    return found
