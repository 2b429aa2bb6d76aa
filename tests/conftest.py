from pathlib import Path

import pytest
from distributed import Client, LocalCluster

from lmkl_dask.execution.session import current_session

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return SHARED_DATA


@pytest.fixture(scope="session")
def cluster():
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as running:
        yield running


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        yield connected


@pytest.fixture(params=["threads", "processes"])
def session(request):
    """Runs a test on both schedulers."""
    if request.param == "processes":
        request.getfixturevalue("client")
    return current_session()
