"""Kernel columns as the basis functions of a linear model."""

from dataclasses import dataclass

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.mkl.solvers.expansion import KernelExpansion
from lmkl_dask.mkl.solvers.solution import shares

_CONSTANT = 1e-7
"""A column that varies less than this, relative to its mean, holds only rounding errors."""


@dataclass(frozen=True)
class Columns:
    """`values[k, m]` is (κ_k(·, x_m) - means[k, m]) / norms[k, m] at the training samples.

    Centring gives a model its intercept. Without it the columns of a wide kernel are all nearly
    the same constant, and a search that adds one at a time finds none worth adding.
    """

    values: Array
    means: Array
    norms: Array

    @classmethod
    def centred(cls, grams: Array, unit_length: bool = True) -> "Columns":
        """A constant column becomes 0."""
        means = grams.mean(axis=2)
        values = grams - means[..., None]
        lengths = np.sqrt(np.einsum("kmn,kmn->km", values, values))
        varies = lengths > _CONSTANT * np.abs(means) * np.sqrt(grams.shape[2])
        norms = np.where(varies & unit_length, lengths, 1.0)
        values *= (varies / norms)[..., None]
        return cls(values, means, norms)

    @property
    def flat(self) -> Array:
        """(column, sample), where column k · N + m is `values[k, m]`."""
        return self.values.reshape(-1, self.values.shape[2])

    def mixed_expansion(
        self, samples: Array, mixing: Array, coefficients: Array, intercept: Array
    ) -> KernelExpansion:
        """With the basis functions φ_j = Σ_k mixing[k, j] values[k, samples[j]]."""
        scales = mixing / self.norms[:, samples]
        offsets = np.sum(scales * self.means[:, samples], axis=0)
        return KernelExpansion(samples, scales, offsets, coefficients, intercept)

    def expansion(self, chosen: Array, coefficients: Array, intercept: float) -> KernelExpansion:
        """One output, with the `chosen` rows of `flat` as basis functions."""
        kernels, samples = np.divmod(chosen, self.values.shape[1])
        mixing = np.arange(len(self.values))[:, None] == kernels
        return self.mixed_expansion(samples, mixing, coefficients[:, None], np.array([intercept]))

    def kernel_shares(self, expansion: KernelExpansion) -> Array:
        """Each kernel's share of the absolute coefficients on unit-length columns."""
        mixing = np.abs(expansion.scales) * self.norms[:, expansion.samples]
        return shares(mixing @ np.abs(expansion.coefficients).sum(axis=1))
