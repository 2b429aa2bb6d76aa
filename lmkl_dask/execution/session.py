"""Where graphs run: on threads in this process, or on the active `distributed.Client`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dask
import dask.local
import dask.threaded
from dask.system import CPU_COUNT
from upath import UPath

from lmkl_dask.execution.base import Resources, Session, active_client
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.progress import Advance, Progress


class ThreadSession(Session):
    def __init__(self, progress: Progress | None = None, cores: int | None = None) -> None:
        super().__init__(progress)
        self._cores = cores or dask.config.get("num_workers", None) or CPU_COUNT

    def resources(self) -> Resources:
        from distributed.system import MEMORY_LIMIT  # knows of container limits

        return Resources(workers=1, cores=self._cores, memory=MEMORY_LIMIT, remote=False)

    def share(self, values: Sequence[Any]) -> list[Ref]:
        return list(values)

    def fetch(self, refs: Sequence[Ref]) -> list[Any]:
        return list(refs)

    def require_access(self, path: Path | UPath, write: bool = False) -> None:
        """Threads see what the driver sees."""

    def check_workers(self) -> None:
        """Threads run the driver's code."""

    def _run(self, graph: Graph, keys: list[Any], advance: Advance | None) -> list[Ref]:
        wanted = set(keys)

        def count(key: Any, *_: Any) -> None:
            if advance and key in wanted:
                advance()

        callbacks = [(None, None, None, count, None)]
        if self._cores == 1:
            return list(dask.local.get_sync(graph.tasks, keys, callbacks=callbacks))
        return list(
            dask.threaded.get(graph.tasks, keys, num_workers=self._cores, callbacks=callbacks)
        )


def current_session(verbose: bool | str = False, local: bool = False) -> Session:
    """The active client if there is one, else threads. Inside a worker's task, that one thread.

    `local` passes over the client.
    """
    progress = Progress(verbose)
    distributed = sys.modules.get("distributed")
    if distributed and getattr(distributed.worker.thread_state, "key", None):
        return ThreadSession(progress, cores=1)
    if local or (client := active_client()) is None:
        return ThreadSession(progress)
    from lmkl_dask.execution.cluster import ClusterSession

    return ClusterSession(client, progress)
