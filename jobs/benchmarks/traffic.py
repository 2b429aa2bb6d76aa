"""Tasks and bytes moved on eight workers, and the projection for larger clusters.

python jobs/benchmarks/traffic.py WORK [--plot docs/img/projection.png]

Counts do not depend on the cores, so two suffice. The projection is an estimate, not a measurement.
"""

import argparse
import math
from pathlib import Path

import numpy as np
from distributed import Client, get_task_stream
from fashion import store
from matplotlib.figure import Figure
from measuring import dask_cluster, product_rate

from lmkl_dask import LocalizedGPClassifier, read
from lmkl_dask.execution.graph import Graph
from lmkl_dask.tiles.cholesky import cholesky
from lmkl_dask.tiles.layout import PANEL, lower_pairs

FACTOR_TASKS = ("factor_diagonal", "solve_tile", "subtract_products", "subtract_squares")
FEATURES, TILE = 1488, 2048
CORES, NETWORK, TASK_SECONDS = 8, 1.25e9, 0.002
"""Of a projected worker: 8 cores like these, and 10 Gbit/s. The scheduler's time for a task."""


def factor_tasks(side: int) -> int:
    return sum((side - j) * max(math.ceil(j / PANEL), 1) for j in range(side))


def most_bytes(count: int, tile: int, workers: int) -> float:
    """Each float32 tile of the factor reaches each other worker at most once while it is held."""
    return 2 * count * (count + tile) * (workers - 1)


def count_on_eight(work: Path) -> None:
    for count in (6000, 12_000):
        with dask_cluster(8, "2GiB") as address, Client(address) as client:
            model = LocalizedGPClassifier(max_iter=0, tile_size=600, random_state=0, verbose=False)
            with get_task_stream() as stream:
                model.fit(read(store(work, count)))
            logs = client.run(lambda dask_worker: list(dask_worker.transfer_incoming_log))

        def of_factor(key: object) -> bool:
            return isinstance(key, tuple) and key[0].startswith(FACTOR_TASKS)

        sizes = [item for log in logs.values() for one in log for item in one["keys"].items()]
        moved = sum(size for key, size in sizes if of_factor(key) and size > 10**6)
        tasks = [one["key"] for one in stream.data if of_factor(one["key"])]
        last = [key for key in tasks if key[0][-32:] == tasks[-1][0][-32:]]
        print(
            f"N = {count}: {len(last)} tasks (formula {factor_tasks(count // 600)}); "
            f"{moved / 1e9:.2f} GB moved (bound {most_bytes(count, 600, 8) / 1e9:.2f})"
        )
    graph = Graph()
    cholesky(graph, dict.fromkeys(lower_pairs(50)))
    assert len(graph.tasks) == factor_tasks(50)


def projected(count: int, workers: int, core_rate: float) -> dict[str, float]:
    """Seconds of the exact solve if each of these alone held it up."""
    side = math.ceil(count / TILE)
    return {
        "arithmetic": 1.2 * (count**3 / 3 + count**2 * FEATURES) / (workers * CORES * core_rate),
        "network": most_bytes(count, TILE, workers) / workers / NETWORK,
        "scheduler": TASK_SECONDS * (factor_tasks(side) + side**2 / 2),
        "critical path": side * (2 * PANEL + 2.3) * TILE**3 / core_rate,
    }


def project(plot: Path | None) -> None:
    from dask.system import CPU_COUNT

    rate, figure = product_rate() / CPU_COUNT, Figure((6, 3.6), layout="constrained")
    axes, sizes = figure.subplots(), 2 ** np.arange(1, 8)
    for count in (60_000, 250_000, 1_000_000):
        axes.loglog(sizes, [max(projected(count, n, rate).values()) for n in sizes], "o-")
        for workers in (16, 128):
            parts = projected(count, workers, rate)
            limit = max(parts, key=parts.get)
            print(f"N = {count}, {workers} workers: {parts[limit]:.0f} s, held up by {limit}")
    axes.legend(["N = 60,000", "N = 250,000", "N = 1,000,000"], frameon=False)
    axes.set_xticks(sizes, map(str, sizes))
    axes.set(xlabel="workers of 8 cores", ylabel="seconds", title="Exact solve, projected")
    axes.minorticks_off()
    if plot:
        figure.savefig(plot, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    count_on_eight(args.work)
    project(args.plot)
