import errno
import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jobs.operations.s3_proxy import PASSING
from lmkl_dask import load, read
from lmkl_dask.data.convert import convert
from lmkl_dask.errors import ClusterError
from lmkl_dask.storage.files import read_json, remove, write_json
from lmkl_dask.storage.paths import resolve_path
from tests.problems import blob_dataset, classifier

DATA = blob_dataset(30)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("lmkl_dask.storage.faults.PATIENCE_SECONDS", 0)


def test_every_request_outlasts_every_passing_fault(proxy):
    file = resolve_path(f"s3://{proxy.bucket}/folder/a.json")
    for kind in PASSING:
        due = []
        proxy.fault = lambda *_, due=due: due.pop() if due else None
        for request, expected in (
            (lambda: write_json(file, [1, 2]), None),
            (file.is_file, True),
            (file.parent.is_dir, True),
            (lambda: read_json(file), [1, 2]),
            (file.read_text, "[\n 1,\n 2\n]"),
            (lambda: remove(file.parent), None),
            (file.exists, False),
        ):
            due[:] = [kind]
            assert request() == expected, kind


@pytest.mark.slow
def test_an_outage_at_any_request_is_not_damage(proxy, impatient):
    base = resolve_path(f"s3://{proxy.bucket}")
    convert(DATA, base / "data.zarr")
    classifier(max_iter=0).fit(DATA).save(base / "model.zarr")
    np.savez(archive := io.BytesIO(), a=DATA["a"], y=DATA["label"])
    (base / "data.npz").write_bytes(archive.getvalue())
    for work in (
        lambda: read(base / "data.zarr").compute(),
        lambda: read(base / "data.npz"),
        lambda: load(base / "model.zarr"),
    ):
        proxy.fault = lambda *_: None
        proxy.counts.clear()
        work()
        for sound in np.unique(np.linspace(0, proxy.counts.total() - 1, 6, dtype=int)):
            proxy.counts.clear()
            kind = ("busy", "expired")[sound % 2]
            proxy.fault = lambda *_, n=sound, kind=kind: kind if proxy.counts[None] >= n else None
            with pytest.raises(ClusterError, match=r"HTTP (503|400).* the same command continues"):
                work()


@pytest.mark.parametrize(("kind", "status"), [("busy", 1), ("expired", 1), ("denied", 2)])
def test_only_what_the_user_must_mend_has_status_2(proxy, impatient, lmkl, kind, status):
    proxy.fault = lambda *_: kind
    error = lmkl("inspect", f"s3://{proxy.bucket}/data.zarr", status=status)["error"]
    assert {"busy": "503", "expired": "ExpiredToken", "denied": "AccessDenied"}[kind] in error


def test_a_failing_disk_is_not_damage(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ESTALE, "Stale file handle")

    convert(DATA, tmp_path / "data.zarr")
    assert_array_equal(read(tmp_path / "data.zarr")["a"], DATA["a"])
    monkeypatch.setattr("zarr.storage._local._get", fail)
    with pytest.raises(ClusterError, match="Stale file handle"):
        read(tmp_path / "data.zarr")
