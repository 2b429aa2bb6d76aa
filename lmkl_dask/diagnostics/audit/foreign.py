"""Decides which training samples are foreign: those far from all, and clumps that fit no class."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from lmkl_dask.arrays import Array
from lmkl_dask.diagnostics.audit.outliers import usual_and_spread

_FAR, _FARISH, _FAR_AND_UNLIKE = 6.0, 3.0, 6.5
"""In deviations: enough alone; and what it takes when the sample also fits no class."""
_FEW = 20
"""Of this many samples the spread is so uncertain that deviations count half."""
_ODD, _CLUMP_WEIGHT = 1.5, 4.0
"""From how many deviations a sample's surroundings count as odd, and how much each more adds."""
_CLUMP_SIZES = (8, 150)
_FLAT = 0.5
"""The growth in four dimensions. In fewer, any patch where classes overlap looks like a clump."""
_SCRAMBLED = 0.7
"""The share of a foreign clump's labels that the other samples contradict."""


def far_out(deviations: Array, growth: float, codes: Array | None) -> Array:
    """Far from the others, unless that is the nature of the sample's class, which `codes` name."""
    doubt = 1 + _FEW / deviations.shape[1]
    near, crowd, unlike = np.where(np.isfinite(deviations), deviations, 0) / doubt
    # In one or two dimensions, the edges of sound data reach much farther.
    near, crowd = (one / max(1.5 * growth, 1) for one in (near, crowd))
    apart = np.maximum(near, crowd)
    far = (crowd > _FAR) | ((apart > _FARISH) & (apart + unlike > _FAR_AND_UNLIKE))
    if codes is None:
        return far
    return far & (
        apart - pd.Series(apart).groupby(codes).transform("median").to_numpy() > _FARISH / 2
    )


def clumps(unlike: Array, missed: Array, neighbours: Array, growth: float) -> tuple[Array, Array]:
    """What each sample's surroundings add to its outlier score, and whether it is in a clump.

    Foreign samples that resemble each other have near neighbours. But all of those fit no class,
    their labels are `missed`, and few other samples have them as neighbours.
    """

    def around(values: Array) -> Array:
        return (values + values[neighbours].sum(axis=1)) / (neighbours.shape[1] + 1)

    usual, spread = usual_and_spread(around(unlike))
    oddness, count = (around(unlike) - usual) / max(spread, 0.3), len(unlike)
    odd = (oddness > _ODD) & (around(missed) > _SCRAMBLED / 2)
    rows, ranks = np.nonzero(odd[:, None] & odd[neighbours])
    links = sparse.coo_array((np.ones(len(rows)), (rows, neighbours[rows, ranks])), (count, count))
    clump = connected_components(links, directed=False)[1]
    inside, sizes = clump[neighbours] == clump[:, None], np.bincount(clump)
    entering = np.bincount(clump[neighbours[~inside]], minlength=len(sizes))
    foreign = (_CLUMP_SIZES[0] <= sizes) & (sizes <= _CLUMP_SIZES[1])
    foreign &= np.bincount(clump, inside.sum(axis=1)) > 2 * entering
    foreign &= np.bincount(clump, missed) >= _SCRAMBLED * sizes
    members = foreign[clump] & (inside.mean(axis=1) >= 0.5) & (growth < _FLAT)
    return _CLUMP_WEIGHT * np.maximum(oddness - _ODD, 0), members
