"""The tasks and bytes of a solve with regions on eight workers, and the projection for ImageNet-1k.

python jobs/benchmarks/traffic.py WORK

Counts do not depend on the cores, so two suffice. The projection is an estimate, not a measurement.
"""

import argparse
import math
from pathlib import Path
from typing import Any
from unittest import mock

from distributed import Client, get_task_stream
from fashion import store
from measuring import dask_cluster

from lmkl_dask import LocalizedGPClassifier, read
from lmkl_dask.execution.session import Resources, ThreadSession
from lmkl_dask.gp.plan import Plan, ProblemSize
from lmkl_dask.gp.planning.planner import make_plan
from lmkl_dask.gp.solvers.regions import RegionSolver
from lmkl_dask.gp.solvers.regions.order import MOST_SOURCES

IMAGENET = ProblemSize(1_281_167, features=1152, layers=2, columns=1000, held=0, rounded=1152)
WORKERS, CORES, MEMORY = 16, 8, 32 * 2**30
NETWORK, DISK, TASK_SECONDS = 1.25e9, 2e8, 0.002
"""Bytes per second of a link and of the driver's disk, and the scheduler's time for a task."""


def most_tasks(shape: ProblemSize, plan: Plan) -> float:
    """Reading and placing each block, dealing its rows into panels, and solving each panel."""
    blocks, panels = (math.ceil(shape.samples / size) for size in (plan.tile_size, plan.panel_size))
    return blocks * (3 * shape.layers + 8) + panels * (min(blocks, MOST_SOURCES) + 12) + 50


def most_bytes(shape: ProblemSize, plan: Plan, workers: int) -> float:
    """Between workers: each raw row twice, its point to each, and what the sweeps exchange."""
    rank, panels = plan.region_size / 4, shape.samples / plan.panel_size
    row = 8 * shape.features + (3 + workers) * shape.row_bytes(4) + 12 * shape.columns
    landmarks = rank * (shape.row_bytes(4) + 12 * rank + 16 * shape.columns)
    reference = 8 * 800 * shape.features
    return shape.samples * row + (workers + panels) * landmarks + workers * reference


def count_on_eight(work: Path, samples: int) -> None:
    counted, solve = {}, RegionSolver.solve

    def sent() -> int:
        each = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
        return sum(each.values())

    def counting(*arguments: Any) -> Any:
        before = sent()
        with get_task_stream() as stream:
            posterior = solve(*arguments)
        counted.update(tasks=len(stream.data), bytes=sent() - before)
        return posterior

    settings = {"solver": "regions", "n_landmarks": 256, "max_iter": 0, "learn_samples": 500}
    model = LocalizedGPClassifier(random_state=0, verbose=False, **settings)
    with (
        dask_cluster(8, "2GiB") as address,
        Client(address) as client,
        mock.patch.object(RegionSolver, "solve", counting),
    ):
        plan = model.fit(read(store(work, samples))).plan_
    shape = ProblemSize(samples, 1488, 4, 10, 0, rounded=1488)
    print(
        f"N = {samples}: {counted['tasks']} tasks (bound {most_tasks(shape, plan):.0f}); "
        f"{counted['bytes'] / 1e6:.0f} MB moved (bound {most_bytes(shape, plan, 8) / 1e6:.0f})"
    )


class Cluster(ThreadSession):
    def resources(self) -> Resources:
        return Resources(WORKERS, WORKERS * CORES, WORKERS * MEMORY, remote=True)


def project() -> None:
    """The plan's own time, on cores like these, and what it does not count."""
    plan = make_plan(IMAGENET, LocalizedGPClassifier(solver="regions")._settings(), Cluster())
    # Y goes out, the model comes back, and goes out again to hold out the panel.
    through_driver = 4 * IMAGENET.samples * IMAGENET.columns + 2 * plan.model_size
    seconds = {
        "the plan": plan.seconds,
        "network": most_bytes(IMAGENET, plan, WORKERS) / WORKERS / NETWORK,
        "scheduler": most_tasks(IMAGENET, plan) * TASK_SECONDS,
        "driver": through_driver / NETWORK + 4 * plan.model_size / DISK,
    }
    seconds["all"] = sum(seconds.values())
    print(plan, {name: round(value / 60, 1) for name, value in seconds.items()}, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    for count in (12_000, 60_000):
        count_on_eight(parser.parse_args().work, count)
    project()
