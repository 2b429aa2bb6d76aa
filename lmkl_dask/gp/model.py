"""A fitted model: all that prediction needs, and what is reported of the fit."""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.gp.conformal import HeldOutErrors
from lmkl_dask.gp.fusion.model import Fusion
from lmkl_dask.gp.ids import Ids
from lmkl_dask.gp.kernel import LocalizedKernel
from lmkl_dask.gp.learning.summary import Summary
from lmkl_dask.gp.likelihoods import Likelihood
from lmkl_dask.gp.plan import Plan
from lmkl_dask.gp.solvers.posterior import Posterior
from lmkl_dask.storage.schema import Stored


@dataclass(frozen=True)
class GivenRows(Stored, kind="given_rows"):
    """The training samples as the user gave them, before copies were merged.

    `entries` has each one's place in `Labels`, or -1 if it had no weight or no view.
    """

    ids: Annotated[Ids, "ids"]
    entries: Annotated[Array, "entries(row)"]
    targets: Annotated[Rows, "targets(row, output)"]

    @property
    def firsts(self) -> Array:
        """For each entry, its first row."""
        entries, rows = np.unique(self.entries, return_index=True)
        return rows[entries >= 0]


@dataclass(frozen=True)
class Labels(Stored, kind="labels"):
    """What a later solve needs of the training samples beside the basis, as in `TrainingSet`."""

    targets: Annotated[Rows, "targets(sample, output)"]
    weights: Annotated[Array, "weights(sample)"]
    groups: Annotated[Array, "groups(sample)"]
    hashes: Annotated[Array, "hashes(sample)"]
    given: Annotated[GivenRows | None, "given"] = None


@dataclass(frozen=True)
class Model(Stored, kind="gaussian_process"):
    """A model on landmarks has no `labels`, and only the `landmark_ids`."""

    kernel: Annotated[LocalizedKernel, "kernel"]
    likelihood: Annotated[Likelihood, "likelihood"]
    posterior: Annotated[Posterior, "posterior"]
    summary: Annotated[Summary, "summary"]
    plan: Annotated[Plan, "plan"]
    fusion: Annotated[Fusion | None, "fusion"] = None
    labels: Annotated[Labels | None, "labels"] = None
    landmark_ids: Annotated[Ids | None, "landmark_ids"] = None
    conformal: Annotated[HeldOutErrors | None, "conformal"] = None

    @cached_property
    def basis_ids(self) -> Array | None:
        """The id of each row of the posterior's basis; of copies, the first one's.

        A model from version 0.2 or before has none.
        """
        if not (self.labels and self.labels.given):
            return self.landmark_ids.values if self.landmark_ids else None
        ids, order = self.labels.given.ids.values[self.labels.given.firsts], self.posterior.order
        return ids if order is None else ids[order]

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
        if labels and (given := labels.given):
            labels = replace(labels, given=replace(given, targets=given.targets @ spread))
        return replace(self, kernel=kernel, posterior=posterior, summary=summary, labels=labels)
