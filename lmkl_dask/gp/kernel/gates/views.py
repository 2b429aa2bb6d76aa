"""One weight for each layer, shared by all samples: log g[i, l] += log_weight[l]."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.gp.kernel.gates.base import GateInputs, GateTerm, LogShares, Structure
from lmkl_dask.gp.kernel.parameters import Context, Gradient, Prior
from lmkl_dask.gp.settings import Settings


@dataclass(frozen=True)
class ViewTerm(GateTerm, kind="view_term"):
    log_weight: Annotated[Array, "log_weight(layer)"]

    @classmethod
    def start(cls, settings: Settings, structure: Structure, inputs: GateInputs) -> Self:
        return cls(np.zeros(structure.n_layers))

    def priors(self, context: Context) -> dict[str, Prior]:
        # Without shrinkage α is free, and does this term's work.
        learned = context.settings.learn_weights and context.settings.shrinkage
        return {"log_weight": Prior(0.35)} if learned else {}

    def shares(self, features: tuple[Rows, ...]) -> LogShares:
        return LogShares(gate=self.log_weight)

    def gradient(self, features: tuple[Rows, ...], d: LogShares) -> Gradient:
        return {"log_weight": d.gate.sum(axis=0)}

    @property
    def constant(self) -> Array:
        return self.log_weight
