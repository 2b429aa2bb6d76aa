"""The learned kernel: from raw rows to points, and from two blocks of points to a tile of K."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Annotated, Any

import numpy as np

from lmkl_dask.arrays import Array, RoundedRows, Rows, squared_norms
from lmkl_dask.errors import InputError
from lmkl_dask.gp.blocks import RowCodes
from lmkl_dask.gp.kernel.covariance import Points
from lmkl_dask.gp.kernel.gates.base import GateInputs
from lmkl_dask.gp.kernel.mixture import TermTiles
from lmkl_dask.gp.kernel.reference import Reference
from lmkl_dask.gp.kernel.weights import GateFeatures, Weights
from lmkl_dask.gram.layers import Layer, Prepared, prepare
from lmkl_dask.storage.schema import Stored


@dataclass(frozen=True)
class LocalizedKernel(Stored, kind="localized_kernel"):
    """k(x, z) = Σ_l g_l(x) · g_l(z) k_l(x, z)^power_l + intercept, with gates g from `weights`."""

    layers: Annotated[list[Layer], "layers"]
    reference: Annotated[Reference | None, "reference"]
    weights: Annotated[Weights, "weights"]
    rounded: Annotated[tuple[int, ...], "rounded"] = ()
    """The layers whose features are rounded to 8 bits. Gates come from them before that."""

    def embed(self, views: Sequence[Rows], codes: RowCodes, dtype: Any) -> Points:
        """Scale the raw rows of each view, and give each sample its gates and noise."""
        return self.describe(views, codes, dtype)[0]

    def describe(
        self, views: Sequence[Rows], codes: RowCodes, dtype: Any
    ) -> tuple[Points, GateFeatures]:
        """As `embed`, with what the gates were made from."""
        with np.errstate(over="ignore"):
            prepared = prepare(views, self.layers, dtype)
            _require_in_range(self.layers, prepared, codes.rows)
        inputs = gate_inputs(self.layers, self.reference, prepared, codes)
        features = self.weights.features(inputs)
        each = enumerate(prepared.features)
        parts = [RoundedRows.of(rows) if at in self.rounded else rows for at, rows in each]
        return Points(parts, *self.weights.gates_and_noise(features)), features

    @cached_property
    def views(self) -> Array:
        """The places of the views that have layers."""
        return np.unique([layer.position for layer in self.layers])

    @cached_property
    def first_layers(self) -> Array:
        """For each of `views`, the layer that measures its distances."""
        return np.unique([layer.position for layer in self.layers], return_index=True)[1]

    def present(self, points: Points) -> Array:
        """(sample, view), over `views`."""
        return np.asarray(points.gates[:, self.first_layers].any(axis=2))

    def gram(self, rows: Points, cols: Points) -> list[Array]:
        """Each layer's own tile; of an exponential layer, the logarithm."""
        if fused := _fused(rows, cols):
            return fused.gram(self.layers, self.weights.mixture, rows, cols)
        pairs = zip(self.layers, rows.features, cols.features, strict=True)
        return [layer.tile(left, right, log=True) for layer, left, right in pairs]

    def tile(self, rows: Points, cols: Points) -> Array:
        """The kernel between two blocks, without noise."""
        if fused := _fused(rows, cols):
            return fused.tile(self.layers, self.weights.mixture, rows, cols)
        return self.weights.mixture.tile(self.gram(rows, cols), rows.gates, cols.gates)

    def terms(self, rows: Points, cols: Points, block: Array) -> Array:
        """tile @ block as (row, term, column): one term for each layer, and then the intercept."""
        if fused := _fused(rows, cols):
            return fused.terms(self.layers, self.weights.mixture, rows, cols, block)
        return self.weights.mixture.terms(self.gram(rows, cols), rows.gates, cols.gates, block)

    def term_tiles(self, rows: Points, cols: Points) -> TermTiles:
        """For the `terms` of several blocks."""
        mixture = self.weights.mixture
        if fused := _fused(rows, cols):
            gated = fused.gated(self.layers, mixture, rows, cols)
        else:
            gated = mixture.layers(self.gram(rows, cols), rows.gates, cols.gates)
        return TermTiles(gated, mixture.intercept)

    def diagonal(self, points: Points) -> Array:
        pairs = zip(self.layers, points.features, strict=True)
        diagonals = [layer.diagonal(rows) for layer, rows in pairs]
        return self.weights.mixture.diagonal(diagonals, points.gates)


def gate_inputs(
    layers: Sequence[Layer], reference: Reference | None, prepared: Prepared, codes: RowCodes
) -> GateInputs:
    comparison = reference.compare(layers, prepared, codes.groups) if reference else None
    return GateInputs(prepared, comparison, codes.clusters)


def _fused(rows: Points, cols: Points) -> ModuleType | None:
    """The compiled loops, if they serve these points. A small model never loads the compiler."""
    if not rows.features[0].dtype == cols.features[0].dtype == np.float32:
        return None
    from lmkl_dask.gp.kernel import fused

    return fused


def _require_in_range(layers: Sequence[Layer], prepared: Prepared, rows: Array) -> None:
    """Refuse a sample so far out that its similarities would overflow."""
    for layer, features in zip(layers, prepared.features, strict=True):
        sizes = squared_norms(features) if layer.exponential else layer.diagonal(features)
        if not (within := np.abs(sizes) < np.finfo(features.dtype).max / 1e6).all():
            raise InputError(
                f"View {layer.name!r}, row {rows[within.argmin()]} lies too far from the training "
                f"data for {features.dtype}. It probably holds a placeholder; a missing view is "
                "all NaN."
            )
