"""Draws the part of the pool that a fit learns from."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from lmkl_dask.arrays import Array, Rows, dense
from lmkl_dask.data.blocks import gather_rows, stored_width
from lmkl_dask.data.checks import MISSING, scan
from lmkl_dask.data.samples import Samples
from lmkl_dask.errors import DataWarning
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.training_set import TrainingSet

_MOST_CELLS = 2**24
"""Of the rows, which pass through the driver."""


class PoolRows(NamedTuple):
    """The raw rows of some unlabelled samples in every view, in random order."""

    views: list[Rows]
    hashes: Array


def draw_pool(
    session: Session, pool: Samples | None, labelled: TrainingSet, most: int
) -> PoolRows | None:
    """Distinct samples, drawn by their content so that they stay the same as the pool grows."""
    if not pool:
        return None
    cells = scan(session, pool.views)
    faulty = (cells.states > MISSING).any(axis=1)
    if faulty.any():
        text = (
            f"{faulty.sum():,} unlabelled samples have cells that are not finite, and are left "
            f"out. The first is {pool.ids[faulty].tolist()[0]!r}."
        )
        warnings.warn(text, DataWarning, stacklevel=2)
    has_known_view = (cells.present & labelled.present.any(axis=0)).any(axis=1)
    is_new = ~pd.Index(cells.hashes).isin(labelled.hashes)
    usable = np.flatnonzero(has_known_view & is_new & ~faulty)
    hashes, firsts = np.unique(cells.hashes[usable], return_index=True)
    count = min(most, int(_MOST_CELLS / sum(map(stored_width, pool.views.values()))))
    drawn = np.argsort(pd.util.hash_array(hashes))[:count]
    if not len(drawn):
        return None
    rows = gather_rows(session, pool.views, usable[firsts[drawn]])
    pairs = zip(rows, labelled.views.values(), strict=True)
    views = [sparse.csr_array(own) if sparse.issparse(like) else dense(own) for own, like in pairs]
    return PoolRows(views, hashes[drawn])
