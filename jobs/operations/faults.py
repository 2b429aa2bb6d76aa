"""Kills the driver or a worker at seeded random moments, and checks that nothing is lost.

python jobs/operations/faults.py WORK [--kills 30] [--seed 0] [--samples 1797]

Each trial retrains a copy of one folder on a cluster, while a reader keeps loading its current
model. The trials go through the stages of the exact and of the landmark solver in a random order.
"""

import argparse
import itertools
import json
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import xarray as xr
from distributed import LocalCluster

from lmkl_dask import load, retrain
from lmkl_dask.data.convert import convert
from lmkl_dask.data.examples import digits

SOLVERS = ("exact", "nystrom")
SETTINGS = {"tile_size": 256, "learn_samples": 400, "n_landmarks": 400, "tolerance": 0.05}
ROUNDING = 1e-8
_LOOK_SECONDS = 1.0


def start(folder: Path, solver: str, cluster: LocalCluster) -> subprocess.Popen:
    data, address = folder.parent / "data.zarr", cluster.scheduler_address
    command = ["-m", "lmkl_dask", "retrain", str(data), f"--out={folder}", f"--scheduler={address}"]
    flags = [f"--set={name}={value}" for name, value in (SETTINGS | {"solver": solver}).items()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *command, *flags, "--json"], **pipes)


def stages(driver: subprocess.Popen) -> Iterator[str]:
    """Each as it begins, from the lines of progress."""
    for line in driver.stderr:
        if len(words := line.partition("]")[2].split()) == 1:
            yield words[0]


def finish(driver: subprocess.Popen) -> None:
    output, log = driver.communicate()
    assert driver.returncode == 0, (output, log)
    assert json.loads(output)["current_version"] == 2, output


def answers(folder: Path, data: xr.Dataset) -> np.ndarray:
    return load(folder).set_params(verbose=False).predict_proba(data)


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


def undisturbed(folder: Path, solver: str, cluster: LocalCluster) -> list[tuple[str, int, float]]:
    """The solver, number and seconds of each stage."""
    driver = start(folder, solver, cluster)
    times = [*(time.monotonic() for _ in stages(driver)), time.monotonic()]
    finish(driver)
    return [(solver, number, seconds) for number, seconds in enumerate(np.diff(times))]


def main(work: Path, kills: int, seed: int, samples: int) -> None:
    random, data = np.random.default_rng(seed), digits().isel(sample=slice(samples))
    probe, first, looks = data.isel(sample=slice(40)), work / "first", 0
    retrain(data.isel(sample=slice(samples // 3)), first, verbose=False)
    convert(data, work / "data.zarr")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": "CRITICAL"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        moments = []
        for solver in SOLVERS:
            moments += undisturbed(shutil.copytree(first, work / solver), solver, cluster)
        order = itertools.cycle(random.permutation(len(moments)))
        for trial, at in zip(range(kills), order, strict=False):
            solver, number, seconds = moments[at]
            folder = shutil.copytree(first, work / f"trial{trial}")
            whole = [answers(one, probe) for one in (first, work / solver)]
            victim = ("driver", "worker")[trial % 2]
            with reading(folder, probe, whole) as gaps:
                cluster.wait_for_workers(2)
                driver = start(folder, solver, cluster)
                stage = next(itertools.islice(stages(driver), number, None))
                time.sleep(random.uniform(0, seconds))
                if victim == "driver":
                    driver.kill()
                    driver.communicate()
                    driver = start(folder, solver, cluster)
                else:
                    psutil.Process(list(cluster.workers.values())[random.integers(2)].pid).kill()
                finish(driver)
            gap, looks = np.abs(answers(folder, probe) - whole[1]).max(), looks + len(gaps)
            print(
                f"{trial + 1}: {victim} killed in {stage} ({solver}); predictions off by {gap:.0e}"
            )
            assert max(gap, *gaps) < ROUNDING, gaps
            shutil.rmtree(folder)
    print(f"All {kills} runs agree, and all {looks} looks of the reader found a whole model.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    for name, default in {"kills": 30, "seed": 0, "samples": 1797}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    main(**vars(parser.parse_args()))
