"""Leaves samples out of a model too large to invert, with a few more columns in its one solve.

Leaving a group G out turns the coefficients a = A Y into a - A[:, G] (A_GG)⁻¹ a_G, where A is the
inverse of K + noise. A column of Y that is 1 at one sample is solved into that sample's column of
A. Samples that are drawn at random from very many hardly affect each other, so a few dozen share
one such *probe*, with random signs.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array, spans
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.gp.kernel.covariance import Covariance, Points
from lmkl_dask.gp.learning.leave_one_out import Folds
from lmkl_dask.gp.plan import probe_count
from lmkl_dask.gp.solvers.base import Targets
from lmkl_dask.gp.solvers.posterior import Posterior

_SIZE = 1e-3
"""So small that no tolerance or choice of landmarks heeds the probes."""


class HeldOutTerms(NamedTuple):
    """The `terms` (sample, term, column) of the layers and the intercept add up to the mean."""

    terms: Array
    variance: Array


@dataclass(frozen=True)
class Probes:
    """Y, followed by `count` probes of the `entries` for each level of noise."""

    y: Targets
    total: int
    entries: Array
    together: Array
    """Codes of the entries that are left out together, or -1."""
    factors: Array
    """Of the noise of each column of Y."""

    @classmethod
    def of(
        cls, y: Targets, total: int, entries: Array, groups: Array, rounds: Array, factors: Array
    ) -> Self:
        """Whole `rounds` are left out if that takes no more probes, and else `groups`."""
        by_rounds = cls(y, total, entries, rounds, factors)
        by_groups = cls(y, total, entries, groups, factors)
        return by_rounds if by_rounds.count <= by_groups.count else by_groups

    @cached_property
    def count(self) -> int:
        """Those that are left out together need different probes."""
        sizes = np.unique(self.together[self.together >= 0], return_counts=True)[1]
        return max(probe_count(self.total, len(self.entries)), int(sizes.max(initial=1)))

    @cached_property
    def columns(self) -> Array:
        """Each entry's probe."""
        return self.together.argsort(kind="stable").argsort() % self.count

    @property
    def signs(self) -> Array:
        return np.random.default_rng(0).choice([-_SIZE, _SIZE], len(self.entries))

    @property
    def noise_factors(self) -> Array:
        """Of all columns."""
        return np.append(self.factors, np.unique(self.factors).repeat(self.count))

    def __getitem__(self, rows: Array | slice) -> Array:
        places = (self.entries, self.columns)
        probes = sparse.csr_array((self.signs, places), (self.total, self.count))[rows].toarray()
        return np.hstack([self.y[rows], np.tile(probes, len(np.unique(self.factors)))])

    def hold_out(self, covariance: Covariance, posterior: Posterior, points: Ref) -> HeldOutTerms:
        """What the model would predict for the entries, had it not seen them."""
        session = covariance.session
        graph = Graph()
        means = posterior.means(session, covariance.shared_kernel)
        cuts = spans(len(self.entries), math.ceil(len(self.entries) / session.resources().cores))
        tasks = [means(graph, graph.add(Points.take, points, cut), True) for cut in cuts]
        *parts, noise = session.compute(graph, [*tasks, graph.add(_noise, points)], "hold out")
        terms = np.concatenate(parts)
        misfit = (self[self.entries] - terms.sum(axis=1)) / np.outer(noise, self.noise_factors)
        solved = posterior.sample_coefficients(self.entries, misfit).astype(np.float64)

        folds = Folds(self.together)
        signs = self.signs
        held = terms[..., : len(self.factors)].copy()
        variance = np.empty((len(held), len(self.factors)))
        for level, factor in enumerate(np.unique(self.factors)):
            own = np.flatnonzero(self.factors == factor)
            probe = len(self.factors) + level * self.count + self.columns[folds.cols]
            left_out = folds.hold_out(solved[folds.rows, probe] / signs[folds.cols], solved[:, own])
            variance[:, own] = left_out.variance[:, None]
            for term in range(terms.shape[1]):
                pulls = terms[folds.rows, term, probe] / signs[folds.cols]
                held[:, term, own] -= folds.matrix(pulls) @ left_out.residual
        return HeldOutTerms(held, variance)


def _noise(points: Points) -> Array:
    return np.maximum(points.noise, 1e-10)  # the floor of the solve on landmarks
