"""Which samples a version saw, with which labels and features, and which it was not trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.catalogue.columns import content_hashes
from lmkl_dask.data.checks import Scan, scan
from lmkl_dask.data.dataset import has_own_ids
from lmkl_dask.data.names import names
from lmkl_dask.data.reading import RECORD
from lmkl_dask.data.samples import Samples
from lmkl_dask.data.sparse_view import SparseView
from lmkl_dask.execution.recovery import retrying
from lmkl_dask.execution.session import current_session
from lmkl_dask.storage.tables import read_table, write_table

_FILE, _VIEWS_FILE = "samples.parquet", "views.parquet"
_POOL_FILE = "unlabelled.parquet"
_COLUMNS = ("sample", "label", "held_out", "content", "group")
_MOSTLY = 0.9
"""The share of samples that must be as they were for views or groups to count as the same."""


@dataclass(frozen=True)
class Roster:
    """All but `held_out` are hashes. `sample` is that of the id, or else of the first content.

    In older folders `content` and `group` are unknown, and just repeat `sample`. Without ids,
    `by_view` has the hash of each `view` that only one `sample` has, to know that sample again by.
    """

    sample: Array
    label: Array
    held_out: Array
    content: Array
    group: Array
    has_ids: bool
    by_view: pd.DataFrame | None = None
    is_complete: bool = True

    def lacks(self, now: "Roster") -> Array:
        """Which samples are new or have another label."""
        return ~np.isin(now.sample ^ now.label, self.sample ^ self.label)

    def has_changed(self, now: "Roster") -> Array:
        """Which samples are known to have other features."""
        if not self.is_complete:
            return np.zeros(len(now.sample), bool)
        known = np.isin(now.sample, self.sample)
        return known & ~np.isin(now.sample ^ now.content, self.sample ^ self.content)

    def has_same_views(self, now: "Roster") -> bool | None:
        """Whether the features are made as they were. None where no sample can tell."""
        shared = np.isin(now.sample, self.sample).sum()
        if not self.is_complete or not shared:
            return None
        return bool(self.has_changed(now).sum() <= (1 - _MOSTLY) * shared)

    def had_finer_groups(self, now: "Roster") -> bool:
        """Whether samples that are in one group now could vouch for each other then."""
        if not self.is_complete:
            return False
        places = find(now.sample, self.sample)
        before, after = self.group[places[places >= 0]], now.group[places >= 0]
        return len(np.unique(after)) < _MOSTLY * len(np.unique(before))

    def removed(self, now: "Roster") -> Array:
        """Which of its training samples are gone, or go by another name."""
        return ~self.held_out & ~np.isin(self.sample, now.sample)

    def never_trained_on(self, now: "Roster") -> Array:
        """Which samples were certainly not among its training samples."""
        held_out = np.isin(now.sample, self.sample[self.held_out])
        held_out &= ~np.isin(now.sample, self.sample[~self.held_out])
        new = ~np.isin(now.sample, self.sample)
        new &= ~np.isin(now.group, self.group[~self.held_out])  # they would vouch for it
        removed = self.removed(now)
        if self.has_ids and now.has_ids and self.is_complete:
            new &= ~np.isin(now.content, self.content[removed])
        elif removed.any():  # any new sample may be one of these, with other features
            return held_out
        return held_out | new

    def joined(self, other: "Roster") -> "Roster":
        columns: dict[str, Any] = {
            name: np.concatenate([values, getattr(other, name)])
            for name, values in self._columns().items()
        }
        tables = [one.by_view for one in (self, other) if one.by_view is not None]
        by_view = pd.concat(tables, ignore_index=True) if tables else None
        return Roster(**columns, has_ids=self.has_ids and other.has_ids, by_view=by_view)

    def identities(self, rows: Array) -> pd.DataFrame:
        return pd.DataFrame(self._columns()).loc[rows, ["sample", "label", "group"]]

    def save(self, run: UPath) -> None:
        table = pd.DataFrame(self._columns())
        table.attrs = {"has_ids": self.has_ids}
        write_table(run / _FILE, table)
        if self.by_view is not None:
            write_table(run / _VIEWS_FILE, self.by_view)

    def _columns(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _COLUMNS}


def read_roster(run: UPath) -> Roster | None:
    """None if it is damaged."""
    if (table := read_table(run / _FILE)) is None:
        return None
    columns: dict[str, Any] = {
        name: table.get(name, table["sample"]).to_numpy() for name in _COLUMNS
    }
    has_ids = table.attrs.get("has_ids", True)
    by_view = None if has_ids else read_table(run / _VIEWS_FILE)
    return Roster(**columns, has_ids=has_ids, by_view=by_view, is_complete="group" in table)


def save_pool(run: UPath, ids: Array) -> None:
    """Note the unlabelled samples that the version's model holds."""
    write_table(run / _POOL_FILE, pd.DataFrame({"sample": id_hashes(ids)}))


def read_pool(run: UPath) -> Array:
    table = read_table(run / _POOL_FILE)
    return id_hashes([]) if table is None else table["sample"].to_numpy()


def id_hashes(ids: Any) -> Array:
    return _hashes(np.asarray(ids), b"sample")


class Labelled(NamedTuple):
    """Samples with their roster. In `as_before`, `content` is of the current version's views."""

    dataset: xr.Dataset
    roster: Roster
    as_before: Roster

    @property
    def labels(self) -> Array:
        return self.dataset["label"].transpose("sample", ...).to_numpy()

    def holding_out(self, held_out: Array) -> "Labelled":
        return self._replace(
            roster=replace(self.roster, held_out=held_out),
            as_before=replace(self.as_before, held_out=held_out),
        )


def enrolled(
    dataset: xr.Dataset,
    cells: Scan | None = None,
    earlier: Roster | None = None,
    earlier_views: Sequence[str] = (),
) -> Labelled:
    """Without ids, a sample keeps its `earlier` name while any view still tells it from the others.

    `earlier_views` are those of that roster, and `cells` saves a pass over the data.
    No sample is held out yet.
    """
    content = _contents(dataset, cells)
    former = content
    views = list(map(str, dataset.data_vars))
    if earlier_views and list(earlier_views) != views and set(earlier_views) <= set(views):
        former = _contents(dataset[list(earlier_views)])
    has_ids = has_own_ids(dataset)
    if has_ids:
        sample = id_hashes(dataset["sample"])
        by_view = None
    else:
        rare = _rare_views(dataset, content)
        sample = content if earlier is None else _inherited(earlier, content, former, rare)
        by_view = pd.DataFrame({"view": rare.to_numpy(), "sample": sample[rare.index]})
    held_out = np.zeros(len(sample), bool)
    groups = _group_hashes(dataset, sample)
    roster = Roster(sample, _label_hashes(dataset), held_out, content, groups, has_ids, by_view)
    return Labelled(dataset, roster, replace(roster, content=former))


def find(wanted: Array, among: Array) -> Array:
    """The first place of each wanted hash, or -1."""
    distinct, firsts = np.unique(among, return_index=True)
    return np.append(firsts, -1)[pd.Index(distinct).get_indexer(wanted)]


def _rare_views(dataset: xr.Dataset, content: Array) -> pd.Series:
    """By row, the hashes of the single views that no other sample has, but for its copies."""
    views = list(dataset.data_vars)
    columns = [_contents(dataset[[name]]) for name in views] if len(views) > 1 else [content]
    hashes = pd.concat([pd.Series(column) for column in columns])
    owners = pd.Series(content[hashes.index]).groupby(hashes.to_numpy()).transform("nunique")
    return hashes[owners.to_numpy() == 1]


def _inherited(earlier: Roster, content: Array, former: Array, rare: pd.Series) -> Array:
    """A sample takes the earlier name of its `former` content, or else of one of its views."""
    places = find(former, earlier.content)
    sample = np.where(places >= 0, earlier.sample[places], content)
    if earlier.by_view is not None:
        unclaimed = earlier.by_view[~np.isin(earlier.by_view["sample"], sample)]
        rare = rare[places[rare.index] < 0]
        found = find(rare.to_numpy(), unclaimed["view"].to_numpy())
        sample[rare.index[found >= 0]] = unclaimed["sample"].to_numpy()[found[found >= 0]]
    return sample


def _contents(dataset: xr.Dataset, cells: Scan | None = None) -> Array:
    """Imputed cells count as 0, since their means move as the data grows."""
    fills = dataset.attrs.get(RECORD, {}).get("found", {}).get("fills", {})
    for name in fills.keys() & dataset.data_vars.keys():
        view = dataset[name]
        if not isinstance(view.data, SparseView):
            is_filled = view.data == np.array(fills[name]).astype(view.dtype)
            dataset = dataset.assign({name: view.copy(data=np.where(is_filled, 0, view.data))})
            cells = None
    if cells is None:
        session = current_session()
        cells = retrying(session, lambda: scan(session, Samples.from_dataset(dataset).views))
    return _hashes(content_hashes(dataset, cells), b"sample")


def _label_hashes(dataset: xr.Dataset) -> Array:
    if "label" not in dataset.variables:
        return np.zeros(dataset.sizes["sample"], np.uint64)
    labels = dataset["label"].transpose("sample", ...)
    if "target" in labels.indexes:
        labels = labels.sortby("target")
    columns = enumerate(labels.to_numpy().reshape(len(labels), -1).T)
    return np.bitwise_xor.reduce([_hashes(column, b"label%d" % at) for at, column in columns])


def _group_hashes(dataset: xr.Dataset, sample: Array) -> Array:
    """A sample without a group is its own."""
    if "group" not in dataset.variables:
        return sample
    groups = dataset["group"].to_numpy()
    return np.where(pd.isna(names(groups)), sample, _hashes(groups, b"group"))


def _hashes(values: Any, kind: bytes) -> Array:
    """Of each value's name. They are part of the format, and never change."""
    codes, distinct = pd.factorize(names(values), use_na_sentinel=False)
    texts = (str(name).encode(errors="surrogatepass") for name in distinct)
    digests = b"".join(blake2b(text, digest_size=8, person=kind).digest() for text in texts)
    return np.frombuffer(digests, "<u8")[codes]
