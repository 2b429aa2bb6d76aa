"""Picks the shape of the kernels that nobody named: their tails, and a linear term or none."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.data.checks import MISSING, row_states
from lmkl_dask.data.scaling import Scaling
from lmkl_dask.gp.kernel.weights import Levels
from lmkl_dask.gp.likelihoods import Likelihood, Observed
from lmkl_dask.gp.selection.screening import Screen, Tuned, is_better
from lmkl_dask.gram.layers import LINEAR, Layer, as_trained
from lmkl_dask.kernels import HeavyTailed, Kernel, Linear

_ROWS, _FEWEST_ROWS = 400, 20
_POWERS = (0.5, 2.0)
_NOISES = np.geomspace(1e-3, 3, 7)
_LINEAR_NOISES = np.geomspace(1e-7, 10, 13)
_HANDICAP_PER_DOUBLING = 4.0
"""In nats. The more samples there are beside those judged here, the less a Gaussian needs help."""
_STEEP = 10.0


class Selection(NamedTuple):
    """The layers, and the `levels` that learning starts from, if not the usual ones.

    A linear term can be so much larger than its errors that gates which differ from sample to
    sample would bend it. `slack` then leaves them little room.
    """

    layers: list[Layer]
    levels: Levels | None = None
    slack: float = 1.0


def choose_shapes(
    layers: Sequence[Layer],
    free: Sequence[int],
    views: Sequence[Rows],
    likelihood: Likelihood,
    observed: Observed,
    total: int,
    linear_fits: bool,
) -> Selection:
    """Judge the mean of all layers on some of the `total` samples. The `free` ones may change.

    The rows of the `views` begin with those that are `observed`.
    """
    if len(observed.y) < _FEWEST_ROWS:
        return Selection(list(layers))
    trial = _Trial(list(layers), free, views, Screen(likelihood, observed.take(slice(_ROWS))))
    handicap = _HANDICAP_PER_DOUBLING * max(np.log2(total / _ROWS / 2), 0)
    trial.try_heavy_tails(handicap)
    return trial.with_linear_terms(handicap) if linear_fits else Selection(trial.layers)


def _linear_scaling(own: Scaling, raw: Rows, likelihood: Likelihood, weighed: bool) -> Scaling:
    """The scaling for the linear term of a view that has this one of its `own`."""
    rows = as_trained(raw[row_states(raw) < MISSING])
    if likelihood.has_classes:
        return own.fading(rows)
    # A root would bend a straight target.
    kept = own.relevance(rows.shape[1]) if weighed and own.weighs else None
    return Scaling("standard", rows, kept).fading(rows)


class _Trial:
    """The best layers so far, with their Gram matrices and their loss."""

    def __init__(
        self, layers: list[Layer], free: Sequence[int], views: Sequence[Rows], screen: Screen
    ) -> None:
        self.layers, self._free, self._views, self._screen = layers, free, views, screen
        self._grams = [self._gram(layer) for layer in layers]
        tried = {}
        for power in _POWERS:
            self._power = power
            tried[power] = screen.tuned(self._mean(self._grams), _NOISES).loss
        self._power, self._loss = min(tried.items(), key=lambda pair: pair[1])

    def try_heavy_tails(self, handicap: float) -> None:
        """On all views at once; if that gains, each view may then go back."""
        layers, grams = list(self.layers), list(self._grams)
        for at in self._free:
            layers[at] = self._like(layers[at], "", HeavyTailed(), layers[at].scaling)
            grams[at] = self._gram(layers[at])
        found = self._screen.tuned(self._mean(grams), _NOISES)
        if not is_better(found.loss, self._loss, handicap):
            return
        least = self._screen.loss(self._mean(grams), found.noise)
        for at in self._free if len(self._free) > 1 else []:
            tried = [*grams[:at], self._grams[at], *grams[at + 1 :]]
            if (loss := self._screen.loss(self._mean(tried), found.noise)) < least - 1:
                layers[at], grams, least = self.layers[at], tried, loss
        self.layers, self._grams, self._loss = layers, grams, found.loss

    def with_linear_terms(self, handicap: float) -> Selection:
        weighs = any(self.layers[at].scaling.weighs for at in self._free)
        # A column too weak to stand out alone may still belong in a line.
        forms = [True, False] if weighs and not self._screen.likelihood.has_classes else [True]
        alone, terms, gram = min(map(self._linear, forms), key=lambda one: one[0].loss)
        # What a line leaves unexplained bounds the size of the curved part.
        squares = alone.held.residual**2
        left = float(squares.mean()) + 1e-9
        size = float((squares / alone.held.variance[:, None]).mean()) + 1e-9
        if left < _LINEAR_NOISES[0] * (spread := float(self._screen.observed.y.var(axis=0).mean())):
            # A line that is exact leaves no errors to tell its size by.
            size = max(size, spread)
            left = _LINEAR_NOISES[0] * spread
        both = self._screen.tuned(size / left * gram + self._mean(self._grams), _NOISES)
        if not is_better(min(both.loss, alone.loss), self._loss, handicap):
            return Selection(self.layers)
        for term in terms:
            term.factor *= size / left
        noise = left * both.noise if both.loss < alone.loss else size * alone.noise
        # Half of the layers are now linear, hence the 2.
        levels = Levels(np.log(noise), np.log(2 * left) / 2)
        return Selection(
            [*self.layers, *terms], levels, left / size if size > _STEEP * left else 1.0
        )

    def _linear(self, weighed: bool) -> tuple[Tuned, list[Layer], Array]:
        terms = []
        for layer in (self.layers[at] for at in self._free):
            raw = self._views[layer.position]
            scaling = _linear_scaling(layer.scaling, raw, self._screen.likelihood, weighed)
            terms.append(self._like(layer, LINEAR, Linear(), scaling))
        gram = np.mean([self._gram(term) for term in terms], axis=0)
        return self._screen.tuned(gram, _LINEAR_NOISES), terms, gram

    def _like(self, layer: Layer, suffix: str, kernel: Kernel, scaling: Scaling) -> Layer:
        rows = self._views[layer.position]
        return Layer(layer.name + suffix, layer.position, kernel, rows, scaling, normalize=True)

    def _gram(self, layer: Layer) -> Array:
        rows = self._views[layer.position][: len(self._screen.observed.y)]
        present = row_states(rows) < MISSING
        features = layer.prepare(rows, present)
        return layer.tile(features, features) * np.outer(present, present)

    def _mean(self, grams: Sequence[Array]) -> Array:
        pairs = zip(self.layers, grams, strict=True)
        raised = [one**self._power if layer.exponential else one for layer, one in pairs]
        return sum(raised[1:], raised[0]) / len(raised)
