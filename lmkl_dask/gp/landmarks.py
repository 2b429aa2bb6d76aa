"""The Nyström solve: one pass over the samples, with memory that does not grow with them.

With K_mm = L Lᵀ on the landmarks, each sample becomes the row Φ_i = K_im L⁻ᵀ / σ_i. The pass sums
I + ΦᵀΦ, whose whitening by L keeps it well conditioned even when Φ is float32.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from lmkl_dask.arrays import Array, spans
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.costs import BLOCKS_PER_CORE
from lmkl_dask.gp.exact import covariance_tiles
from lmkl_dask.gp.landmark_choice import choose_landmarks
from lmkl_dask.gp.localized_kernel import LocalizedKernel, Points, join_points, locate
from lmkl_dask.gp.posterior import Posterior
from lmkl_dask.gp.problem import Problem
from lmkl_dask.gp.sums_store import SumsStore
from lmkl_dask.storage.state import digest
from lmkl_dask.tiles import blas
from lmkl_dask.tiles.cholesky import cholesky
from lmkl_dask.tiles.jitter import add_to_diagonal, with_jitter
from lmkl_dask.tiles.layout import PANEL, Tiles, add_up, keep_tiles, lower_pairs
from lmkl_dask.tiles.solve import solve, solve_rows, solve_upper

LEAST_JITTER = {"float32": 1e-5, "float64": 1e-10}
"""K_mm has no noise, so it always needs some."""

Wave = Callable[[Graph], list[tuple[Ref, Ref]]]
"""Adds some blocks to a graph: their points, and a table of each sample's weight and then Y."""


def solve_landmarks(problem: Problem, kernel: LocalizedKernel, precision: str) -> Posterior:
    session, size = problem.session, problem.plan.tile_size
    (shared,) = session.share([kernel])
    graph, chosen = Graph(), problem.blocks(size, choose_landmarks(problem, shared))
    tasks = [
        graph.add(locate, shared, chosen.block(graph, at), precision) for at in range(len(chosen))
    ]
    landmarks = session.keep(graph, tasks, "landmarks")
    root, jitter = with_jitter(
        lambda amount: landmark_root(session, shared, landmarks, amount, precision),
        LEAST_JITTER[precision],
    )
    waves = list(_training_waves(problem, shared, precision))
    store = None
    if problem.checkpoints:
        # The folder belongs to one job on one state of the data, but the cores may change.
        sizes = [size, problem.plan.n_landmarks, session.resources().cores]
        fingerprint = digest([kernel, precision, jitter, sizes])
        store = SumsStore(session, problem.checkpoints / "sums.zip", fingerprint)
    factor, sums = summarize(session, shared, landmarks, root, waves, store)
    graph = Graph()
    solved = session.compute(graph, solve_upper(graph, root, solve(graph, factor, sums)))
    basis = join_points(session.fetch(landmarks))
    posterior = Posterior(kernel, basis, np.concatenate(solved), size, jitter)
    posterior.landmark_factor = {
        at: session.fetch([tile])[0].astype(precision) for at, tile in factor.items()
    }
    return posterior


def _training_waves(problem: Problem, kernel: Ref, precision: str) -> Iterator[Wave]:
    blocks = problem.blocks(max(problem.plan.tile_size, 1024))

    def block(graph: Graph, number: int) -> tuple[Ref, Ref]:
        observed = problem.targets.observed(problem.data, blocks.spans[number])
        (table,) = problem.session.share([np.column_stack([observed.weights, observed.y])])
        return graph.add(locate, kernel, blocks.block(graph, number), precision), table

    for numbers in blocks.waves(BLOCKS_PER_CORE):
        yield lambda graph, numbers=numbers: [block(graph, at) for at in numbers]  # type: ignore[misc]


def landmark_root(
    session: Session, kernel: Ref, landmarks: Sequence[Ref], jitter: float, precision: str
) -> Tiles:
    """L, factorized in float64 and then rounded to `precision`."""
    graph = Graph()
    wide = [graph.add(Points.astype, block, np.float64) for block in landmarks]
    root = cholesky(graph, covariance_tiles(graph, kernel, wide, [0.0] * len(wide), jitter))
    rounded = {at: graph.add(blas.aligned, tile, precision) for at, tile in root.items()}
    return keep_tiles(session, graph, rounded)


def summarize(
    session: Session,
    kernel: Ref,
    landmarks: Sequence[Ref],
    root: Tiles,
    waves: Sequence[Wave],
    store: SumsStore | None = None,
) -> tuple[Tiles, list[Ref]]:
    """The Cholesky factor of I + ΦᵀΦ, and the blocks of Φᵀ Y / σ."""
    count = len(landmarks)
    done, totals = store.restore() if store else (0, {})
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
            if store:
                store.offer(number, totals)
            advance()
    graph = Graph()
    thin = [totals[(i,)] for i in range(count)]
    matrix = {(i, j): totals[i, j] for i, j in lower_pairs(count)}
    matrix |= {(i, i): graph.add(_plus_identity, totals[i, i]) for i in range(count)}
    return keep_tiles(session, graph, cholesky(graph, matrix)), thin


def _first_sum(graph: Graph, terms: Iterable[Ref]) -> Ref:
    return graph.add(blas.aligned, add_up(graph, list(terms)), np.float64)


def _wave_parts(
    graph: Graph, kernel: Ref, landmarks: Sequence[Ref], root: Tiles, blocks: list[tuple[Ref, Ref]]
) -> dict[Any, list[Ref]]:
    rows = [
        solve_rows(graph, root, [graph.add(_scaled, kernel, *block, cols) for cols in landmarks])
        for block in blocks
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


def _precisions(points: Points, table: Array) -> Array:
    """1 / σ_i, as a column. A noise of 0 has no Nyström form, hence the floor."""
    return np.sqrt(table[:, 0] / np.maximum(points.noise, 1e-10))[:, None]


def _scaled(kernel: LocalizedKernel, points: Points, table: Array, landmarks: Points) -> Array:
    tile = kernel.tile(points, landmarks)
    return np.multiply(tile, _precisions(points, table).astype(tile.dtype), out=tile)


def _scaled_targets(points: Points, table: Array) -> Array:
    return table[:, 1:] * _precisions(points, table)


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
