"""What a planned fit will cost in time and memory."""

import time
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lmkl_dask.execution.session import Resources
from lmkl_dask.execution.threads import one_blas_thread
from lmkl_dask.gp.settings import Settings

if TYPE_CHECKING:
    from lmkl_dask.gp.plan import Plan

TILES_PER_TASK = 10
BLOCKS_PER_CORE = 2
"""Blocks of samples that the landmark solver has in flight."""
REFERENCE_SAMPLES = 800
CANDIDATES_PER_LANDMARK = 6

_PROCESS_BYTES = 340e6
"""Python with this package's libraries."""
_CELL_FLOPS = 250
"""One cell of one layer costs as much, in passes and exp, as this many operations of a product."""
_FEATURE_FLOPS = 2500
"""The same for reading, checking and scaling one feature of one sample."""
_SCALING_SECONDS = 0.3
_TASK_SECONDS = {False: 5e-4, True: 4e-3}
"""By whether there is a scheduler."""


class Shape(NamedTuple):
    """`features` counts stored numbers per sample, over all layers. `held` is bytes in memory."""

    samples: int
    features: float
    layers: int
    columns: int
    held: float


def learning_memory(shape: Shape, plan: "Plan", resources: Resources) -> float:
    count, size = plan.learn_samples, min(plan.learn_tile_size, plan.learn_samples)
    matrices = shape.layers * plan.keep_gram + 2
    tasks = resources.cores * size**2 * (4 + shape.layers * (not plan.keep_gram))
    return 8 * (matrices * _triangle(count, size) + tasks + count * shape.features)


def solving_memory(shape: Shape, plan: "Plan", resources: Resources) -> float:
    width, size = np.dtype(plan.precision).itemsize, min(plan.tile_size, shape.samples)
    tasks = resources.cores * size * (width * size * (shape.layers + 3) + 16 * shape.features)
    if plan.solver == "exact":
        return tasks + width * (_triangle(shape.samples, size) + 2 * shape.samples * shape.features)
    count, rows = plan.n_landmarks, min(BLOCKS_PER_CORE * resources.cores * size, shape.samples)
    sums = (16 + width) * _triangle(count, size)
    return tasks + sums + width * (rows * (count + shape.features) + 2 * count * shape.features)


def peak_memory(shape: Shape, plan: "Plan", resources: Resources) -> float:
    processes = resources.workers + resources.remote
    labels = shape.samples * (40 * shape.columns + 150)
    stages = learning_memory(shape, plan, resources), solving_memory(shape, plan, resources)
    return processes * _PROCESS_BYTES + shape.held + labels + max(stages)


def model_size(shape: Shape, plan: "Plan", keep_factor: bool) -> float:
    width, basis = np.dtype(plan.precision).itemsize, plan.n_landmarks or shape.samples
    factor = _triangle(basis, min(plan.tile_size, basis)) if plan.n_landmarks or keep_factor else 0
    reference = 8 * min(REFERENCE_SAMPLES, shape.samples) * shape.features
    return width * (basis * shape.features + factor) + 8 * basis * shape.columns + reference


def seconds(shape: Shape, plan: "Plan", settings: Settings, resources: Resources) -> float:
    """From operation counts and this core's speed, which the workers' cores are taken to have."""
    cell = 2 * shape.features + _CELL_FLOPS * shape.layers
    evaluations = min(settings.max_iter, 20) + 1
    per_evaluation = (2.4 if settings.objective == "loo" else 1.3) * plan.learn_samples**3
    learning = plan.learn_samples**2 * cell / 2 * (1 if plan.keep_gram else 2 * evaluations)
    learning += evaluations * (per_evaluation + plan.learn_samples**2 * shape.layers * _CELL_FLOPS)
    solving = shape.samples * (_FEATURE_FLOPS * shape.features + 2 * REFERENCE_SAMPLES * cell)
    if plan.solver == "exact":
        solving += 1.15 * shape.samples**3 / 3 + shape.samples**2 * cell / 2
    else:
        count = plan.n_landmarks
        solving += shape.samples * count * (2.8 * count + 1.5 * cell) + 1.5 * count**3
        solving += 2 * CANDIDATES_PER_LANDMARK * count * (2 * REFERENCE_SAMPLES + count / 6) * cell
    operations = 2 * learning + solving * np.dtype(plan.precision).itemsize / 4
    choosing = _SCALING_SECONDS * shape.layers * min(shape.samples / REFERENCE_SAMPLES, 1) ** 2
    tasks = evaluations * (plan.learn_samples / plan.learn_tile_size + 2) ** 3 / 2
    waiting = tasks * _TASK_SECONDS[resources.remote]
    return 0.2 + choosing + waiting + operations / (float32_rate() * resources.cores)


@cache
def float32_rate() -> float:
    """Operations per second of a matrix product on one core."""
    matrix, times = np.ones((448, 448), np.float32), []
    with one_blas_thread():
        for _ in range(8):
            start = time.perf_counter()
            matrix @ matrix
            times.append(time.perf_counter() - start)
    return 2 * len(matrix) ** 3 / min(times)


def _triangle(count: int, size: int) -> float:
    """Cells in the lower tiles."""
    return count * (count + size) / 2
