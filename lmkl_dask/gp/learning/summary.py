"""What a model remembers of its learning: its history, and the trust in each cluster."""

from typing import Annotated

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.gp.kernel.weights import Weights
from lmkl_dask.gp.learning.objective import Objective
from lmkl_dask.lbfgs import Minimum
from lmkl_dask.storage.schema import Stored


class Summary(Stored, kind="summary"):
    """Figures over the samples that the weights were learned on."""

    losses: Annotated[Array, "losses(iteration)"]
    evaluations: Annotated[int, "evaluations"]
    converged: Annotated[bool, "converged"]
    """False only if `max_iter` ended the learning."""
    out_of_time: Annotated[bool, "out_of_time"] = False
    """Whether the time budget ended it."""
    trust: Annotated[Array, "trust(layer)"]
    cluster_sizes: Annotated[Array, "cluster_sizes(cluster)"]
    cluster_trust: Annotated[Array, "cluster_trust(layer, cluster)"]
    cluster_targets: Annotated[Array, "cluster_targets(cluster, output)"]

    def __init__(
        self,
        objective: Objective,
        weights: Weights,
        minimum: Minimum,
        evaluations: int,
        out_of_time: bool,
    ) -> None:
        membership, observed = objective.features.membership, objective.observed
        self.losses = np.array(minimum.losses)
        self.evaluations = evaluations
        self.out_of_time = out_of_time
        self.converged = minimum.converged
        trust = (weights.gates_and_noise(objective.features)[0] ** 2).sum(axis=2)
        shares = trust / np.maximum(trust.sum(axis=1, keepdims=True), 1e-300)
        self.trust = np.average(shares, axis=0, weights=observed.weights)
        self.cluster_sizes = membership.sum(axis=0)
        self.cluster_trust = (membership.T @ trust).T / np.maximum(self.cluster_sizes, 1e-9)
        self.cluster_targets = membership.T @ observed.values
