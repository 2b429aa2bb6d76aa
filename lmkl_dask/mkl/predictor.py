"""What a fitted model keeps: its active kernels and the features of its retained samples."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.data.blocks import gather_rows
from lmkl_dask.data.checks import MISSING, row_states
from lmkl_dask.gram.layers import Layer
from lmkl_dask.mkl.solvers.expansion import KernelExpansion
from lmkl_dask.mkl.training import Training
from lmkl_dask.storage.schema import Stored


class ExpansionPredictor(Stored, kind="predictor"):
    """Evaluates an expansion on a block of raw rows. `present` is (sample, view)."""

    expansion: Annotated[KernelExpansion, "expansion"]
    layers: Annotated[dict[int, Layer], "layers"]
    retained: Annotated[dict[int, Rows], "retained(sample, feature)"]

    def __init__(self, training: Training, expansion: KernelExpansion) -> None:
        self.expansion = expansion
        self.layers = {int(kernel): training.layers[kernel] for kernel in expansion.active_kernels}
        self.retained = {}
        views = list(training.samples.views.items())
        for kernel, layer in self.layers.items():
            view = dict([views[layer.position]])
            (raw,) = gather_rows(training.session, view, expansion.samples_of(kernel))
            self.retained[kernel] = layer.prepare(raw, row_states(raw) < MISSING)

    def basis(self, views: Sequence[Rows], present: Array) -> Array:
        return self.expansion.basis(lambda kernel: self._tile(kernel, views, present), len(present))

    def outputs(self, views: Sequence[Rows], present: Array) -> Array:
        return self.expansion.outputs(self.basis(views, present))

    def _tile(self, kernel: int, views: Sequence[Rows], present: Array) -> Array:
        layer = self.layers[kernel]
        rows = layer.prepare(views[layer.position], present[:, layer.position])
        return self._similarities(kernel, rows)

    def _similarities(self, kernel: int, rows: Rows) -> Array:
        return self.layers[kernel].tile(rows, self.retained[kernel])

    @property
    def support(self) -> Array:
        return np.unique(self.expansion.samples)
