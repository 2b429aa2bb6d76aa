"""One writer at a time, also on object storage, where nothing frees a killed process's lock."""

import json
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from upath import UPath

from lmkl_dask.errors import InputError
from lmkl_dask.storage.files import read_json
from lmkl_dask.storage.formats import require_format, stamp
from lmkl_dask.storage.locks import locked
from lmkl_dask.storage.paths import is_local
from lmkl_dask.storage.processes import is_alive, process_record

LEASE_SECONDS = 120.0


def claimed(path: UPath) -> AbstractContextManager[None]:
    return locked(Path(path.path)) if is_local(path) else _leased(path)


def require_claim(path: UPath) -> None:
    """Before a commit: the lease of a process that stood still may have passed to another."""
    if not is_local(path) and not _is_ours(_lease_of(path)):
        raise InputError(f"Another job has taken over {path}, since this one stood still.")


@contextmanager
def _leased(path: UPath) -> Iterator[None]:
    """The lease is an object beside `path` that names its holder and its last renewal."""
    lease = _lease_of(path)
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
        with suppress(Exception):  # it lapses by itself
            if _is_ours(lease):
                lease.fs.rm_file(lease.path)


def _lease_of(path: UPath) -> UPath:
    return path.with_name(f".{path.name}.lock")


def _content() -> bytes:
    renewal = {"id": uuid.uuid4().hex, "time": time.time(), "holder": process_record()}
    return json.dumps(stamp("lease") | renewal).encode()


def _read(lease: UPath) -> dict[str, Any] | None:
    if (content := read_json(lease)) is not None:
        require_format(content, "lease", lease)
    return content


def _is_ours(lease: UPath) -> bool:
    content, ours = _read(lease), process_record()
    keys = ("host", "pid_space", "pid")
    return content is not None and all(content["holder"][key] == ours[key] for key in keys)


def _create(key: UPath) -> bool:
    try:
        key.fs.pipe_file(key.path, _content(), mode="create")
    except FileExistsError:
        return False
    return True


def _take_over(lease: UPath) -> bool:
    """Of several jobs that find the same lapsed lease, one can create its marker."""
    if (content := _read(lease)) is None:
        return _create(lease)
    if time.time() - content["time"] < LEASE_SECONDS and is_alive(content["holder"]) is not False:
        return False
    marker = lease.with_name(f"{lease.name}.{content['id']}")
    # The job that made the marker may have been killed in its turn.
    if not (_create(marker) or _take_over(marker)):
        return False
    lease.fs.pipe_file(lease.path, _content())
    return True


def _renew(lease: UPath, done: threading.Event) -> None:
    while not done.wait(LEASE_SECONDS / 6):
        with suppress(Exception):  # five more tries follow
            if _is_ours(lease):
                lease.fs.pipe_file(lease.path, _content())
