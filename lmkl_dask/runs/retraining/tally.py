"""What each held-out sample has lost over the promotions since a reference version.

Summed by sample, the noise of the nights between cancels, while small true losses add up. The
reference's own model is not needed, so it can be pruned.
"""

from typing import NamedTuple

import pandas as pd
from upath import UPath

from lmkl_dask.storage.tables import read_table, write_table

_FILE = "tally.parquet"


class Tally(NamedTuple):
    """`changes` has the hashes `sample`, `label` and `group`, and the `change` in loss."""

    since: int
    metric: str
    changes: pd.DataFrame | None = None

    def plus(self, changes: pd.DataFrame) -> "Tally":
        both = pd.concat([self.changes, changes])
        summed = both.groupby(["sample", "label", "group"], as_index=False)["change"].sum()
        return self._replace(changes=summed)

    def save(self, run: UPath) -> None:
        table = pd.DataFrame(self.changes)
        table.attrs = {"since": self.since, "metric": self.metric}
        write_table(run / _FILE, table)


def read_tally(run: UPath, version: int, metric: str) -> Tally:
    """A version that has none for this metric is its own reference."""
    table = read_table(run / _FILE)
    if table is None or table.empty or table.attrs.get("metric") != metric:
        return Tally(version, metric)
    return Tally(table.attrs["since"], metric, table)
