"""What a session is: a place that runs graphs, and keeps their results."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from upath import UPath

from lmkl_dask.execution.allocator import release_freed_memory
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.progress import Advance, Progress


@dataclass(frozen=True)
class Resources:
    """Totals over all workers. Threads in one process count as one worker.

    `memory` is what they would have if each thread had as little as the poorest.
    """

    workers: int
    cores: int
    memory: int
    remote: bool


class Session(ABC):
    """Runs graphs. What it shares or keeps is freed when the last ref to it goes."""

    place = "this process"
    """Sessions of one place can use each other's refs."""

    def __init__(self, progress: Progress | None = None) -> None:
        self.progress = progress or Progress()
        self.recovers = False

    @abstractmethod
    def resources(self) -> Resources: ...

    @abstractmethod
    def share(self, values: Sequence[Any]) -> list[Ref]:
        """Hand values to the workers once, outside any graph."""

    @abstractmethod
    def fetch(self, refs: Sequence[Ref]) -> list[Any]:
        """Bring what is shared or kept to the driver."""

    @abstractmethod
    def require_access(self, path: Path | UPath, write: bool = False) -> None:
        """Fail unless every worker sees this existing, absolute path, and can `write` in it."""

    @abstractmethod
    def check_workers(self) -> None:
        """Wait for a worker, and fail unless all have the driver's version of this package."""

    def ask_workers(self, question: Callable[[Any], Any]) -> dict[str, Any]:
        """What each worker answers, by its address. The `question` is given the worker's name."""
        return {self.place: question(None)}

    def working(self) -> AbstractContextManager[None]:
        """Around a fit or a prediction. What it changes on the workers, it puts back."""
        return nullcontext()

    def release_memory(self) -> None:
        """Between stages: hand back to the system what the driver and the workers have freed."""
        release_freed_memory()

    def spill_space(self) -> int:
        """Bytes of disk to which the workers can move what memory cannot hold."""
        return 0

    @abstractmethod
    def _run(self, graph: Graph, keys: list[Any], advance: Advance | None) -> list[Ref]: ...

    def keep(self, graph: Graph, refs: Sequence[Ref], stage: str | None = None) -> list[Ref]:
        """Compute `refs` and leave the results on the workers, for use in later graphs."""
        keys = list(dict.fromkeys(ref.key for ref in refs if graph.owns(ref)))
        if not keys:
            return list(refs)
        if stage is None:
            results = self._run(graph, keys, None)
        else:
            with self.progress.stage(stage, len(keys)) as advance:
                results = self._run(graph, keys, advance)
        by_key = dict(zip(keys, results, strict=True))
        return [by_key[ref.key] if graph.owns(ref) else ref for ref in refs]

    def compute(self, graph: Graph, refs: Sequence[Ref], stage: str | None = None) -> list[Any]:
        """Compute `refs` and bring the results to the driver."""
        return self.fetch(self.keep(graph, refs, stage))


def active_client() -> Any:
    try:
        client = sys.modules["distributed"].default_client()
    except (KeyError, ValueError):
        return None
    # One that is closed inside its own `with` block stays the current one.
    return None if client.status == "closed" else client
