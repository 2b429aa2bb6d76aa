"""The pyramid match kernel of Grauman and Darrell."""

from typing import Annotated, Any, Self

import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.kernels import settings
from lmkl_dask.kernels.base import Kernel
from lmkl_dask.kernels.histograms import overlaps
from lmkl_dask.kernels.point_sets import unpack_sets


class PyramidMatch(Kernel, kind="pyramid_match"):
    """Matches two sets of points in nested grids, and weighs a match by how fine its cell is.

    With I_i the intersection of the cell counts at level i < L = `levels`, and I_L the size of
    the smaller set, k = (2^-L I_L + Σ 2^(-i-1) I_i) / √(|X| |Z|). A cell of level L - 1 is as wide
    as the training data. The result is the mean over `n_shifts` grids, shifted at random.
    """

    origins_: Annotated[Array, "origins(shift, dimension)"]
    finest_side_: Annotated[Any, "finest_side"]
    salts_: Annotated[Array, "salts(dimension)"]

    def __init__(
        self, dimension: int, levels: int = 4, n_shifts: int = 4, random_state: int = 0
    ) -> None:
        self.dimension = dimension
        self.levels = levels
        self.n_shifts = n_shifts
        self.random_state = random_state

    def fit(self, reference: Rows) -> Self:
        dimension, levels = settings.whole(self, "dimension"), settings.whole(self, "levels")
        if levels > 30:
            raise settings.refusal(self, "levels", "at most 30")
        random = np.random.default_rng(settings.whole(self, "random_state", least=0))
        points, _ = unpack_sets(self, reference, dimension)
        extent = float(np.ptp(points, axis=0).max()) or 1.0
        shifts = random.uniform(0, extent, (settings.whole(self, "n_shifts"), dimension))
        self.origins_ = points.min(axis=0) - shifts
        self.finest_side_ = extent / 2 ** (levels - 1)
        self.salts_ = random.integers(2**63, size=dimension, dtype=np.uint64) | np.uint64(1)
        return self

    def tile(self, rows: Rows, cols: Rows) -> Array:
        together = rows if cols is rows else np.concatenate([rows, cols])
        points, starts = unpack_sets(self, together, self.dimension)
        left, right = slice(len(rows)), slice(len(together) - len(cols), None)
        sizes = np.diff(starts)
        matched = np.minimum.outer(sizes[left], sizes[right]) / 2**self.levels
        for origin in self.origins_:
            finest = np.floor((points - origin) / self.finest_side_).astype(np.int64)
            for level in range(self.levels):
                counts = self._cell_counts(finest >> level, starts)
                weight = 1 / (2 ** (level + 1) * len(self.origins_))
                matched += weight * overlaps(counts[left], counts[right])
        return (matched / np.sqrt(np.outer(sizes[left], sizes[right]))).astype(rows.dtype)

    def _cell_counts(self, cells: Array, starts: Array) -> Rows:
        """(set, occupied cell). Cells are told apart by a 64-bit hash of their coordinates."""
        occupied, columns = np.unique(cells.view(np.uint64) @ self.salts_, return_inverse=True)
        shape = (len(starts) - 1, len(occupied))
        counts = sparse.csr_array((np.ones(len(cells)), columns, starts.copy()), shape=shape)
        counts.sum_duplicates()
        return counts

    def diagonal(self, rows: Rows) -> Array:
        return np.ones(len(rows), rows.dtype)
