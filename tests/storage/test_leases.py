import os
import threading
import time
from contextlib import suppress

import pytest

from lmkl_dask.data.convert import convert
from lmkl_dask.errors import BusyError
from lmkl_dask.storage import leases
from lmkl_dask.storage.files import entries, remove, write_json
from lmkl_dask.storage.formats import stamp
from lmkl_dask.storage.leases import claimed, require_claim
from lmkl_dask.storage.paths import resolve_path
from tests.problems import blob_dataset

ELSEWHERE = {"host": "other", "pid": 1, "pid_space": "another boot", "born": 0}


def foreign_lease(offset=0.0):
    return stamp("lease") | {"id": "a", "time": time.time() + offset, "holder": ELSEWHERE}


@pytest.fixture(autouse=True)
def one_try(monkeypatch):
    monkeypatch.setattr(leases, "_TRIES", 1)


@pytest.mark.parametrize("offset", [-86400, -180, 86400])
def test_a_lease_lapses_by_the_stores_clock(place, monkeypatch, offset):
    folder = resolve_path(f"{place}/run")
    write_json(folder / ".lease-a.partial", foreign_lease(offset))
    with pytest.raises(BusyError, match="on other"), claimed(folder):
        pass
    monkeypatch.setattr(leases, "modified", lambda file: 121 * (file.name != ".lease-a.partial"))
    with claimed(folder):
        assert len(entries(folder)) == 1
    assert not entries(folder)


def test_the_age_of_a_lease_is_that_of_its_file(tmp_path):
    write_json(lease := resolve_path(tmp_path / ".lease-a.partial"), foreign_lease(86400))
    os.utime(lease.path, (time.time() - 121,) * 2)
    with claimed(lease.parent):
        assert not lease.exists()


def test_of_many_at_once_no_two_hold_a_folder(place, monkeypatch):
    monkeypatch.setattr(leases, "_TRIES", 4)
    folder, inside, seen = resolve_path(f"{place}/run"), [], []
    write_json(folder / "a", 0)

    def contend():
        with suppress(BusyError), claimed(folder):
            inside.append(0)
            time.sleep(0.05)
            seen.append(len(inside))
            inside.pop()

    threads = [threading.Thread(target=contend) for _ in range(4)]
    for act in (threading.Thread.start, threading.Thread.join):
        list(map(act, threads))
    contend()
    assert set(seen) == {1}
    assert [entry.name for entry in entries(folder)] == ["a"]


def test_a_job_that_stood_still_cannot_commit(place):
    folder = resolve_path(f"{place}/run")
    with claimed(folder):
        require_claim(folder)
        remove(*entries(folder))
        with pytest.raises(BusyError, match="taken over"):
            require_claim(folder)


@pytest.mark.slow
def test_a_policy_that_ends_at_the_folder(proxy):
    proxy.fault = lambda _, path, __: None if "data.zarr/" in f"{path}/" else "denied"
    for mode in ("create", "overwrite"):
        assert convert(blob_dataset(9), f"s3://{proxy.bucket}/data.zarr", mode)["samples"] == 9
