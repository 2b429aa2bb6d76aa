"""A fitted model: all that prediction needs, and what is reported of the fit."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np
import pandas as pd
from scipy import sparse

from lmkl_dask.arrays import Array, Rows, stack_rows
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.fusion.formula import Fusion
from lmkl_dask.gp.ids import Ids
from lmkl_dask.gp.kernel.covariance import Points
from lmkl_dask.gp.kernel.localized import LocalizedKernel
from lmkl_dask.gp.learning.summary import Summary
from lmkl_dask.gp.likelihoods import Calibration, Likelihood
from lmkl_dask.gp.plan import Plan
from lmkl_dask.gp.pool.term import Pool, in_precision
from lmkl_dask.gp.record import Record
from lmkl_dask.gp.selection.cross_fit import CrossFit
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
    weights: Annotated[Array, "weights(row)"]
    named: Annotated[Array, "named(row)"]
    """Whether the id is the user's. Otherwise it only counts the samples."""

    @classmethod
    def of_entries(cls, labels: "Labels") -> "GivenRows":
        """For a model that did not keep its rows."""
        entries = np.arange(len(labels.hashes))
        return cls(Ids(entries), entries, labels.targets, labels.weights, entries < 0)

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
class RawRows(Stored, kind="raw_rows"):
    """The views of the held-out samples as they were given. A precomputed kernel's are None."""

    hashes: Annotated[Array, "hashes(sample)"]
    views: Annotated[list[Rows | None], "views(sample, feature)"]

    def merged(self, later: "RawRows", wanted: Array) -> "RawRows":
        """The rows of either that have the `wanted` hashes, in their order."""
        parts = [one for one in (self, later) if len(one.hashes)] or [self]
        hashes, firsts = np.unique(np.concatenate([one.hashes for one in parts]), return_index=True)
        places = pd.Index(hashes).get_indexer(wanted)
        rows = firsts[places[places >= 0]]
        views = zip(*(one.views for one in parts), strict=True)
        return RawRows(wanted[places >= 0], [stack_rows(view)[rows] for view in views])


@dataclass(frozen=True)
class Model(Stored, kind="gaussian_process"):
    """A model on landmarks has no `labels`, and only the `landmark_ids`.

    Predictions use its own `calibration`, from the `record`, and not the one of learning.
    """

    kernel: Annotated[LocalizedKernel, "kernel"]
    likelihood: Annotated[Likelihood, "likelihood"]
    posterior: Annotated[Posterior, "posterior"]
    summary: Annotated[Summary, "summary"]
    plan: Annotated[Plan, "plan"]
    calibration: Annotated[Calibration, "calibration"]
    record: Annotated[Record, "record"]
    fusion: Annotated[Fusion | None, "fusion"]
    cross_fit: Annotated[CrossFit | None, "cross_fit"]
    raw: Annotated[RawRows, "raw"]
    labels: Annotated[Labels | None, "labels"] = None
    landmark_ids: Annotated[Ids | None, "landmark_ids"] = None
    conformal: Annotated[Stored | None, "conformal"] = None
    """The errors on the samples that were given to `conformalize`."""
    pool: Annotated[Pool | None, "pool"] = None

    def means(self, session: Session, kernel: Ref, size: int | None = None) -> Callable[..., Ref]:
        """As `Posterior.means`, with what the pool adds."""
        own = self.posterior.means(session, kernel, size)
        if not (term := self.pool and self.pool.term):
            return own
        added = term.means(session, kernel, size)

        def both(graph: Graph, rows: Ref, apart: bool = False) -> Ref:
            narrow = graph.add(in_precision, rows, term.precision)
            return graph.add(np.add, own(graph, rows, apart), added(graph, narrow, apart))

        return both

    @cached_property
    def basis_ids(self) -> Array | None:
        """The id of each row of the posterior's basis; of copies, the first one's.

        A model from version 0.2 or before has none.
        """
        if not (self.labels and self.labels.given):
            return self.landmark_ids.values if self.landmark_ids else None
        ids, order = self.labels.given.ids.values[self.labels.given.firsts], self.posterior.order
        return ids if order is None else ids[order]

    def unweighted_points(self) -> Points:
        """The training samples in their order, each with the noise of a weight of 1."""
        assert self.labels is not None
        points = self.posterior.in_training_order()
        return points._replace(noise=points.noise * self.labels.weights / self.likelihood.unit)

    def with_columns(self, places: Array, count: int) -> "Model":
        """A start for a solve with more or fewer classes or tags, `count` in all.

        `places` has the new place of each of its own columns, or -1 to drop that column.
        """
        if count == len(places):
            return self
        # The last row of this matrix is empty.
        spread = sparse.eye_array(count + 1, count, format="csr")[places]
        weights = self.kernel.weights
        weights = replace(weights, calibration=weights.calibration.with_columns(spread))
        posterior = copy(self.posterior)
        posterior.coefficients = posterior.coefficients[:] @ spread
        summary = copy(self.summary)
        summary.cluster_targets = summary.cluster_targets @ spread
        labels = self.labels and replace(self.labels, targets=self.labels.targets @ spread)
        if labels and (given := labels.given):
            labels = replace(labels, given=replace(given, targets=given.targets @ spread))
        kernel = replace(self.kernel, weights=weights)
        return replace(self, kernel=kernel, posterior=posterior, summary=summary, labels=labels)
