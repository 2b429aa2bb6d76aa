"""What a model remembers of its learning: scores, history, and the trust in each cluster."""

from typing import Annotated

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.gp.learning.objective import Objective
from lmkl_dask.gp.weights import Weights
from lmkl_dask.lbfgs import Minimum
from lmkl_dask.storage.schema import Stored


class Summary(Stored, kind="summary"):
    """Figures over the samples that the weights were learned on.

    `held_out` has their leave-one-out predictions, as scores of classes or in the targets' units.
    """

    losses: Annotated[Array, "losses(iteration)"]
    evaluations: Annotated[int, "evaluations"]
    converged: Annotated[bool, "converged"]
    scores: Annotated[dict[str, dict[str, float]], "scores"]
    trust: Annotated[Array, "trust(layer)"]
    cluster_sizes: Annotated[Array, "cluster_sizes(cluster)"]
    cluster_trust: Annotated[Array, "cluster_trust(layer, cluster)"]
    cluster_targets: Annotated[Array, "cluster_targets(cluster, output)"]
    held_out: Annotated[Array, "held_out(sample, output)"]
    held_out_truth: Annotated[Array, "held_out_truth(sample, output)"]
    held_out_variance: Annotated[Array | None, "held_out_variance(sample, column)"] = None

    def __init__(
        self,
        objective: Objective,
        weights: Weights,
        minimum: Minimum,
        evaluations: int,
        scores: dict[str, dict[str, float]],
        held_out: Array,
    ) -> None:
        membership, observed = objective.features.membership, objective.observed
        self.losses, self.evaluations = np.array(minimum.losses), evaluations
        self.converged, self.scores = minimum.converged, scores
        trust = (weights.gates_and_noise(objective.features)[0] ** 2).sum(axis=2)
        shares = trust / np.maximum(trust.sum(axis=1, keepdims=True), 1e-300)
        self.trust = np.average(shares, axis=0, weights=observed.weights)
        self.cluster_sizes = membership.sum(axis=0)
        self.cluster_trust = (membership.T @ trust).T / np.maximum(self.cluster_sizes, 1e-9)
        self.cluster_targets = membership.T @ observed.values
        self.held_out = held_out
        self.held_out_truth = observed.values.astype(held_out.dtype)
