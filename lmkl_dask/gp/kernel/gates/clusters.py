"""The published gate, which the terms multiply: a weight vector α for each layer and cluster."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.gp.kernel.clusters import Centroids
from lmkl_dask.gp.kernel.gates.base import GateInputs
from lmkl_dask.gp.kernel.parameters import Context, Gradient, ParameterGroup, Prior

ALPHA_BOUND = 1e3
"""Without a prior α can run off; within this K stays factorizable."""


@dataclass(frozen=True)
class ClusterWeights(ParameterGroup, kind="cluster_weights"):
    """Without `centroids`, all samples form one cluster."""

    centroids: Annotated[Centroids | None, "regions"]
    alpha: Annotated[Array, "alpha(layer, cluster, rank)"]

    @classmethod
    def start(cls, centroids: Centroids | None, layers: int, rank: int, seed: int) -> Self:
        """Equal weights on all layers."""
        alpha = np.full((layers, len(centroids or [0]), rank), layers**-0.5)
        # At 0, the further columns of α would have no gradient.
        spread = 0.1 * layers**-0.5
        rest = alpha[..., 1:]
        rest[...] = np.random.default_rng(seed).normal(0, spread, rest.shape)
        return cls(centroids, alpha)

    def priors(self, context: Context) -> dict[str, Prior]:
        settings, (layers, clusters, rank) = context.settings, self.alpha.shape
        # Under shrinkage α holds only what differs by cluster, and a lone kernel has no rival.
        idle = settings.shrinkage and (clusters * rank == 1 or layers == 1)
        if idle or not settings.learn_weights:
            return {}
        # The λ prior is infinite at 0, so a step must not jump across it.
        low = 1 / ALPHA_BOUND if settings.alpha_prior > 0 and rank == 1 else -ALPHA_BOUND
        deviation = layers**-0.5 * (0.1 * context.slack if settings.shrinkage else 1)
        return {"alpha": Prior(deviation, 1, low, ALPHA_BOUND, np.inf, not settings.shrinkage)}

    def penalty(self, context: Context) -> tuple[float, Gradient]:
        """The paper's prior, λ C Σ 1 / |α|²."""
        if not (strength := context.settings.alpha_prior * context.columns):
            return 0.0, {}
        squares = (self.alpha**2).sum(axis=2, keepdims=True)
        pull = -2 * strength * self.alpha / squares**2
        return strength * float((1 / squares).sum()), {"alpha": pull}

    def carried_to(self, start: Self) -> Self:
        """The clusters may have changed their meaning, so each starts from the mean of all."""
        level = np.abs(self.alpha).mean(axis=1, keepdims=True)
        return replace(start, alpha=np.broadcast_to(level, start.alpha.shape).copy())

    def membership(self, inputs: GateInputs) -> Rows:
        """Each sample's share in each cluster, as (sample, cluster)."""
        if self.centroids and inputs.comparison:
            return self.centroids.membership(inputs.comparison.position, inputs.clusters)
        return np.ones((len(inputs.clusters), 1))

    def of_samples(self, membership: Rows) -> Array:
        """The α of each sample, as (sample, layer, rank)."""
        layers, clusters, rank = self.alpha.shape
        by_cluster = self.alpha.transpose(1, 0, 2).reshape(clusters, -1)
        return (membership @ by_cluster).reshape(-1, layers, rank)

    def gradient(self, membership: Rows, d_samples: Array) -> Gradient:
        by_cluster = membership.T @ d_samples.reshape(len(d_samples), -1)
        return {"alpha": by_cluster.reshape(-1, *d_samples.shape[1:]).transpose(1, 0, 2)}
