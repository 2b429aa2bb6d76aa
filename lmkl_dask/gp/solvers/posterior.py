"""What a solve leaves: the mean k(x, basis) · coefficients, its variance, and leave-one-out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from lmkl_dask.arrays import Array, Rows, spans
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.covariance import Covariance, PointKernel, Points
from lmkl_dask.gp.solvers.variances import Variances, exact_variances, landmark_variances
from lmkl_dask.storage.schema import Stored
from lmkl_dask.tiles.layout import PANEL, add_up

EXACT_UP_TO = 8192
"""Up to here the factor is made again when it is needed, which takes seconds and stores nothing."""


class Posterior(Stored, kind="posterior"):
    """The coefficients (K + noise)⁻¹ Y on a basis of all training samples, whichever solver found
    them. A solver that can say more of the variances returns a subclass."""

    features: Annotated[list[Rows], "features(basis, feature)"]
    gates: Annotated[Array, "gates(basis, layer, rank)"]
    noise: Annotated[Array, "noise(basis)"]
    coefficients: Annotated[Array, "coefficients(basis, output)"]
    tile_size: Annotated[int, "tile_size"]
    jitter: Annotated[float, "jitter"]
    factor_path: str | None = None
    """A Zarr store that belongs to this posterior. Saving copies it into the model."""

    def __init__(
        self, basis: Points, coefficients: Array, tile_size: int, jitter: float = 0.0
    ) -> None:
        self.features, self.gates, self.noise = basis
        self.coefficients = coefficients.astype(np.float64)
        self.tile_size, self.jitter = tile_size, jitter

    @property
    def basis(self) -> Points:
        return Points(self.features, self.gates, self.noise)

    @property
    def precision(self) -> str:
        return str(self.features[0].dtype)

    def means(self, session: Session, kernel: Ref) -> Callable[..., Ref]:
        """Send the basis to the workers. The result adds the means of some points to a graph.

        Given a third argument that is true, it keeps the kernel's terms of each mean apart.
        """
        cuts = spans(len(self.gates), self.tile_size)
        points = session.share([self.basis.take(cut) for cut in cuts])
        coefficients = session.share([self.coefficients[cut] for cut in cuts])
        pairs = list(map(list, zip(points, coefficients, strict=True)))
        return lambda graph, rows, apart=False: add_up(
            graph,
            [graph.add(_mean, kernel, rows, pairs[at], apart) for at in spans(len(pairs), PANEL)],
        )

    def variances(self, session: Session, kernel: Ref) -> Variances:
        """Get the factors ready once, for the latent variances of any number of blocks."""
        if len(self.gates) > EXACT_UP_TO:
            return landmark_variances(session, kernel, self.basis, self.tile_size)
        parts = self.basis, [self.noise], self.tile_size, self.jitter
        return exact_variances(session, kernel, *parts)

    def leave_one_out(self, covariance: Covariance, y: Array) -> "LeftOut":
        """Predict each training sample from all the others.

        With h the share of a sample's own target in its mean m, the residual is (y - m) / (1 - h).
        """
        session, kernel, graph = covariance.session, covariance.shared_kernel, Graph()
        means, variances = self.means(session, kernel), self.variances(session, kernel)
        points, noise = covariance.points(self.precision), covariance.noise(self.precision)[:, None]
        tasks = [[means(graph, one), variances.of_mean(graph, one)] for one in points]
        parts = session.compute(graph, [graph.add(tuple, pair) for pair in tasks])
        mean, variance = map(np.concatenate, zip(*parts, strict=True))
        rest = np.maximum(1 - variance / noise, 1e-12)
        return LeftOut(y - (y - mean) / rest, noise / rest)


@dataclass(frozen=True)
class LeftOut:
    """Predictions of Y as (sample, column), and their variances with the noise as (sample, 1)."""

    mean: Array
    variance: Array


def _mean(kernel: PointKernel, points: Points, panel: list[list], apart: bool) -> Array:
    if apart:
        return np.sum([kernel.terms(points, *pair) for pair in panel], axis=0)
    mean = np.zeros((len(points.gates), panel[0][1].shape[1]))
    for basis, coefficients in panel:
        tile = kernel.tile(points, basis)
        mean += tile @ coefficients.astype(tile.dtype)
    return mean
