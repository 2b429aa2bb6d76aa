"""The fitted fusion: an expert for each view, and the rule that weighs them."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.gp.covariance import Points
from lmkl_dask.gp.fusion.baseline import Baseline
from lmkl_dask.gp.fusion.evidence import Evidence, Joint, Rule, failure_odds
from lmkl_dask.gp.fusion.experts import Expert
from lmkl_dask.gp.fusion.shift import Shift
from lmkl_dask.gp.kernel import LocalizedKernel
from lmkl_dask.gp.likelihoods import Outputs
from lmkl_dask.gp.settings import USUAL_FAILURE_RATE
from lmkl_dask.storage.schema import Stored


@dataclass(frozen=True)
class Parts(Stored, kind="view_parts"):
    """Turns the layers' terms of the joint mean into one part for each view, about its mean.

    A layer's term has a constant share, which must not leave with a view that is lost.
    """

    members: Annotated[Array, "members(view, layer)"]
    offsets: Annotated[Array, "offsets(layer, output)"]
    """The mean term of a layer whose gate is 1."""
    trust: Annotated[Array, "trust(layer)"]
    gain: Annotated[float, "gain"] = 1.0

    @classmethod
    def of(cls, members: Array, terms: Array, gates: Array, gain: float = 1.0) -> "Parts":
        sizes = np.linalg.norm(gates[:, : members.shape[1]], axis=2)
        offsets = terms[:, : members.shape[1]].sum(axis=0) / (sizes.sum(axis=0)[:, None] + 1e-30)
        return cls(members, offsets, (sizes**2).sum(0) / (sizes > 0).sum(0).clip(1), gain)

    def __call__(self, terms: Array, gates: Array) -> Array:
        sizes = np.linalg.norm(gates[:, : len(self.trust)], axis=2)
        centred = terms[:, : len(self.trust)] - sizes[..., None] * self.offsets
        # Gates rise where views are missing; the rule is to judge that by itself.
        raised = np.sqrt(((sizes**2).sum(axis=1) + 1e-30) / ((sizes > 0) @ self.trust + 1e-30))
        return self.members @ centred * (self.gain / raised)[:, None, None]


@dataclass(frozen=True)
class Fusion(Stored, kind="fusion"):
    """With a `failure_rate` of 0 it changes only the predictions of samples that lack views."""

    experts: Annotated[list[Expert], "experts"]
    parts: Annotated[Parts, "parts"]
    rule: Annotated[Rule, "rule"]
    often_missing: Annotated[Array, "often_missing(view)"]
    failure_rate: Annotated[float, "failure_rate"]
    adapt_to_missing: Annotated[bool, "adapt_to_missing"]
    baseline: Annotated[Baseline, "baseline"]
    shift: Annotated[Shift | None, "shift"] = None

    @property
    def odds(self) -> float:
        """Of one view having failed, for judging views even where predictions ignore that."""
        return failure_odds(self.failure_rate or USUAL_FAILURE_RATE, len(self.experts))

    def present(self, layers_present: Array) -> Array:
        return layers_present[:, [expert.layers[0] for expert in self.experts]]

    def acts_on(self, layers_present: Array) -> Array:
        """(sample,): whether it has a say in the prediction."""
        present = self.present(layers_present)
        lacking = ~present.all(axis=1) & self.adapt_to_missing
        return np.asarray(present.any(axis=1) & (lacking | (self.failure_rate > 0)))

    def evidence(self, kernel: LocalizedKernel, points: Points, layers_present: Array) -> Evidence:
        present = self.present(layers_present)
        scores = np.zeros((*present.shape, len(self.experts[0].offset)))
        surprise = np.zeros(present.shape)
        for at in np.flatnonzero(present.any(axis=0)):
            scores[:, at], surprise[:, at] = self.experts[at].ask(kernel, points)
        return Evidence(present, scores, surprise).keeping(present)

    def health(self, evidence: Evidence) -> Array:
        return self.rule.health(evidence, self.odds)

    def combine(self, evidence: Evidence, outputs: Outputs, terms: Array, gates: Array) -> Outputs:
        """The prediction, from the joint model's `outputs` and its layers' `terms` of the mean."""
        familiar = is_familiar(evidence.present, self.often_missing)
        joint = Joint(outputs, self.parts(terms, gates), familiar)
        odds = self.odds if self.failure_rate else 0.0
        return self.rule.combine(evidence, joint, odds, self.adapt_to_missing)


def is_familiar(present: Array, often_missing: Array) -> Array:
    return np.asarray(~present.all(axis=1) & (present | often_missing).all(axis=1))
