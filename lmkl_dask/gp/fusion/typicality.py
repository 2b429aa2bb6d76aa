"""How unusual a view of a sample looks, from its distances to the training samples."""

from typing import Annotated

import numpy as np
from scipy.spatial.distance import cdist

from lmkl_dask.arrays import Array, row_means
from lmkl_dask.kernels.euclidean import whole_power
from lmkl_dask.storage.schema import Stored

_NEIGHBOUR = 2
"""The third nearest, so that a training sample is judged about as a new one would be."""
_TYPICAL_FAILURES = 0.35
"""The share of failures that look like any sound view, as another sample's does."""
_BROAD = 1 / 20
"""The density of all other failures, which may lie anywhere within a few deviations."""
_TAIL = 6
_FEWEST = 20
_FEW_DIMENSIONS = 0.55
"""The log distances to the centre deviate by more than this in up to about four dimensions."""
_AT_THE_EDGE, _PER_DEVIATION = 2.0, 3.0


def measure(distances: Array) -> Array:
    """(sample, 2): the log distance to the centre and to the neighbours. NaN is not counted."""
    at = min(_NEIGHBOUR, distances.shape[1] - 1)
    near, mean = np.partition(distances, at, axis=1)[:, at], row_means(distances)
    if np.isnan(mean).any():
        mean = np.nanmean(distances, axis=1)
        near = np.where(np.isnan(near), mean, near)
    return np.array([mean, near]).T


class Typicality(Stored, kind="view_typicality"):
    """A kernel density of the two measures over held-out training samples.

    No kind of failure is assumed: a view is suspect where sound ones are rare.
    """

    floor: Annotated[Array, "floor(measure)"]
    whitening: Annotated[Array, "whitening(measure, direction)"]
    points: Annotated[Array, "points(sample, direction)"]
    edge: Annotated[Array | None, "edge(figure)"] = None
    """Of a view with few dimensions: where the log distances to the centre thin out, where they
    end, and their deviation."""

    def __init__(self, measures: Array, left_out: float) -> None:
        """`left_out` is the share of the samples that each one's measures were made without."""
        # Less half the mean distance of all pairs, the first measure is that to the centre.
        spread = max(float(measures[:, 0].mean()), 1e-12)
        self.floor = np.array([-0.45 * spread, 0.02 * spread])
        logs = self._logs(measures)
        values, vectors = np.linalg.eigh(np.cov(logs.T, bias=True))
        # Leaving those out moves a measure, so no finer difference can count.
        self.whitening = vectors / np.sqrt(values.clip(0) + max(0.01, 3 * left_out) ** 2)
        self.points = logs @ self.whitening
        if (deviation := logs[:, 0].std()) > _FEW_DIMENSIONS:
            self.edge = np.array([*np.quantile(logs[:, 0], [0.9, 1]), deviation])

    def surprise(self, measures: Array, own: bool = False) -> Array:
        """The log odds of failure that the look adds. With `own`, these are the fitted samples."""
        count = len(self.points)
        if count < _FEWEST:
            return np.zeros(len(measures))
        logs, width = self._logs(measures), count ** (-1 / 3)
        points = logs @ self.whitening
        squares = cdist(points, self.points, "sqeuclidean")
        bumps = whole_power(_TAIL * width / (_TAIL * width + squares), _TAIL // 2 + 1)
        if own:
            np.fill_diagonal(bumps, 0)
        density = row_means(bumps) / (2 * np.pi * width)
        found = np.log(_TYPICAL_FAILURES + (1 - _TYPICAL_FAILURES) * _BROAD / (density + 1e-30))
        if self.edge is None:
            return found
        # In few dimensions, a sound sample just past all others is far from any neighbour too.
        thin, end, deviation = self.edge
        most = _AT_THE_EDGE + _PER_DEVIATION * (logs[:, 0] - end).clip(0) / deviation
        return np.where(logs[:, 0] > thin, np.minimum(found, most), found)

    def _logs(self, measures: Array) -> Array:
        return np.log(np.maximum(measures + self.floor, self.floor[1]))
