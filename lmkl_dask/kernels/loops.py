"""The inner loops that no BLAS call covers, compiled on first use. They release the GIL.

Import this inside functions: loading the compiler takes longer than many fits.
"""

import numba
import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array, Rows, spans

_compiled = numba.njit(nogil=True, error_model="numpy", fastmath={"nnan", "nsz", "contract"})

_PANEL = 256
"""Features and columns worked on at a time, so that they stay in the cache."""


def overlaps(rows: Rows, cols: Rows, harmonic: bool) -> Array:
    """Σ min(x, z), or Σ xz / (x + z) if `harmonic`, in float64, for non-negative rows.

    Both terms vanish where either side is zero, so zeros cost nothing.
    """
    sums = np.zeros((rows.shape[0], cols.shape[0]))
    if sparse.issparse(rows) or sparse.issparse(cols):
        left, right = sparse.csr_array(rows), sparse.csc_array(cols, dtype=rows.dtype)
        _add_sparse_overlaps(*_parts(left), *_parts(right), harmonic, sums)
        return sums
    for features in spans(rows.shape[1], _PANEL):
        left = np.array(rows[:, features], order="C")
        for span in spans(cols.shape[0], _PANEL):
            panel = np.array(cols[span, features].T, dtype=rows.dtype, order="C")
            _add_dense_overlaps(left, panel, harmonic, sums, span.start)
    return sums


def _parts(matrix: Rows) -> tuple[Array, Array, Array]:
    # Copies of one index type, since each further type would be compiled anew.
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data.copy()


@_compiled
def _add_dense_overlaps(rows: Array, panel: Array, harmonic: bool, sums: Array, first: int) -> None:
    features, count = panel.shape
    for row in range(len(rows)):
        totals = sums[row, first : first + count]
        for feature in range(features):
            x, others = rows[row, feature], panel[feature]
            if x > 0 and harmonic:
                for col in range(count):
                    totals[col] += x * (others[col] / (x + others[col]))
            elif x > 0:
                for col in range(count):
                    totals[col] += x if x < others[col] else others[col]


@_compiled
def _add_sparse_overlaps(
    row_starts: Array,
    features: Array,
    values: Array,
    feature_starts: Array,
    cols: Array,
    others: Array,
    harmonic: bool,
    sums: Array,
) -> None:
    for row in range(len(sums)):
        totals = sums[row]
        for entry in range(row_starts[row], row_starts[row + 1]):
            x, feature = values[entry], features[entry]
            if x > 0:
                for at in range(feature_starts[feature], feature_starts[feature + 1]):
                    z = others[at]
                    totals[cols[at]] += x * (z / (x + z)) if harmonic else min(x, z)


@_compiled
def add_distances(costs: Array, places: Array, others: Array) -> None:
    """costs[i, j] += |places[:, i] - others[:, j]|, for points of the plane."""
    across, down = others[0], others[1]
    for point in range(len(costs)):
        line, x, y = costs[point], places[0, point], places[1, point]
        for at in range(len(line)):
            dx, dy = across[at] - x, down[at] - y
            line[at] += np.sqrt(dx * dx + dy * dy)
