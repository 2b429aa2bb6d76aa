import uuid

import pytest
import s3fs

from jobs.operations.s3_proxy import environment, proxied_s3
from lmkl_dask.storage.objects import guarded


@pytest.fixture(scope="package")
def running_proxy():
    with proxied_s3() as running:
        yield running


@pytest.fixture
def proxy(running_proxy, monkeypatch):
    """Plain s3:// URLs lead through it. `direct` sees the store behind it, with a new `bucket`."""
    for name, value in environment(running_proxy.url).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("lmkl_dask.storage.faults._FIRST_PAUSE", 0.001)
    s3fs.S3FileSystem.clear_instance_cache()
    guarded.cache_clear()
    running_proxy.direct = s3fs.S3FileSystem(
        endpoint_url=running_proxy.direct_url, use_listings_cache=False
    )
    running_proxy.bucket, running_proxy.silent_seconds = uuid.uuid4().hex, 0
    running_proxy.direct.mkdir(running_proxy.bucket)
    running_proxy.fault = lambda *_: None
    running_proxy.written.clear()
    running_proxy.counts.clear()
    yield running_proxy
    s3fs.S3FileSystem.clear_instance_cache()
    guarded.cache_clear()


@pytest.fixture(params=["disk", "bucket"])
def place(request, tmp_path):
    if request.param == "disk":
        return str(tmp_path)
    return f"s3://{request.getfixturevalue('proxy').bucket}"
