"""Describes each sample by comparing it with one saved, bounded set of training samples.

Only kernel values are used, so dense, sparse, histogram and precomputed views are treated alike.
"""

from collections.abc import Sequence
from copy import copy
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from lmkl_dask.arrays import Array, Rows, row_means, spans, with_norms
from lmkl_dask.gp.kernel.neighbours import near_mean
from lmkl_dask.gram.layers import Layer, Prepared
from lmkl_dask.kernels import Precomputed
from lmkl_dask.storage.schema import Stored

_ANCHORS = 256
"""The first reference samples, whose inner products span the joint space."""
_DIMENSIONS = 64
_CHUNK_CELLS = 2**20


class Comparison(NamedTuple):
    """How some samples lie among the reference samples.

    Distances are squared, and 1 on average. NaN stands for a view that cannot be measured.
    """

    position: Array
    """(sample, dimension): coordinates in the joint space of all views."""
    neighbour_distance: Array
    """(sample, view): to the nearest other reference samples."""
    centre_distance: Array
    agreement: Array
    """(sample, view): the cosine between what this view and the others say of the sample."""
    near_copy: Array
    """(sample,): whether one reference sample is far closer than the next few."""


class ReferenceView(Stored, kind="reference_view"):
    """The reference samples that have one view, and distances to them under layer `at`."""

    at: Annotated[int, "layer"]
    members: Annotated[Array, "members(sample)"]
    features: Annotated[Rows, "features(sample, feature)"]
    anchors: Annotated[int, "anchors"]
    anchor_offsets: Annotated[Array, "anchor_offsets(anchor)"]
    measurable: Annotated[bool, "measurable"]
    spread: Annotated[float, "spread"]

    def __init__(self, at: int, layer: Layer, reference: Prepared) -> None:
        self.at = at
        self.members = np.flatnonzero(reference.present[:, at])
        self.features = reference.features[at][self.members]
        self.anchors = int(np.searchsorted(self.members, _ANCHORS))
        # New samples of a precomputed kernel may come without their similarity to themselves.
        self.measurable = not isinstance(layer.kernel, Precomputed)
        self.spread = 1.0
        self.spread = float(self.distances(layer, self.features).mean()) or 1.0
        among = self.distances(layer, self.features[: self.anchors])[:, : self.anchors]
        self.anchor_offsets = among.mean(axis=0) - among.mean() if self.anchors else np.zeros(0)

    def distances(self, layer: Layer, rows: Array) -> Array:
        cols = self.features.astype(rows.dtype, copy=False)
        tile = layer.squared_distances(layer.tile(rows, cols, log=True), rows, cols)
        return np.multiply(tile, 1 / self.spread, out=tile)

    def inner_products(self, distances: Array) -> Array:
        """With the anchors, about their centre."""
        near = distances[:, : self.anchors]
        return (self.anchor_offsets - near + near.sum(1, keepdims=True) / max(self.anchors, 1)) / 2


class Reference(Stored, kind="reference"):
    """A bounded set of training samples to measure others against.

    `layers[at]` for each `at` in `probes` stands for one view. `groups` holds codes, or -1.
    """

    groups: Annotated[Array, "groups(sample)"]
    views: Annotated[list[ReferenceView], "views"]
    projection: Annotated[Array, "projection(anchor, dimension)"]
    neighbours: Annotated[int, "neighbours"]
    same: Annotated[float, "same"]
    """The distance below which a sample is the reference sample itself."""

    def __init__(
        self, layers: Sequence[Layer], probes: Sequence[int], samples: Prepared, groups: Array
    ) -> None:
        self.groups = groups
        self.neighbours = 5
        self.same = 1e-5
        self.views = [ReferenceView(at, layers[at], samples) for at in probes]
        count = min(len(groups), _ANCHORS)
        products = np.zeros((count, count))
        for view in self.views:
            anchors = view.members[: view.anchors]
            among = view.distances(layers[view.at], view.features[: view.anchors])
            products[np.ix_(anchors, anchors)] += view.inner_products(among) / len(self.views)
        values, vectors = np.linalg.eigh(products)
        leading = np.flatnonzero(values > max(1e-8 * values[-1], 0))[::-1][:_DIMENSIONS]
        self.projection = vectors[:, leading] / np.sqrt(values[leading])
        if not len(leading):
            self.projection = np.zeros((count, 1))

    def with_norms(self, dtype: Any) -> Self:
        """A copy that is ready for many calls with samples of this type."""
        ready = copy(self)
        ready.views = [copy(view) for view in self.views]
        for view in ready.views:
            view.features = with_norms(view.features.astype(dtype, copy=False))
        return ready

    def compare(self, layers: Sequence[Layer], samples: Prepared, groups: Array) -> Comparison:
        size = max(_CHUNK_CELLS // len(self.groups) // len(self.views), 128)
        parts = [
            self._compare(layers, samples, groups[span], span) for span in spans(len(groups), size)
        ]
        if len(parts) == 1:
            return parts[0]
        return Comparison(*map(np.concatenate, zip(*parts, strict=True)))

    def _compare(
        self, layers: Sequence[Layer], samples: Prepared, groups: Array, span: slice
    ) -> Comparison:
        present = samples.present[span][:, [view.at for view in self.views]]
        distances = [
            view.distances(layers[view.at], samples.features[view.at][span]) for view in self.views
        ]
        products = np.zeros((len(self.views), len(groups), len(self.projection)))
        for at, view in enumerate(self.views):
            inner = view.inner_products(distances[at]) * present[:, at, None]
            products[at][:, _columns(view.members[: view.anchors])] = inner
        position = products.sum(axis=0) @ self.projection / len(self.views)

        usable = present & [view.measurable for view in self.views]
        related, near_copy = self._related(distances, usable, groups)
        neighbour, centre = np.full((2, *present.shape), np.nan)
        for at, view in enumerate(self.views):
            if view.measurable:
                centre[:, at] = np.maximum(row_means(distances[at]) - 0.5, 0)
                np.putmask(distances[at], related[:, _columns(view.members)], np.inf)
                neighbour[:, at] = near_mean(distances[at], self.neighbours)
        neighbour[~usable] = centre[~usable] = np.nan
        products *= ~related[:, : len(self.projection)]
        return Comparison(position, neighbour, centre, _agreement(products), near_copy)

    def _related(self, distances: list[Array], usable: Array, groups: Array) -> tuple[Array, Array]:
        """Which reference samples are the sample itself or of its group; and the near-copies."""
        apart = np.zeros((len(groups), len(self.groups)), distances[0].dtype)
        for at, view in enumerate(self.views):
            gaps = distances[at] if usable[:, at].all() else distances[at] * usable[:, at, None]
            if len(view.members) < len(self.groups):
                apart[:, np.setdiff1d(np.arange(len(self.groups)), view.members)] += usable[:, [at]]
            apart[:, _columns(view.members)] += gaps
        related = (apart < self.same) & usable.any(axis=1, keepdims=True)
        if groups.max() >= 0:
            related |= (groups[:, None] == self.groups) & (groups[:, None] >= 0)
        np.putmask(apart, related, np.inf)
        far = min(2 * self.neighbours, len(self.groups) - 1)
        apart.partition(far, axis=1)
        return related, (50 * apart.min(axis=1) < apart[:, far]) & np.isfinite(apart[:, far])


def _columns(members: Array) -> slice | Array:
    """A slice where one will do, since it copies nothing."""
    return slice(len(members)) if not len(members) or members[-1] < len(members) else members


def _agreement(products: Array) -> Array:
    lengths = np.sqrt(np.einsum("vij,vij->vi", products, products))
    products /= np.where(lengths > 0, lengths, 1)[:, :, None]
    total = products.sum(axis=0)
    with_all = np.einsum("vij,ij->vi", products, total)
    others = np.einsum("ij,ij->i", total, total) - 2 * with_all + 1
    measured = (lengths > 0) & (others > 1e-9)
    return np.where(measured, (with_all - 1) / np.sqrt(np.maximum(others, 1e-9)), np.nan).T
