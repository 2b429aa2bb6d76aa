"""The samples that a fit really uses: copies merged, and in a random order for drawing subsets."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lmkl_dask.arrays import Array
from lmkl_dask.data.checks import Scan
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.blocks import Origin, SampleBlocks

LARGEST_GROUP = 1000
"""Members of one group that the weights are learned on; leaving it out costs their square."""
_FEWEST_GROUPS = 50
_FEWEST_OF_A_VIEW = 30


@dataclass(frozen=True)
class TrainingSet:
    """The samples of a fit: one entry for each distinct row of `views`, first seen at `rows`.

    `replicates` counts the different targets seen at a row, and `scatter` is their weighted
    squared deviation from `targets`, their mean. `groups` and `clusters` are -1 where not given.
    """

    views: dict[str, Any]
    rows: Array
    targets: Array
    weights: Array
    replicates: Array
    scatter: Array
    groups: Array
    clusters: Array
    hashes: Array
    present: Array
    shuffle_keys: Array
    """Sorting by these gives a random order of which every beginning is stratified."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def origin(self) -> Origin:
        return Origin(self.rows, self.groups, self.clusters)

    def blocks(self, session: Session, size: int, entries: Array | slice) -> SampleBlocks:
        return SampleBlocks(session, self.views, size, self.origin.take(entries))

    def draw(self, count: int) -> Array:
        """Up to `count` entries in random order, from as many groups as possible."""
        return np.lexsort((self.shuffle_keys, self._rank_in_group()))[:count]

    def draw_reference(self, count: int) -> Array:
        """As `draw`, but no view is left out for being rare."""
        order = self.draw(len(self))
        wanted = np.arange(len(order)) < count
        for observed in self.present[order].T:
            wanted[np.flatnonzero(observed)[:_FEWEST_OF_A_VIEW]] = True
        return order[wanted]

    def draw_groups(self, count: int) -> Array:
        """Up to `count` entries, in whole groups where those are small, with groups together."""
        if self.groups.max() < 0:
            return np.sort(self.draw(count))
        rank = self._rank_in_group()
        share = count // min(len(np.unique(self.groups)), _FEWEST_GROUPS) + 1
        group_keys = pd.Series(self.shuffle_keys).groupby(self.groups).transform("min").to_numpy()
        order = np.lexsort((rank, group_keys, rank // share))
        chosen = np.sort(order[rank[order] < LARGEST_GROUP][:count])
        return chosen[np.argsort(self.groups[chosen], kind="stable")]

    def _rank_in_group(self) -> Array:
        if self.groups.max() < 0:
            return np.zeros(len(self), int)
        return _rank_within(self.groups, self.shuffle_keys)


def training_set(
    views: dict[str, Any],
    scan: Scan,
    targets: Array,
    strata: Array | None = None,
    weights: Array | None = None,
    groups: Array | None = None,
    clusters: Array | None = None,
    seed: int = 0,
) -> TrainingSet:
    """Merge copies, which would defeat leave-one-out, into one row with their summed weight."""
    none = np.full(len(targets), -1)
    strata, weights = -none if strata is None else strata, -none if weights is None else weights
    groups, clusters = none if groups is None else groups, none if clusters is None else clusters
    empty = ~scan.present.any(axis=1)
    if empty.any():
        text = f"{empty.sum()} samples have no view and are left out, first row {empty.argmax()}."
        warnings.warn(text, DataWarning, stacklevel=2)
    used = np.flatnonzero((weights > 0) & ~empty)
    if not len(used):
        raise InputError("No sample has both a view and a weight above zero.")
    targets, weights = targets[used], weights[used]
    hashes, first, copy_of = np.unique(scan.hashes[used], return_index=True, return_inverse=True)
    totals = np.bincount(copy_of, weights)
    means = np.column_stack([np.bincount(copy_of, weights * y) / totals for y in targets.T])
    scatter = np.column_stack(
        [
            np.bincount(copy_of, weights * (y - mean[copy_of]) ** 2)
            for y, mean in zip(targets.T, means.T, strict=True)
        ]
    )
    target_codes = pd.util.hash_pandas_object(pd.DataFrame(targets), index=False).to_numpy()
    replicates = pd.Series(target_codes).groupby(copy_of).nunique().to_numpy()
    lowest_stratum = pd.Series(strata[used]).groupby(copy_of).min().to_numpy()
    # Keys are dealt in the order of the hashes, so the order of the rows does not matter.
    keys = _stratified_keys(lowest_stratum, np.random.default_rng(seed))
    order = np.argsort(first)
    rows = used[first[order]]
    return TrainingSet(
        views,
        rows,
        means[order],
        totals[order],
        replicates[order],
        scatter[order],
        _usable_groups(groups[rows]),
        clusters[rows],
        hashes[order],
        scan.present[rows],
        keys[order],
    )


def _usable_groups(groups: Array) -> Array:
    distinct = len(np.unique(groups))
    if distinct == 1 and groups[0] >= 0:
        warnings.warn("All samples are in one group, which is ignored.", DataWarning, stacklevel=2)
    return groups if 1 < distinct < len(groups) else np.full(len(groups), -1)


def _stratified_keys(strata: Array, random: np.random.Generator) -> Array:
    chance = random.random(len(strata))
    rank = _rank_within(strata, chance)
    keys = (rank + random.random(len(strata))) / np.bincount(strata)[strata]
    return np.where(rank < 2, keys - 1, keys)  # even the smallest class is drawn twice


def _rank_within(codes: Array, keys: Array) -> Array:
    return pd.Series(keys).groupby(codes).rank(method="first").to_numpy().astype(int) - 1
