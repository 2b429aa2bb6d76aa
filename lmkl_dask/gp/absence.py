"""Keeps a model too large to refit calibrated when a view fails that it always had in training.

The remaining layers' share of the mean is too small and off centre. So each layer's contribution
to cross-validated predictions on the reference set is saved, and for any set of lost layers an
offset, a scale and an added variance are fitted to those, at prediction.
"""

from collections.abc import Sequence

import numpy as np

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.gp.localized_kernel import LocalizedKernel
from lmkl_dask.gp.targets import Observed, Targets, best_temperature
from lmkl_dask.gp.weights import Traits, Weights
from lmkl_dask.storage.state import Stored
from lmkl_dask.tiles.jitter import add_to_diagonal

FEWEST_MISSING = 10
"""A view that is missing in fewer training samples has taught the model nothing of its absence."""
_FOLDS = 3


class Absence(Stored):
    """`block` holds the reference samples, as `hinted_blocks` gives them."""

    def __init__(
        self, kernel: LocalizedKernel, block: Sequence[Rows], observed: Observed, unseen: Array
    ) -> None:
        points, traits = kernel.locate(block, np.float64)
        self.traits, self.observed, self.unseen = tuple(traits), tuple(observed), unseen
        gram, mixture = kernel.gram(points, points), kernel.weights.mixture
        matrix = mixture.tile(gram, points.gates, points.gates)
        add_to_diagonal(matrix, points.noise / observed.weights, 1e-8)
        count, columns = observed.y.shape
        units = np.arange(count) if observed.groups.max() < 0 else observed.groups
        fold = np.unique(units, return_inverse=True)[1] % _FOLDS
        solved = np.zeros((count, _FOLDS, columns))
        for held in range(_FOLDS):
            rest = np.flatnonzero(fold != held)
            solved[rest, held] = np.linalg.solve(matrix[np.ix_(rest, rest)], observed.y[rest])
        parts = mixture.by_layer(gram, points.gates, solved.reshape(count, -1))
        by_fold = parts.reshape(*points.gates.shape, _FOLDS, columns)
        self.contributions = by_fold[np.arange(count), :, :, fold].astype(np.float32)
        self.constant = mixture.intercept * solved.sum(axis=0)[fold]

    def correct(
        self, weights: Weights, targets: Targets, present: Array, mean: Array
    ) -> tuple[Array, Array]:
        """The corrected means of samples with these layers present, and their added variance."""
        mean, added = mean.copy(), np.zeros(len(mean))
        affected = np.flatnonzero((~present & self.unseen).any(axis=1) & present.any(axis=1))
        patterns, members = np.unique(present[affected], axis=0, return_inverse=True)
        for number, pattern in enumerate(patterns):
            rows = affected[members.ravel() == number]
            before, scale, after, added[rows] = self._fit(weights, targets, pattern)
            mean[rows] = (mean[rows] - before) * scale + after
        return mean, added

    def _fit(
        self, weights: Weights, targets: Targets, pattern: Array
    ) -> tuple[Array, float, Array, float]:
        traits, observed = Traits(*self.traits), Observed(*self.observed)
        views = weights.follows[: len(pattern)].T @ pattern > 0
        lacking = Traits(
            traits.present & pattern,
            traits.membership,
            traits.bins * views[:, None],
            traits.agreement * views,
        )
        whole, part = (
            np.einsum("ilm,ilmc->ic", weights.gates(one), self.contributions) + self.constant
            for one in (traits, lacking)
        )
        before, after = part.mean(axis=0), whole.mean(axis=0)
        if targets.classification:
            # The temperature that was learned for whole samples stays; this is relative to it.
            base = after + targets.shift + weights.values["bias"]
            tau = best_temperature(whole - after + base, observed)[0]
            scale = best_temperature(part - before, observed, tau * base)[0] / tau
        else:
            spread = part - before
            scale = max(np.vdot(spread, observed.y - after) / (np.vdot(spread, spread) + 1e-12), 0)
        errors = [
            np.mean((observed.y - one) ** 2) for one in (whole, (part - before) * scale + after)
        ]
        return before, float(scale), after, max(float(errors[1] - errors[0]), 0.0)
