"""One fit's inputs, as its stages see them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.data.blocks import RowBlocks
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.localized_kernel import hinted_blocks
from lmkl_dask.gp.plan import Plan
from lmkl_dask.gp.settings import Settings
from lmkl_dask.gp.targets import Targets
from lmkl_dask.gp.training_set import TrainingSet


@dataclass(frozen=True)
class Problem:
    """`views` and `ids` cover all the user's rows; `data` says which of them are used."""

    session: Session
    settings: Settings
    plan: Plan
    views: dict[str, Any]
    ids: Array
    data: TrainingSet
    targets: Targets
    seed: int
    checkpoints: UPath | None

    def blocks(self, size: int, entries: Array | slice = slice(None)) -> RowBlocks:
        hints = np.full((len(self.ids), 2), -1)
        hints[self.data.rows] = np.column_stack([self.data.groups, self.data.clusters])
        return hinted_blocks(self.session, self.views, hints, size, self.data.rows[entries])
