"""What a model remembers of its learning: scores, history, and the trust in each cluster."""

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.gp.descent import Descent
from lmkl_dask.gp.leave_out import HeldOut
from lmkl_dask.gp.objective import Objective
from lmkl_dask.gp.targets import Observed, Targets, best_temperature, cross_entropy
from lmkl_dask.gp.weights import Weights
from lmkl_dask.storage.state import Stored


def held_out_scores(
    targets: Targets, observed: Observed, held: HeldOut, weights: Weights, calibrate: bool
) -> dict[str, float]:
    total = observed.weights.sum()
    if not targets.classification:
        squares = ((held.residual * targets.scale) ** 2).mean(axis=1)
        return {"rmse": float(np.sqrt(observed.weights @ squares / total))}
    scores = observed.y - held.residual + targets.shift + weights.values["bias"]
    if calibrate:
        loss = best_temperature(scores, observed)[1]
    else:
        loss = cross_entropy(np.exp(weights.values["log_temperature"]) * scores, observed)[0]
    right = observed.values[np.arange(len(scores)), scores.argmax(axis=1)]
    return {"accuracy": float(observed.weights @ right / total), "log_loss": float(loss / total)}


class Summary(Stored):
    """All figures are over the samples that the weights were learned on."""

    def __init__(
        self,
        objective: Objective,
        weights: Weights,
        descent: Descent,
        scores: dict[str, dict[str, float]],
        held: HeldOut,
    ) -> None:
        traits, observed, targets = objective.traits, objective.observed, objective.targets
        self.losses, self.evaluations = np.array(descent.losses), descent.evaluations
        self.converged, self.scores = descent.converged, scores
        trust = (weights.gates(traits) ** 2).sum(axis=2)
        shares = trust / np.maximum(trust.sum(axis=1, keepdims=True), 1e-300)
        self.trust: Array = np.average(shares, axis=0, weights=observed.weights)
        self.cluster_sizes: Array = traits.membership.sum(axis=0)
        self.cluster_trust = (traits.membership.T @ trust).T / np.maximum(self.cluster_sizes, 1e-9)
        self.cluster_targets: Array = traits.membership.T @ observed.values
        self.held_out_truth = observed.values.astype(np.float32)
        means = observed.y - held.residual
        if targets.classification:
            self.held_out = (means + targets.shift + weights.values["bias"]).astype(np.float32)
        else:
            self.held_out = (means * targets.scale + targets.centre).astype(np.float32)
