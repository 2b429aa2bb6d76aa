"""Keeps task threads times BLAS threads within the cores, and leaves no limit behind."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS before the libraries are listed)
from threadpoolctl import OpenBLASController, ThreadpoolController

_lock = threading.Lock()
_holders = 0
_original: list[int] = []


@cache
def _blas_libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is process-wide, so the last holder lifts it."""
    global _holders
    with _lock:
        if _holders == 0:
            _original[:] = [library.num_threads for library in _blas_libraries()]
        _holders += 1
        _set_threads([1] * len(_original))
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _set_threads(_original)


def _set_threads(counts: list[int]) -> None:
    # threadpoolctl silently ignores all threads but the one that last set a limit.
    OpenBLASController.clear_controlling_thread(force=True)
    for library, count in zip(_blas_libraries(), counts, strict=True):
        library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()


class OneBlasThread:
    """Wraps a task's function. The limit travels with the task, so late workers obey it too."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *args: Any) -> Any:
        with one_blas_thread():
            return self.function(*args)
