"""Collects the warnings of a fit, so that a comparison gives each once and not for every fit."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_lock = threading.Lock()
_listeners: dict[int, list[Warning]] = {}
_capture = ExitStack()


@contextmanager
def captured_warnings() -> Iterator[list[Warning]]:
    """`catch_warnings` is process-wide, so the first thread enters it and the last leaves it."""
    thread = threading.get_ident()
    captured: list[Warning] = []
    with _lock:
        if not _listeners:
            _capture.enter_context(warnings.catch_warnings(action="always"))
            warnings.showwarning = _record
        _listeners[thread] = captured
    try:
        yield captured
    finally:
        with _lock:
            del _listeners[thread]
            if not _listeners:
                _capture.close()


def _record(message: Any, *_: Any, **__: Any) -> None:
    with _lock:
        # A fit's own threads have no list, and occur only where a single fit runs.
        _listeners.get(threading.get_ident(), next(iter(_listeners.values()), [])).append(message)
