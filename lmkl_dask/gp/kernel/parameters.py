"""Learned numbers with their priors and bounds, and the vector that the optimizer sees of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.gp.settings import Settings
from lmkl_dask.storage.schema import Stored

Gradient = dict[str, Any]
"""Of the loss, by the attributes of one group of parameters."""

_SPARSITY = 20.0


class Prior(NamedTuple):
    """A normal prior around a parameter's starting value, and its bounds."""

    deviation: float
    step: float = 1.0
    """The optimizer's unit, in deviations. Directions in which the loss is sharp take less."""
    low: Any = -np.inf
    high: Any = np.inf
    reach: float = 8.0
    """Deviations from the start that the number may go, which keeps every exp finite."""
    flat: bool = False
    """Only bounds, and no pull towards the start."""
    sparse: bool = False
    """All such parameters share a sharp peak at their start: they move only where that pays."""


class Context(NamedTuple):
    """What decides which parameters are learned. `classes` is 0 in regression."""

    settings: Settings
    classes: int
    columns: int
    views: int
    missing: bool
    """Whether some learning sample lacks a view."""
    has_widths: bool
    slack: float
    """As in `Structure`."""


class ParameterGroup(Stored):
    """Numbers that are learned together, as the attributes of a frozen dataclass."""

    def priors(self, context: Context) -> dict[str, Prior]:
        """The attributes to learn. The others keep their starting values."""
        raise NotImplementedError

    def penalty(self, context: Context) -> tuple[float, Gradient]:
        """What is added to the loss beyond the normal priors, and its gradient."""
        return 0.0, {}

    def carried_to(self, start: Self) -> Self:
        """These numbers as a warm start for new data, whose fit would otherwise take `start`."""
        return self


class ParameterVector:
    """Maps groups of parameters to the optimizer's vector, which is 0 at `start`, and back."""

    def __init__(self, start: Sequence[ParameterGroup], context: Context) -> None:
        self._start = list(start)
        self._context = context
        chosen = [group.priors(context) for group in start]
        self._names = [list(priors) for priors in chosen]
        values = [getattr(g, n) for g, names in zip(start, chosen, strict=True) for n in names]
        priors = [prior for group in chosen for prior in group.values()]
        self._shapes = [np.shape(value) for value in values]
        self._origin = _flat(values)
        # Each field of the priors, with one entry for each number.
        self._prior: Any = Prior._make(
            _flat(map(np.broadcast_to, [prior[at] for prior in priors], self._shapes))
            for at in range(len(Prior._fields))
        )
        self._units = self._prior.step * self._prior.deviation

    def __len__(self) -> int:
        return len(self._origin)

    def groups(self, vector: Array) -> list[Any]:
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self._shapes], dtype=int)
        parts = map(np.reshape, np.split(self._origin + vector * self._units, ends), self._shapes)
        start: list[Any] = self._start
        return [
            replace(group, **{name: next(parts) for name in names})
            for group, names in zip(start, self._names, strict=True)
        ]

    def vector(self, groups: Sequence[ParameterGroup]) -> Array:
        """The nearest point within the bounds."""
        values = _flat(getattr(g, n) for g, ns in zip(groups, self._names, strict=True) for n in ns)
        return np.clip((values - self._origin) / self._units, *self.bounds().T)

    def bounds(self) -> Array:
        """The least and the most of each entry, as (entry, 2)."""
        reach = self._prior.reach / self._prior.step
        limits = (np.array([self._prior.low, self._prior.high]) - self._origin) / self._units
        return np.clip(limits, -reach, reach).T

    def with_priors(
        self, vector: Array, loss: float, gradients: Sequence[Gradient]
    ) -> tuple[float, Array]:
        """Add the priors to a loss, and give its gradient by the vector."""
        parts = []
        for group, names, gradient in zip(self.groups(vector), self._names, gradients, strict=True):
            penalty, pull = group.penalty(self._context)
            loss += penalty
            parts += [gradient[name] + pull.get(name, 0) for name in names]
        deviations = vector * self._prior.step * (1 - self._prior.flat)
        sparse = deviations * self._prior.sparse
        length = float(np.sqrt(sparse @ sparse + 1))
        loss += 0.5 * float(deviations @ deviations) + _SPARSITY * (length - 1)
        d_deviations = deviations + _SPARSITY * sparse / length
        return loss, _flat(parts) * self._units + d_deviations * self._prior.step


def _flat(values: Any) -> Array:
    return np.concatenate([[], *map(np.ravel, values)])
