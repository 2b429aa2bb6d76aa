import os
import signal
import subprocess
import sys
import tracemalloc
import warnings

import numpy as np
import pytest
from distributed import Client, LocalCluster

from lmkl_dask import read_gram
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.kernels import Gaussian
from tests.problems import blobs, classifier, regressor, waves

pytestmark = pytest.mark.slow


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_many_variances_come_in_batches():
    model, (views, _) = regressor().fit(*waves(200)), waves(200_000, seed=1)
    assert peak_bytes(lambda: model.predict(views, return_std=True)) < 200e6


def test_a_budget_holds():
    views, labels = blobs(6000, 10, widths=[5] * 8)
    free, tight = (classifier(memory_budget=budget, max_iter=0) for budget in (None, "120 MB"))
    assert peak_bytes(lambda: tight.fit(views, labels)) < 120e6
    assert peak_bytes(lambda: free.fit(views, labels)) > 160e6


def test_a_factor_larger_than_the_workers_spills_to_disk(tmp_path):
    (views, labels), new = blobs(13_000, spread=0.5), blobs(200, seed=1, spread=0.5)
    model = classifier(solver="exact", precision="float64", max_iter=0, learn_samples=300)
    place = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    size = {"n_workers": 1, "threads_per_worker": 2, "memory_limit": "1 GB"}
    with LocalCluster(**place, **size) as cluster, Client(cluster) as client:
        model.fit(views, labels)
        totals = client.run(lambda dask_worker: dict(dask_worker.digests_total))
    written = [
        v for one in totals.values() for k, v in one.items() if k[-2:] == ("disk-write", "bytes")
    ]
    assert model.plan_.spills and sum(written) > 1e8
    assert model.score(*new) > 0.95


def test_wide_unscaled_views_stay_out_of_the_graph(client):
    views, labels = blobs(2500, widths=[2048])
    views["a"] *= 1000
    model = classifier(learn_samples=300, scaling="none")
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert model.fit(views, labels).score(views, labels) == 1
    with pytest.warns(DataWarning, match="nearly the identity"):
        model.set_params(kernels=Gaussian(width=1), max_iter=0).fit(views, labels)


def test_a_relative_store_is_the_drivers(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert str(tmp_path) not in client.run(os.getcwd).values()
    classifier(store="gram.zarr").fit(*blobs())
    assert np.isfinite(read_gram(tmp_path / "gram.zarr")).all()


def test_small_workers_refuse_a_large_tile():
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=1, memory_limit="500MB", **local) as small,
        Client(small),
        pytest.raises(InputError, match="lower tile_size"),
    ):
        classifier(tile_size=5000).fit(*blobs(5000))


def test_a_script_without_a_main_guard(tmp_path):
    np.savez(tmp_path / "data.npz", y=blobs()[1], **blobs()[0])
    (tmp_path / "job.toml").write_text('[data]\npath = "data.npz"\n[cluster]\nworkers = 1\n')
    (tmp_path / "script.py").write_text(
        "import lmkl_dask\n"
        "print(lmkl_dask.train('data.npz', 'run').converged_, flush=True)\n"
        "lmkl_dask.plan('job.toml')\n"
    )
    command = [sys.executable, "script.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert done.stdout.startswith("True")
    assert "__main__" in done.stderr.strip().rpartition("ClusterError")[2]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_cleanly(tmp_path, how):
    views, labels = blobs(2000)
    np.savez(tmp_path / "data.npz", y=labels, **views)
    command = [sys.executable, "-m", "lmkl_dask", "train", "data.npz", "--out=run"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts its background jobs deaf to SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as driver:
        next(line for line in driver.stderr if "learn 1 loss" in line)
        driver.send_signal(how)
        rest = driver.stderr.read()
    assert driver.returncode == 1
    assert "Interrupted" in rest
    assert "Traceback" not in rest
