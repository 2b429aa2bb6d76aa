"""Which night brought each label, and which labels a night was rejected for.

Each night's labels are checked by themselves until a promoted model has them, so that later,
sound ones cannot dilute them.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.runs.retraining.roster import Roster, find
from lmkl_dask.storage.tables import read_table, write_table

_FILE = "arrivals.parquet"


class Arrivals(NamedTuple):
    """For each sample, a hash of it with its `label`, and the `version` that first met that."""

    label: Array
    version: Array
    suspect: Array

    @classmethod
    def of(cls, roster: Roster, version: int, earlier: "Arrivals | None" = None) -> "Arrivals":
        """The labels that `earlier` lacks arrive with `version`."""
        label = roster.sample ^ roster.label
        if earlier is None:
            return cls(label, np.full(len(label), version), np.zeros(len(label), bool))
        places = find(label, earlier.label)
        versions = np.append(earlier.version, version)
        return cls(label, versions[places], np.append(earlier.suspect, False)[places])

    def batches(self, rows: Array) -> Iterator[Array]:
        """These rows by night, with the suspects apart."""
        keys = 2 * self.version[rows] + self.suspect[rows]
        return (rows[keys == key] for key in np.unique(keys))

    def accusing(self, batches: Iterable[Array]) -> "Arrivals":
        """With these rows as the only suspects. Those that were judged together stay together."""
        version, suspect = self.version.copy(), np.zeros(len(self.label), bool)
        for rows in batches:
            version[rows] = version[rows].min()
            suspect[rows] = True
        return self._replace(version=version, suspect=suspect)

    def save(self, folder: UPath) -> None:
        write_table(folder / _FILE, pd.DataFrame(self._asdict()))


def read_arrivals(folder: UPath) -> Arrivals | None:
    """None if they are damaged, or the folder is older than they are."""
    table = read_table(folder / _FILE)
    return None if table is None else Arrivals(*(table[n].to_numpy() for n in Arrivals._fields))
