"""Which samples become landmarks: some at random, and the rest where a small model errs.

Near the borders of classes the function bends most, so landmarks earn more there than elsewhere.
"""

import numpy as np

from lmkl_dask.arrays import Array, spans
from lmkl_dask.data.blocks import block_size
from lmkl_dask.execution.graph import Graph
from lmkl_dask.gp.kernel.covariance import Covariance, PointKernel, Points
from lmkl_dask.gp.solvers.base import Targets
from lmkl_dask.tiles.jitter import add_to_diagonal

CANDIDATES_PER_LANDMARK = 6
_PILOT_SHARE = 0.15


def choose_landmarks(covariance: Covariance, y: Targets, count: int, seed: int) -> Array:
    """Choose entries of the training set, in order. In float64, so that rounding has no say."""
    data, session, kernel = covariance.data, covariance.session, covariance.shared_kernel
    drawn = data.draw(CANDIDATES_PER_LANDMARK * count)
    if len(drawn) <= count:
        return np.sort(drawn)
    pilot, candidates = map(np.sort, np.split(drawn, [min(int(_PILOT_SHARE * count) + 1, 2048)]))
    size = min(block_size(data.views), 1024)
    graph = Graph()
    points = covariance.gathered(graph, pilot, "float64")
    task = graph.add(_fit_pilot, kernel, points, *session.share([y[pilot]]))
    (fitted,) = session.keep(graph, [task])
    squares = []
    embed = covariance.embedder(size, "float64", candidates)
    numbers = spans(len(candidates), size)
    with session.progress.stage("pilot", len(numbers)) as advance:
        for wave in spans(len(numbers), 4 * session.resources().cores):
            graph = Graph()
            blocks = [embed(graph, at) for at in range(wave.start, wave.stop)]
            targets = [session.share([y[candidates[at]]])[0] for at in numbers[wave]]
            pairs = zip(blocks, targets, strict=True)
            tasks = [graph.add(_pilot_errors, kernel, *pair, fitted) for pair in pairs]
            squares += session.compute(graph, tasks)
            advance(len(tasks))
    errors = np.concatenate(squares)
    # A draw without replacement, in proportion to the errors, that ignores the order of the rows.
    waits = np.random.default_rng(seed).exponential(size=len(candidates))
    waits = waits[data.hashes[candidates].argsort().argsort()]
    chosen = candidates[np.argsort(-errors / waits, kind="stable")[: count - len(pilot)]]
    return np.sort(np.concatenate([pilot, chosen]))


def _fit_pilot(kernel: PointKernel, points: Points, y: Array) -> tuple[Points, Array]:
    matrix = add_to_diagonal(kernel.tile(points, points), points.noise, 1e-6)
    return points, np.linalg.solve(matrix, y)


def _pilot_errors(kernel: PointKernel, points: Points, y: Array, pilot: tuple) -> Array:
    return ((y - kernel.tile(points, pilot[0]) @ pilot[1]) ** 2).sum(axis=1)
