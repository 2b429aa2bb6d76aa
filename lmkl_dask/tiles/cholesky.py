"""The left-looking tiled Cholesky factorization, K = L Lᵀ. Tiles may be of any sizes."""

from collections.abc import Callable

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.tiles import blas
from lmkl_dask.tiles.layout import Tiles, add_up, fold, lower_pairs, side


def cholesky(
    graph: Graph,
    matrix: Tiles,
    known: Tiles | None = None,
    finish: Callable[[Ref, int, int], Ref] | None = None,
) -> Tiles:
    """A failed pivot raises `NotPositiveDefiniteError` in its task.

    Each tile is finished once, so `finish` can checkpoint it, and `known` tiles of the factor
    need no tile of the matrix.
    """
    factor: Tiles = dict(known or {})
    for i, j in lower_pairs(side(matrix | factor)):
        if (i, j) in factor:
            continue
        row = [factor[i, k] for k in range(j)]
        if i == j:
            tile = fold(graph, _subtract_squares, matrix[j, j], row, _factor_diagonal)
        else:
            tile = next_in_row(graph, factor, row, matrix[i, j])
        factor[i, j] = finish(tile, i, j) if finish else tile
    return factor


def next_in_row(graph: Graph, factor: Tiles, solved: list[Ref], tile: Ref) -> Ref:
    """The next tile of X in X Lᵀ = B, from the `solved` tiles on its left and its tile of B."""
    j = len(solved)
    terms = [[solved[k], factor[j, k]] for k in range(j)]
    return fold(graph, _subtract_products, tile, terms, _solve_tile, factor[j, j])


def log_determinant(graph: Graph, factor: Tiles) -> Ref:
    """Of K, from its factor."""
    return add_up(graph, [graph.add(_log_diagonal, factor[k, k]) for k in range(side(factor))])


def _subtract_squares(tile: Array, row: list[Array]) -> Array:
    out = np.array(tile, order="C")
    for left in row:
        blas.add_square(out, -1, left, transpose=False)
    return out


def _factor_diagonal(tile: Array, row: list[Array]) -> Array:
    out = _subtract_squares(tile, row)
    blas.factorize(out)
    return out


def _subtract_products(tile: Array, pairs: list[list[Array]]) -> Array:
    out = np.array(tile, order="C")
    for left, right in pairs:
        blas.add_product(out, -1, left, right, False, True)
    return out


def _solve_tile(tile: Array, pairs: list[list[Array]], diagonal: Array) -> Array:
    out = _subtract_products(tile, pairs)
    blas.solve_triangular(out, diagonal, left=False, transpose=True)
    return out


def _log_diagonal(tile: Array) -> float:
    return 2 * float(np.log(np.diagonal(tile), dtype=np.float64).sum())
