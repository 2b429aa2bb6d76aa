"""The samples that a fit really uses: copies merged, and in a random order for drawing subsets."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lmkl_dask.arrays import Array
from lmkl_dask.data.checks import Scan
from lmkl_dask.errors import DataWarning, InputError

LARGEST_GROUP = 1000
"""Members of one group that the weights are learned on; leaving it out costs their square."""
_FEWEST_GROUPS = 50
_FEWEST_OF_A_VIEW = 30


@dataclass(frozen=True)
class TrainingSet:
    """One entry per distinct row of features. `rows` says where it first occurs in the data.

    `replicates` counts the different targets seen at a row, and `scatter` is their weighted
    squared deviation from `targets`, their mean. `groups` and `clusters` are -1 where not given.
    """

    rows: Array
    targets: Array
    weights: Array
    replicates: Array
    scatter: Array
    groups: Array
    clusters: Array
    hashes: Array
    present: Array
    lots: Array
    """Sorting by these gives a random order of which every beginning is stratified."""

    def __len__(self) -> int:
        return len(self.rows)

    def draw(self, count: int) -> Array:
        """Up to `count` entries in random order, from as many groups as possible."""
        return np.lexsort((self.lots, self._rank_in_group()))[:count]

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
        group_lots = pd.Series(self.lots).groupby(self.groups).transform("min").to_numpy()
        order = np.lexsort((rank, group_lots, rank // share))
        chosen = np.sort(order[rank[order] < LARGEST_GROUP][:count])
        return chosen[np.argsort(self.groups[chosen], kind="stable")]

    def _rank_in_group(self) -> Array:
        if self.groups.max() < 0:
            return np.zeros(len(self), int)
        return _rank_within(self.groups, self.lots)


def training_set(
    scan: Scan,
    targets: Array,
    strata: Array,
    weights: Array,
    groups: Array,
    clusters: Array,
    seed: int,
) -> TrainingSet:
    """Copies would defeat leave-one-out, so they become one row with their summed weight."""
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
    # Lots are dealt in the order of the hashes, so the order of the rows does not matter.
    lots = _stratified_lots(lowest_stratum, np.random.default_rng(seed))
    order = np.argsort(first)
    rows = used[first[order]]
    return TrainingSet(
        rows,
        means[order],
        totals[order],
        replicates[order],
        scatter[order],
        _usable_groups(groups[rows]),
        clusters[rows],
        hashes[order],
        scan.present[rows],
        lots[order],
    )


def _usable_groups(groups: Array) -> Array:
    distinct = len(np.unique(groups))
    if distinct == 1 and groups[0] >= 0:
        warnings.warn("All samples are in one group, which is ignored.", DataWarning, stacklevel=2)
    return groups if 1 < distinct < len(groups) else np.full(len(groups), -1)


def _stratified_lots(strata: Array, random: np.random.Generator) -> Array:
    chance = random.random(len(strata))
    rank = _rank_within(strata, chance)
    lots = (rank + random.random(len(strata))) / np.bincount(strata)[strata]
    return np.where(rank < 2, lots - 1, lots)  # even the smallest class is drawn twice


def _rank_within(codes: Array, keys: Array) -> Array:
    return pd.Series(keys).groupby(codes).rank(method="first").to_numpy().astype(int) - 1
