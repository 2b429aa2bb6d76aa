"""A small Gaussian process on one view alone, which says what that view makes of a sample."""

from collections.abc import Sequence
from copy import copy
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from lmkl_dask.arrays import Array, Rows, squared_norms, with_norms
from lmkl_dask.gp.covariance import Points
from lmkl_dask.gp.fusion.typicality import Typicality, measure
from lmkl_dask.gp.kernel import LocalizedKernel
from lmkl_dask.gp.learning.leave_one_out import Folds, hold_out_dense
from lmkl_dask.gp.learning.screening import Screen
from lmkl_dask.gp.likelihoods import Likelihood, Observed
from lmkl_dask.kernels import Precomputed
from lmkl_dask.storage.schema import Stored
from lmkl_dask.tiles.jitter import add_to_diagonal, with_jitter

_NOISES = np.geomspace(1e-7, 10, 17)
_POWERS = (1.0, 2.0, 4.0)
"""Times the power that the joint model learned for the layer."""
_TUNING_SAMPLES = 300
_WILD = 200.0


class Opinion(NamedTuple):
    """One view's `scores` (sample, column) and `surprise` (sample,), as in `Evidence`."""

    scores: Array
    surprise: Array


class Expert(Stored, kind="expert"):
    """The view's own `layers`, at a width of their own and without gates, on a bounded basis."""

    layers: Annotated[list[int], "layers"]
    shares: Annotated[Array, "shares(layer)"]
    powers: Annotated[Array, "powers(layer)"]
    features: Annotated[list[Rows], "features(basis, feature)"]
    coefficients: Annotated[Array, "coefficients(basis, output)"]
    offset: Annotated[Array, "offset(output)"]
    typicality: Annotated[Typicality | None, "typicality"]

    def with_norms(self, dtype: Any) -> Self:
        """A copy that is ready for many calls with samples of this type."""
        ready = copy(self)
        ready.features = [with_norms(part.astype(dtype, copy=False)) for part in self.features]
        return ready

    def ask(self, kernel: LocalizedKernel, points: Points) -> Opinion:
        tile, distances = self._tile(kernel, [points.features[at] for at in self.layers])
        scores = tile @ self.coefficients + self.offset
        if not self.typicality:
            return Opinion(scores, np.zeros(len(scores)))
        return Opinion(scores, self.typicality.surprise(measure(distances)))

    def _tile(self, kernel: LocalizedKernel, rows: Sequence[Rows]) -> tuple[Array, Array]:
        """The kernel with the basis, and the squared distances to it under the first layer."""
        tiles, distances = list[Array](), list[Array]()
        for at, left, basis in zip(self.layers, rows, self.features, strict=True):
            layer, right = kernel.layers[at], basis.astype(left.dtype, copy=False)
            own = layer.tile(left, right, log=True)
            if not distances:
                distances.append(layer.squared_distances(own, left, right))
            if layer.exponential:
                np.exp(np.multiply(own, float(self.powers[len(tiles)]), out=own), out=own)
            tiles.append(np.multiply(own, float(self.shares[len(tiles)]), out=own))
        return sum(tiles[1:], tiles[0]), distances[0]


def fit_expert(
    kernel: LocalizedKernel,
    layers: list[int],
    points: Points,
    likelihood: Likelihood,
    observed: Observed,
    judged: int,
) -> tuple[Expert, Opinion]:
    """Fit on the `points` that have the view. Also gives the first `judged` held-out opinions."""
    trust = (points.gates[:, layers] ** 2).sum(axis=2)
    rows, expert = np.flatnonzero(trust.any(axis=1)), Expert()
    if kernel.layers[layers[0]].kernel.euclidean:
        # One wild sample would outweigh all others in the distances that typicality rests on.
        squares = squared_norms(points.features[layers[0]][rows])
        rows = rows[squares <= _WILD * (np.quantile(squares, 0.8) or np.inf)]
    observed = observed.take(rows)
    observed = observed._replace(weights=observed.weights / observed.weights.mean())
    features = [points.features[at][rows] for at in layers]
    expert.layers, expert.shares = layers, trust.sum(axis=0) / trust.sum()
    expert.powers, noise = _tune(kernel, expert, features, likelihood, observed)
    expert.features, first = features, rows[rows < judged]
    matrix, distances = expert._tile(kernel, [part.astype(float) for part in features])
    held = Opinion(np.zeros((judged, observed.y.shape[1])), np.zeros(judged))

    related = (observed.groups[: len(first), None] == observed.groups) & (observed.groups >= 0)
    related[np.diag_indices(len(first))] = True
    # New samples of a precomputed kernel may come without their similarity to themselves.
    measurable = not isinstance(kernel.layers[layers[0]].kernel, Precomputed)
    expert.typicality = None
    if measurable and len(first) and not related.all(axis=1).any():
        measures = measure(np.where(related, np.nan, distances[: len(first)]))
        expert.typicality = Typicality(measures, min(related.mean(), 0.05))
        held.surprise[first] = expert.typicality.surprise(measures, own=True)
    del distances

    level, folds = _level(matrix), Folds(observed.groups)
    y = observed.y - np.average(observed.y, axis=0, weights=observed.weights)
    noises = level * noise / observed.weights
    (left_out, solved), _ = with_jitter(
        lambda jitter: hold_out_dense(add_to_diagonal(matrix + level, noises, jitter), folds, y)
    )
    expert.coefficients, expert.offset = solved, level * solved.sum(axis=0)
    held.scores[first] = (y - left_out.residual)[: len(first)]
    return expert, held


def _level(matrix: Array) -> float:
    """The size of the kernel, which is also that of the intercept."""
    return max(float(np.diagonal(matrix).mean()), 1e-12)


def _tune(
    kernel: LocalizedKernel,
    expert: Expert,
    features: list[Rows],
    likelihood: Likelihood,
    observed: Observed,
) -> tuple[Array, float]:
    """Choose the powers and the noise by leave-one-out on a few samples.

    A view alone leaves more unexplained than all together, and may need another width.
    """
    screen, found = Screen(likelihood, observed.take(slice(_TUNING_SAMPLES))), {}
    expert.features = [part[:_TUNING_SAMPLES].astype(float) for part in features]
    learned = kernel.weights.mixture.powers[expert.layers]
    # Beside a linear term, which may be far larger than the targets, the noise is far smaller.
    curved = all(kernel.layers[at].exponential for at in expert.layers)
    for factor in _POWERS:
        expert.powers = learned * factor
        matrix = expert._tile(kernel, expert.features)[0]
        found[factor] = screen.tuned(matrix / _level(matrix), _NOISES[8 * curved :])
    factor = min(found, key=lambda one: found[one].loss)
    return learned * factor, found[factor].noise
