"""The tasks and bytes of a pass on eight workers, and the projection for ImageNet-1k.

python jobs/benchmarks/traffic.py WORK

Counts do not depend on the cores, so two suffice. The projection is an estimate, not a measurement.
"""

import argparse
import math
from collections.abc import Callable
from pathlib import Path

from dask.system import CPU_COUNT
from distributed import Client, get_task_stream
from fashion import store
from measuring import dask_cluster, product_rate

from lmkl_dask import LocalizedGPClassifier, read
from lmkl_dask.arrays import spans
from lmkl_dask.execution.session import current_session
from lmkl_dask.gp.kernel.devices import Device
from lmkl_dask.gp.model import Model
from lmkl_dask.gp.plan import PASS_TILE, Plan, ProblemSize
from lmkl_dask.gp.solvers.iterative.passes import Passes
from lmkl_dask.gp.solvers.iterative.solver import IterativeSolver

IMAGENET = ProblemSize(1_281_167, features=1152, layers=2, columns=1000, held=0)
CORES, NETWORK, TASK_SECONDS = 8, 1.25e9, 0.002
"""Of a projected worker: 8 cores like these, and 10 Gbit/s. The scheduler's time for a task."""


def one_pass(model: Model, panel: int) -> Callable[[], object]:
    """A function that multiplies the model's coefficients by its kernel, with no tile kept."""
    session, posterior = current_session(), model.posterior
    cuts, (kernel,) = spans(len(posterior.gates), panel), session.share([model.kernel])
    panels = session.share([posterior.basis.take(cut) for cut in cuts])
    block = session.share([posterior.coefficients[cut] for cut in cuts])
    passes = Passes(session, kernel, Device(), panels, PASS_TILE)
    return lambda: passes.multiply(block, posterior.coefficients[:panel].nbytes)


def most_tasks(panels: int) -> float:
    """For each pair of panels: the product, its two halves, and their share of the sums."""
    return 3.5 * panels * (panels + 1) / 2


def most_bytes(shape: ProblemSize, panels: int, workers: int) -> float:
    """Each panel reaches each other worker, and both halves of each product move once."""
    panel = 4 * shape.samples / panels
    spread = (workers - 1) * panels * panel * (shape.features + shape.columns)
    return spread + panels**2 * panel * shape.columns


def count_on_eight(work: Path) -> None:
    model = LocalizedGPClassifier(max_iter=0, solver="iterative", random_state=0, verbose=False)
    fitted, shape = model.fit(read(store(work, 12_000))).model_, ProblemSize(12_000, 1488, 4, 10, 0)

    def sent(client: Client) -> int:
        return sum(
            client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values()
        )

    with dask_cluster(8, "2GiB") as address, Client(address) as client:
        for panels in (10, 20):
            multiply = one_pass(fitted, shape.samples // panels)
            before = sent(client)
            with get_task_stream() as stream:
                multiply()
            moved, bound = sent(client) - before, most_bytes(shape, panels, 8)
            print(
                f"{panels} panels: {len(stream.data)} tasks (bound {most_tasks(panels):.0f}); "
                f"{moved / 1e6:.0f} MB moved (bound {bound / 1e6:.0f})"
            )


def project() -> None:
    """The solve's seconds if each of these alone held it up, by the planner's own counts."""
    rate, solver = product_rate() / CPU_COUNT, IterativeSolver()
    settings = LocalizedGPClassifier()._settings()
    start = Plan("iterative", "float32", 2048, 0, 0, 0, False, tolerance=0.02)
    for workers in (16, 128):
        cores = workers * CORES
        plans = solver.plans(IMAGENET, settings, start, cores)
        plan = next(one for one in plans if not one.kept_tiles)
        cost = solver.cost(IMAGENET, plan, cores)
        panels = math.ceil(IMAGENET.samples / plan.panel_size)
        seconds = {
            "arithmetic": (cost.flops + cost.passes * cost.pass_flops) / (cores * rate),
            "network": cost.passes * most_bytes(IMAGENET, panels, workers) / workers / NETWORK,
            "scheduler": cost.passes * most_tasks(panels) * TASK_SECONDS,
        }
        minutes = {name: round(value / 60, 1) for name, value in seconds.items()}
        print(f"{workers} workers, {cost.passes} passes, {cost.memory / 2**30:.0f} GiB:", minutes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    count_on_eight(parser.parse_args().work)
    project()
