"""A symmetric tiled matrix A meets a sparse one E: the entries of A where E has some, and A E A."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.tiles import blas
from lmkl_dask.tiles.layout import Tiles, fold, lower_pairs

_STRIP = 128


class Pattern:
    """Positions in a tiled matrix, symmetric as a set, and sorted by the tile that they lie in."""

    def __init__(self, session: Session, rows: Array, cols: Array, spans: Sequence[slice]) -> None:
        self._session, self._rows, self._cols, self._spans = session, rows, cols, spans
        self._starts = np.array([span.start for span in spans])
        tile_rows, tile_cols = (
            np.searchsorted(self._starts, index, side="right") - 1 for index in (rows, cols)
        )
        self._members = {
            divmod(int(code), len(spans)): np.flatnonzero(
                tile_rows * len(spans) + tile_cols == code
            )
            for code in np.unique(tile_rows * len(spans) + tile_cols)
        }
        self._shared = session.share([np.array(local) for _, _, local in self._by_tile()])

    def _by_tile(self) -> Iterator[tuple[tuple[int, int], Array, tuple[Array, Array]]]:
        for (i, j), members in self._members.items():
            local = self._rows[members] - self._starts[i], self._cols[members] - self._starts[j]
            yield (i, j), members, local

    def pick(self, graph: Graph, matrix: Tiles) -> list[Ref]:
        """Tasks for the matrix's entries at these positions; `ordered` joins their results."""
        return [
            graph.add(_pick, matrix[max(i, j), min(i, j)], local, j > i)
            for (i, j), local in zip(self._members, self._shared, strict=True)
        ]

    def ordered(self, picked: Sequence[Array]) -> Array:
        values = np.empty(len(self._rows))
        values[np.concatenate(list(self._members.values()))] = np.concatenate(picked)
        return values

    def sandwich(self, graph: Graph, matrix: Tiles, values: Array) -> Tiles:
        """A E A, where E is symmetric and has `values` at these positions."""
        sizes = [span.stop - span.start for span in self._spans]
        blocks = [
            sparse.csr_array((values[members], local), shape=(sizes[i], sizes[j]))
            for (i, j), members, local in self._by_tile()
        ]
        terms = defaultdict(list)
        for (k, m), block in zip(self._members, self._session.share(blocks), strict=True):
            for i, j in lower_pairs(len(sizes)):
                left, right = matrix[max(k, i), min(k, i)], matrix[max(m, j), min(m, j)]
                terms[i, j].append([left, k < i, block, right, m < j])
        return {
            (i, j): fold(graph, _add_lower if i == j else _add, None, terms[i, j], *_last(i == j))
            for i, j in terms
        }


def _last(diagonal: bool) -> tuple[Any, ...]:
    return (_add_and_mirror,) if diagonal else ()


def _pick(tile: Array, local: Array, transposed: bool) -> Array:
    return (tile.T if transposed else tile)[local[0], local[1]]


def _operands(term: list[Any]) -> tuple[Array, Array]:
    """The pair (a, b) whose product aᵀ b is one term, without the rows where E is empty."""
    left, flip_left, block, right, flip_right = term
    left, right = left.T if flip_left else left, right.T if flip_right else right
    block = block.astype(right.dtype, copy=False)
    used = np.diff(block.indptr) > 0
    if not used.all():
        left, block = left[used], block[used]
    one_each = block.nnz == block.shape[0] == block.shape[1]
    if one_each and np.array_equal(block.indices, np.arange(block.nnz)):
        return left, right * block.data[:, None]
    return left, block @ right


def _add(tile: Array | None, terms: list[list[Any]], lower: bool = False) -> Array:
    out = None if tile is None else np.array(tile, order="C")
    for left, right in map(_operands, terms):
        if out is None:
            out = np.zeros((left.shape[1], right.shape[1]), left.dtype)
        if not lower:
            # A transposed operand goes in as it lies in memory, with the flag turned.
            turn_left, turn_right = not left.flags.c_contiguous, not right.flags.c_contiguous
            a, b = left.T if turn_left else left, right.T if turn_right else right
            blas.add_product(out, 1, a, b, not turn_left, turn_right)
            continue
        for start in range(0, len(out), _STRIP):
            stop = start + _STRIP
            out[start:stop, :stop] += left[:, start:stop].T @ right[:, :stop]
    assert out is not None
    return out


def _add_lower(tile: Array | None, terms: list[list[Any]]) -> Array:
    return _add(tile, terms, lower=True)


def _add_and_mirror(tile: Array | None, terms: list[list[Any]]) -> Array:
    out = _add_lower(tile, terms)
    blas.mirror(out)
    return out
