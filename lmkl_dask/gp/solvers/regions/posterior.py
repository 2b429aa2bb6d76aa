"""The posteriors whose basis lies in regions.

The model of landmarks and regions predicts from the landmarks, and corrects that in the few
regions nearest to a sample. With a = M⁻¹ Y as in `preconditioner.py`,

    f(x) = F_x Fᵀ a + Σ_k w_k (K_xk - F_x F_kᵀ) a_k

Each region was fitted as if it had to mend the landmarks' errors alone, so a plain sum of the
corrections would overshoot. Its weight w_k follows its *mass*, the share of a constant error that
it would mend at x: (K_xk - F_x F_kᵀ) D_k⁻¹ 1. The squares of the weights add up to 1.
"""

from collections.abc import Callable
from itertools import chain
from typing import Annotated, NamedTuple, Self

import numpy as np

from lmkl_dask.arrays import Array, spans
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.kernel.covariance import PointKernel, Points
from lmkl_dask.gp.kernel.devices import Device
from lmkl_dask.gp.kernel.mixture import TermTiles
from lmkl_dask.gp.solvers.posterior import EXACT_UP_TO, Posterior, block_mean
from lmkl_dask.gp.solvers.regions.order import gather
from lmkl_dask.gp.solvers.regions.preconditioner import make_preconditioner
from lmkl_dask.gp.solvers.variances import VarianceSource

_MOST_FACTOR_BYTES = 2**32
"""Past this, variances come from landmarks alone."""
_REGIONS_PER_TASK = 8


class PartitionedPosterior(Posterior):
    """The basis is in the order of the regions, and `landmarks` are rows of it.

    Variances come from the regions' factors. These are made again, since they are several times
    as large as the model.
    """

    region_size: Annotated[int, "region_size"]
    landmarks: Annotated[Array, "landmarks(landmark)"]

    def variances(self, session: Session, kernel: Ref, device: Device) -> VarianceSource:
        if not self._factor_bytes():
            return super().variances(session, kernel, device)
        cuts = spans(len(self.gates), self.region_size)
        graph = Graph()
        panels = [session.share([self.basis.take(cut)])[0] for cut in cuts]
        (landmarks,) = session.keep(graph, [gather(graph, panels, cuts, self.landmarks)])
        return make_preconditioner(session, kernel, device, panels, landmarks, self.region_size)

    def variance_bytes(self) -> int:
        return self._factor_bytes() or super().variance_bytes()

    def _factor_bytes(self) -> int:
        """0 where the variances come from elsewhere."""
        count, rank = len(self.gates), len(self.landmarks)
        cells = count * (self.region_size + rank) + 2 * rank**2
        return np.dtype(self.precision).itemsize * cells * (count > EXACT_UP_TO)


class _Region(NamedTuple):
    """The last column of the `coefficients` and of the `projection` gives the mass."""

    number: int
    points: Points
    coefficients: Array
    projection: Array


class _Correction(NamedTuple):
    """What one region adds to the means of the samples near it, before it is weighed."""

    rows: Array
    values: Array
    mass: Array


class RegionPosterior(PartitionedPosterior, kind="region_posterior"):
    """Predicts from the landmarks, and corrects that in the `nearest` regions.

    `projections` has coefficients of the landmarks: a block for F_x Fᵀ a, and then one for each
    region's F_x F_kᵀ a_k. `masses` and `mass_projections` are the same for D⁻¹ 1 in place of a.
    A sample is as close to a region as k(x, landmarks) · `directions` + `offsets` says.
    """

    projections: Annotated[Array, "projections(projected, output)"]
    directions: Annotated[Array, "directions(landmark, region)"]
    offsets: Annotated[Array, "offsets(region)"]
    masses: Annotated[Array, "masses(basis)"]
    mass_projections: Annotated[Array, "mass_projections(region, landmark)"]
    nearest: Annotated[int, "nearest"]
    least_mass: Annotated[float, "least_mass"]

    by_column = ("coefficients", "projections")

    def absorb(self, other: Self, factor: float) -> None:
        super().absorb(other, factor)
        self.projections[:, self.noise_factors == factor] = other.projections[:]

    def means(self, session: Session, kernel: Ref, size: int | None = None) -> Callable[..., Ref]:
        whole, *blocks = spans(len(self.projections), len(self.landmarks))
        cuts = spans(len(self.gates), self.region_size)
        landmarks, *routing = session.share(
            [self.basis.take(self.landmarks).with_norms(), self.directions, self.offsets]
        )
        (coefficients,) = session.share([self.projections[whole]])

        def region(at: int) -> _Region:
            return _Region(
                at,
                self.basis.take(cuts[at]).with_norms(),
                np.column_stack([self.coefficients[cuts[at]], self.masses[cuts[at]]]),
                np.column_stack([self.projections[blocks[at]], self.mass_projections[[at]][0]]),
            )

        # A few regions at a time, since the arrays may be on disk.
        panels = [
            session.share([region(at) for at in range(len(cuts))[numbers]])
            for numbers in spans(len(cuts), _REGIONS_PER_TASK)
        ]

        def add(graph: Graph, points: Ref, apart: bool = False) -> Ref:
            tiles = graph.add(_landmark_tiles, kernel, points, landmarks, apart)
            nearest = graph.add(_nearest, tiles, *routing, self.nearest)
            corrections = [
                graph.add(_corrections, kernel, points, nearest, tiles, panel, apart)
                for panel in panels
            ]
            mean = graph.add(_projected, tiles, coefficients, apart)
            return graph.add(_corrected, mean, corrections, self.least_mass)

        return add

    def _factor_bytes(self) -> int:
        size = super()._factor_bytes()
        return size * (size <= _MOST_FACTOR_BYTES)


def _landmark_tiles(kernel: PointKernel, rows: Points, landmarks: Points, apart: bool) -> TermTiles:
    if apart:
        return kernel.term_tiles(rows, landmarks)
    return TermTiles(kernel.tile(rows, landmarks)[None], 0.0)


def _projected(
    tiles: TermTiles, projection: Array, apart: bool, rows: Array | None = None
) -> Array:
    terms = tiles.times(projection, rows)
    return terms if apart else terms.sum(axis=1)


def _nearest(tiles: TermTiles, directions: Array, offsets: Array, count: int) -> Array:
    """(sample, rank): the numbers of regions."""
    closeness = (tiles.gated.sum(axis=0) + tiles.intercept) @ directions + offsets
    return np.argsort(-closeness, axis=1, kind="stable")[:, :count]


def _corrections(
    kernel: PointKernel,
    points: Points,
    nearest: Array,
    tiles: TermTiles,
    regions: list[_Region],
    apart: bool,
) -> list[_Correction]:
    found = []
    for region in regions:
        if len(rows := np.nonzero(nearest == region.number)[0]):
            own = [[region.points, region.coefficients]]
            both = block_mean(kernel, points.take(rows), own, apart)
            both -= _projected(tiles, region.projection, apart, rows)
            mass = both[..., -1].reshape(len(rows), -1).sum(axis=1)
            found.append(_Correction(rows, both[..., :-1], mass))
    return found


def _corrected(mean: Array, corrections: list[list[_Correction]], least_mass: float) -> Array:
    total, squares = np.zeros(mean.shape), np.zeros(len(mean))
    for rows, values, mass in chain.from_iterable(corrections):
        weights = np.maximum(mass, least_mass)
        total[rows] += (values.T * weights).T
        squares[rows] += weights**2
    return mean + (total.T / np.sqrt(squares)).T
