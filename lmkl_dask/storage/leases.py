"""One writer at a time in a folder, on any disk or object store and whatever the hosts' clocks say.

A job writes a lease of its own into the folder and then lists it. Of two that do so at once,
at least one sees the other and steps back. That needs neither `flock` nor a conditional put.
"""

import itertools
import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from upath import UPath

from lmkl_dask.errors import BusyError, InputError, StorageError
from lmkl_dask.storage.files import DRAFT, entries, modified, read_json, write_json
from lmkl_dask.storage.formats import require_format, stamp
from lmkl_dask.storage.paths import is_local
from lmkl_dask.storage.processes import is_alive, process_record
from lmkl_dask.waits import in_background

LEASE_SECONDS = 120.0
_PREFIX = ".lease-"
_TRIES = 4
_held: dict[str, "_Lease"] = {}
"""By token, those of this process."""


@contextmanager
def claimed(path: UPath) -> Iterator[None]:
    """Hold the folder `path`, which need not exist yet, or raise BusyError."""
    if is_local(path) and path.is_file():
        raise InputError(f"{path} is a file, not a folder or store. It is left as it is.")
    lease, done = _Lease(path), threading.Event()
    with ExitStack() as stack:
        stack.callback(_held.pop, lease.token)
        _held[lease.token] = lease
        if is_local(path) and not path.exists():
            stack.callback(_remove_if_empty, Path(path.path))
        stack.callback(lease.withdraw)
        lease.acquire()
        renewal = threading.Thread(target=lease.keep, args=(done,), daemon=True)
        renewal.start()
        stack.callback(renewal.join)
        stack.callback(done.set)
        yield


def require_claim(path: UPath, recent: bool = False) -> None:
    """Before a commit: the lease of a process that stood still may have passed to another.

    With `recent`, the storage is asked only if the last renewal is overdue.
    """
    for lease in list(_held.values()):
        if lease.folder == path and lease.renewed:
            overdue = abs(time.time() - lease.renewed) > LEASE_SECONDS / 2
            if lease.lost or overdue or not recent:
                lease.renew()


class _Lease:
    def __init__(self, folder: UPath) -> None:
        self.folder, self.token = folder, uuid.uuid4().hex
        self.renewed, self.lost = 0.0, False
        # Named like a draft, so that nothing takes it for a part of the store.
        self._file = folder / f"{_PREFIX}{self.token}{DRAFT}"
        self._renewing = threading.Lock()

    def _content(self) -> dict[str, Any]:
        renewal = {"id": uuid.uuid4().hex, "time": time.time(), "holder": process_record()}
        return stamp("lease") | renewal | {"token": self.token}

    def acquire(self) -> None:
        for attempt in itertools.count(1):
            write_json(self._file, self._content())
            if not (rival := self._rival()):
                break
            if attempt == _TRIES:
                raise BusyError(
                    f"Another job is using {self.folder}, on {rival['holder']['host']}. Wait for "
                    f"it; if it was killed, its claim ends within {LEASE_SECONDS:.0f} seconds."
                )
            self.withdraw()
            time.sleep(random.uniform(0, 0.3 * attempt))
        self.renewed = time.time()

    def _leases(self) -> list[UPath]:
        return [entry for entry in entries(self.folder) if entry.name.startswith(_PREFIX)]

    def _rival(self) -> dict[str, Any] | None:
        """Lapsed leases are removed, which tells their holders that they have lost."""
        for other in self._leases():
            if other.name != self._file.name:
                with suppress(FileNotFoundError):
                    try:
                        content = read_json(other)
                    except InputError:  # cut short by a power cut
                        content = None
                    if content and self._is_live(other, content):
                        return content
                    other.fs.rm_file(other.path)
        return None

    def _is_live(self, file: UPath, content: dict[str, Any]) -> bool:
        require_format(content, "lease", file)
        holder = content["holder"]
        alive = is_alive(holder)
        if alive and holder["pid"] == process_record()["pid"]:
            return content["token"] in _held
        if alive is False:
            return False
        # Both dates are by the store's clock.
        return modified(self._file) - modified(file) < LEASE_SECONDS

    def renew(self) -> None:
        with self._renewing:
            self.lost = self.lost or not self._file.exists()
            if not self.lost:
                write_json(self._file, self._content())
                # Another job may have taken over between the look and the write.
                late = abs(time.time() - self.renewed) > LEASE_SECONDS / 2
                self.lost = bool(late and self._rival())
            if self.lost:
                raise BusyError(
                    f"Another job has taken over {self.folder}, since this one stood still."
                )
            self.renewed = time.time()

    def keep(self, done: threading.Event) -> None:
        with in_background():
            while not done.wait(LEASE_SECONDS / 6):
                with suppress(Exception):  # five more tries follow
                    self.renew()

    def withdraw(self) -> None:
        with suppress(OSError, StorageError):  # it lapses by itself
            self._file.fs.rm_file(self._file.path)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
