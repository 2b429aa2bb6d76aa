"""All that prediction needs: the mean is k(x, basis) · coefficients, whatever the solver."""

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.gp.localized_kernel import LocalizedKernel, Points
from lmkl_dask.storage.state import Stored


class Posterior(Stored):
    """The basis is all training samples, or the landmarks.

    `site_noise` is (basis, 1) after an exact solve, and (basis, class) for the probit likelihood.
    `landmark_factor` holds the tiles of the Cholesky factor of I + ΦᵀΦ instead.
    `fingerprints` identify the exact factor, which lies at `factor_path` if it was kept.
    """

    def __init__(
        self,
        kernel: LocalizedKernel,
        basis: Points,
        coefficients: Array,
        tile_size: int,
        jitter: float,
    ) -> None:
        self.kernel, self.coefficients = kernel, coefficients.astype(np.float64)
        self.features, self.gates = basis.features, basis.gates
        self.tile_size, self.jitter = tile_size, jitter
        self.site_noise: Array | None = None
        self.landmark_factor: dict[tuple[int, int], Array] | None = None
        self.fingerprints: list[str] = []
        self.factor_path: str | None = None
        self.residual = 0.0

    @property
    def basis(self) -> Points:
        return Points(self.features, self.gates, np.zeros(len(self.gates)))

    @property
    def precision(self) -> str:
        return str(self.features[0].dtype)
