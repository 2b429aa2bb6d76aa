"""The similarity of two sets of placed descriptors, after Zhang, Berg, Maire and Malik."""

from typing import Annotated, Self

import numpy as np

from lmkl_dask.arrays import Array, Rows, spans, squared_norms
from lmkl_dask.kernels import settings
from lmkl_dask.kernels.base import Kernel
from lmkl_dask.kernels.histograms import spread_out
from lmkl_dask.kernels.point_sets import unpack_sets

_WIDTH_SAMPLES = 48
_COSTS_IN_CACHE = 2**17


class BestMatch(Kernel, kind="best_match"):
    """exp(-(d(X→Z) + d(Z→X)) / width), d(X→Z) = mean_i min_j |f_i - f_j|² + distortion |p_i - p_j|

    A point has `dimension` coordinates: a descriptor f, then a position p in the plane. The width
    is `relative_width` times the mean distance. This is not positive semidefinite: wrap it in
    `Repaired`.
    """

    width_: Annotated[float, "width"]

    def __init__(
        self, dimension: int, distortion: float = 0.0, relative_width: float = 1.0
    ) -> None:
        self.dimension = dimension
        self.distortion = distortion
        self.relative_width = relative_width

    def fit(self, reference: Rows) -> Self:
        settings.whole(self, "dimension", least=3)
        settings.positive(self, "distortion", or_zero=True)
        relative = settings.positive(self, "relative_width")
        sample = spread_out(reference, _WIDTH_SAMPLES)
        self.width_ = relative * (float(self._distances(sample, sample).mean()) or 1.0)
        return self

    def tile(self, rows: Rows, cols: Rows) -> Array:
        return np.exp(self._distances(rows, cols) / -self.width_).astype(rows.dtype)

    def diagonal(self, rows: Rows) -> Array:
        return np.ones(len(rows), rows.dtype)

    def _distances(self, rows: Rows, cols: Rows) -> Array:
        from lmkl_dask.kernels.loops import add_distances

        points, starts = unpack_sets(self, rows, self.dimension)
        norms = squared_norms(points[:, :-2])
        # The norms ride along in the product, as in `negative_squared_distances`.
        left = np.column_stack([-2 * points[:, :-2], norms, np.ones_like(norms)])
        left_places = [self._places(part) for part in np.split(points, starts[1:-1])]
        distances = np.zeros((len(rows), len(cols)))
        capacity = cols.shape[1] // self.dimension
        for span in spans(len(cols), max(_COSTS_IN_CACHE // capacity**2, 1)):
            others, bounds = unpack_sets(self, cols[span], self.dimension)
            norms = squared_norms(others[:, :-2])
            right = np.vstack([others[:, :-2].T, np.ones_like(norms), norms])
            right_places, firsts, sizes = self._places(others), bounds[:-1], np.diff(bounds)
            for row in range(span.start if cols is rows else 0, len(rows)):
                costs = left[starts[row] : starts[row + 1]] @ right
                if self.distortion:
                    add_distances(costs, left_places[row], right_places)
                there = np.minimum.reduceat(costs, firsts, axis=1).sum(axis=0) / len(costs)
                back = np.add.reduceat(costs.min(axis=0), firsts) / sizes
                distances[row, span] = there + back
        if cols is rows:
            distances = np.tril(distances, -1) + np.tril(distances, -1).T
        return np.maximum(distances, 0)

    def _places(self, points: Array) -> Array:
        return np.ascontiguousarray(points[:, -2:].T * float(self.distortion))
