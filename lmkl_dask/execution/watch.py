"""Watches a cluster while the driver waits for it, and ends every wait that gets nowhere."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from lmkl_dask.errors import ClusterError

QUIET_SECONDS = 15.0
"""After so long, the log and the status name what is waited for."""
PAUSED_SECONDS = 60.0
SILENT_SECONDS = 120.0
STALL_SECONDS = 600.0
MEMORY_REMEDY = "Give the workers more memory, or lower tile_size or memory_budget."
_BUSY_PERCENT = 10
_ASSIGNED = ("waiting", "ready", "constrained", "fetch", "flight")

Workers = Mapping[str, Mapping[str, Any]]


class Watch:
    """For one wait. Only changes count, so the hosts' clocks need not agree.

    `vacant_seconds` gives how long there may be no worker.
    `restarts` counts, by name, the workers that the job has already had restarted.
    """

    def __init__(
        self, scheduler: str, vacant_seconds: Callable[[], float], restarts: Counter[Any]
    ) -> None:
        self._scheduler, self._vacant_seconds, self._restarts = scheduler, vacant_seconds, restarts
        self._seen: dict[Any, tuple[Any, float]] = {}

    def _unchanged(self, what: Any, value: Any) -> float:
        """For how many seconds `what` has had this value."""
        if what not in self._seen or self._seen[what][0] != value:
            self._seen[what] = value, time.monotonic()
        return time.monotonic() - self._seen[what][1]

    def look(self, workers: Workers | None) -> tuple[str, list[str]]:
        """What is wrong, if anything, and which workers to restart. None is a silent scheduler."""
        silence = self._unchanged("answer", workers is not None and time.monotonic())
        if workers is None:
            trouble = f"The scheduler at {self._scheduler} has not answered for {silence:.0f} s."
            if silence > SILENT_SECONDS:
                raise ClusterError(f"{trouble} Start it again; the same command then continues.")
            return trouble * (silence > QUIET_SECONDS), []
        vacant = self._unchanged("vacant", not workers)
        idle = self._idle_seconds(workers)
        if not workers:
            trouble = f"There is no worker, and has been none for {vacant:.0f} s."
            if vacant > self._vacant_seconds():
                raise ClusterError(f"{trouble} Start one: dask worker {self._scheduler}")
            return trouble * (vacant > QUIET_SECONDS), []
        troubles, restart = [], []
        nowhere_else = all(worker["status"] != "running" for worker in workers.values())
        for at, worker in workers.items():
            trouble, overdue = self._of_worker(at, worker, nowhere_else)
            troubles += [trouble] * bool(trouble)
            restart += [at] * overdue
        if idle > STALL_SECONDS / 10:
            busy = [at for at, worker in workers.items() if _tasks(worker, "executing")] or workers
            troubles.append(f"No task has moved for {idle:.0f} s on {', '.join(list(busy)[:5])}.")
        if idle > STALL_SECONDS:
            remedy = "See the workers' logs and disks; the same command then continues."
            raise ClusterError(" ".join([*troubles, remedy]))
        return " ".join(troubles), restart

    def _idle_seconds(self, workers: Workers) -> float:
        """Since a task last changed its state, or one was seen to compute."""
        signs = {
            at: (worker["metrics"].get("task_counts"), _computes(worker) and worker["last_seen"])
            for at, worker in workers.items()
        }
        return self._unchanged("work", signs)

    def _of_worker(self, at: str, worker: Mapping[str, Any], needed: bool) -> tuple[str, bool]:
        silent = self._unchanged(("heartbeat", at), worker["last_seen"])
        stuck = worker["status"] == "paused" and not _tasks(worker, "executing")
        stuck = stuck and (needed or _tasks(worker, *_ASSIGNED) > 0)
        # One that still spills to its disk will go on by itself.
        paused = self._unchanged(("pause", at), stuck and [worker["metrics"].get("spilled_bytes")])
        if silent > QUIET_SECONDS:
            trouble = f"Worker {at} has not answered for {silent:.0f} s."
            overdue, remedy = silent > SILENT_SECONDS, "See its log and its host."
        elif stuck and paused > QUIET_SECONDS:
            trouble = f"Worker {at} has been paused for lack of memory for {paused:.0f} s."
            overdue, remedy = paused > PAUSED_SECONDS, MEMORY_REMEDY
        else:
            return "", False
        if overdue and self._restarts[worker["name"]]:
            raise ClusterError(f"{trouble} A restart did not help. {remedy}")
        self._restarts[worker["name"]] += overdue
        return trouble, overdue


def _tasks(worker: Mapping[str, Any], *states: str) -> int:
    return sum(worker["metrics"].get("task_counts", {}).get(state, 0) for state in states)


def _computes(worker: Mapping[str, Any]) -> bool:
    return bool(_tasks(worker, "executing")) and worker["metrics"].get("cpu", 0) > _BUSY_PERCENT
