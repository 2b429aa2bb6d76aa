"""What a job is doing, in a file of its folder, and the request that it stop.

Files reach a job on any host, and on object storage.
"""

import os
import signal
import sys
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from upath import UPath

from lmkl_dask.errors import BusyError, InputError
from lmkl_dask.execution.progress import observed_by
from lmkl_dask.runs.stalls import DriverWatch
from lmkl_dask.storage.faults import naming_faults
from lmkl_dask.storage.files import modified, read_json, remove, store_time, write_json
from lmkl_dask.storage.formats import require_format, stamp
from lmkl_dask.storage.leases import require_claim
from lmkl_dask.storage.paths import Location, existing, is_local, reaching
from lmkl_dask.storage.processes import is_alive, process_record
from lmkl_dask.waits import in_background

_STATUS, _CANCEL = "status.json", "cancel.json"
_BEAT_SECONDS = 1.0
_OBJECT_SECONDS = 15.0
"""Between writes to object storage, which limits their rate and may keep every version."""
_SILENCE_SECONDS = 60.0
"""A job on another host that has written nothing for so long counts as killed."""
_RATE_BEATS = 60
_LAST_STAGES = ("factorize", "summarize")
_CANCEL_SECONDS = 60.0


def status(folder: Location, *, wait: bool = False) -> dict[str, Any]:
    """`state` is running, finished, failed, cancelled or killed. See docs/reference/operations.md.

    With `wait`, it returns once the job has ended. Interrupting that leaves the job running.
    """
    if wait:
        return deque(statuses(folder), maxlen=1).pop()
    return _status(existing(folder))


def statuses(folder: Location) -> Iterator[dict[str, Any]]:
    """A status as often as the job writes one, up to its last."""
    path = existing(folder)
    while (found := _status(path))["state"] == "running":
        yield found
        time.sleep(_pause(path))
    yield found


def _pause(folder: UPath) -> float:
    return _BEAT_SECONDS if is_local(folder) else _OBJECT_SECONDS


def _status(path: UPath) -> dict[str, Any]:
    with reaching(path):
        found = _read(path)
        if found["state"] == "running":
            alive = is_alive(found["process"])
            silence = _silence(path / _STATUS) if alive is not False else 0
            if alive is False or silence > _SILENCE_SECONDS:
                # It may have ended in order between the looks.
                earlier, found = found, _read(path)
                if found == earlier and alive:
                    found["stalled"] = f"The driver has written nothing for {silence:.0f} s."
                elif found["state"] == "running" and (found == earlier or alive is False):
                    found |= {"state": "killed", "seconds_left": None, "stalled": None}
    process = {name: found["process"][name] for name in ("host", "pid")}
    hidden = ("process", "token", *stamp("status"))
    return {key: value for key, value in found.items() if key not in hidden} | process


def _read(folder: UPath) -> dict[str, Any]:
    if (found := read_json(folder / _STATUS)) is None:
        raise InputError(f"No job has run in {folder}.")
    require_format(found, "status", folder)
    return dict.fromkeys(("stalled", "summary", "outcome")) | found


def _silence(file: UPath) -> float:
    """Seconds since the last write, by the store's clock, since the hosts' clocks may differ.

    Who may not write there cannot ask that clock, and waits for the next write instead.
    """
    last, start = modified(file), time.monotonic()
    with suppress(OSError):
        return store_time(file.parent) - last
    while modified(file) == last:
        if (waited := time.monotonic() - start) > _SILENCE_SECONDS:
            return waited
        time.sleep(_BEAT_SECONDS)
    return 0.0


def is_running(folder: UPath) -> bool:
    return (folder / _STATUS).exists() and status(folder)["state"] == "running"


def cancel(folder: Location) -> dict[str, Any]:
    """Ask the job to stop, and wait a minute for that. Its checkpoints stay. Returns its status."""
    path, deadline = existing(folder), time.monotonic() + _CANCEL_SECONDS
    # Also of one that looks killed: it may only be cut off from the store.
    if (found := _read(path))["state"] == "running":
        write_json(path / _CANCEL, stamp("status") | {"token": found["token"]})
    while (now := status(path))["state"] == "running" and time.monotonic() < deadline:
        time.sleep(0.1 if is_local(path) else _BEAT_SECONDS)
    return now


def announce(folder: UPath, pid: int | None = None, **fields: Any) -> dict[str, Any]:
    """The first status of a job. That of a submitted one is written before its driver starts."""
    now = time.time()
    first: dict[str, Any] = {"state": "running", "stage": "start", "started": now, "updated": now}
    first |= dict.fromkeys(("done", "total", "loss", "seconds_left", "error", "stalled", "log"))
    first |= {"token": uuid.uuid4().hex, "process": process_record(pid)} | fields
    write_json(folder / _STATUS, stamp("status") | first)
    return first


@contextmanager
def reporting(folder: UPath) -> Iterator[dict[str, Any]]:
    """Keep the status of the job inside. It is stopped if it is cancelled, stalls or is ousted.

    Yields the fields of its last status, for the job to add its `summary` and `outcome` to.
    """
    reporter = _Reporter(folder)
    beats = threading.Thread(target=reporter.beat, daemon=True)
    beats.start()
    end: dict[str, Any] = {"state": "finished"}
    try:
        try:
            with naming_faults(folder), observed_by(reporter):
                yield end
        except KeyboardInterrupt:
            if reporter.fault:
                raise reporter.fault from None
            raise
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
            reporter.write(end | {"seconds_left": None, "stalled": None})
            remove(folder / _CANCEL)


class _Reporter:
    """Hears the job's progress, and writes it down on a thread of its own."""

    def __init__(self, folder: UPath) -> None:
        self._folder, self.ended, self._stop = folder, threading.Event(), False
        self._samples: deque[tuple[float, int]] = deque(maxlen=_RATE_BEATS)
        self._planned_end: float | None = None
        self._watch = DriverWatch()
        self.fault: Exception | None = None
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

    def step(self, stage: str, done: int, total: int | None, loss: float | None) -> None:
        if self._stop:
            self._stop = False
            raise KeyboardInterrupt
        require_claim(self._folder, recent=True)
        self._watch.moved()
        if stage != self._fields["stage"] or not done:
            self._samples = deque(maxlen=_RATE_BEATS)
        latest = {} if loss is None else {"loss": loss}
        self._fields = self._fields | {"stage": stage, "done": done, "total": total} | latest

    def beat(self) -> None:
        pause = _pause(self._folder)
        asked, written, told = False, time.monotonic(), False
        with in_background():
            while not self.ended.wait(_BEAT_SECONDS):
                stalled, overdue = self._watch.look(self._fields["stage"])
                self.fault = self.fault or overdue
                changes = {"seconds_left": self._seconds_left(), "stalled": stalled}
                # The job itself meets a fault of the storage, and tells it.
                with suppress(Exception):
                    if not asked and (self.fault or self._is_cancelled()):
                        asked = True
                        self._interrupt()
                    if time.monotonic() - written >= pause or told != bool(stalled):
                        written, told = time.monotonic(), bool(stalled)
                        self.write(changes | ({"seconds_left": None} if stalled else {}))

    def _is_cancelled(self) -> bool:
        request = read_json(self._folder / _CANCEL)
        return bool(request) and request["token"] == self._fields["token"]

    def write(self, changes: dict[str, Any]) -> None:
        """Never over the status of a job that has taken over."""
        try:
            require_claim(self._folder, recent=True)
        except BusyError as error:
            self.fault = error
            raise
        content = stamp("status") | self._fields | changes | {"updated": time.time()}
        write_json(self._folder / _STATUS, content)

    def _interrupt(self) -> None:
        """A command stops at once. In someone else's process, the job stops at its next step."""
        if signal.getsignal(signal.SIGTERM) is not signal.default_int_handler:
            self._stop = True
        elif sys.platform == "win32":  # where os.kill would end the process on the spot
            signal.raise_signal(signal.SIGTERM)
        else:
            os.kill(os.getpid(), signal.SIGTERM)

    def _seconds_left(self) -> float | None:
        """From the recent rate in the last long stage, and before that from the plan."""
        fields, samples, now = self._fields, self._samples, time.time()
        if fields["stage"] in _LAST_STAGES and fields["total"]:
            samples.append((now, fields["done"]))
            if steps := fields["done"] - samples[0][1]:
                return round((fields["total"] - fields["done"]) * (now - samples[0][0]) / steps, 1)
        left = (self._planned_end or now) - now
        return round(left, 1) if left > 0 else None
