"""One writer at a time, also on object storage, where nothing frees a killed process's lock."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from upath import UPath

from lmkl_dask.errors import InputError
from lmkl_dask.storage.locks import locked
from lmkl_dask.storage.paths import is_local

LEASE_SECONDS = 120.0


def claimed(path: UPath) -> AbstractContextManager[None]:
    return locked(Path(path.path)) if is_local(path) else _leased(path)


@contextmanager
def _leased(path: UPath) -> Iterator[None]:
    """The lease is an object beside `path` that holds the time of its last renewal."""
    lease = path.with_name(f".{path.name}.lock")
    if not (_create(lease) or _take_over(lease)):
        raise InputError(
            f"Another job is using {path}. Wait for it; if it was killed, its claim ends "
            f"within {LEASE_SECONDS:.0f} seconds."
        )
    done = threading.Event()
    renewal = threading.Thread(target=_renew, args=(lease, done), daemon=True)
    renewal.start()
    try:
        yield
    finally:
        done.set()
        renewal.join()
        with suppress(OSError):  # it lapses by itself
            lease.fs.rm_file(lease.path)


def _now() -> bytes:
    return repr(time.time()).encode()


def _create(key: UPath) -> bool:
    try:
        key.fs.pipe_file(key.path, _now(), mode="create")
    except FileExistsError:
        return False
    return True


def _take_over(lease: UPath) -> bool:
    """Of several jobs that find the same lapsed lease, one can create its marker."""
    try:
        renewed = float(lease.fs.cat_file(lease.path))
    except FileNotFoundError:
        return _create(lease)
    if time.time() - renewed < LEASE_SECONDS:
        return False
    marker = lease.with_name(f"{lease.name}.{renewed}")
    if not _create(marker):
        return False
    lease.fs.pipe_file(lease.path, _now())
    return True


def _renew(lease: UPath, done: threading.Event) -> None:
    while not done.wait(LEASE_SECONDS / 6):
        with suppress(OSError):  # five more tries follow
            lease.fs.pipe_file(lease.path, _now())
