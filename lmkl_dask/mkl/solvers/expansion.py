"""The form that every fitted classical model has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.linalg import block_diag

from lmkl_dask.arrays import Array
from lmkl_dask.storage.schema import Stored


@dataclass(frozen=True)
class KernelExpansion(Stored, kind="expansion"):
    """y(x) = φ(x) @ coefficients + intercept, φ_j(x) = Σ_k scales[k, j] κ_k(x, x_j) - offsets[j]

    x_j is training sample `samples[j]`. A kernel is never evaluated where its scale is 0.
    """

    samples: Annotated[Array, "samples(vector)"]
    scales: Annotated[Array, "scales(layer, vector)"]
    offsets: Annotated[Array, "offsets(vector)"]
    coefficients: Annotated[Array, "coefficients(vector, output)"]
    intercept: Annotated[Array, "intercept(output)"]

    @property
    def active_kernels(self) -> Array:
        return np.flatnonzero(self.scales.any(axis=1))

    def samples_of(self, kernel: int) -> Array:
        """The training samples that `kernel` is evaluated against, ascending."""
        return np.unique(self.samples[self.scales[kernel] != 0])

    def basis(self, tile: Callable[[int], Array], n_rows: int) -> Array:
        """φ for `n_rows` samples. `tile(k)` is kernel k between them and `samples_of(k)`."""
        basis = np.tile(-self.offsets, (n_rows, 1))
        for kernel in self.active_kernels:
            used = np.flatnonzero(self.scales[kernel])
            block = tile(kernel)
            if not np.array_equal(self.samples_of(kernel), self.samples[used]):
                block = block[:, np.searchsorted(self.samples_of(kernel), self.samples[used])]
            everywhere = len(used) == len(self.samples)
            basis[:, slice(None) if everywhere else used] += block * self.scales[kernel, used]
        return basis

    def outputs(self, basis: Array) -> Array:
        return basis @ self.coefficients + self.intercept


def side_by_side(parts: Sequence[KernelExpansion]) -> KernelExpansion:
    """One expansion with the outputs of all `parts`."""
    return KernelExpansion(
        samples=np.concatenate([part.samples for part in parts]),
        scales=np.hstack([part.scales for part in parts]),
        offsets=np.concatenate([part.offsets for part in parts]),
        coefficients=block_diag(*[part.coefficients for part in parts]),
        intercept=np.concatenate([part.intercept for part in parts]),
    )
