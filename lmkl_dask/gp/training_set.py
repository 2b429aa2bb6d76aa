"""The samples that a fit really uses: copies merged, and in a random order for drawing subsets."""

import warnings
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.data.checks import Scan
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.blocks import RowCodes, SampleBlocks

LARGEST_GROUP = 1000
"""Members of one group that the weights are learned on; leaving it out costs their square."""
PER_CLASS = 10
"""Samples of a class that learning wants."""
_FEWEST_GROUPS = 50
_FEWEST_CLASSES = 100
_FEWEST_OF_A_VIEW = 30


@dataclass(frozen=True)
class TrainingSet:
    """The samples of a fit: one entry for each distinct row of `views`, first seen at `rows`.

    `replicates` counts the different targets seen at a row, and `scatter` is their weighted
    squared deviation from `targets`, their mean. For classes and tags, `targets` is sparse.
    `named_groups` and `clusters` are -1 where not given. `groups` is -1 throughout unless some
    samples belong together, and then has a code for every sample.
    """

    views: dict[str, Any]
    rows: Array
    targets: Rows
    weights: Array
    replicates: Array
    scatter: Rows
    named_groups: Array
    groups: Array
    clusters: Array
    hashes: Array
    present: Array
    shuffle_keys: Array
    """Sorting by these gives a random order of which every beginning is stratified."""
    lone: Array
    """Whether no sample outside an entry's group has its class."""
    entries: Array
    """For each row of `views`, its entry, or -1 if it is left out."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def codes(self) -> RowCodes:
        return RowCodes(self.rows, self.groups, self.clusters)

    @property
    def units(self) -> Array:
        """A code for each entry, which those that belong together share."""
        return self.groups if self.groups.max() >= 0 else np.arange(len(self))

    def without(self, entries: Array) -> "TrainingSet":
        kept = np.delete(np.arange(len(self)), entries)
        by_entry = [one.name for one in fields(self) if one.name not in ("views", "entries")]
        return replace(self, **{name: getattr(self, name)[kept] for name in by_entry})

    def blocks(self, session: Session, size: int, entries: Array | slice) -> SampleBlocks:
        return SampleBlocks(session, self.views, size, self.codes.take(entries))

    def draw(self, count: int) -> Array:
        """Up to `count` entries in random order, from as many groups as possible."""
        return np.lexsort((self.shuffle_keys, self._rank_in_group()))[:count]

    def draw_by_content(self, count: int, largest_group: int) -> Array:
        """About `count` entries in whole groups, which stay the same as the data grows."""
        by_unit = pd.Series(self.hashes).groupby(self.units)
        keys = pd.util.hash_array(by_unit.transform("min").to_numpy())
        order = np.lexsort((self.hashes, keys))
        order = order[by_unit.transform("size").to_numpy()[order] <= largest_group]
        return order[np.isin(keys[order], keys[order[:count]])]

    def folds(self, count: int) -> Array:
        """A fold for each entry. Folds are stratified, and a group stays together."""
        keys = pd.Series(self.shuffle_keys).groupby(self.units).transform("min")
        return keys.rank(method="dense").to_numpy().astype(int) % count

    def draw_reference(self, count: int) -> Array:
        """As `draw`, but no view is left out for being rare."""
        order = self.draw(len(self))
        wanted = np.arange(len(order)) < count
        for observed in self.present[order].T:
            wanted[np.flatnonzero(observed)[:_FEWEST_OF_A_VIEW]] = True
        return order[wanted]

    def draw_to_learn(self, count: int) -> Array:
        """As `_draw_groups`. All classes share the weights, so of very many some will do."""
        if not sparse.issparse(self.targets) or count >= PER_CLASS * self.targets.shape[1]:
            return self._draw_groups(count)
        classes = _rarest(self.targets)
        firsts = pd.Series(self.shuffle_keys).groupby(classes).transform("min")
        later = firsts.rank(method="dense").to_numpy() > max(count // PER_CLASS, _FEWEST_CLASSES)
        return replace(self, shuffle_keys=self.shuffle_keys + 2 * later)._draw_groups(count)

    def _draw_groups(self, count: int) -> Array:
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
    targets: Rows,
    weights: Array | None = None,
    groups: Array | None = None,
    clusters: Array | None = None,
    seed: int = 0,
) -> TrainingSet:
    """Merge copies, which would defeat leave-one-out, into one row with their summed weight."""
    none = np.full(targets.shape[0], -1)
    weights = -none if weights is None else weights
    groups = none if groups is None else groups
    clusters = none if clusters is None else clusters
    empty = ~scan.present.any(axis=1)
    if empty.any():
        text = f"{empty.sum()} samples have no view and are left out, first row {empty.argmax()}."
        warnings.warn(text, DataWarning, stacklevel=2)
    used = np.flatnonzero((weights > 0) & ~empty)
    if not len(used):
        raise InputError("No sample has both a view and a weight above zero.")
    if len(used) < len(weights):
        targets, weights = targets[used], weights[used]
    hashes, first, copy_of = np.unique(scan.hashes[used], return_index=True, return_inverse=True)
    totals = np.bincount(copy_of, weights)
    order, entries = np.argsort(first), np.full(len(none), -1)
    entries[used] = np.argsort(order)[copy_of]
    if len(first) == len(used):
        means, scatter = targets, sparse.csr_array(targets.shape)
    else:
        summing = sparse.csr_array((weights, (entries[used], np.arange(len(used)))))
        means = (sparse.diags_array(1 / totals[order]) @ summing).tocsr() @ targets
        scatter = summing @ (targets - means[entries[used]]) ** 2
    if sparse.issparse(targets):
        strata = _rarest(targets)
        target_codes = targets @ np.random.default_rng(0).random(targets.shape[1])
    else:
        target_codes = pd.util.hash_pandas_object(pd.DataFrame(targets), index=False).to_numpy()
        strata = np.ones(len(used), int)
    replicates = pd.Series(target_codes).groupby(copy_of).nunique().to_numpy()
    lowest_stratum = pd.Series(strata).groupby(copy_of).min().to_numpy()
    # Keys are dealt in the order of the hashes, so the order of the rows does not matter.
    keys = _stratified_keys(lowest_stratum, np.random.default_rng(seed))
    rows = used[first[order]]
    usable = _usable_groups(groups[rows])
    units = pd.Series(usable if usable.max() >= 0 else np.arange(len(rows)))
    lone = units.groupby(lowest_stratum[order]).transform("nunique").to_numpy() < 2
    return TrainingSet(
        views,
        rows,
        means,
        totals[order],
        replicates[order],
        scatter,
        groups[rows],
        usable,
        clusters[rows],
        hashes[order],
        scan.present[rows],
        keys[order],
        lone,
        entries,
    )


def _rarest(targets: Rows) -> Array:
    """Each sample's class, or its rarest tag; one past the last column if it has none."""
    count, (rows, columns) = targets.shape[1], targets.nonzero()
    order = np.append(np.argsort(np.bincount(columns, minlength=count), kind="stable"), count)
    ranks = np.full(targets.shape[0], count)
    np.minimum.at(ranks, rows, order.argsort()[columns])
    return order[ranks]


def _usable_groups(named: Array) -> Array:
    if named.max() < 0:
        return named
    groups = named.copy()
    unused = np.setdiff1d(np.arange(len(named)), named)
    groups[named < 0] = unused[: np.count_nonzero(named < 0)]
    distinct = len(np.unique(groups))
    if distinct == 1:
        warnings.warn("All samples are in one group, which is ignored.", DataWarning, stacklevel=2)
    return groups if 1 < distinct < len(groups) else np.full(len(groups), -1)


def _stratified_keys(strata: Array, random: np.random.Generator) -> Array:
    chance = random.random(len(strata))
    rank = _rank_within(strata, chance)
    keys = (rank + random.random(len(strata))) / np.bincount(strata)[strata]
    return np.where(rank < 2, keys - 1, keys)  # even the smallest class is drawn twice


def _rank_within(codes: Array, keys: Array) -> Array:
    return pd.Series(keys).groupby(codes).rank(method="first").to_numpy().astype(int) - 1
