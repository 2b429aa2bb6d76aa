"""One distance between samples over all their views, and each sample's nearest others."""

from collections.abc import Sequence

import numpy as np

from lmkl_dask.arrays import Array, spans
from lmkl_dask.gp.kernel.covariance import Points
from lmkl_dask.gp.kernel.localized import LocalizedKernel
from lmkl_dask.gp.kernel.neighbours import Neighbours
from lmkl_dask.gp.model import Model

NEAR = 10
"""Neighbours that are remembered of a sample."""
_CROWD = 60
"""Fewer foreign samples than this cannot hide by resembling each other."""
_WIDE = 3
"""In fewer columns than this, a long tail is enough to put sound samples far from all others."""
_ROUNDING = 1e-6
_STRIP = 256


class Metric:
    """The mean over a sample's views of log2(1 + squared distance), which is 1 for a usual pair.

    Half of the weight goes by trust, and half is shared alike, with less for a narrow view such as
    a price. The logarithm keeps one odd view from deciding.
    """

    def __init__(self, model: Model, probes: Points) -> None:
        self.kernel: LocalizedKernel = model.kernel
        views = np.array([layer.position for layer in self.kernel.layers])
        self._layers = self.kernel.first_layers
        trust = np.bincount(views, model.summary.trust[: len(views)])[self.kernel.views]
        widths = np.array([probes.features[at].shape[1] for at in self._layers])
        self._weights = trust + max(trust.mean(), 1e-9) * np.clip(widths / _WIDE, 0.1, 1) ** 2
        gram, self._units = self.kernel.gram(probes, probes), []
        for at, present in zip(self._layers, self.kernel.present(probes).T, strict=True):
            squares = self._squares(at, gram, probes, probes)[present][:, present]
            apart = squares[squares > _ROUNDING * squares.max(initial=0)]
            self._units.append(float(np.median(apart)) if len(apart) else 1.0)

    def between(self, gram: Sequence[Array], rows: Points, cols: Points) -> Array:
        """From the layers' tiles. A view that only the column lacks counts as usual."""
        shares = self.kernel.present(rows) * self._weights
        blind = ~shares.any(axis=1)
        shares = (shares / np.where(blind, 1, shares.sum(axis=1))[:, None]).astype(np.float32)
        out = np.zeros(gram[0].shape, np.float32)
        each = zip(self._layers, self._units, shares.T, self.kernel.present(cols).T, strict=True)
        for at, unit, share, present in each:
            part = self._squares(at, gram, rows, cols).astype(np.float32, copy=False)
            part *= 1 / unit
            np.log1p(np.maximum(part, 0, out=part), out=part)
            part[:, ~present] = np.log(2)
            part *= share[:, None]
            out += part
        out *= 1 / np.log(2)
        out[blind] = np.nan
        return np.maximum(out, _ROUNDING, out=out)

    def patterns(self, points: Points) -> Array:
        """Equal for samples that have the same views."""
        return np.unique(self.kernel.present(points), axis=0, return_inverse=True)[1].ravel()

    def _squares(self, at: int, gram: Sequence[Array], rows: Points, cols: Points) -> Array:
        layer = self.kernel.layers[at]
        return layer.squared_distances(gram[at], rows.features[at], cols.features[at])


def crowd_size(count: int) -> int:
    """How many neighbours tell whether a sample is foreign among `count` samples."""
    return int(np.clip(count // 8, NEAR, _CROWD))


def nearest(
    metric: Metric, rows: Points, own: Array, cols: Points, groups: Array, start: int, count: int
) -> Neighbours:
    """Among `cols`, whose places count from `start`, outside each row's `own` group."""
    parts, places = [], start + np.arange(len(groups))
    own = np.broadcast_to(own, len(rows.gates))
    for strip in spans(len(own), _STRIP):
        some = rows.take(strip)
        distances = metric.between(metric.kernel.gram(some, cols), some, cols)
        distances[own[strip, None] == groups] = np.inf
        parts.append(Neighbours.among(distances, places, count))
    return Neighbours.join(parts)
