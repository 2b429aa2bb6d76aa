"""One job at a time per folder. The system frees the lock of a killed process."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from lmkl_dask.errors import InputError


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """The lock lies beside `path`, since Zarr warns of foreign files inside a store."""
    path = path.resolve()
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another job is using {path}. Wait for it, or use another.") from None
    try:
        yield
    finally:
        lock.release()
