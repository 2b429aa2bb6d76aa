"""The learned kernel: from raw rows to points, and from two blocks of points to a tile of K."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array, Rows, stack_rows
from lmkl_dask.clustering.reference import Comparison, Reference
from lmkl_dask.clustering.regions import Regions
from lmkl_dask.clustering.reliability import BINS, Reliability
from lmkl_dask.data.blocks import RowBlocks
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.weights import Traits, Weights
from lmkl_dask.gram.layers import Layer, Prepared, prepare
from lmkl_dask.storage.state import Stored

_HINTS = "joint"  # a name that no view can have


class Points(NamedTuple):
    """Samples as the kernel sees them. `noise` is for an observation of weight 1."""

    features: list[Rows]
    gates: Array
    noise: Array

    def take(self, rows: Array | slice) -> "Points":
        return Points([part[rows] for part in self.features], self.gates[rows], self.noise[rows])

    def astype(self, dtype: Any) -> "Points":
        return self._replace(features=[part.astype(dtype, copy=False) for part in self.features])


def join_points(parts: Sequence[Points]) -> Points:
    features, gates, noise = zip(*parts, strict=True)
    stacked = [stack_rows(layer) for layer in zip(*features, strict=True)]
    return Points(stacked, np.concatenate(gates), np.concatenate(noise))


def hinted_blocks(
    session: Session, views: dict[str, Any], hints: Array, size: int, rows: Array | None = None
) -> RowBlocks:
    """Blocks whose last part is `hints`: each sample's group and cluster, or -1."""
    return RowBlocks(session, views | {_HINTS: hints}, size, rows)


class Describer(Stored):
    """Gives samples their traits. Parts that are switched off are None."""

    def __init__(self, layers: list[Layer]) -> None:
        self.layers = layers
        self.reference: Reference | None = None
        self.reliability: Reliability | None = None
        self.regions: Regions | None = None

    def compare(self, prepared: Prepared, groups: Array) -> Comparison | None:
        return self.reference.compare(self.layers, prepared, groups) if self.reference else None

    def traits(self, present: Array, comparison: Comparison | None, clusters: Array) -> Traits:
        count, views = len(present), len({layer.position for layer in self.layers})
        membership = sparse.csr_array(np.ones((count, 1)))
        bins, agreement = np.zeros((count, views, BINS)), np.zeros((count, views))
        if self.regions and comparison:
            membership = self.regions.membership(comparison.position, clusters)
        if self.reliability and comparison:
            bins = self.reliability.bins(comparison)
            agreement = self.reliability.expected_agreement(bins)
        return Traits(present, membership, bins, agreement)


class LocalizedKernel(Stored):
    def __init__(self, describer: Describer, weights: Weights) -> None:
        self.describer, self.weights = describer, weights

    @property
    def layers(self) -> list[Layer]:
        return self.describer.layers

    def locate(self, block: Sequence[Rows], dtype: Any) -> tuple[Points, Traits]:
        """`block` comes from `hinted_blocks`."""
        prepared, (groups, clusters) = prepare(block, self.layers, dtype), block[-1].T
        comparison = self.describer.compare(prepared, groups)
        traits = self.describer.traits(prepared.present, comparison, clusters)
        gates, noise = self.weights.gates(traits), self.weights.noise(traits)
        return Points(prepared.features, gates, noise), traits

    def gram(self, rows: Points, cols: Points) -> list[Array]:
        pairs = zip(self.layers, rows.features, cols.features, strict=True)
        return [layer.tile(left, right, log=True) for layer, left, right in pairs]

    def tile(self, rows: Points, cols: Points) -> Array:
        """Without noise."""
        return self.weights.mixture.tile(self.gram(rows, cols), rows.gates, cols.gates)

    def diagonal(self, points: Points) -> Array:
        pairs = zip(self.layers, points.features, strict=True)
        diagonals = [layer.diagonal(rows) for layer, rows in pairs]
        return self.weights.mixture.diagonal(diagonals, points.gates)


def locate(kernel: LocalizedKernel, block: Sequence[Rows], dtype: Any) -> Points:
    return kernel.locate(block, dtype)[0]


def kernel_tile(kernel: LocalizedKernel, rows: Points, cols: Points) -> Array:
    return kernel.tile(rows, cols)
