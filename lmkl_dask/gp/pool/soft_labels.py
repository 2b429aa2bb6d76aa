"""Gives unlabelled samples soft labels, each from what all other samples predict for it.

A sample is left out of its own prediction, so it cannot confirm itself. Each class's soft labels
are then scaled to that class's share of the given labels. So a class that fills the pool has no
more say than a rare one, and no sample is forced into a class to fill a quota.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array, softmax, spans
from lmkl_dask.gp.kernel.covariance import Points, join_points
from lmkl_dask.gp.kernel.localized import LocalizedKernel
from lmkl_dask.gp.learning.leave_one_out import invert
from lmkl_dask.gp.likelihoods import Likelihood, Observed

_ROUNDS = 10
_SHARPNESS = 1.5
"""The factor on predictions with a deviation of 1, before their softmax."""
_NEIGHBOURS = 8
_STEPS = 40
"""The labels first spread this far along the graph of neighbours."""
_LEAST_NOISE = 1e-3
"""A given label's, as a share of the kernel's variance. Less would be lost in float32."""
_STRIP = 512


class SoftLabeller(NamedTuple):
    """Makes soft labels from any part of the given labels, with matrices that no label decides.

    In these the labelled samples come first, and then the pool.
    """

    inverse: Array
    """The inverse of K + noise. A soft label has as much noise as the kernel has variance."""
    walk: sparse.csr_array
    """The matrix that takes the mean over each sample's neighbours."""
    coverage: float
    """1 if labelled samples have as close neighbours as the pool's; 0 if it has none like them."""

    @classmethod
    def of(cls, kernel: LocalizedKernel, labelled: Points, pool: Points) -> Self:
        points = join_points([labelled.astype(pool.features[0].dtype), pool])
        matrix = kernel.tile(points, points)
        variance = max(np.diagonal(matrix).mean() - matrix.mean(), 1e-6)
        noise = np.append(labelled.noise.clip(_LEAST_NOISE * variance), pool.noise + variance)
        walk, closeness = _graph(matrix, kernel.weights.structure.intercept)
        own, others = np.split(closeness, [len(labelled.noise)])
        ranks = np.searchsorted(np.sort(others), own) / len(others)
        return cls(invert(matrix, noise), walk, min(2 * float(ranks.mean()), 1.0))

    def coefficients(self, likelihood: Likelihood, observed: Observed, known: Array) -> Array:
        """The pool's rows of (K + noise)⁻¹ Y, where Y has the `known` labels and the soft ones."""
        inverse = self.inverse
        count = len(known)
        hidden = np.flatnonzero(~known)
        weights = observed.weights * known
        # Leaving samples out takes their rows' share from the inverse.
        pulls = np.linalg.solve(inverse[np.ix_(hidden, hidden)], inverse[hidden, count:])
        diagonal = np.diagonal(inverse)[count:] - (inverse[hidden, count:] * pulls).sum(axis=0)
        shares = np.average(observed.values, axis=0, weights=weights)
        y = np.zeros((len(inverse), len(shares)), inverse.dtype)
        y[:count] = observed.y * known[:, None]

        def solve() -> Array:
            return inverse[count:] @ y - pulls.T @ (inverse[hidden] @ y)

        y[count:] = likelihood.encode(shares)
        near = _standardized(y[count:] - solve() / diagonal[:, None])
        scores = near + self._spread((observed.values - shares) * weights[:, None])
        for _ in range(_ROUNDS):
            y[count:] = likelihood.encode(_soft_labels(_standardized(scores), shares))
            solved = solve()
            scores = y[count:] - solved / diagonal[:, None]
        return solved

    def _spread(self, sources: Array) -> Array:
        """Spread the labelled samples' `sources` along the graph, and give the pool's scores.

        This is Poisson learning (Calder and others, 2020), which follows a cluster past its label.
        """
        count = len(sources)
        sources = sources / np.diff(self.walk.indptr)[:count, None]
        potential = np.zeros((self.walk.shape[0], sources.shape[1]), np.float32)
        for _ in range(_STEPS):
            potential = self.walk @ potential
            potential[:count] += sources
        potential = potential[count:] - potential[count:].mean(axis=0)
        return potential / (potential.std(axis=1, keepdims=True) + 1e-30)


def _standardized(scores: Array) -> Array:
    centred = scores - scores.mean(axis=0)
    return centred / (centred.std() + 1e-30)


def _soft_labels(scores: Array, shares: Array) -> Array:
    chances = softmax(_SHARPNESS * scores + np.log(shares + 1e-300))
    return chances * shares / (chances.mean(axis=0) + 1e-300)


def _graph(matrix: Array, intercept: float) -> tuple[sparse.csr_array, Array]:
    """Link each sample to its nearest. This gives the `walk`, and each one's mean cosine to them.

    Hubs, which are near to everything, count as less near.
    """
    count = min(_NEIGHBOURS, len(matrix) - 1)
    lengths = np.sqrt((np.diagonal(matrix) - intercept).clip(1e-30))

    def cosines(strip: slice) -> Array:
        found = (matrix[strip] - intercept) / np.outer(lengths[strip], lengths)
        np.fill_diagonal(found[:, strip], -np.inf)
        return found

    strips = spans(len(matrix), _STRIP)
    hubs = np.concatenate([np.partition(cosines(at), -count)[:, -count:].mean(1) for at in strips])
    nearest = [np.argpartition(cosines(at) - hubs / 2, -count)[:, -count:].ravel() for at in strips]
    rows = np.arange(len(matrix)).repeat(count)
    links = sparse.csr_array((np.ones(len(rows)), (rows, np.concatenate(nearest))), matrix.shape)
    links += links.T
    walk = sparse.diags_array(1 / links.sum(axis=1)) @ links
    return sparse.csr_array(walk, dtype=np.float32), hubs
