"""A fitted model: all that prediction needs, and what is reported of the fit."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.gp.fusion.model import Fusion
from lmkl_dask.gp.kernel import LocalizedKernel
from lmkl_dask.gp.learning.summary import Summary
from lmkl_dask.gp.likelihoods import Likelihood
from lmkl_dask.gp.plan import Plan
from lmkl_dask.gp.solvers.posterior import Posterior
from lmkl_dask.storage.schema import Stored


@dataclass(frozen=True)
class Labels(Stored, kind="labels"):
    """What a later solve needs of the training samples beside the basis, as in `TrainingSet`."""

    targets: Annotated[Rows, "targets(sample, output)"]
    weights: Annotated[Array, "weights(sample)"]
    groups: Annotated[Array, "groups(sample)"]
    hashes: Annotated[Array, "hashes(sample)"]


@dataclass(frozen=True)
class Model(Stored, kind="gaussian_process"):
    """A model on landmarks has no `labels`."""

    kernel: Annotated[LocalizedKernel, "kernel"]
    likelihood: Annotated[Likelihood, "likelihood"]
    posterior: Annotated[Posterior, "posterior"]
    summary: Annotated[Summary, "summary"]
    plan: Annotated[Plan, "plan"]
    fusion: Annotated[Fusion | None, "fusion"] = None
    labels: Annotated[Labels | None, "labels"] = None

    def with_classes(self, places: Array, count: int) -> "Model":
        """A start for a solve with `count` classes, among which its own have these `places`."""
        if count == len(places):
            return self

        def widened(values: Any, fill: float = 0.0) -> Array:
            out = np.full((*values.shape[:-1], count), fill, values.dtype)
            out[..., places] = values
            return out

        weights, posterior, summary = self.kernel.weights, copy(self.posterior), copy(self.summary)
        calibration = replace(weights.calibration, bias=widened(weights.calibration.bias))
        kernel = replace(self.kernel, weights=replace(weights, calibration=calibration))
        posterior.coefficients = widened(posterior.coefficients)
        summary.cluster_targets = widened(summary.cluster_targets)
        summary.held_out = widened(summary.held_out, summary.held_out.min())
        summary.held_out_truth = widened(summary.held_out_truth)
        spread = sparse.eye_array(count, format="csr")[places]
        labels = self.labels and replace(self.labels, targets=self.labels.targets @ spread)
        return replace(self, kernel=kernel, posterior=posterior, summary=summary, labels=labels)
