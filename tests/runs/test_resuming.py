import errno
import gc
import os
import subprocess
import sys
import time
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, default_client
from numpy.testing import assert_allclose

from lmkl_dask import cancel, compare, load, status, submit, train
from lmkl_dask.data.checks import scan
from lmkl_dask.data.convert import convert
from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.data.samples import Samples
from lmkl_dask.errors import ClusterError, InputError
from lmkl_dask.execution.allocator import release_freed_memory
from lmkl_dask.execution.connect import connect, seconds_for_workers
from lmkl_dask.execution.progress import Progress
from lmkl_dask.execution.session import ThreadSession
from lmkl_dask.gp.learning.objective import Objective
from lmkl_dask.mkl import FixedMKLClassifier
from lmkl_dask.runs.folder import RunFolder
from lmkl_dask.runs.record import data_fingerprint
from lmkl_dask.storage.schema import digest
from lmkl_dask.tiles.store import TileStore
from tests.problems import blob_dataset, classifier

JOB = {"tile_size": 64, "learn_samples": 128, "scaling": "standard", "verbose": True}
LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": "CRITICAL"}
DATA = blob_dataset(256)


@pytest.fixture(scope="module")
def expected():
    return classifier(**JOB).fit(DATA).predict_proba(DATA)


def failing(patch, owner, name, after, error=KeyboardInterrupt):
    """Returns the calls that got through."""
    original, calls = getattr(owner, name), []

    def counted(*arguments):
        if len(calls) >= after:
            raise error
        calls.append(arguments)
        return original(*arguments)

    patch.setattr(owner, name, counted)
    return calls


def test_logged_steps_are_not_made_again(tmp_path, expected):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        failing(patch, Objective, "evaluate", 4)
        train(DATA, tmp_path / "run", **JOB)
    assert status(tmp_path / "run")["state"] == "cancelled"
    with pytest.MonkeyPatch.context() as patch:
        calls = failing(patch, Objective, "evaluate", 1000)
        model = train(DATA, tmp_path / "run", **JOB)
    assert len(calls) == model.model_.summary.evaluations - 4
    assert_allclose(model.predict_proba(DATA), expected, atol=1e-9)


@pytest.mark.parametrize("place", ["disk", pytest.param("bucket", marks=pytest.mark.slow)])
def test_a_full_disk_and_corrupt_chunks(tmp_path, request, place, expected, capsys):
    run = RunFolder(f"{tmp_path if place == 'disk' else request.getfixturevalue(place)}/full")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="Free some space"):
        failing(patch, TileStore, "write", 9, OSError(errno.ENOSPC, "No space left on device"))
        train(DATA, run.path, **JOB)
    for chunk in (
        run.gram / "gram/c/0/0/0",
        run.checkpoints / "factor.zarr/factor/c/0/0",
        *run.checkpoints.glob("learned*"),
    ):
        chunk.write_bytes(chunk.read_bytes()[::-1])
    assert_allclose(train(DATA, run.path, **JOB).predict_proba(DATA), expected, atol=1e-9)
    assert "tiles of the factor are already made" in capsys.readouterr().err


@pytest.mark.parametrize("damaged", [False, True])
@pytest.mark.slow
def test_the_landmark_sums_continue(tmp_path, monkeypatch, capsys, damaged):
    monkeypatch.setattr("lmkl_dask.storage.checkpoints.LEAST_SECONDS", 0)
    monkeypatch.setattr("lmkl_dask.gp.solvers.nystrom.BLOCKS_PER_CORE", 1)
    monkeypatch.setattr("lmkl_dask.execution.session.CPU_COUNT", 1)
    data, job = blob_dataset(2500), JOB | {"solver": "nystrom", "n_landmarks": 100, "max_iter": 0}
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        failing(patch, sys.modules["lmkl_dask.gp.solvers.projection"], "_wave_parts", 1)
        train(data, tmp_path / "run", **job)
    if damaged:
        content = (sums := tmp_path / "run/checkpoints/sums.zip").read_bytes()
        sums.write_bytes(content[:5000] + b"damaged!" + content[5008:])
    capsys.readouterr()
    found = train(data, tmp_path / "run", **job).predict_proba(DATA)
    log = capsys.readouterr().err
    assert ("sums are already made" in log) != damaged
    assert "] gram" not in log
    assert_allclose(found, classifier(**job).fit(data).predict_proba(DATA), atol=1e-9)


def test_other_work_is_never_mixed_in(tmp_path):
    run = tmp_path / "run"
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        failing(patch, Objective, "evaluate", 2)
        train(DATA, run, **JOB)
    with pytest.raises(InputError, match="differs in n_clusters"):
        train(DATA, run, **JOB, n_clusters=2)
    with pytest.raises(InputError, match="data has changed"):
        train(DATA.assign(a=DATA["a"] + 1e-9), run, **JOB)
    with RunFolder(run).claimed(), pytest.raises(InputError, match="Another job"):
        train(DATA, run, **JOB)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.slow
def test_submit_cancel_and_continue(tmp_path, cluster, expected):
    convert(DATA, store := tmp_path / "data.zarr")
    run, where = tmp_path / "run", {"scheduler": cluster.scheduler_address}
    first = submit(store, run, **where, **JOB)
    assert psutil.Process(first["pid"]).terminal() is None
    with pytest.raises(InputError, match="Another job"):
        submit(store, run, **where, **JOB)
    wait_until(lambda: status(run)["loss"] is not None)
    assert cancel(run)["state"] == "cancelled"
    wait_until(lambda: psutil.Process(first["pid"]).status() == psutil.STATUS_ZOMBIE)
    submit(store, run, **where, **JOB)
    wait_until(lambda: status(run)["state"] != "running")
    assert status(run)["state"] == "finished"
    assert_allclose(load(run).predict_proba(DATA), expected, atol=1e-8)


def at_stage(patch, name, action):
    original, due = Progress.stage, [action]

    def stage(progress, now, total=None):
        if now == name and due:
            due.pop()()
        return original(progress, now, total)

    patch.setattr(Progress, "stage", stage)


def kill_a_worker():
    default_client().wait_for_workers(1, timeout=120)
    psutil.Process(min(default_client().run(os.getpid).values())).kill()


@pytest.mark.slow
def test_lost_workers_and_a_lost_scheduler(tmp_path, monkeypatch, expected):
    with connect(workers=2, wait_minutes=2):
        own = default_client().cluster
        for stage in ("factorize", "predict"):
            at_stage(monkeypatch, stage, kill_a_worker)
        assert_allclose(classifier(**JOB).fit(DATA).predict_proba(DATA), expected, atol=1e-8)
        at_stage(monkeypatch, "learn", own.close)
        with pytest.raises(ClusterError, match="Start it again"):
            train(DATA, tmp_path / "run", **JOB)
    assert_allclose(train(DATA, tmp_path / "run", **JOB).predict_proba(DATA), expected, atol=1e-8)


@pytest.mark.slow
def test_a_classical_method_and_a_comparison_redo_lost_work(monkeypatch):
    model = FixedMKLClassifier(tile_size=64, random_state=0)
    expected = model.fit(DATA).decision_function(DATA)
    trials = {"methods": "mkl", "splits": 2, "random_state": 0}
    scores = compare(DATA, **trials)["accuracy"]
    with connect(workers=1, wait_minutes=2):
        for stage in ("gather", "predict", "compare"):
            at_stage(monkeypatch, stage, kill_a_worker)
        assert_allclose(model.fit(DATA).decision_function(DATA), expected, atol=1e-8)
        assert_allclose(compare(DATA, **trials)["accuracy"], scores)


@pytest.mark.slow
def test_a_worker_that_the_cluster_has_given_up_is_not_awaited_like_a_queued_one():
    impatient = dask.config.set({"distributed.deploy.lost-worker-timeout": "10ms"})
    with impatient, LocalCluster(n_workers=1, **LOCAL) as own, Client(own) as client:
        assert seconds_for_workers(client) == 3600
        client.retire_workers(list(client.nthreads()))
        wait_until(lambda: not own.workers)
        assert seconds_for_workers(client) == 120


def test_a_worker_of_another_version_is_named(client, monkeypatch):
    ask = client.run

    async def older(*arguments, **options):
        return dict.fromkeys(await ask(*arguments, **options), "0.0.1")

    monkeypatch.setattr(client, "run", older)
    with pytest.raises(ClusterError, match=r"Worker tcp://.* has lmkl-dask 0.0.1, but the driver"):
        classifier().fit(DATA)


@pytest.mark.slow
def test_twenty_fits_leave_the_workers_as_they_were():
    def holdings(dask_worker):
        dask.utils.key_split.cache_clear()
        gc.collect()
        release_freed_memory()
        spans = {name[1] for name in dask_worker.digests_total if name[0] == "execute"}
        return len(spans), sys.getallocatedblocks(), psutil.Process().memory_info().rss

    # Dask's logs, profiles and cache of names are bounded, but would take hundreds of fits to fill.
    quiet = {"admin.low-level-log-length": 1, "worker.profile.enabled": False}
    data, found = blob_dataset(900), []
    with (
        dask.config.set({f"distributed.{name}": value for name, value in quiet.items()}),
        LocalCluster(n_workers=2, threads_per_worker=1, **LOCAL) as own,
        Client(own) as client,
    ):
        for _ in range(20):
            classifier(max_iter=1, tol=1, scaling="standard").fit(data)
            gc.collect()
            wait_until(lambda: not any(client.has_what().values()))
            found.append(np.sum(list(client.run(holdings).values()), axis=0))
    spans, objects, memory = np.transpose(found)
    print("After each fit:", objects, "objects, and", memory // 2**20, "MiB")
    assert spans[-1] == 2
    assert objects[-1] < 1.01 * objects[4]
    # A leak raises the floor. A single reading can hold freed memory that is not yet given back.
    assert min(memory[14:]) < 1.02 * min(memory[4:10])


@pytest.mark.slow
def test_the_fault_script(tmp_path):
    script = Path(__file__).parents[2] / "jobs" / "operations" / "faults.py"
    subprocess.run([sys.executable, script, tmp_path, "--kills=3", "--jobs=exact"], check=True)


@pytest.mark.parametrize(
    "labels",
    [
        np.random.default_rng(0).normal(size=(256, 300)),
        np.arange(256) % 3,
        np.array(["cat", "zebra"] * 128, dtype=object),
    ],
)
def test_the_fingerprint_of_labels_is_that_of_their_whole_text(labels):
    data = make_dataset({name: DATA[name].values for name in DATA}, labels)
    samples = Samples.from_dataset(data)
    cells = scan(ThreadSession(), samples.views)
    texts = [np.asarray(one).astype(str).tobytes() for one in (samples.ids, samples.labels)]
    whole = [*(np.frombuffer(text, np.uint8) for text in texts), None, None]
    assert data_fingerprint(data, samples, cells) == digest([list(DATA), cells.hashes, whole])
