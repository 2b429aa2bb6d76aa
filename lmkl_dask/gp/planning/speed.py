"""Measures how fast this machine, or the workers, multiply matrices and make tiles."""

import time
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.execution.threads import one_blas_thread
from lmkl_dask.gp.kernel.covariance import PointKernel, Points

TIMED_SAMPLES = 512
_SECONDS = 0.1


class Speed(NamedTuple):
    """A core's operations per second in float32, and what one entry of K is worth of them."""

    rate: float
    cell_flops: float


@cache
def float32_rate() -> float:
    """Operations per second of a matrix product on one core of the driver, at its best."""
    matrix = np.ones((448, 448), np.float32)
    times = []
    with one_blas_thread():
        for _ in range(8):
            start = time.perf_counter()
            matrix @ matrix
            times.append(time.perf_counter() - start)
    return 2 * len(matrix) ** 3 / min(times)


def working_speed(session: Session, kernel: Ref, points: Ref) -> Speed:
    """Time the kernel on all cores at once, beside whatever else their machines are doing."""
    graph = Graph()
    tasks = [graph.add(_speed, kernel, points) for _ in range(session.resources().cores)]
    return Speed(*np.mean(session.compute(graph, tasks), axis=0).tolist())


def _speed(kernel: PointKernel, points: Points) -> Speed:
    matrix = np.ones((TIMED_SAMPLES, TIMED_SAMPLES), points.features[0].dtype)
    other = matrix.copy()
    rate = 2 * TIMED_SAMPLES**3 / _seconds(lambda: matrix @ other)
    # A block against itself would take half the work.
    rows = points.take(np.arange(len(points.gates)))
    cell_flops = _seconds(lambda: kernel.tile(rows, points)) * rate / len(points.gates) ** 2
    return Speed(rate * matrix.itemsize / 4, cell_flops)


def _seconds(work: Callable[[], object]) -> float:
    work()  # the first call may compile
    start = time.perf_counter()
    calls = 0
    while (passed := time.perf_counter() - start) < _SECONDS:
        work()
        calls += 1
    return passed / calls
