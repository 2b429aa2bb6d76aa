"""Runs graphs on a `distributed` cluster."""

import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker, wait
from upath import UPath

from lmkl_dask.errors import ClusterError
from lmkl_dask.execution.allocator import reuse_freed_memory
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.progress import Advance, Progress
from lmkl_dask.execution.recovery import LostWorkError
from lmkl_dask.execution.session import Resources, Session

_POLL_SECONDS = 2.0
_STALL_SECONDS = 60.0
_MEMORY_REMEDY = "Give the workers more memory, or lower tile_size or memory_budget."


class ClusterSession(Session):
    def __init__(self, client: Client, progress: Progress | None = None) -> None:
        super().__init__(progress)
        self._client = client
        self._address = client.scheduler.address if client.scheduler else "its last address"
        self.check_workers()

    def check_workers(self) -> None:
        self._living_workers()
        # Only the standard library is sent, since a worker may lack this package.
        ask = partial(metadata.version, "lmkl-dask")
        ours, answers = ask(), {f"Worker {at}": answer for at, answer in self._ask(ask).items()}
        with self._naming_losses():
            try:
                answers["The scheduler"] = self._client.run_on_scheduler(ask)
            except metadata.PackageNotFoundError as error:
                answers["The scheduler"] = error
        for who, theirs in answers.items():
            if theirs != ours:
                found = "no lmkl-dask" if isinstance(theirs, Exception) else f"lmkl-dask {theirs}"
                raise ClusterError(
                    f"{who} has {found}, but the driver has {ours}. "
                    "Install the same version on the scheduler and on every worker."
                )

    def resources(self) -> Resources:
        from distributed.system import MEMORY_LIMIT

        workers = self._living_workers().values()
        return Resources(
            workers=len(workers),
            cores=sum(worker["nthreads"] for worker in workers),
            memory=sum(worker["memory_limit"] or MEMORY_LIMIT for worker in workers),
            remote=True,
        )

    def share(self, values: Sequence[Any]) -> list[Ref]:
        with self._naming_losses(OSError):
            return self._client.scatter(list(values), hash=False) if len(values) else []

    def fetch(self, refs: Sequence[Ref]) -> list[Any]:
        with self._naming_losses(KeyError):
            return self._client.gather(list(refs))

    def require_access(self, path: Path | UPath, write: bool = False) -> None:
        for worker, fault in self._ask(partial(_access_fault, path, write)).items():
            if fault:
                raise ClusterError(
                    f"Worker {worker} cannot use {path}: {fault}. Use a folder that all workers "
                    "share, or a URL for which each has credentials."
                )

    @contextmanager
    def working(self) -> Iterator[None]:
        self._ask(partial(reuse_freed_memory, True))
        try:
            yield
        finally:
            with suppress(ClusterError):
                self._ask(partial(reuse_freed_memory, False))

    def spill_space(self) -> int:
        workers, free = self._workers(), self._ask(_free_disk)
        # Workers on one host share its disk.
        return sum({workers[at]["host"]: free[at] for at in free if at in workers}.values())

    def _run(self, graph: Graph, keys: list[Any], advance: Advance | None) -> list[Ref]:
        with self._naming_losses():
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
                if any(worker["status"] == "running" for worker in self._workers().values()):
                    last_running = time.monotonic()
                elif time.monotonic() - last_running > _STALL_SECONDS:
                    raise ClusterError(
                        f"Every worker is gone, or paused for lack of memory. {_MEMORY_REMEDY}"
                    ) from None
            unfinished = [future for future in pending if not _succeeded(future)]
            if advance:
                advance(len(pending) - len(unfinished))
            pending = unfinished

    def _workers(self) -> dict[str, dict[str, Any]]:
        with self._naming_losses(OSError):
            return self._client.sync(self._client.scheduler.identity, n_workers=-1)["workers"]

    def _living_workers(self) -> dict[str, dict[str, Any]]:
        deadline = time.monotonic() + _STALL_SECONDS
        while not (workers := self._workers()):
            if time.monotonic() > deadline:
                raise ClusterError(f"There is no worker. Start one: dask worker {self._address}")
            time.sleep(0.1)
        return workers

    def _ask(self, question: Callable[..., Any]) -> dict[str, Any]:
        """The answer or error of each worker, but for those that have died meanwhile."""
        with self._naming_losses(OSError):
            answers = self._client.run(question, on_error="return")
        return {at: answer for at, answer in answers.items() if not isinstance(answer, OSError)}

    @contextmanager
    def _naming_losses(self, *signs: type[Exception]) -> Iterator[None]:
        """Dask tells of a lost worker or scheduler in many ways, of which `signs` are some."""
        try:
            yield
        except ClusterError:
            raise
        except Exception as error:
            if not self._scheduler_answers():
                raise ClusterError(
                    f"The connection to the scheduler at {self._address} was lost. Start it "
                    "again; the same command then continues a run."
                ) from None
            if isinstance(error, (CancelledError, *signs)):
                raise LostWorkError(str(error)) from error
            raise

    def _scheduler_answers(self) -> bool:
        try:
            ask = self._client.scheduler.identity
            self._client.sync(ask, n_workers=0, callback_timeout=_STALL_SECONDS / 4)
        except Exception:
            return False
        return self._client.status == "running"


def _access_fault(path: Path | UPath, write: bool) -> str:
    try:
        if not path.exists():
            return "it is not there"
        if write:
            probe = path / f".{uuid.uuid4().hex}.partial"
            probe.write_bytes(b"")
            probe.unlink()
    except Exception as error:  # each storage library has errors of its own
        return str(error)
    return ""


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
