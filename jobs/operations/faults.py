"""Kills the driver or a worker at seeded random moments, and checks that nothing is lost.

python jobs/operations/faults.py WORK [--kills 100] [--seed 0] [--samples 300] [--jobs NAME ...]

Each trial retrains a copy of one folder on a cluster, while a reader keeps loading its current
model. The trials go through the stages of every solver, of a night with held weights and of a
classical method, in a random order.
"""

import argparse
import itertools
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import xarray as xr
from commands import Command
from distributed import LocalCluster

from lmkl_dask import load, retrain
from lmkl_dask.data.convert import convert
from lmkl_dask.data.examples import digits
from lmkl_dask.gp import solvers
from lmkl_dask.gp.discovery import implementations
from lmkl_dask.gp.solvers.base import Solver
from lmkl_dask.runs.retraining.versions import versions

SHARED = {"tile_size": 128, "tolerance": 1}
SMALL = SHARED | {"learn_samples": 140, "n_landmarks": 140, "max_iter": 2}
JOBS = {
    one.name if one.likelihood == "gaussian" else one.likelihood: SMALL
    | {"solver": one.name, "likelihood": one.likelihood}
    for one in implementations(Solver, solvers)
} | {"held": SMALL | {"weights": "hold"}, "mkl": SHARED | {"method": "mkl"}}
ROUNDING = 1e-8
_LOOK_SECONDS = 4.0


def start(folder: Path, job: str, cluster: LocalCluster) -> Command:
    data, address = folder.parent / "data.zarr", cluster.scheduler_address
    command = ["retrain", str(data), f"--out={folder}", f"--scheduler={address}"]
    return Command([*command, *(f"--set={name}={value}" for name, value in JOBS[job].items())])


def stages(driver: Command) -> Iterator[str]:
    """Each as it begins, from the lines of progress."""
    for line in driver.log:
        if len(words := line.partition("]")[2].split()) == 1:
            yield words[0]


def finish(driver: Command) -> None:
    code, log = driver.end()
    assert code == 0, log


def answers(folder: Path, data: xr.Dataset) -> np.ndarray:
    return load(folder).set_params(verbose=False).decision_function(data)


@contextmanager
def reading(folder: Path, data: xr.Dataset, whole: list[np.ndarray]) -> Iterator[list[float]]:
    """How far each model that a reader sees is from the nearest of the `whole` ones."""
    gaps, done = [], threading.Event()

    def read() -> None:
        while not done.wait(_LOOK_SECONDS):
            gaps.append(np.inf)  # stays if the model does not load
            found = answers(folder, data)
            gaps[-1] = min(np.abs(found - one).max() for one in whole)

    reader = threading.Thread(target=read)
    reader.start()
    try:
        yield gaps
    finally:
        done.set()
        reader.join()


def undisturbed(folder: Path, job: str, cluster: LocalCluster) -> list[tuple[str, int, float]]:
    """The job, number and seconds of each stage."""
    driver = start(folder, job, cluster)
    times = [*(time.monotonic() for _ in stages(driver)), time.monotonic()]
    finish(driver)
    return [(job, number, seconds) for number, seconds in enumerate(np.diff(times))]


def killed_run(
    folder: Path, job: str, cluster: LocalCluster, number: int, delay: float, worker: int | None
) -> str | None:
    """Kills a `worker`, or else the driver, `delay` seconds after stage `number` began, and has
    the job finish. Returns that stage, or None if the job was over before the kill."""
    cluster.wait_for_workers(2)
    driver = start(folder, job, cluster)
    stage = next(itertools.islice(stages(driver), number, None))
    time.sleep(delay)
    if not driver.process.is_alive():
        stage = None
    elif worker is None:
        driver.process.kill()
        driver.end()
        driver = start(folder, job, cluster)
    else:
        psutil.Process(list(cluster.workers.values())[worker].pid).kill()
    finish(driver)
    return stage


def main(work: Path, kills: int, seed: int, samples: int, jobs: list[str]) -> None:
    random, data = np.random.default_rng(seed), digits()[["pixels", "profile"]]
    data = data.isel(sample=np.flatnonzero(data["label"].isin([3, 8]))[:samples])
    probe, done, looks = data.isel(sample=slice(40)), 0, 0
    convert(data, work / "data.zarr")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": "CRITICAL"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        moments, whole = [], {}
        for job in jobs:
            first = work / f"{job}-first"
            retrain(data.isel(sample=slice(samples // 2)), first, verbose=False, **JOBS[job])
            moments += undisturbed(shutil.copytree(first, work / job), job, cluster)
            whole[job] = [answers(one, probe) for one in (first, work / job)]
        order = itertools.cycle(random.permutation(len(moments)))
        while done < kills:
            job, number, seconds = moments[next(order)]
            folder = shutil.copytree(work / f"{job}-first", work / "trial")
            worker = int(random.integers(2)) if random.random() < 0.5 else None
            with reading(folder, probe, whole[job]) as gaps:
                delay = random.uniform(0, seconds)
                stage = killed_run(folder, job, cluster, number, delay, worker)
            gap, looks = np.abs(answers(folder, probe) - whole[job][1]).max(), looks + len(gaps)
            if stage:
                done, victim = done + 1, "driver" if worker is None else "worker"
                print(f"{done}: {victim} killed in {stage} ({job}); predictions off by {gap:.0e}")
            assert max([gap, *gaps]) < ROUNDING, gaps
            assert [one["current"] for one in versions(folder)] == [False, True]
            shutil.rmtree(folder)
    print(f"All {kills} runs agree, and all {looks} looks of the reader found a whole model.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    for name, default in {"kills": 100, "seed": 0, "samples": 300}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    main(**vars(parser.parse_args()))
