"""Which of the weights' numbers are learned, their priors and bounds, and the optimizer's units."""

from typing import Any, NamedTuple

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.gp.settings import Settings
from lmkl_dask.gp.weights import Values, Weights

ALPHA_BOUND = 1e3
"""Without a prior α can run off; within this K stays factorizable."""
START_NOISE = {True: 0.03, False: 0.1}
"""By whether the task is classification."""

_REACH = 8.0
"""Deviations from its prior mean that a number may go, which keeps every exp finite."""
_SWITCH = 20.0
_SWITCHED = ("bin_trust", "bin_noise")
"""On clean data these only add variance, so their prior has a sharp peak at 0 as a group."""


class Prior(NamedTuple):
    """A normal prior. The optimizer's unit is `step` deviations; sharp directions take less."""

    deviation: float
    step: float = 1.0


def starting_values(settings: Settings, weights: Weights, seed: int) -> Values:
    """Where these differ from the plain average. They are also the priors' means."""
    values: Values = {}
    if settings.reliability:
        values["agreement_trust"] = np.array(0.5 * settings.learn_weights)
        values["agreement_noise"] = np.array(-0.5 * (settings.noise == "learned"))
    if settings.rank > 1:
        # At 0, the further columns of α would have no gradient.
        alpha = weights.values["alpha"].copy()
        spread = 0.1 * alpha.max()
        alpha[..., 1:] = np.random.default_rng(seed).normal(0, spread, alpha[..., 1:].shape)
        values["alpha"] = alpha
    return values


def _priors(settings: Settings, weights: Weights, classes: int, missing: bool) -> dict[str, Prior]:
    layers, clusters, rank = weights.values["alpha"].shape
    learned_noise = settings.noise == "learned"
    priors = {}
    if settings.shrinkage:
        priors["scale"] = Prior(1.0, 0.3)
    if settings.learn_weights and not settings.shrinkage:
        priors["alpha"] = Prior(layers**-0.5)
    elif settings.learn_weights:
        priors |= {"view": Prior(0.35), "balance": Prior(0.5)}
        if clusters * rank > 1 and layers > 1:  # a lone kernel has none to trade with
            priors["alpha"] = Prior(0.1 * layers**-0.5)
        if missing:
            priors["gap_scale"] = Prior(0.5)
    if settings.reliability and settings.learn_weights:
        priors |= {"bin_trust": Prior(0.4, 0.5), "agreement_trust": Prior(0.6, 0.5)}
    if settings.widths == "learned" and any(weights.exponential):
        priors["shared_log_power"] = Prior(0.5)
        if settings.learn_weights:
            priors["log_power"] = Prior(0.4)
    if learned_noise:
        priors["log_noise"] = Prior(1.5, 0.5)
        if settings.reliability:
            priors |= {"bin_noise": Prior(0.3, 0.5), "agreement_noise": Prior(0.5)}
        if missing:
            priors["gap_noise"] = Prior(1.0)
    if classes and settings.objective == "loo":
        priors["log_temperature"] = Prior(1.0, 0.3)
        if settings.center_targets:
            priors["bias"] = Prior(0.6 / classes)
    return priors


def _limits(views: int) -> dict[str, tuple[Any, Any]]:
    """An odd view never gains trust. A scrambled one resembles nothing, so the loss hardly cares
    for its gate; left free, that may rise, and `view_weights` would point away from the fault."""
    return {
        # Among many views, sound ones often disagree.
        "agreement_trust": (min(0.3, 1 / views), np.inf),
        "balance": (-np.inf, 1.0),
        # Low, usual and high distance to the neighbours, and then to the centre.
        "bin_trust": ([0, 0, -np.inf, -np.inf, 0, -np.inf], [np.inf, 0, 0, 0, 0, 0]),
    }


class Parameters:
    """Maps the optimizer's vector, which is 0 at the priors' means, to `Weights` and back."""

    def __init__(self, settings: Settings, means: Weights, classes: int, missing: bool) -> None:
        self._means, self._settings = means, settings
        self._priors = _priors(settings, means, classes, missing)
        sizes = np.array([means.values[name].size for name in self._priors], int)
        ends = np.cumsum(sizes)
        self._places = dict(zip(self._priors, map(slice, ends - sizes, ends), strict=True))
        self._steps = np.repeat([prior.step for prior in self._priors.values()], sizes)
        self._units = self._steps * np.repeat([p.deviation for p in self._priors.values()], sizes)
        self._origin = self._flat(means.values)
        self._has_prior = np.repeat(
            [n != "alpha" or settings.shrinkage for n in self._priors], sizes
        )
        self._switched = np.repeat([name in _SWITCHED for name in self._priors], sizes)

    def __len__(self) -> int:
        return len(self._origin)

    def weights(self, vector: Array) -> Weights:
        flat, means = self._origin + vector * self._units, self._means
        return means.replace(
            {name: flat[at].reshape(means.values[name].shape) for name, at in self._places.items()}
        )

    def vector(self, weights: Weights) -> Array:
        return np.clip((self._flat(weights.values) - self._origin) / self._units, *self.bounds().T)

    def bounds(self) -> Array:
        """(parameter, 2)"""
        bounds = np.outer(_REACH / self._steps, [-1, 1])
        if "alpha" in self._places:
            at = self._places["alpha"]
            # The λ prior is infinite at 0, so a step must not jump across it.
            positive = self._settings.alpha_prior > 0 and self._settings.rank == 1
            limits = np.array([1 / ALPHA_BOUND if positive else -ALPHA_BOUND, ALPHA_BOUND])
            bounds[at] = (limits - self._origin[at, None]) / self._units[at, None]
        fixed = _limits(self._means.follows.shape[1])
        for name in fixed.keys() & self._places.keys():
            at, limits = self._places[name], np.reshape(fixed[name], (2, -1)).T
            scaled = (limits - self._origin[at, None]) / self._units[at, None]
            bounds[at] = np.clip(scaled, bounds[at, :1], bounds[at, 1:])
        return bounds

    def with_priors(self, vector: Array, loss: float, gradient: Values) -> tuple[float, Array]:
        """Add the priors to a loss, and give its gradient in the optimizer's units."""
        if self._settings.alpha_prior:
            values = self.weights(vector).values
            strength = self._settings.alpha_prior * len(values["bias"])
            squares = (values["alpha"] ** 2).sum(axis=2, keepdims=True)
            loss += strength * float((1 / squares).sum())
            pull = -2 * strength * values["alpha"] / squares**2
            gradient = gradient | {"alpha": gradient["alpha"] + pull}
        deviations = vector * self._steps * self._has_prior
        switched = deviations * self._switched
        length = float(np.sqrt(switched @ switched + 1))
        loss += 0.5 * float(deviations @ deviations) + _SWITCH * (length - 1)
        d_deviations = deviations + _SWITCH * switched / length
        return loss, self._flat(gradient) * self._units + d_deviations * self._steps

    def _flat(self, values: Values) -> Array:
        return np.concatenate([[], *(np.ravel(values[name]) for name in self._priors)])
