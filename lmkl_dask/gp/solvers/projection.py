"""Projects samples onto landmarks, and sums what a posterior on those needs.

With K_mm = L Lᵀ on the landmarks, each sample becomes the row Φ_i = K_im L⁻ᵀ / σ_i. The pass sums
I + ΦᵀΦ, whose whitening by L keeps it well conditioned even when Φ is float32.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from lmkl_dask.arrays import Array, spans
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.kernel.covariance import PointKernel, Points, covariance_tiles
from lmkl_dask.storage.checkpoints import Checkpoint, Occasionally
from lmkl_dask.tiles import blas
from lmkl_dask.tiles.cholesky import cholesky
from lmkl_dask.tiles.jitter import add_to_diagonal, with_jitter
from lmkl_dask.tiles.layout import PANEL, Tiles, add_up, keep_tiles, lower_pairs
from lmkl_dask.tiles.solve import solve_rows

LEAST_JITTER = {"float32": 1e-5, "float64": 1e-10}
"""K_mm has no noise, so it always needs some."""

Wave = Callable[[Graph], list[tuple[Ref, Ref]]]
"""Adds some blocks to a graph: the points of each, and its rows of Y."""


def landmark_root(
    session: Session, kernel: Ref, landmarks: Sequence[Ref], least_jitter: float, precision: str
) -> tuple[Tiles, float]:
    """L, factorized in float64 and then rounded to `precision`, and the jitter that it needed."""

    def attempt(jitter: float) -> Tiles:
        graph = Graph()
        wide = [graph.add(Points.astype, block, np.float64) for block in landmarks]
        root = cholesky(graph, covariance_tiles(graph, kernel, wide, jitter, noisy=False))
        rounded = {at: graph.add(blas.aligned, tile, precision) for at, tile in root.items()}
        return keep_tiles(session, graph, rounded)

    return with_jitter(attempt, least_jitter)


def summarize(
    session: Session,
    kernel: Ref,
    landmarks: Sequence[Ref],
    root: Tiles,
    waves: Sequence[Wave],
    checkpoint: Checkpoint | None = None,
) -> tuple[Tiles, list[Ref]]:
    """The Cholesky factor of I + ΦᵀΦ, and the blocks of Φᵀ Y / σ."""
    count = len(landmarks)
    done, totals = _restore(session, checkpoint) if checkpoint else (0, {})
    occasionally = Occasionally()
    with session.progress.stage("summarize", len(waves)) as advance:
        advance(done)
        for number, wave in enumerate(waves[done:], done + 1):
            graph = Graph()
            parts = _wave_parts(graph, kernel, landmarks, root, wave(graph))
            sums = {
                at: add_up(graph, [totals[at], *terms]) if totals else _first_sum(graph, terms)
                for at, terms in parts.items()
            }
            totals = dict(zip(sums, session.keep(graph, list(sums.values())), strict=True))
            if checkpoint and occasionally.is_due():
                with occasionally.writing():
                    checkpoint.save((number, at, *session.fetch([totals[at]])) for at in totals)
            advance()
    graph = Graph()
    thin = [totals[(i,)] for i in range(count)]
    matrix = {(i, j): totals[i, j] for i, j in lower_pairs(count)}
    matrix |= {(i, i): graph.add(_plus_identity, totals[i, i]) for i in range(count)}
    return keep_tiles(session, graph, cholesky(graph, matrix)), thin


def _restore(session: Session, checkpoint: Checkpoint) -> tuple[int, dict[Any, Ref]]:
    """How many waves were summed, and their sums, which go to the workers a tile at a time."""
    entries = checkpoint.load(lambda entry: (*entry[:2], *session.share([entry[2]])))
    if entries:
        session.progress.say(f"{entries[0][0]} parts of the sums are already made")
    return entries[0][0] if entries else 0, {at: tile for _, at, tile in entries}


def _first_sum(graph: Graph, terms: Iterable[Ref]) -> Ref:
    return graph.add(blas.aligned, add_up(graph, list(terms)), np.float64)


def _wave_parts(
    graph: Graph, kernel: Ref, landmarks: Sequence[Ref], root: Tiles, blocks: list[tuple[Ref, Ref]]
) -> dict[Any, list[Ref]]:
    rows = [
        solve_rows(graph, root, [graph.add(_scaled, kernel, points, cols) for cols in landmarks])
        for points, _ in blocks
    ]
    targets = [graph.add(_scaled_targets, *block) for block in blocks]
    panels = spans(len(rows), PANEL)
    parts: dict[Any, list[Ref]] = {}
    for i, j in lower_pairs(len(landmarks)):
        pairs = [[row[i], None if i == j else row[j]] for row in rows]
        parts[i, j] = [graph.add(_inner_products, pairs[panel]) for panel in panels]
    for i in range(len(landmarks)):
        pairs = [[row[i], y] for row, y in zip(rows, targets, strict=True)]
        parts[(i,)] = [graph.add(_inner_products, pairs[panel]) for panel in panels]
    return parts


def _precisions(points: Points) -> Array:
    """1 / σ_i, as a column. A noise of 0 has no Nyström form, hence the floor."""
    return np.maximum(points.noise, 1e-10)[:, None] ** -0.5


def _scaled(kernel: PointKernel, points: Points, landmarks: Points) -> Array:
    tile = kernel.tile(points, landmarks)
    return np.multiply(tile, _precisions(points).astype(tile.dtype), out=tile)


def _scaled_targets(points: Points, y: Array) -> Array:
    return y * _precisions(points)


def _inner_products(pairs: list[list[Any]]) -> Array:
    """Σ aᵀ b; without b, the lower triangle of Σ aᵀ a."""
    left, right = pairs[0]
    out = np.zeros((left.shape[1], (left if right is None else right).shape[1]), left.dtype)
    for left, right in pairs:
        if right is None:
            blas.add_square(out, 1, left, transpose=True)
        else:
            blas.add_product(out, 1, left, right, True, False)
    return out


def _plus_identity(tile: Array) -> Array:
    return add_to_diagonal(tile.copy(), 1.0, 0.0)
