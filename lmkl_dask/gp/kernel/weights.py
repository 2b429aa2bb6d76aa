"""All that is learned, the gates and noise that it gives each sample, and the chain rule back.

    h[i, l] = α[i, l] · exp(Σ_terms gate[i, l]), or 0 where the layer is missing
    g[i, l] = h[i, l] · exp(log_scale + Σ_terms scale[i]) / (Σ_l h[i, l]²)^(balance / 2)
    noise[i] = exp(log_noise + Σ_terms noise[i])

The published model learns α alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from lmkl_dask.arrays import Array, Rows, stack_rows
from lmkl_dask.gp.discovery import implementations
from lmkl_dask.gp.kernel import gates
from lmkl_dask.gp.kernel.clusters import Centroids
from lmkl_dask.gp.kernel.gates.base import GateInputs, GateTerm, LogShares, Structure
from lmkl_dask.gp.kernel.gates.clusters import ClusterWeights
from lmkl_dask.gp.kernel.mixture import Mixture
from lmkl_dask.gp.kernel.parameters import Context, Gradient, ParameterGroup, Prior
from lmkl_dask.gp.likelihoods import Calibration, Likelihood
from lmkl_dask.gp.settings import Settings
from lmkl_dask.storage.schema import Stored

TERMS: list[type[GateTerm]] = implementations(GateTerm, gates)


@dataclass(frozen=True)
class Levels(ParameterGroup, kind="levels"):
    """The size of all gates and of the noise. A `balance` of 1 gives all samples equal trust."""

    log_noise: Annotated[float, "log_noise"]
    log_scale: Annotated[float, "log_scale"] = 0.0
    balance: Annotated[float, "balance"] = 0.0

    def priors(self, context: Context) -> dict[str, Prior]:
        settings = context.settings
        priors = {}
        if settings.shrinkage:
            priors["log_scale"] = Prior(1.0, 0.3)
        if settings.shrinkage and settings.learn_weights:
            priors["balance"] = Prior(0.5, high=1.0)
        return priors | ({"log_noise": Prior(1.5, 0.5)} if settings.noise == "learned" else {})


@dataclass(frozen=True)
class Widths(ParameterGroup, kind="widths"):
    """The power that each exponential layer is raised to, which sets its width."""

    log_power: Annotated[Array, "log_power(layer)"]
    shared_log_power: Annotated[float, "shared_log_power"] = 0.0

    def priors(self, context: Context) -> dict[str, Prior]:
        if context.settings.widths != "learned" or not context.has_widths:
            return {}
        own = {"log_power": Prior(0.4)} if context.settings.learn_weights else {}
        return own | {"shared_log_power": Prior(0.5)}


class GateFeatures(NamedTuple):
    """All that the weights use of some samples. `present` is (sample, layer)."""

    present: Array
    membership: Rows
    by_term: list[tuple[Rows, ...]]

    @classmethod
    def join(cls, blocks: Sequence["GateFeatures"]) -> Self:
        present, membership, by_term = zip(*blocks, strict=True)
        terms = zip(*by_term, strict=True)
        joined = [tuple(map(stack_rows, zip(*term, strict=True))) for term in terms]
        return cls(stack_rows(present), stack_rows(membership), joined)

    def take(self, rows: Array) -> "GateFeatures":
        by_term = [tuple(part[rows] for part in term) for term in self.by_term]
        return GateFeatures(self.present[rows], self.membership[rows], by_term)


@dataclass(frozen=True)
class Weights(Stored, kind="weights"):
    """The hyperparameters of the Gaussian process."""

    structure: Annotated[Structure, "structure"]
    clusters: Annotated[ClusterWeights, "clusters"]
    levels: Annotated[Levels, "levels"]
    widths: Annotated[Widths, "widths"]
    calibration: Annotated[Calibration, "calibration"]
    terms: Annotated[list[GateTerm], "terms"]

    @property
    def groups(self) -> list[ParameterGroup]:
        return [self.clusters, self.levels, self.widths, self.calibration, *self.terms]

    def with_groups(self, groups: Sequence[Any]) -> "Weights":
        clusters, levels, widths, calibration, *terms = groups
        return Weights(self.structure, clusters, levels, widths, calibration, terms)

    def carried_to(self, start: "Weights") -> "Weights":
        """These weights as a warm start in place of `start`, if their shapes allow it."""
        if self.clusters.alpha.shape[::2] != start.clusters.alpha.shape[::2]:
            return start
        earlier = {type(group): group for group in self.groups}
        carried = [
            earlier[type(g)].carried_to(g) if type(g) in earlier else g for g in start.groups
        ]
        return start.with_groups(carried)

    @property
    def mixture(self) -> Mixture:
        powers = np.exp(self.widths.log_power + self.widths.shared_log_power)
        structure = self.structure
        return Mixture(structure.exponential, structure.joint, powers, structure.intercept)

    @property
    def cluster_gates(self) -> Array:
        """α with the factors that all samples share, as (layer, cluster, rank)."""
        shared = sum((term.constant for term in self.terms), self.levels.log_scale)
        return self.clusters.alpha * np.exp(shared).reshape(-1, 1, 1)

    def features(self, inputs: GateInputs) -> GateFeatures:
        present = self.structure.with_joint(inputs.prepared.present)
        by_term = [term.features(inputs, self.structure) for term in self.terms]
        return GateFeatures(present, self.clusters.membership(inputs), by_term)

    def gates_and_noise(self, features: GateFeatures) -> tuple[Array, Array]:
        """g as (sample, layer, rank), and the variance of an observation of weight 1."""
        raw, _, _, common, noise = self._forward(features)
        return raw * common[:, None, None], noise

    def gradients(
        self, features: GateFeatures, d_gates: Array, d_noise: Array, d_powers: Array, own: Gradient
    ) -> list[Gradient]:
        """The gradient by each of `groups`. The likelihood gives the calibration's `own`."""
        raw, factor, total, common, noise = self._forward(features)
        d_scale = np.einsum("ilm,ilm->i", d_gates, raw) * common
        d_raw = d_gates * common[:, None, None]
        d_raw -= (self.levels.balance * d_scale / total)[:, None, None] * raw
        d = LogShares(np.einsum("ilm,ilm->il", d_raw, raw), d_scale, d_noise * noise)
        d_balance, d_log_power = -0.5 * d_scale @ np.log(total), d_powers * self.mixture.powers
        return [
            self.clusters.gradient(features.membership, d_raw * factor[..., None]),
            {"log_noise": d.noise.sum(), "log_scale": d_scale.sum(), "balance": d_balance},
            {"log_power": d_log_power, "shared_log_power": d_log_power.sum()},
            own,
            *(term.gradient(x, d) for term, x in zip(self.terms, features.by_term, strict=True)),
        ]

    def _forward(self, features: GateFeatures) -> tuple[Array, Array, Array, Array, Array]:
        """h, h / α, Σ h², g / h and the noise."""
        levels = self.levels
        zeros = np.zeros(len(features.present))
        shares = [term.shares(x) for term, x in zip(self.terms, features.by_term, strict=True)]
        own = LogShares(0.0, zeros + levels.log_scale, zeros + levels.log_noise)
        gate, scale, noise = map(sum, zip(own, *shares, strict=True))
        factor = np.exp(gate) * features.present
        raw = self.clusters.of_samples(features.membership) * factor[..., None]
        total = np.einsum("ilm,ilm->i", raw, raw) + 1e-100
        return raw, factor, total, np.exp(scale - levels.balance / 2 * np.log(total)), np.exp(noise)


def starting_weights(
    settings: Settings,
    structure: Structure,
    likelihood: Likelihood,
    reference: GateInputs,
    centroids: Centroids | None = None,
    seed: int = 0,
) -> Weights:
    """The weights before learning, close to the plain average. They are the priors' means."""
    noise = likelihood.starting_noise if settings.noise == "learned" else settings.noise
    return Weights(
        structure,
        ClusterWeights.start(centroids, structure.n_layers, settings.rank, seed),
        Levels(np.log(max(noise, 1e-300))),
        Widths(np.zeros(structure.n_layers)),
        likelihood.starting_calibration(),
        [term for cls in TERMS if (term := cls.start(settings, structure, reference))],
    )
