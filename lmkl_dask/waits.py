"""What this process is waiting for, so that a job's log and status can name it."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_LINE_SECONDS = 30.0
_log = logging.getLogger("lmkl_dask")
_open: set["Wait"] = set()
_background = ContextVar("background", default=False)


class Wait:
    """A wait that ends by itself. `trouble` is empty while all goes well."""

    _logged = -_LINE_SECONDS

    def __init__(self) -> None:
        self.trouble = ""

    def __enter__(self) -> "Wait":
        if not _background.get():
            _open.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        _open.discard(self)

    def tell(self, trouble: str) -> None:
        """Many threads may wait for one cause, so they share the log's pace."""
        self.trouble = trouble
        if trouble and time.monotonic() - Wait._logged >= _LINE_SECONDS:
            Wait._logged = time.monotonic()
            _log.warning(trouble)


def wait_until(ready: Callable[[float], bool], seconds: float, trouble: str) -> bool:
    """Whether `ready`, which may block for the seconds that it is given, came true in time."""
    start = time.monotonic()
    with Wait() as wait:
        while (left := start + seconds - time.monotonic()) > 0:
            if ready(min(left, _LINE_SECONDS)):
                return True
            if (waited := time.monotonic() - start) >= _LINE_SECONDS:
                wait.tell(f"{trouble} after {waited:.0f} s.")
    return False


def open_waits() -> list[Wait]:
    return list(_open)


@contextmanager
def in_background() -> Iterator[None]:
    """For heartbeats, whose requests say nothing about the job's progress."""
    token = _background.set(True)
    try:
        yield
    finally:
        _background.reset(token)
