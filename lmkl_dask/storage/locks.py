"""The lock beside a folder, by which version 0.1 keeps out other jobs.

It is taken wherever the storage allows, so that a driver of that version and a later one exclude
each other. On a disk it also shows at once that a killed job is gone.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from upath import UPath

from lmkl_dask.errors import BusyError, StorageError
from lmkl_dask.storage.faults import reply_of
from lmkl_dask.storage.files import read_json
from lmkl_dask.storage.paths import is_local, is_root

Content = dict[str, Any]


class Lock:
    """As it is, the lock of a root, which has nothing beside it."""

    flocked = False

    def __enter__(self) -> None:
        return

    def __exit__(self, *_: object) -> None:
        return

    def renew(self) -> bool:
        """Whether it is still ours."""
        return True


def lock_beside(
    folder: UPath, content: Callable[[], Content], is_live: Callable[[UPath, Content], bool]
) -> Lock:
    if is_root(folder):
        return Lock()
    return _OnDisk(folder) if is_local(folder) else _AsObject(folder, content, is_live)


class _OnDisk(Lock):
    def __init__(self, folder: UPath) -> None:
        self._folder = path = Path(folder.path).resolve()
        # Without flock, a marker would outlive a killed job and block other hosts.
        self._lock = FileLock(path.with_name(f".{path.name}.lock"), fallback_to_soft=False)

    def __enter__(self) -> None:
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise BusyError(
                f"Another job is using {self._folder}. Wait for it, or use another."
            ) from None
        except (OSError, NotImplementedError):  # a read-only parent, or a disk without flock
            return
        self.flocked = True

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class _AsObject(Lock):
    """Taken while the folder's lease is held, so only a driver of version 0.1 can contend."""

    def __init__(
        self,
        folder: UPath,
        content: Callable[[], Content],
        is_live: Callable[[UPath, Content], bool],
    ) -> None:
        self._folder, self._key = folder, folder.with_name(f".{folder.name}.lock")
        self._content, self._is_live, self._taken = content, is_live, False

    def __enter__(self) -> None:
        with suppress(PermissionError):  # a policy that ends at the folder
            found = read_json(self._key)
            if found is None:
                self._create()
            elif "token" in found or not self._is_live(self._key, found):
                self._write()
            self._taken = self._is_ours()
            if not self._taken:
                raise BusyError(
                    f"Another job is using {self._folder}. Wait for it; if it was killed, its "
                    "claim ends within two minutes."
                )

    def _create(self) -> None:
        try:
            self._write(mode="create")
        except FileExistsError:  # perhaps by our own first try, whose reply was lost
            return
        except PermissionError as error:
            if reply_of(error)[0] != 501:
                raise
            self._write()

    def _write(self, **condition: str) -> None:
        self._key.fs.pipe_file(self._key.path, json.dumps(self._content()).encode(), **condition)

    def _is_ours(self) -> bool:
        return (read_json(self._key) or {}).get("token") == self._content()["token"]

    def renew(self) -> bool:
        if self._taken and (ours := self._is_ours()):
            self._write()
        return not self._taken or ours

    def __exit__(self, *_: object) -> None:
        with suppress(OSError, StorageError):  # it lapses by itself
            if self._taken and self._is_ours():
                self._key.fs.rm_file(self._key.path)
