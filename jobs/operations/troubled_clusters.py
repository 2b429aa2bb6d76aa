"""Trains on troubled clusters, with the real time limits, and tells how each job ended.

python jobs/operations/troubled_clusters.py WORK [TROUBLE ...]

`skewed_workers` and `clocks` need root and faketime: their processes run as on other hosts, with
process numbers and a clock of their own. Most troubles are waits, so three run side by side.
"""

import argparse
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import s3fs
from distributed import Client, LocalCluster
from s3_proxy import environment, proxied_s3

from lmkl_dask import load, status, train
from lmkl_dask.data.convert import convert
from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.errors import InputError
from lmkl_dask.storage.leases import LEASE_SECONDS

LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": "CRITICAL"}
SETTINGS = {"tile_size": 256, "learn_samples": 256, "max_iter": 0, "solver": "exact"}
OFFSETS = ("-3m", "+3m", "-1d", "+1d")
_ROUNDING, _MOST_SECONDS = 1e-3, 900
_FAKED_START = """
import runpy, sys, threading, time
time.sleep = threading.Event().wait  # Python's own fails under faketime 0.9.10
runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
"""
_making = threading.Lock()


def data(work: Path, samples: int) -> Path:
    """A store, with an undisturbed run beside it."""
    with _making:
        if not (store := work / f"{samples}.zarr").exists():
            rng, labels = np.random.default_rng(0), np.arange(samples) % 3
            views = {name: np.eye(3, 8)[labels] + rng.normal(size=(samples, 8)) for name in "ab"}
            convert(make_dataset(views, labels), store)
            train(store, store.with_suffix(".run"), verbose=False, **SETTINGS)
    return store


@contextmanager
def started(*arguments: Any, clock: str | None = None) -> Iterator[subprocess.Popen]:
    """A module as a command; with a `clock`, on what looks like another host."""
    command = [sys.executable, "-m", *map(str, arguments)]
    if clock:
        apart = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
        # faketime names its shared memory by its process number, which is 1 on every such host.
        apart += ["sh", "-c", 'mount -t tmpfs tmpfs /dev/shm && exec "$@"', "-"]
        command[1:2] = ["-c", _FAKED_START]
        command = [*apart, "faketime", "--exclude-monotonic", "-f", clock, *command]
    # The disk keeps its own clock, as a file server does.
    variables = os.environ | {"NO_FAKE_STAT": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=variables, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def driver(store: Path, out: Any, *flags: str, clock: str | None = None) -> Any:
    settings = [f"--set={name}={value}" for name, value in SETTINGS.items()]
    return started("lmkl_dask", "train", store, f"--out={out}", *settings, *flags, clock=clock)


def require_same(store: Path, out: Any) -> None:
    probe = dict.fromkeys("ab", np.eye(8))
    found, expected = (load(one).predict_proba(probe) for one in (out, store.with_suffix(".run")))
    assert np.abs(found - expected).max() < _ROUNDING


def watched(store: Path, out: Path, cluster: Any, harm: Callable[[], Any] | None = None) -> None:
    """Runs a job, does the `harm` as the factorization begins, and prints the end."""
    start, told = time.monotonic(), None
    with driver(store, out, f"--scheduler={cluster.scheduler_address}") as job:
        if harm:
            next(line for line in job.stderr if line.endswith("] factorize\n"))
            harm()
            start = time.monotonic()
        while job.poll() is None:
            assert time.monotonic() - start < _MOST_SECONDS, "It hangs."
            with suppress(InputError):  # it has not begun
                if not told and (told := status(out)["stalled"]):
                    print(
                        f"{out.name}: after {time.monotonic() - start:.0f} s, status says: {told}"
                    )
            time.sleep(1)
        log = job.stderr.read()
    print(f"{out.name}: exit status {job.returncode} after {time.monotonic() - start:.0f} s.")
    assert "Traceback" not in log and not list(out.glob(".lease-*")), log
    if job.returncode:
        print(log.splitlines()[-1])
    else:
        require_same(store, out)


def two_workers(**options: Any) -> LocalCluster:
    return LocalCluster(n_workers=2, threads_per_worker=1, **LOCAL, **options)


def unequal(work: Path) -> None:
    for small in ("280MB", "700MB"):
        with LocalCluster(n_workers=1, threads_per_worker=1, memory_limit="2GB", **LOCAL) as own:
            (spec,) = own.worker_spec.values()
            own.worker_spec["small"] = spec | {"options": spec["options"] | {"memory_limit": small}}
            own.scale(2)
            own.wait_for_workers(2)
            watched(data(work, 10_000), work / f"unequal-{small}", own)


def paused(work: Path) -> None:
    def pause(dask_worker: Any) -> None:
        dask_worker.memory_manager.memory_pause_fraction = 1e-9

    with two_workers() as own, Client(own, set_as_default=False) as client:
        first = [own.workers[0].worker_address]
        watched(data(work, 3000), work / "paused", own, lambda: client.run(pause, workers=first))


def stopped(work: Path) -> None:
    with two_workers() as own:
        watched(data(work, 3000), work / "stopped", own, psutil.Process(own.workers[0].pid).suspend)


def adaptive(work: Path) -> None:
    with LocalCluster(n_workers=0, threads_per_worker=1, **LOCAL) as own:
        own.adapt(minimum=0, maximum=2)
        watched(data(work, 3000), work / "adaptive", own)


def skewed_workers(work: Path) -> None:
    with LocalCluster(n_workers=0, **LOCAL) as own, ExitStack() as stack:
        flags = (
            "--nthreads=1",
            "--host=127.0.0.1",
            "--no-nanny",
            "--dashboard-address=127.0.0.1:0",
        )
        for clock in ("-1d", "+3m"):
            worker = ("dask", "worker", own.scheduler_address, *flags)
            stack.enter_context(started(*worker, clock=clock))
        with Client(own, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        watched(data(work, 3000), work / "skewed-workers", own)


def _contend(store: Path, clock: str, vacant: str) -> None:
    """A driver with this clock holds a folder while it waits for workers that never come."""
    out = f"s3://bucket/run{clock}"

    def second() -> tuple[int, str]:
        with driver(store, out, clock="+0") as job:
            log = job.communicate()[1]
        return job.returncode, log

    @contextmanager
    def holding() -> Iterator[None]:
        with driver(store, out, f"--scheduler={vacant}", clock=clock) as job:
            next(line for line in job.stderr if "There is no worker" in line)
            yield

    with holding():
        assert status(out)["state"] == "running"
        code, log = second()
        assert code == 1 and "Another job" in log, log
        with started("lmkl_dask", "cancel", out, "--json", clock="+0") as cancel:
            assert json.loads(cancel.communicate()[0])["state"] == "cancelled"
    with holding():
        pass  # and is killed
    killed = time.monotonic()
    code, log = second()
    assert code == 1 and "Another job" in log, log
    time.sleep(max(killed + LEASE_SECONDS + 2 - time.monotonic(), 0))
    assert status(out)["state"] == "killed"
    code, log = second()
    assert code == 0, log
    require_same(store, out)
    print(f"clock {clock}: kept a second job out, was cancelled, and once killed was taken over.")


def clocks(work: Path) -> None:
    store = data(work, 100)
    with proxied_s3() as proxy, LocalCluster(n_workers=0, **LOCAL) as vacant:
        os.environ.update(environment(proxy.direct_url))
        s3fs.S3FileSystem().mkdir("bucket")
        with ThreadPoolExecutor(len(OFFSETS)) as pool:
            list(pool.map(lambda clock: _contend(store, clock, vacant.scheduler_address), OFFSETS))


TROUBLES = {
    one.__name__: one for one in (clocks, stopped, paused, unequal, adaptive, skewed_workers)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("troubles", nargs="*", default=TROUBLES, help=", ".join(TROUBLES))
    given = parser.parse_args()
    with ThreadPoolExecutor(3) as side_by_side:
        list(side_by_side.map(lambda one: TROUBLES[one](given.work.absolute()), given.troubles))
