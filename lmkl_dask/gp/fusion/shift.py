"""How the fusion moves the probabilities of sound samples, which a threshold must follow."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.special import expit, logit

from lmkl_dask.arrays import Array
from lmkl_dask.storage.schema import Stored


@dataclass(frozen=True)
class Shift(Stored, kind="probability_shift"):
    """The log odds of held-out samples without and with the fusion, each column sorted."""

    joint: Annotated[Array, "joint(rank, output)"]
    fused: Annotated[Array, "fused(rank, output)"]

    @classmethod
    def between(cls, joint: Array, fused: Array) -> "Shift":
        return cls(*(np.sort(_log_odds(one), axis=0).astype(np.float32) for one in (joint, fused)))

    def moved(self, thresholds: Array) -> Array:
        """Thresholds that flag as many samples with the fusion as these do without it."""
        columns = zip(_log_odds(thresholds), self.joint.T, (self.fused - self.joint).T, strict=True)
        return expit(np.array([at + np.interp(at, joint, change) for at, joint, change in columns]))


def _log_odds(probability: Array) -> Array:
    return logit(np.clip(probability, 1e-300, 1 - 1e-15, dtype=np.float64))
