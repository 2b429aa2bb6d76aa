"""Names a process so that others on its host can tell whether it still lives."""

import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil


def process_record(pid: int | None = None) -> dict[str, Any]:
    """By default, of this process."""
    process = psutil.Process(pid)
    name = {"host": socket.gethostname(), "pid": process.pid}
    return name | {"pid_space": _pid_space(), "born": _born(process)}


def is_alive(record: dict[str, Any]) -> bool | None:
    """None for a process of another host or container."""
    if (record["host"], record["pid_space"]) != (socket.gethostname(), _pid_space()):
        return None
    try:
        process = psutil.Process(record["pid"])
        # Numbers are used again, so the time of birth must fit too.
        same = abs(_born(process) - record["born"]) < 2
        return same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return None


def _born(process: psutil.Process) -> float:
    """Since the boot, so that setting the clock does not change it."""
    return round(process.create_time() - psutil.boot_time(), 2)


def _pid_space() -> str:
    """Containers and cloned machines can share a host name."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    return os.name
