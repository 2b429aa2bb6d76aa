"""Which samples a version saw, under which labels, and which of them it was not trained on."""

from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.data.samples import Samples
from lmkl_dask.runs.retraining.tables import read_table, write_table

_FILE = "samples.parquet"


class Roster(NamedTuple):
    """`sample` and `label` are hashes."""

    sample: Array
    label: Array
    held_out: Array

    def trained_on(self, now: "Roster") -> Array:
        return np.isin(now.sample, self.sample[~self.held_out])

    def lacks(self, now: "Roster") -> Array:
        """Which samples are new or have another label."""
        return ~np.isin(now.sample ^ now.label, self.sample ^ self.label)

    def save(self, run: UPath) -> None:
        write_table(run / _FILE, pd.DataFrame(self._asdict()))


def make_roster(samples: Samples, contents: Array | None, share: float) -> Roster:
    """Row numbers shift as data changes, so without ids the hashes in `contents` name samples."""
    assert samples.labels is not None
    names = _hashes(samples.ids if contents is None else contents, b"sample")
    draws = _group_hashes(names, samples.groups)
    columns = enumerate(samples.labels.reshape(len(names), -1).T)
    labels = np.bitwise_xor.reduce([_hashes(column, b"label%d" % at) for at, column in columns])
    return Roster(names, labels, draws < share * 2.0**64)


def read_roster(run: UPath) -> Roster | None:
    """None if it is damaged."""
    table = read_table(run / _FILE)
    return None if table is None else Roster(*(table[name].to_numpy() for name in Roster._fields))


def identities(roster: Roster, groups: Array | None, rows: Array) -> pd.DataFrame:
    """The hashes `sample`, `label` and `group` of these rows."""
    names = roster.sample[rows]
    grouped = _group_hashes(names, None if groups is None else groups[rows])
    return pd.DataFrame({"sample": names, "label": roster.label[rows], "group": grouped})


def _group_hashes(names: Array, groups: Array | None) -> Array:
    """A sample without a group is its own."""
    if groups is None:
        return names
    grouped = pd.Series(groups).replace("", None).notna().to_numpy()
    return np.where(grouped, _hashes(groups, b"group"), names)


def _hashes(values: Any, kind: bytes) -> Array:
    """Of each value's text, in which 3.0 is 3. They are part of the format, and never change."""
    codes, distinct = pd.factorize(pd.Series(values), use_na_sentinel=False)
    whole = (int(one) if isinstance(one, float) and one.is_integer() else one for one in distinct)
    texts = (str(one).encode(errors="surrogatepass") for one in whole)
    digests = b"".join(blake2b(text, digest_size=8, person=kind).digest() for text in texts)
    return np.frombuffer(digests, "<u8")[codes]
