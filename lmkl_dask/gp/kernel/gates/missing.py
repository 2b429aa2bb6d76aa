"""Raises the remaining gates, and the noise, of a sample that lacks views.

With gap[i] = ½ log(all layers / layers present), the log of the gates gains scale · gap[i], and
that of the noise gains noise · gap[i]. A scale of 1 keeps the sum of the squared gates.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from lmkl_dask.arrays import Rows
from lmkl_dask.gp.kernel.gates.base import GateInputs, GateTerm, LogShares, Structure
from lmkl_dask.gp.kernel.parameters import Context, Gradient, Prior
from lmkl_dask.gp.settings import Settings


@dataclass(frozen=True)
class MissingTerm(GateTerm, kind="missing_term"):
    scale: Annotated[float, "scale"] = 1.0
    noise: Annotated[float, "noise"] = 0.0

    @classmethod
    def start(cls, settings: Settings, structure: Structure, inputs: GateInputs) -> Self:
        return cls()

    def priors(self, context: Context) -> dict[str, Prior]:
        settings = context.settings
        priors = {}
        if context.missing and settings.learn_weights and settings.shrinkage:
            priors["scale"] = Prior(0.5)
        if context.missing and settings.noise == "learned":
            priors["noise"] = Prior(1.0)
        return priors

    def features(self, inputs: GateInputs, structure: Structure) -> tuple[Rows, ...]:
        present = structure.with_joint(inputs.prepared.present)
        return (0.5 * np.log(present.shape[1] / np.maximum(present.sum(axis=1), 1)),)

    def shares(self, features: tuple[Rows, ...]) -> LogShares:
        (gap,) = features
        return LogShares(scale=self.scale * gap, noise=self.noise * gap)

    def gradient(self, features: tuple[Rows, ...], d: LogShares) -> Gradient:
        (gap,) = features
        return {"scale": d.scale @ gap, "noise": d.noise @ gap}
