"""Runs graphs on a `distributed` cluster."""

import asyncio
import concurrent.futures
import logging
import shutil
import time
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import dask
from dask.utils import format_bytes
from distributed import Client, KilledWorker, wait
from distributed.system import MEMORY_LIMIT
from upath import UPath

from lmkl_dask.errors import ClusterError
from lmkl_dask.execution.allocator import release_freed_memory, reuse_freed_memory
from lmkl_dask.execution.base import Resources, Session
from lmkl_dask.execution.connect import seconds_for_workers
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.progress import Advance, Progress
from lmkl_dask.execution.recovery import LostWorkError, retrying
from lmkl_dask.execution.watch import MEMORY_REMEDY, Watch, Workers
from lmkl_dask.waits import Wait

_POLL_SECONDS = 2.0
_ANSWER_SECONDS = 10.0
_SPAN = {"name": ("lmkl-dask",), "ids": ("lmkl-dask",)}
"""Workers keep their metrics of each span for good, and Dask begins one whenever it was idle."""
_log = logging.getLogger("lmkl_dask")
_told_of: set[str] = set()
"""The small workers that the log has named."""


class ClusterSession(Session):
    def __init__(self, client: Client, progress: Progress | None = None) -> None:
        super().__init__(progress)
        self._client, self.place = client, client.id
        self._address = client.scheduler.address if client.scheduler else "its last address"
        self._restarts: Counter[Any] = Counter()
        self._demand: Ref = None
        self.check_workers()

    def check_workers(self) -> None:
        self._living_workers()
        # Only the standard library is sent, since a worker may lack this package.
        ask = partial(metadata.version, "lmkl-dask")
        ours, answers = ask(), {f"Worker {at}": answer for at, answer in self._ask(ask).items()}
        with self._naming_losses():
            try:
                answers["The scheduler"] = self._watched(
                    partial(self._client.run_on_scheduler, ask)
                )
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
        """Dask deals out work by threads, so each can count only on the memory of the poorest."""
        workers = self._living_workers()
        limits = {at: one["memory_limit"] or MEMORY_LIMIT for at, one in workers.items()}
        poorest = min(workers, key=lambda at: limits[at] / workers[at]["nthreads"])
        cores = sum(worker["nthreads"] for worker in workers.values())
        memory = limits[poorest] * cores // workers[poorest]["nthreads"]
        if memory < 0.75 * sum(limits.values()) and poorest not in _told_of:
            _told_of.add(poorest)
            _log.warning(
                f"Worker {poorest} has only {format_bytes(limits[poorest])}, so plans count on "
                f"{format_bytes(memory)} of the cluster's {format_bytes(sum(limits.values()))}. "
                "Stop that worker, or give it as much memory per thread as the others."
            )
        return Resources(workers=len(workers), cores=cores, memory=memory, remote=True)

    def share(self, values: Sequence[Any]) -> list[Ref]:
        if not len(values):
            return []
        scatter = partial(self._client.scatter, list(values), hash=False)
        with self._naming_losses(OSError):
            with suppress(TimeoutError):  # no worker is running
                return self._watched(partial(scatter, timeout=0.1))
            self._living_workers()
            return self._watched(scatter)

    def fetch(self, refs: Sequence[Ref]) -> list[Any]:
        with self._naming_losses(KeyError):
            return self._watched(partial(self._client.gather, list(refs)))

    def compute(self, graph: Graph, refs: Sequence[Ref], stage: str | None = None) -> list[Any]:
        once = partial(super().compute, graph, refs, stage)
        if self.recovers or not (all(map(graph.owns, refs)) and graph.stands_alone()):
            return once()
        return retrying(self, once)

    def require_access(self, path: Path | UPath, write: bool = False) -> None:
        for worker, fault in self._ask(partial(_access_fault, path, write)).items():
            if fault:
                raise ClusterError(
                    f"Worker {worker} cannot use {path}: {fault}. Use a folder that all workers "
                    "share, or a URL for which each has credentials."
                )

    def ask_workers(self, question: Callable[[Any], Any]) -> dict[str, Any]:
        self._living_workers()
        answers = self._ask(partial(_answer, question))
        for at, answer in answers.items():
            if isinstance(answer, Exception):
                answer.add_note(f"On worker {at}.")
                raise answer
        return answers

    @contextmanager
    def working(self) -> Iterator[None]:
        self._ask(partial(reuse_freed_memory, True))
        try:
            yield
        finally:
            self._tell(partial(reuse_freed_memory, False))

    def release_memory(self) -> None:
        super().release_memory()
        self._tell(release_freed_memory)

    def _tell(self, function: Callable[[], None]) -> None:
        """Run it on the workers that answer. No job waits on a silent one for this."""
        with suppress(Exception):
            call = self._started(partial(self._client.run, function, on_error="ignore"))
            call.result(_POLL_SECONDS)

    def spill_space(self) -> int:
        workers, free = self._living_workers(), self._ask(_free_disk)
        # Workers on one host share its disk.
        return sum({workers[at]["host"]: free[at] for at in free if at in workers}.values())

    def _run(self, graph: Graph, keys: list[Any], advance: Advance | None) -> list[Ref]:
        with self._naming_losses():
            with dask.annotate(span=dask.get_annotations().get("span", _SPAN)):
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
        pending = futures
        with self._watching() as look:
            while pending:
                try:
                    wait(pending, timeout=_POLL_SECONDS)
                except TimeoutError:
                    look()
                unfinished = [future for future in pending if not self._succeeded(future)]
                if advance:
                    advance(len(pending) - len(unfinished))
                pending = unfinished

    @staticmethod
    def _succeeded(future: Ref) -> bool:
        """False while the task is pending. Raises what a failed task raised."""
        if future.status in ("error", "cancelled"):
            try:
                future.result()
            except KilledWorker as error:
                raise ClusterError(
                    f"Workers died while running {error.task}, most likely for lack of memory. "
                    + MEMORY_REMEDY
                ) from None
        return future.status == "finished"

    def _started(self, call: Callable[[], Awaitable[Any]]) -> concurrent.futures.Future:
        """On its own event loop, a client's methods do not block."""

        async def run() -> Any:
            return await call()

        if self._client.status != "running":
            raise OSError("The client is closed.")
        loop: Any = self._client.loop
        return asyncio.run_coroutine_threadsafe(run(), loop.asyncio_loop)

    def _watched(self, call: Callable[[], Awaitable[Any]]) -> Any:
        """Dask sets no limit on a call that waits for a stopped worker or scheduler."""
        future = self._started(call)
        try:
            with self._watching() as look:
                while not concurrent.futures.wait([future], _POLL_SECONDS).done:
                    look()
            return future.result()
        finally:
            future.cancel()

    @contextmanager
    def _watching(self) -> Iterator[Callable[[], Workers]]:
        """Yields what to call now and then during a wait. That returns the workers."""
        watch = Watch(self._address, partial(seconds_for_workers, self._client), self._restarts)

        def look() -> Workers:
            workers = self._workers()
            trouble, overdue = watch.look(workers)
            waiting.tell(trouble)
            if overdue:
                _log.warning(f"{trouble} It is restarted, and its work is done again.")
                self._restart(overdue)
            return workers or {}

        with Wait() as waiting:
            yield look

    def _restart(self, workers: list[str]) -> None:
        """The client's own method refuses workers without a nanny, which the scheduler removes."""
        restart = partial(
            self._client.scheduler.restart_workers,
            workers=workers,
            timeout=_ANSWER_SECONDS,
            wait_for_workers=False,
            on_error="return",
            stimulus_id="lmkl-stall",
        )
        concurrent.futures.wait([self._started(restart)], 2 * _ANSWER_SECONDS)

    def _workers(self) -> Workers | None:
        """None if the scheduler is silent."""
        call = self._started(lambda: self._client.scheduler.identity(n_workers=-1))
        if concurrent.futures.wait([call], _ANSWER_SECONDS).done:
            return call.result()["workers"]
        call.cancel()
        return None

    def _living_workers(self) -> Workers:
        """All, once one of them runs."""
        with self._naming_losses(OSError), self._watching() as look:
            while True:
                workers = look()
                if any(worker["status"] == "running" for worker in workers.values()):
                    return workers
                # An adaptive cluster grows for a task, and keeps a worker for its result.
                self._demand = self._demand or self._client.submit(bytes, 8, pure=False)
                time.sleep(0.2)

    def _ask(self, question: Callable[..., Any]) -> dict[str, Any]:
        """The answer or error of each worker, but for those that have died meanwhile."""
        with self._naming_losses(OSError):
            answers = self._watched(partial(self._client.run, question, on_error="return"))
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
            if isinstance(error, (concurrent.futures.CancelledError, *signs)):
                raise LostWorkError(str(error)) from error
            raise

    def _scheduler_answers(self) -> bool:
        try:
            return self._workers() is not None and self._client.status == "running"
        except Exception:
            return False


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


async def _answer(question: Callable[[Any], Any], dask_worker: Any) -> Any:
    """On a thread, so that the worker's heart goes on beating."""
    return await asyncio.to_thread(question, dask_worker.name)


def _free_disk(dask_worker: Any) -> int:
    return shutil.disk_usage(dask_worker.local_directory).free
