"""Draws the part of the pool that a fit learns from."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd
from scipy import sparse

from lmkl_dask.arrays import Array, Rows, dense, stack_rows
from lmkl_dask.data.blocks import gather_rows, stored_width
from lmkl_dask.data.checks import MISSING, scan
from lmkl_dask.data.names import names
from lmkl_dask.data.samples import Samples
from lmkl_dask.errors import DataWarning
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.ids import Ids
from lmkl_dask.gp.training_set import TrainingSet
from lmkl_dask.storage.schema import Stored

_MOST_CELLS = 2**24
"""The drawn rows pass through the driver, which bounds their size."""


@dataclass(frozen=True)
class PoolRows(Stored, kind="pool_rows"):
    """The raw rows of some unlabelled samples in every view, in random order."""

    views: Annotated[list[Rows], "views(sample, feature)"]
    hashes: Annotated[Array, "hashes(sample)"]
    ids: Annotated[Ids, "ids"]

    def __len__(self) -> int:
        return len(self.hashes)

    def take(self, rows: Array | slice) -> "PoolRows":
        views = [view[rows] for view in self.views]
        return PoolRows(views, self.hashes[rows], Ids(self.ids.values[rows]))


def draw_pool(
    session: Session, pools: Sequence[Samples], labelled: TrainingSet, most: int
) -> PoolRows | None:
    """Draw distinct new samples, by their content so that they stay the same as the pool grows."""
    parts = [part for pool in pools if pool and (part := _draw(session, pool, labelled, most))]
    if len(parts) < 2:
        return parts[0] if parts else None
    views = [stack_rows(view) for view in zip(*(part.views for part in parts), strict=True)]
    hashes = np.concatenate([part.hashes for part in parts])
    ids = Ids(np.concatenate([names(part.ids.values) for part in parts]))
    return PoolRows(views, hashes, ids).take(_by_content(hashes)[:most])


def _by_content(hashes: Array) -> Array:
    """The first place of each distinct hash, in random order."""
    return np.unique(pd.util.hash_array(hashes), return_index=True)[1]


def _draw(session: Session, pool: Samples, labelled: TrainingSet, most: int) -> PoolRows | None:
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
    count = min(most, int(_MOST_CELLS / sum(map(stored_width, pool.views.values()))))
    rows = usable[_by_content(cells.hashes[usable])[:count]]
    if not len(rows):
        return None
    pairs = zip(gather_rows(session, pool.views, rows), labelled.views.values(), strict=True)
    views = [sparse.csr_array(own) if sparse.issparse(like) else dense(own) for own, like in pairs]
    return PoolRows(views, cells.hashes[rows], Ids(pool.ids[rows]))
