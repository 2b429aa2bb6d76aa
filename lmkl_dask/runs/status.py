"""What a job is doing, in a file of its folder, and the request that it stop.

Files reach a job on any host, and on object storage.
"""

import os
import signal
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from upath import UPath

from lmkl_dask.errors import InputError
from lmkl_dask.execution.progress import observed_by
from lmkl_dask.storage.files import naming_faults, read_json, remove, write_json
from lmkl_dask.storage.formats import require_format, stamp
from lmkl_dask.storage.paths import Location, existing
from lmkl_dask.storage.processes import is_alive, process_record

_STATUS, _CANCEL = "status.json", "cancel.json"
_BEAT_SECONDS = 1.0
_SILENCE_SECONDS = 60.0
"""A job on another host that has written nothing for so long counts as killed."""
_RATE_BEATS = 60
_LAST_STAGES = ("factorize", "summarize")
_CANCEL_SECONDS = 60.0


def status(folder: Location) -> dict[str, Any]:
    """`state` is running, finished, failed, cancelled or killed. See docs/operations.md."""
    path = existing(folder)
    if (found := read_json(path / _STATUS)) is None:
        raise InputError(f"No job has run in {path}.")
    require_format(found, "status", path)
    if found["state"] == "running" and not _lives(found):
        # It may have ended in order between the two looks.
        found = read_json(path / _STATUS)
        if found["state"] == "running" and not _lives(found):
            found |= {"state": "killed", "seconds_left": None}
    process = {name: found["process"][name] for name in ("host", "pid")}
    hidden = ("process", "token", *stamp("status"))
    return {key: value for key, value in found.items() if key not in hidden} | process


def is_running(folder: UPath) -> bool:
    return (folder / _STATUS).exists() and status(folder)["state"] == "running"


def cancel(folder: Location) -> dict[str, Any]:
    """Ask the job to stop, and wait for that. Its checkpoints stay. Returns its status."""
    path, deadline = existing(folder), time.monotonic() + _CANCEL_SECONDS
    if status(path)["state"] == "running":
        write_json(path / _CANCEL, stamp("status") | {"token": read_json(path / _STATUS)["token"]})
        while is_running(path) and time.monotonic() < deadline:
            time.sleep(0.1)
    return status(path)


def announce(folder: UPath, pid: int | None = None, **fields: Any) -> dict[str, Any]:
    """The first status of a job. That of a submitted one is written before its driver starts."""
    now, blank = time.time(), dict.fromkeys(("done", "total", "loss", "seconds_left", "error"))
    first = {"state": "running", "stage": "start", **blank, "started": now, "updated": now}
    first |= {"log": None, "token": uuid.uuid4().hex, "process": process_record(pid)} | fields
    write_json(folder / _STATUS, stamp("status") | first)
    return first


def _lives(found: dict[str, Any]) -> bool:
    alive = is_alive(found["process"])
    return time.time() - found["updated"] < _SILENCE_SECONDS if alive is None else alive


@contextmanager
def reporting(folder: UPath) -> Iterator[None]:
    reporter = _Reporter(folder)
    beats = threading.Thread(target=reporter.beat, daemon=True)
    beats.start()
    end: dict[str, Any] = {"state": "finished"}
    try:
        with naming_faults(folder), observed_by(reporter):
            yield
    except KeyboardInterrupt:
        end = {"state": "cancelled"}
        raise
    except BaseException as error:
        end = {"state": "failed", "error": str(error)}
        raise
    finally:
        reporter.ended.set()
        beats.join()
        with suppress(Exception):  # the storage may be what failed
            reporter.write(end | {"seconds_left": None})
            remove(folder / _CANCEL)


class _Reporter:
    """Hears the job's progress, and writes it down on a thread of its own."""

    def __init__(self, folder: UPath) -> None:
        self._folder, self.ended, self._stop = folder, threading.Event(), False
        self._samples: deque[tuple[float, int]] = deque(maxlen=_RATE_BEATS)
        self._planned_end: float | None = None
        self._fields = announce(folder, **self._handed_over())

    def _handed_over(self) -> dict[str, Any]:
        """From `submit`, so that a request to stop is not missed while the driver starts."""
        with suppress(InputError):
            found = read_json(self._folder / _STATUS)
            if found and found["state"] == "running" and found["process"]["pid"] == os.getpid():
                return {key: found[key] for key in ("token", "log", "started")}
        return {}

    def expect(self, seconds: float) -> None:
        self._planned_end = time.time() + seconds

    def step(self, stage: str, done: int, total: int | None, note: str) -> None:
        if self._stop:
            self._stop = False
            raise KeyboardInterrupt
        if stage != self._fields["stage"] or not done:
            self._samples = deque(maxlen=_RATE_BEATS)
        loss = {"loss": float(note.split()[1])} if note.startswith("loss ") else {}
        self._fields = self._fields | {"stage": stage, "done": done, "total": total} | loss

    def beat(self) -> None:
        asked = False
        while not self.ended.wait(_BEAT_SECONDS):
            with suppress(Exception):  # the job itself meets a fault of the storage, and tells it
                request = None if asked else read_json(self._folder / _CANCEL)
                if request and request["token"] == self._fields["token"]:
                    asked = True
                    self._interrupt()
                self.write({"seconds_left": self._seconds_left()})

    def write(self, changes: dict[str, Any]) -> None:
        content = stamp("status") | self._fields | changes | {"updated": time.time()}
        write_json(self._folder / _STATUS, content)

    def _interrupt(self) -> None:
        """A command stops at once. In someone else's process, the job stops at its next step."""
        if signal.getsignal(signal.SIGTERM) is signal.default_int_handler:
            os.kill(os.getpid(), signal.SIGTERM)
        else:
            self._stop = True

    def _seconds_left(self) -> float | None:
        """From the recent rate in the last long stage, and before that from the plan."""
        fields, samples, now = self._fields, self._samples, time.time()
        if fields["stage"] in _LAST_STAGES and fields["total"]:
            samples.append((now, fields["done"]))
            if steps := fields["done"] - samples[0][1]:
                return round((fields["total"] - fields["done"]) * (now - samples[0][0]) / steps, 1)
        left = (self._planned_end or now) - now
        return round(left, 1) if left > 0 else None
