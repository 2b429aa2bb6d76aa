"""Lowers the gate of a view that looks odd, and raises the sample's noise.

A view's `bins` say how far it lies from its neighbours and from its centre, and its `agreement`
how well such views usually agree with the others (`kernel.reliability`). Both shares are
linear in them: that of a gate in the layer's own, and that of the noise in the sums over views.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.gp.kernel.gates.base import GateInputs, GateTerm, LogShares, Structure
from lmkl_dask.gp.kernel.parameters import Context, Gradient, Prior
from lmkl_dask.gp.kernel.reliability import BINS, Reliability
from lmkl_dask.gp.settings import Settings

# An odd view never gains trust. A scrambled one resembles nothing, so the loss hardly cares for
# its gate; left free, that may rise, and `view_weights` would point away from the fault.
# The bins are low, usual and high distance to the neighbours, and then to the centre.
_LOW, _HIGH = [0, 0, -np.inf, -np.inf, 0, -np.inf], [np.inf, 0, 0, 0, 0, 0]


@dataclass(frozen=True)
class ReliabilityTerm(GateTerm, kind="reliability_term"):
    typicality: Annotated[Reliability, "typicality"]
    bin_trust: Annotated[Array, "bin_trust(bin)"]
    bin_noise: Annotated[Array, "bin_noise(bin)"]
    agreement_trust: Annotated[float, "agreement_trust"]
    agreement_noise: Annotated[float, "agreement_noise"]

    @classmethod
    def start(cls, settings: Settings, structure: Structure, inputs: GateInputs) -> Self | None:
        # A lone view has no other to agree with, or to be trusted instead.
        if not (settings.reliability and inputs.comparison and structure.view_shares.shape[1] > 1):
            return None
        trust = 0.5 * structure.slack * settings.learn_weights
        noise = -0.5 * (settings.noise == "learned")
        return cls(Reliability(inputs.comparison), np.zeros(BINS), np.zeros(BINS), trust, noise)

    def priors(self, context: Context) -> dict[str, Prior]:
        # On clean data the bins only add variance, hence their sparse priors.
        priors = {}
        if context.settings.learn_weights:
            priors["bin_trust"] = Prior(0.4 * context.slack, 0.5, _LOW, _HIGH, sparse=True)
            # Among many views, sound ones often disagree.
            least = context.slack * min(0.3, 1 / context.views)
            priors["agreement_trust"] = Prior(0.6 * context.slack, 0.5, low=least)
        if context.settings.noise == "learned":
            priors |= {"bin_noise": Prior(0.3, 0.5, sparse=True), "agreement_noise": Prior(0.5)}
        return priors

    def features(self, inputs: GateInputs, structure: Structure) -> tuple[Rows, ...]:
        assert inputs.comparison is not None
        bins = self.typicality.bins(inputs.comparison)
        shares = structure.view_shares
        agreement = self.typicality.expected_agreement(bins)
        root = np.sqrt(bins.shape[1])
        return shares @ bins, agreement @ shares.T, bins.sum(1) / root, agreement.sum(1) / root

    def shares(self, features: tuple[Rows, ...]) -> LogShares:
        bins, agreement, all_bins, all_agreement = features
        return LogShares(
            gate=bins @ self.bin_trust + agreement * self.agreement_trust,
            noise=all_bins @ self.bin_noise + all_agreement * self.agreement_noise,
        )

    def gradient(self, features: tuple[Rows, ...], d: LogShares) -> Gradient:
        bins, agreement, all_bins, all_agreement = features
        return {
            "bin_trust": np.einsum("il,ilb->b", d.gate, bins),
            "agreement_trust": np.vdot(d.gate, agreement),
            "bin_noise": d.noise @ all_bins,
            "agreement_noise": d.noise @ all_agreement,
        }
