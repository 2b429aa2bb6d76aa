"""How surprising a view of a sample looks, from its distances to the training samples.

A *look* is three squared distances: to the nearest sample, to the nearest few that are no copies,
and to a typical one. No kind of failure is assumed: a view is suspect where sound ones are rare.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Self

import numpy as np
from scipy.spatial.distance import cdist

from lmkl_dask.arrays import Array, row_means, spans
from lmkl_dask.gp.kernel.covariance import Points
from lmkl_dask.gp.kernel.localized import LocalizedKernel
from lmkl_dask.kernels import Precomputed
from lmkl_dask.kernels.euclidean import whole_power
from lmkl_dask.storage.schema import Stored

FEWEST_SAMPLES = 20
"""Fewer do not show what a sound view looks like."""
_TAIL_BLUR = 0.12
_STRIP = 8
"""Looks whose distances to the fitted ones stay in the cache."""


@dataclass(frozen=True)
class Looks(Stored, kind="looks"):
    """For each view, a density of the looks of held-out samples; None where there is none."""

    densities: Annotated[list["LookDensity | None"], "densities"] = field(default_factory=list)
    neighbours: Annotated[int, "neighbours"] = 3
    copy: Annotated[float, "copy"] = 1e-5
    """The share of the typical distance within which two rows are the same."""

    def measure(
        self,
        kernel: LocalizedKernel,
        gram: Sequence[Array],
        rows: Points,
        basis: Points,
        related: Array | None = None,
    ) -> Array:
        """(sample, view, 3), or NaN. `related` marks the pairs that must not count."""
        found = np.full((len(rows.gates), len(kernel.views), 3), np.nan)
        known = kernel.present(basis)
        every = np.arange(len(found))
        for view, at in enumerate(kernel.first_layers):
            layer = kernel.layers[at]
            # New samples of a precomputed kernel may come without their similarity to themselves.
            if isinstance(layer.kernel, Precomputed):
                continue
            distances = layer.squared_distances(gram[at], rows.features[at], basis.features[at])
            distances[:, ~known[:, view]] = np.inf
            if related is not None:
                distances[related] = np.inf
            distances.sort(axis=1)
            last = np.isfinite(distances).sum(axis=1) - 1
            farther = self.copy * distances[every, last * 9 // 10]
            first = (distances <= farther[:, None]).sum(axis=1)
            near = np.minimum(first[:, None] + np.arange(self.neighbours), last[:, None])
            found[:, view, 0] = distances[:, 0] * (first == 0)
            found[:, view, 1] = row_means(distances[every[:, None], near])
            found[:, view, 2] = distances[every, np.minimum((first + last + 1) // 2, last)]
        return np.where(np.isfinite(found) & kernel.present(rows)[..., None], found, np.nan)

    def fitted(self, looks: Array, blur: float) -> tuple[Self, Array]:
        """With densities of these held-out `looks`, and the surprise of each among the others."""
        densities: list[LookDensity | None] = []
        surprise = np.zeros(looks.shape[:2])
        for view, own in enumerate(looks.transpose(1, 0, 2)):
            measured = own[:, 2] > 0
            density = None
            if measured.sum() >= FEWEST_SAMPLES:
                density = LookDensity.fit(own[measured], blur)
                surprise[measured, view] = density.surprise(own[measured], own=True)
            densities.append(density)
        return type(self)(densities), surprise

    def surprise(self, looks: Array) -> Array:
        """(sample, view): the log of how much likelier a failed view looks so than a sound one."""
        found = np.zeros(looks.shape[:2])
        for view, density in enumerate(self.densities):
            if density:
                found[:, view] = density.surprise(looks[:, view])
        return np.where(np.isnan(found), 0, found)


@dataclass(frozen=True)
class LookDensity(Stored, kind="look_density"):
    """Sound looks follow a kernel density, and failed ones a broad Student density around it."""

    unit: Annotated[float, "unit"]
    nearest: Annotated[float, "nearest"]
    """Neighbours that are nearer count as this near: a class of near-copies is no failure."""
    centre: Annotated[Array, "centre(measure)"]
    whitening: Annotated[Array, "whitening(measure, direction)"]
    points: Annotated[Array, "points(sample, direction)"]
    tail: Annotated[float, "tail"]
    """The share of sound looks that follow a Student density of `reach` deviations instead."""
    reach: Annotated[float, "reach"] = 1.5
    degrees: Annotated[int, "degrees"] = 6
    breadth: Annotated[float, "breadth"] = 3.0
    """In deviations."""
    hidden: Annotated[float, "hidden"] = 0.35
    """The share of failures that look sound, as another sample's view does."""
    novel: Annotated[float, "novel"] = 0.01
    """The share of sound views that look new. It bounds the surprise, so agreement has a say."""

    @classmethod
    def fit(cls, looks: Array, blur: float) -> Self:
        """No difference finer than `blur` counts."""
        unit = float(np.median(looks[:, 2]))
        nearest = float(np.quantile(_measures(looks / unit, 0)[:, 1], 0.1))
        measures = _measures(looks / unit, nearest)
        # Where distances from the centre vary much, as in few dimensions or heavy tails, the next
        # sound sample may well lie far past the last one.
        spread = measures[:, 0].var()
        blurs = blur + np.array([0, _TAIL_BLUR * spread])
        values, vectors = np.linalg.eigh(np.cov(measures.T, bias=True) + np.diag(blurs**2))
        whitening = vectors / np.sqrt(values)
        centre = measures.mean(axis=0)
        points = (measures - centre) @ whitening
        return cls(unit, nearest, centre, whitening, points, tail=min(spread, 1) ** 2 / 2)

    def surprise(self, looks: Array, own: bool = False) -> Array:
        """With `own`, these are the fitted looks, and each is left out in turn."""
        points = (_measures(looks / self.unit, self.nearest) - self.centre) @ self.whitening
        near = [self._near(points, strip, own) for strip in spans(len(points), _STRIP)]
        squares = np.vecdot(points, points)
        sound = (1 - self.tail) * np.concatenate(near)
        sound += self.tail * self._student(squares, self.reach**2)
        failed = self._student(squares, self.breadth**2)
        ratio = failed / ((1 - self.novel) * sound + self.novel * failed + 1e-300)
        # A row that training had is nothing new, wherever it lies.
        return np.log(self.hidden + (1 - self.hidden) * ratio * (looks[:, 0] != 0))

    def _near(self, points: Array, strip: slice, own: bool) -> Array:
        """The kernel density at a strip of the points."""
        squares = cdist(points[strip], self.points, "sqeuclidean")
        if own:
            np.fill_diagonal(squares[:, strip], np.inf)
        return row_means(self._student(squares, len(self.points) ** (-1 / 3)))

    def _student(self, squares: Array, variance: float) -> Array:
        spread = self.degrees * variance
        return whole_power(spread / (spread + squares), self.degrees // 2 + 1) / variance


def _measures(looks: Array, nearest: float) -> Array:
    """How far a sample lies from the centre, and how near its neighbours are for that.

    Half of a typical distance is the other sample's own distance from the centre. A little less is
    taken off, so that a sample at the centre has a logarithm.
    """
    _, near, typical = looks.T
    centre = np.log(np.maximum(typical - 0.45, 0.02))
    return np.array([centre, np.maximum(near / (typical + 0.02), nearest)]).T
