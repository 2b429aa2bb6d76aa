import json
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

from lmkl_dask.cli.main import main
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


@pytest.fixture(scope="session")
def bucket():
    """Plain s3:// URLs lead to a server on loopback, through the variables that users set."""
    moto_server, s3fs = map(pytest.importorskip, ("moto.server", "s3fs"))
    server = moto_server.ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        s3fs.S3FileSystem().mkdir("features")
        yield "s3://features"
        s3fs.S3FileSystem.clear_instance_cache()
    server.stop()


@pytest.fixture
def lmkl(capsys):
    """Runs a command in this process, and gives its JSON once the exit status is as expected."""

    def run(*arguments, status=0):
        capsys.readouterr()
        found, printed = main([*map(str, arguments), "--json"]), capsys.readouterr()
        assert found == status, printed
        return json.loads(printed.out)

    return run
