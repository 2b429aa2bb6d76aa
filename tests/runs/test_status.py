import os
import signal
import socket
import threading
import time
from types import SimpleNamespace

import dask
import pytest

import lmkl_dask.runs.status as module
from lmkl_dask import cancel, status
from lmkl_dask.errors import BusyError, ClusterError
from lmkl_dask.execution.base import active_client
from lmkl_dask.execution.progress import Progress
from lmkl_dask.runs.folder import RunFolder
from lmkl_dask.storage.files import read_json, write_json
from lmkl_dask.storage.paths import resolve_path
from tests.storage.test_leases import ELSEWHERE


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(module, "_BEAT_SECONDS", 0.02)
    monkeypatch.setattr(module, "_CANCEL_SECONDS", 0)


@pytest.mark.parametrize("offset", [-86400, -120, 180, 86400])
def test_a_job_is_judged_by_the_stores_clock(tmp_path, lmkl, offset):
    folder = resolve_path(tmp_path)
    token = module.announce(folder, process=ELSEWHERE, updated=time.time() + offset)["token"]
    assert status(folder)["state"] == "running"
    assert "has not stopped yet" in lmkl("cancel", folder, status=1)["error"]
    assert read_json(folder / "cancel.json")["token"] == token
    os.utime(tmp_path / "status.json", (time.time() - 61,) * 2)
    assert cancel(folder)["state"] == "killed"


def test_who_may_not_write_waits_for_a_heartbeat(tmp_path, monkeypatch):
    def refuse(_):
        raise PermissionError

    monkeypatch.setattr(module, "store_time", refuse)
    module.announce(folder := resolve_path(tmp_path), process=ELSEWHERE)
    os.utime(tmp_path / "status.json", (0, 0))
    threading.Timer(
        0.1, write_json, (folder / "status.json", read_json(folder / "status.json"))
    ).start()
    assert status(folder)["state"] == "running"
    monkeypatch.setattr(module, "_SILENCE_SECONDS", 0.1)
    assert status(folder)["state"] == "killed"


def test_a_driver_that_hangs_ends_and_frees_its_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("lmkl_dask.runs.stalls.STALL_SECONDS", 0.3)
    monkeypatch.setattr("lmkl_dask.runs.stalls._BUSY_SHARE", 100)
    earlier, run = signal.signal(signal.SIGTERM, signal.default_int_handler), RunFolder(tmp_path)
    try:
        with (
            pytest.raises(ClusterError, match="has done nothing"),
            run.claimed(),
            module.reporting(run.path),
        ):
            threading.Event().wait(60)
    finally:
        signal.signal(signal.SIGTERM, earlier)
    with run.claimed():
        assert status(tmp_path)["state"] == "failed"


def test_a_job_on_windows_is_cancelled_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(module, "os", SimpleNamespace(getpid=os.getpid))  # its kill ends a process
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), module.reporting(resolve_path(tmp_path)):
            cancel(tmp_path)
            for _ in range(3000):
                time.sleep(0.01)
    finally:
        signal.signal(signal.SIGTERM, earlier)
    assert status(tmp_path)["state"] == "cancelled"


def test_object_storage_is_not_written_at_every_heartbeat(tmp_path, monkeypatch):
    states, beats = [], threading.Semaphore(0)
    monkeypatch.setattr(module, "write_json", lambda _, content: states.append(content["state"]))
    monkeypatch.setattr(module._Reporter, "_is_cancelled", lambda _: beats.release())
    with module.reporting(resolve_path(f"memory://{tmp_path.name}/run")):
        assert all(beats.acquire(timeout=60) for _ in range(5))
    assert states == ["running", "finished"]


def test_an_ousted_job_stops_and_leaves_the_status_alone(tmp_path, monkeypatch):
    run = RunFolder(tmp_path)
    with pytest.raises(BusyError, match="taken over"), run.claimed(), module.reporting(run.path):
        next(tmp_path.glob(".lease-*")).unlink()
        monkeypatch.setattr("lmkl_dask.storage.leases.LEASE_SECONDS", 0)
        with Progress().stage("learn"):
            pass
    assert status(tmp_path)["state"] == "running"


def test_a_scheduler_that_is_down_may_come_back(tmp_path, lmkl, monkeypatch, closed_port):
    monkeypatch.setattr("lmkl_dask.execution.connect._CONNECT_SECONDS", 0.2)
    arguments = ("train", tmp_path / "data.npz", f"--out={tmp_path}/run", "--scheduler")
    assert "Once it does" in lmkl(*arguments, f"tcp://127.0.0.1:{closed_port}", status=1)["error"]
    lmkl(*arguments, "tcp://127.0.0.1:port", status=2)
    assert active_client() is None and not dask.config.get("scheduler", None)


@pytest.fixture
def closed_port():
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        yield own.getsockname()[1]
