"""The inverse of K from its Cholesky factor: T = L⁻¹, then K⁻¹ = Tᵀ T."""

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.execution.graph import Graph
from lmkl_dask.tiles import blas
from lmkl_dask.tiles.layout import Tiles, fold, lower_pairs, side


def inverse(graph: Graph, factor: Tiles) -> Tiles:
    """Diagonal tiles come back whole, with both triangles."""
    count = side(factor)
    root = _invert_factor(graph, factor)
    tiles: Tiles = {}
    for i, j in lower_pairs(count):
        below = range(i + 1, count)
        if i == j:
            first = graph.add(_square_diagonal, root[i, i])
            tiles[i, i] = fold(graph, add_squares, first, [root[k, i] for k in below], _whole)
        else:
            first = graph.add(_triangular_product, root[i, j], root[i, i], True, True)
            terms = [[root[k, i], root[k, j]] for k in below]
            tiles[i, j] = fold(graph, add_inner_products, first, terms)
    return tiles


def _invert_factor(graph: Graph, factor: Tiles) -> Tiles:
    count = side(factor)
    root: Tiles = {(k, k): graph.add(_invert_diagonal, factor[k, k]) for k in range(count)}
    for i, j in lower_pairs(count):
        if i > j:
            first = graph.add(_triangular_product, factor[i, j], root[j, j], False, False)
            terms = [[factor[i, k], root[k, j]] for k in range(j + 1, i)]
            root[i, j] = fold(graph, _add_products, first, terms, _finish_root, root[i, i])
    return root


def add_squares(tile: Array, column: list[Array]) -> Array:
    """The lower triangle of tile + Σ aᵀ a"""
    out = np.array(tile, order="C")
    for block in column:
        blas.add_square(out, 1, block, transpose=True)
    return out


def add_inner_products(tile: Array, pairs: list[list[Array]]) -> Array:
    """tile + Σ aᵀ b"""
    out = np.array(tile, order="C")
    for left, right in pairs:
        blas.add_product(out, 1, left, right, True, False)
    return out


def _invert_diagonal(tile: Array) -> Array:
    out = np.array(tile, order="C")
    blas.invert_triangular(out)
    return out


def _triangular_product(tile: Array, lower: Array, left: bool, transpose: bool) -> Array:
    out = np.array(tile, order="C")
    blas.multiply_triangular(out, 1, lower, left, transpose)
    return out


def _add_products(tile: Array, pairs: list[list[Array]]) -> Array:
    out = np.array(tile, order="C")
    for left, right in pairs:
        blas.add_product(out, 1, left, right, False, False)
    return out


def _finish_root(tile: Array, pairs: list[list[Array]], diagonal: Array) -> Array:
    out = _add_products(tile, pairs)
    blas.multiply_triangular(out, -1, diagonal, left=True, transpose=False)
    return out


def _square_diagonal(tile: Array) -> Array:
    out = np.array(tile, order="C")
    blas.square_triangular(out)
    return out


def _whole(tile: Array, column: list[Array]) -> Array:
    out = add_squares(tile, column)
    blas.mirror(out)
    return out
