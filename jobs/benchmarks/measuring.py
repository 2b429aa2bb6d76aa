"""Clocks, memory readings and clusters for the speed benchmarks."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from distributed import Client


class Measured(NamedTuple):
    result: dict[str, Any]
    seconds: float
    peak_gib: float


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The least of the times, and the last result."""
    times = []
    for _ in range(repeats):
        result, start = None, time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def product_rate() -> float:
    """Operations per second of a large float32 matrix product, on all cores."""
    matrix = np.ones((6000, 6000), np.float32)
    return 2 * len(matrix) ** 3 / timed(lambda: matrix @ matrix.copy(), 3)[0]


def lmkl(*arguments: Any, checkout: Path | None = None) -> Measured:
    """Runs a command, of another version if a `checkout` has one.

    Its memory is that of the process and all that it starts, added up.
    """
    command = [sys.executable, "-m", "lmkl_dask", *map(str, arguments), "--json"]
    with tempfile.TemporaryFile() as output:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=output, cwd=checkout)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.1)
        seconds = time.perf_counter() - start
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        return Measured(json.load(output), seconds, peak / 2**30)


@contextmanager
def dask_cluster(workers: int, memory: str = "8GiB") -> Iterator[str]:
    """The address of a scheduler with workers of one thread, started with the `dask` command."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "scheduler.json"
        dask = [sys.executable, "-m", "dask"]
        where = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", f"--scheduler-file={file}"]
        size = [f"--nworkers={workers}", "--nthreads=1", f"--memory-limit={memory}"]
        commands = [*dask, "scheduler", *where], [*dask, "worker", *where, *size]
        processes = [subprocess.Popen(one, stderr=subprocess.DEVNULL) for one in commands]
        try:
            with Client(scheduler_file=str(file)) as client:
                client.wait_for_workers(workers)
                address = client.scheduler.address
            yield address
        finally:
            for process in reversed(processes):
                process.terminate()
                process.wait()
