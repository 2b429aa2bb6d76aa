"""Predicts each sample, or each group, from all the others, given A = K⁻¹ and a = A Y."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array
from lmkl_dask.tiles import blas
from lmkl_dask.tiles.jitter import add_to_diagonal, with_jitter


class HeldOut(NamedTuple):
    """`residual` is Y less the prediction; `variance` includes the noise."""

    residual: Array
    variance: Array
    covariances: list[Array]


def unit_codes(groups: Array) -> Array:
    """The codes of the groups; or where all are -1, a code for each sample."""
    return groups if groups.max() >= 0 else np.arange(len(groups))


class Folds:
    """Who is left out together. `rows` and `cols` list the entries of A that this needs."""

    def __init__(self, groups: Array) -> None:
        _, codes, sizes = np.unique(unit_codes(groups), return_inverse=True, return_counts=True)
        order = np.argsort(codes, kind="stable")
        # Groups of one size are handled as one batch.
        self._batches = [order[sizes[codes[order]] == n].reshape(-1, n) for n in np.unique(sizes)]
        self.rows = np.concatenate([np.repeat(at, at.shape[1]) for at in self._batches])
        self.cols = np.concatenate([np.tile(at, at.shape[1]).ravel() for at in self._batches])

    def hold_out(self, entries: Array, solved: Array) -> HeldOut:
        """For a group G: S = (A_GG)⁻¹ is its covariance, and S a_G its residual."""
        held = HeldOut(np.empty_like(solved), np.empty(len(solved)), [])
        ends = np.cumsum([at.size * at.shape[1] for at in self._batches])
        for at, values in zip(self._batches, np.split(entries, ends[:-1]), strict=True):
            blocks = values.reshape(*at.shape, -1)
            covariance = 1 / blocks if at.shape[1] == 1 else np.linalg.inv(blocks)
            held.residual[at] = covariance @ solved[at]
            held.variance[at] = np.diagonal(covariance, axis1=1, axis2=2)
            held.covariances.append(covariance)
        return held

    def matrix(self, entries: Array) -> sparse.csr_array:
        return sparse.csr_array((entries, (self.rows, self.cols)))

    def predict(self, inverse: Array, y: Array) -> HeldOut:
        """As `hold_out`, from the whole of A."""
        return self.hold_out(self.entries(inverse), inverse @ y)

    def entries(self, inverse: Array) -> Array:
        return inverse[self.rows, self.cols].astype(np.float64)

    def pull_back(self, held: HeldOut, d_mean: Array, d_variance: Array) -> tuple[Array, Array]:
        """U and the entries of E in ∂loss/∂A = E + (U Yᵀ + Y Uᵀ) / 2."""
        thin = np.empty_like(d_mean)
        entries = []
        for at, covariance in zip(self._batches, held.covariances, strict=True):
            pulled = covariance @ d_mean[at]
            thin[at] = -pulled
            outer = pulled @ held.residual[at].transpose(0, 2, 1)
            direct = (covariance * d_variance[at][:, None, :]) @ covariance
            entries.append(((outer + outer.transpose(0, 2, 1)) / 2 - direct).ravel())
        return thin, np.concatenate(entries)


def factor(matrix: Array, noise: Array) -> Array:
    """The Cholesky factor of K + noise, for a K that is one tile. It reads the lower triangle."""

    def attempt(jitter: float) -> Array:
        blas.factorize(root := add_to_diagonal(matrix.copy(), noise, jitter))
        return root

    return with_jitter(attempt)[0]


def solve(root: Array, y: Array) -> Array:
    """a = A Y in float64, from the `factor`. In float32, the product with A would be far off."""
    solved = np.array(y, root.dtype, order="C")
    for transpose in (False, True):
        blas.solve_triangular(solved, root, left=True, transpose=transpose)
    return solved.astype(np.float64, copy=False)


def into_inverse(root: Array) -> Array:
    """Overwrite the `factor` with A."""
    blas.invert_triangular(root)
    blas.square_triangular(root)
    blas.mirror(root)
    return root


def invert(matrix: Array, noise: Array) -> Array:
    """(K + noise)⁻¹, for a K that is one tile."""
    return into_inverse(factor(matrix, noise))
