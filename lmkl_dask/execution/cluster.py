"""Runs graphs on a `distributed` cluster."""

import shutil
import time
from collections.abc import Sequence
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker, wait

from lmkl_dask.errors import ClusterError
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.progress import Advance, Progress
from lmkl_dask.execution.session import Resources, Session

_POLL_SECONDS = 2.0
_STALL_SECONDS = 60.0
_MEMORY_REMEDY = "Give the workers more memory, or lower tile_size or memory_budget."


class ClusterSession(Session):
    def __init__(self, client: Client, progress: Progress | None = None) -> None:
        super().__init__(progress)
        self._client = client
        try:
            client.wait_for_workers(1, timeout=_STALL_SECONDS)
        except TimeoutError:
            address = client.scheduler.address
            raise ClusterError(f"No worker has joined. Start one: dask worker {address}") from None
        self._require_same_version()

    def resources(self) -> Resources:
        from distributed.system import MEMORY_LIMIT

        workers = self._workers()
        return Resources(
            workers=len(workers),
            cores=sum(worker["nthreads"] for worker in workers),
            memory=sum(worker["memory_limit"] or MEMORY_LIMIT for worker in workers),
            remote=True,
        )

    def share(self, values: Sequence[Any]) -> list[Ref]:
        return self._client.scatter(list(values), hash=False) if len(values) else []

    def fetch(self, refs: Sequence[Ref]) -> list[Any]:
        return self._client.gather(list(refs))

    def require_access(self, path: Path) -> None:
        for worker, sees in self._client.run(path.exists).items():
            if not sees:
                raise ClusterError(
                    f"Worker {worker} cannot see {path}. Use a folder that all workers share."
                )

    def spill_space(self) -> int:
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        free = self._client.run(_free_disk)
        # Workers on one host share its disk.
        return sum({workers[at]["host"]: free[at] for at in free if at in workers}.values())

    def _run(self, graph: Graph, keys: list[Any], advance: Advance | None) -> list[Ref]:
        futures = self._client.get(graph.tasks, keys, sync=False)
        try:
            self._wait(futures, advance)
        except BaseException:
            # A traceback that someone keeps would otherwise keep the tasks running.
            for future in futures:
                future.release()
            raise
        return futures

    def _wait(self, futures: list[Ref], advance: Advance | None) -> None:
        pending, last_running = futures, time.monotonic()
        while pending:
            try:
                wait(pending, timeout=_POLL_SECONDS)
            except TimeoutError:
                if any(worker["status"] == "running" for worker in self._workers()):
                    last_running = time.monotonic()
                elif time.monotonic() - last_running > _STALL_SECONDS:
                    raise ClusterError(
                        f"Every worker is gone, or paused for lack of memory. {_MEMORY_REMEDY}"
                    ) from None
            unfinished = [future for future in pending if not _succeeded(future)]
            if advance:
                advance(len(pending) - len(unfinished))
            pending = unfinished

    def _workers(self) -> list[dict[str, Any]]:
        return list(self._client.scheduler_info(n_workers=-1)["workers"].values())

    def _require_same_version(self) -> None:
        # Only the standard library is sent, since a worker may lack this package.
        ask = partial(metadata.version, "lmkl-dask")
        ours = ask()
        for worker, theirs in self._client.run(ask, on_error="return").items():
            if theirs != ours:
                found = "no lmkl-dask" if isinstance(theirs, Exception) else f"lmkl-dask {theirs}"
                raise ClusterError(
                    f"Worker {worker} has {found}, but the driver has {ours}. "
                    "Install the same version on the scheduler and on every worker."
                )


def _free_disk(dask_worker: Any) -> int:
    return shutil.disk_usage(dask_worker.local_directory).free


def _succeeded(future: Ref) -> bool:
    """False while the task is pending. Raises what a failed task raised."""
    if future.status in ("error", "cancelled"):
        try:
            future.result()
        except KilledWorker as error:
            raise ClusterError(
                f"Workers died while running {error.task}, most likely for lack of memory. "
                + _MEMORY_REMEDY
            ) from None
    return future.status == "finished"
