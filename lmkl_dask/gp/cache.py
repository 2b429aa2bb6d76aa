"""Keeps what was derived from a model between calls, for as long as that model lives.

It lies outside the model, so it is never saved or pickled, and a new fit starts without it.
"""

import threading
import time
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from lmkl_dask.execution.session import Session

T = TypeVar("T")


def room_of(session: Session) -> int:
    """The bytes that the factors of all models together may keep in its memory."""
    return session.resources().memory // 4


@dataclass
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    value: Any = None
    kind: Hashable = None
    size: int = 0
    used: float = 0.0


class ModelCache:
    """One value for each owner and place. A value must not refer to its owner."""

    def __init__(self) -> None:
        self._entries: dict[tuple[int, Hashable], _Entry] = {}

    def get(
        self,
        owner: Any,
        make: Callable[[], T],
        place: Hashable = None,
        size: int = 0,
        room: int = 0,
        kind: Hashable = None,
    ) -> T:
        """The value, which one thread makes while the others wait.

        The values at a place take at most `room` bytes; the longest unused give way.
        A value of another `kind` is replaced.
        """
        if size > room:
            return make()
        entry = self._entry(owner, place)
        entry.used = time.monotonic()
        with entry.lock:
            if (value := entry.value) is None or entry.kind != kind:
                entry.value, entry.size, entry.kind = None, 0, kind
                self.shrink(place, room - size)
                value = make()
                entry.value, entry.size = value, size
                self.shrink(place, room)  # other threads may have added theirs meanwhile
        return value

    def forget(self, owner: Any, place: Hashable) -> None:
        self._entries.pop((id(owner), place), None)

    def _entry(self, owner: Any, place: Hashable) -> _Entry:
        key = (id(owner), place)
        if key not in self._entries:
            weakref.finalize(owner, self._entries.pop, key, None)
        return self._entries.setdefault(key, _Entry())

    def shrink(self, place: Hashable, room: int) -> None:
        """Drop the longest unused values at a place, until the rest take at most `room` bytes."""
        # A copy, since the garbage collector may remove entries at any time.
        here = [entry for (_, at), entry in self._entries.copy().items() if at == place]
        for entry in sorted(here, key=lambda one: -one.used):
            if (room := room - entry.size) < 0:
                entry.value, entry.size = None, 0
