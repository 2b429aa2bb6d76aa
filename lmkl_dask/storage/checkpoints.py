"""Work in progress, kept in one file so that a continued run need not repeat it."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar
from zipfile import BadZipFile, ZipFile

import numpy as np
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.storage.files import writing
from lmkl_dask.storage.formats import stamp
from lmkl_dask.storage.schema import Encoder, decode

T = TypeVar("T")

_HEAD = "head.json"
_DAMAGE = (FileNotFoundError, BadZipFile, EOFError, KeyError, ValueError, NotImplementedError)
LEAST_SECONDS = 5.0
_WORK_PER_WRITE = 25


class Occasionally:
    """Spaces the checkpoints of a loop, so that writing them takes a small share of its time."""

    def __init__(self) -> None:
        self._due = time.monotonic() + LEAST_SECONDS

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    @contextmanager
    def writing(self) -> Iterator[None]:
        start = time.monotonic()
        yield
        now = time.monotonic()
        self._due = now + max(_WORK_PER_WRITE * (now - start), LEAST_SECONDS)


@dataclass(frozen=True)
class Checkpoint:
    """A zip file of values. `fingerprint` covers all that they depend on. No path keeps nothing."""

    path: UPath | None
    fingerprint: str = ""

    def save(self, values: Iterable[Any]) -> None:
        """Write the values one at a time, so that they need not be in memory together."""
        if self.path is None:
            return
        with writing(self.path) as draft, ZipFile(draft, "w") as archive:

            def put(array: Array, path: str, _: Any) -> str:
                with archive.open(path, "w", force_zip64=True) as member:
                    np.save(member, array)
                return path

            nodes = [Encoder(put).encode(value, str(at)) for at, value in enumerate(values)]
            archive.writestr(_HEAD, json.dumps({"identity": self._identity(), "values": nodes}))

    def load(self, each: Callable[[Any], Any] = lambda value: value) -> list[Any]:
        """`each` of the values, as they are read. A missing, damaged or foreign file has none."""
        if self.path is None:
            return []
        try:
            with self.path.open("rb") as file, ZipFile(file) as archive:
                head = json.loads(archive.read(_HEAD))
                nodes = head["values"] if head["identity"] == self._identity() else []
                return [each(decode(one, lambda at: np.load(archive.open(at)))) for one in nodes]
        except _DAMAGE:
            return []

    def load_or_make(self, make: Callable[[], T]) -> T:
        if not (found := self.load()):
            self.save(found := [make()])
        return found[0]

    def _identity(self) -> dict[str, Any]:
        return stamp("checkpoint") | {"fingerprint": self.fingerprint}
