"""Picks a view's scaling and its columns' weights, by how well the view predicts on its own."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.data.scaling import Scaling
from lmkl_dask.gp.likelihoods import Likelihood, Observed
from lmkl_dask.gp.plan import FOLDS
from lmkl_dask.gp.selection.relevance import label_basis, relevance
from lmkl_dask.gp.selection.screening import NOISE, Screen, is_better

FOR_CLASSES = [
    "sqrt+pareto",
    "sqrt+pareto+damp",
    "sqrt+pareto+damp+unit",
    "none",
    "damp",
    "standard",
]
FOR_REGRESSION = ["standard", "none", "standard+damp", "sqrt+pareto"]
"""The first is kept unless another is clearly better: a view that is useless alone scores at
chance under all of them, and may still matter in the joint view."""

_NARROW = 16
"""So few features are usually measurements in different units, which need standardising."""
_ROWS = 600
_FEWEST_FOR_UNIT = 10
"""Unit length would erase a view with a feature or two."""
_EVEN = 0.6
"""Weights are tried only if they leave less than this share of the columns, in effect."""
_DAMPING_CREDIT = 1 / 60
"""In nats for each sample."""

Gram = Callable[[Rows], Array]
"""Fits a kernel to scaled rows, and gives its matrix on them."""


class Examples(NamedTuple):
    """Raw rows of one view in random order, with their labels and folds."""

    rows: Rows
    observed: Observed
    folds: Array

    def take(self, at: Array | slice) -> "Examples":
        return Examples(self.rows[at], self.observed.take(at), self.folds[at])


def candidates(likelihood: Likelihood, width: int) -> list[str]:
    """The scalings for a view of `width` columns, the likeliest first."""
    usual = FOR_CLASSES if likelihood.has_classes else FOR_REGRESSION
    names = dict.fromkeys(["standard"] * int(width < _NARROW) + usual)
    return [name for name in names if "unit" not in name or width >= _FEWEST_FOR_UNIT]


def choose_scaling(
    many: Examples, count: int, reference: Rows, gram: Gram, likelihood: Likelihood
) -> Scaling:
    """Columns are tested on `many` rows, whose first `count` begin the `reference` for the rest."""
    few = many.take(slice(min(count, _ROWS)))
    screen = Screen(likelihood, few.observed)

    def loss(scaling: Scaling) -> float:
        return screen.loss(gram(scaling.apply(few.rows)))

    def best_with(weights: Array | None) -> tuple[Scaling, float]:
        width = many.rows.shape[1] if weights is None else int(np.count_nonzero(weights))
        names = candidates(likelihood, width)
        scalings = [Scaling(name, reference, weights) for name in names]
        losses = np.array([loss(scaling) for scaling in scalings])
        at = int(losses.argmin()) if is_better(losses.min(), losses[0]) else 0
        return scalings[at], losses[at]

    scaling, least = best_with(None)
    weights = relevance(many.rows, many.observed.y)
    if weights.any() and (weights**2).sum() ** 2 < _EVEN * len(weights) * (weights**4).sum():
        weighed, flattered = best_with(weights)
        if is_better(flattered, least):
            # The weights have seen the labels, so each fold is judged with those of the others.
            others = [many.take(many.folds != fold) for fold in range(FOLDS)]
            each = [relevance(one.rows, one.observed.y) for one in others]
            each = [one if one.any() else np.ones(len(one)) for one in each]
            unseen = [Scaling(weighed.name, reference, one) for one in each]
            honest = _across_folds([gram(one.apply(few.rows)) for one in unseen], few, likelihood)
            plain = _across_folds([gram(scaling.apply(few.rows))] * FOLDS, few, likelihood)
            if is_better(honest, plain):
                scaling, least = weighed, flattered
    width = np.count_nonzero(scaling.relevance(len(weights)))
    if width >= _NARROW and scaling.can_damp(len(weights)):
        damped = scaling.damping_nuisance(reference, label_basis(many.observed.y[:count]))
        # It helps all views together more than one alone, but few samples cannot show the way.
        if is_better(loss(damped), least, -_DAMPING_CREDIT * len(few.folds)):
            return damped
    return scaling


def _across_folds(grams: list[Array], examples: Examples, likelihood: Likelihood) -> float:
    """The loss when each fold is predicted from the others, with a Gram matrix of its own."""
    observed = examples.observed
    residual = observed.y.copy()
    for fold, gram in enumerate(grams):
        own = examples.folds == fold
        if own.any() and not own.all():
            matrix = gram[np.ix_(~own, ~own)] + 1 + np.diag(NOISE / observed.weights[~own])
            solved = linalg.solve(matrix, observed.y[~own], assume_a="sym")
            residual[own] -= (gram[np.ix_(own, ~own)] + 1) @ solved
    return likelihood.screening_loss(residual, observed)
