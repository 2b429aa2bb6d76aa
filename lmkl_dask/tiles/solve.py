"""Triangular solves and products, for right-hand sides cut like the matrix."""

from collections.abc import Sequence

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.tiles import blas
from lmkl_dask.tiles.cholesky import next_in_row
from lmkl_dask.tiles.layout import Tiles, add_up, side


def solve_lower(graph: Graph, factor: Tiles, rhs: Sequence[Ref]) -> list[Ref]:
    """L⁻¹ B for a thin B. One tile to a task, so the thin blocks travel and the tiles stay."""
    solved: list[Ref] = []
    for i, block in enumerate(rhs):
        known = [graph.add(_product, factor[i, k], solved[k], False) for k in range(i)]
        solved.append(graph.add(_substitute, factor[i, i], block, _total(graph, known), False))
    return solved


def solve_upper(graph: Graph, factor: Tiles, rhs: Sequence[Ref]) -> list[Ref]:
    """L⁻ᵀ B for a thin B."""
    solved: dict[int, Ref] = {}
    for i in reversed(range(len(rhs))):
        known = [graph.add(_product, factor[k, i], block, True) for k, block in solved.items()]
        solved[i] = graph.add(_substitute, factor[i, i], rhs[i], _total(graph, known), True)
    return [solved[i] for i in range(len(rhs))]


def solve(graph: Graph, factor: Tiles, rhs: Sequence[Ref]) -> list[Ref]:
    """K⁻¹ B for a thin B."""
    return solve_upper(graph, factor, solve_lower(graph, factor, rhs))


def solve_rows(graph: Graph, factor: Tiles, row: Sequence[Ref]) -> list[Ref]:
    """B L⁻ᵀ for one row of tiles B."""
    solved: list[Ref] = []
    for tile in row:
        solved.append(next_in_row(graph, factor, solved, tile))
    return solved


def multiply(graph: Graph, symmetric: Tiles, rhs: Sequence[Ref]) -> list[Ref]:
    """A B for a thin B."""
    count = side(symmetric)
    return [
        add_up(
            graph,
            [
                graph.add(_product, symmetric[max(i, k), min(i, k)], rhs[k], k > i)
                for k in range(count)
            ],
        )
        for i in range(count)
    ]


def _total(graph: Graph, parts: list[Ref]) -> Ref:
    return add_up(graph, parts) if parts else 0.0


def _product(tile: Array, block: Array, transpose: bool) -> Array:
    out = np.zeros((tile.shape[transpose], block.shape[1]), tile.dtype)
    blas.add_product(out, 1, tile, block, transpose, False)
    return out


def _substitute(diagonal: Array, block: Array, known: Array | float, transpose: bool) -> Array:
    out = np.array(block - known, dtype=diagonal.dtype, order="C")
    blas.solve_triangular(out, diagonal, left=True, transpose=transpose)
    return out
