"""Which samples become landmarks: some at random, and the rest where a small model errs.

Near the borders of classes the function bends most, so landmarks earn more there than elsewhere.
"""

import numpy as np

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.data.blocks import block_size
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.gp.costs import CANDIDATES_PER_LANDMARK
from lmkl_dask.gp.localized_kernel import LocalizedKernel, Points, join_points, locate
from lmkl_dask.gp.problem import Problem
from lmkl_dask.tiles.jitter import add_to_diagonal

_PILOT_SHARE = 0.15


def choose_landmarks(problem: Problem, kernel: Ref) -> Array:
    """Entries of the training set, in order. In float64, so that rounding does not sway it."""
    count, session = problem.plan.n_landmarks, problem.session
    drawn = problem.data.draw(CANDIDATES_PER_LANDMARK * count)
    if len(drawn) <= count:
        return np.sort(drawn)
    pilot, candidates = map(np.sort, np.split(drawn, [min(int(_PILOT_SHARE * count) + 1, 2048)]))
    size, graph = min(block_size(problem.views), 1024), Graph()
    blocks, seen = problem.blocks(size, pilot), problem.targets.observed(problem.data, pilot)
    parts = [graph.add(locate, kernel, blocks.block(graph, at), float) for at in range(len(blocks))]
    task = graph.add(_fit_pilot, kernel, parts, *session.share([seen.weights, seen.y]))
    (fitted,) = session.keep(graph, [task])
    means = problem.blocks(size, candidates).map(_pilot_means, kernel, fitted, stage="pilot")
    truth = problem.targets.observed(problem.data, candidates).y
    errors = ((truth - np.concatenate(list(means))) ** 2).sum(axis=1)
    # A draw without replacement, in proportion to the errors, that ignores the order of the rows.
    waits = np.random.default_rng(problem.seed).exponential(size=len(candidates))
    waits = waits[problem.data.hashes[candidates].argsort().argsort()]
    chosen = candidates[np.argsort(-errors / waits, kind="stable")[: count - len(pilot)]]
    return np.sort(np.concatenate([pilot, chosen]))


def _fit_pilot(
    kernel: LocalizedKernel, parts: list[Points], weights: Array, y: Array
) -> tuple[Points, Array]:
    points = join_points(parts)
    matrix = add_to_diagonal(kernel.tile(points, points), points.noise / weights, 1e-6)
    return points, np.linalg.solve(matrix, y)


def _pilot_means(block: list[Rows], kernel: LocalizedKernel, pilot: tuple[Points, Array]) -> Array:
    return kernel.tile(locate(kernel, block, float), pilot[0]) @ pilot[1]
