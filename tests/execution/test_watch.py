import signal
import threading
from collections import Counter
from types import SimpleNamespace

import psutil
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

from lmkl_dask import status, train
from lmkl_dask.errors import ClusterError
from lmkl_dask.execution import watch
from lmkl_dask.execution.session import current_session
from tests.problems import blob_dataset, classifier
from tests.runs.test_resuming import LOCAL, at_stage

JOB = {"tile_size": 64, "max_iter": 0, "scaling": "standard", "verbose": False}
DATA = blob_dataset(256)


def worker(now, status="running", cpu=0, **tasks):
    metrics = {"task_counts": tasks, "cpu": cpu}
    return {"name": "a", "status": status, "last_seen": now - 86400, "metrics": metrics}


def course(monkeypatch, workers):
    """The first second at which each thing happens, for workers that are a function of the time."""
    now, events = 0, {}
    monkeypatch.setattr(watch, "time", SimpleNamespace(monotonic=lambda: now))
    watching = watch.Watch("tcp://head", lambda: 120, Counter())
    for now in range(1, 2000):
        try:
            trouble, restart = watching.look(workers(now))
        except ClusterError as error:
            return events | {"end": now - 1}, str(error)
        for event in ["told"] * bool(trouble) + ["restart"] * bool(restart):
            events.setdefault(event, now - 1)
    return events, ""


@pytest.mark.parametrize(
    ("workers", "events", "words"),
    [
        (lambda t: {"w": worker(t, cpu=100, executing=1)}, {}, ""),
        (lambda t: {"w": worker(t, memory=t), "idle": worker(t, "paused")}, {}, ""),
        (lambda t: {"w": worker(t, executing=1)}, {"told": 61, "end": 601}, "601 s on w"),
        (lambda t: None, {"told": 16, "end": 121}, "scheduler at tcp://head"),
        (lambda t: {}, {"told": 16, "end": 121}, "dask worker tcp://head"),
        (
            lambda t: {f"w{t // 123}": worker(0, cpu=100, executing=1)},
            {"told": 16, "restart": 121, "end": 243},
            "Worker w1 has not answered",
        ),
        (
            lambda t: {f"w{t // 63}": worker(t, "paused", ready=1), "v": worker(t, memory=t)},
            {"told": 16, "restart": 61, "end": 123},
            "more memory",
        ),
    ],
)
def test_every_wait_is_named_and_ends_at_the_stated_time(monkeypatch, workers, events, words):
    found, error = course(monkeypatch, workers)
    assert found == events
    assert words in error


@pytest.fixture
def hasty(monkeypatch):
    for name, seconds in {"QUIET": 3, "PAUSED": 6, "SILENT": 8}.items():
        monkeypatch.setattr(watch, f"{name}_SECONDS", seconds)
    monkeypatch.setattr("lmkl_dask.execution.cluster._ANSWER_SECONDS", 5)


@pytest.mark.slow
def test_the_work_leaves_a_stopped_and_a_paused_worker(tmp_path, monkeypatch, hasty):
    expected, told, done = classifier(**JOB).fit(DATA).predict_proba(DATA), [], threading.Event()

    def listen():
        while not done.wait(0.3):
            told.append(status(tmp_path)["stalled"] or "")

    with LocalCluster(n_workers=2, threads_per_worker=1, **LOCAL) as own, Client(own) as client:
        stopped, listener = own.workers[0].worker_address, threading.Thread(target=listen)

        def stop():
            psutil.Process(own.workers[0].pid).send_signal(signal.SIGSTOP)
            listener.start()

        at_stage(monkeypatch, "factorize", stop)
        try:
            model = train(DATA, tmp_path, **JOB)
        finally:
            done.set()
        assert any(f"Worker {stopped} has not answered" in line for line in told)

        def pause(dask_worker):
            dask_worker.memory_manager.memory_pause_fraction = 1e-9
            dask_worker.status = type(dask_worker.status).paused

        at_stage(monkeypatch, "predict", lambda: client.run(pause))
        assert_allclose(model.predict_proba(DATA), expected, atol=1e-8)


@pytest.mark.slow
def test_a_cluster_that_adapts_from_zero_and_unequal_workers(caplog):
    with LocalCluster(n_workers=0, threads_per_worker=1, memory_limit="4GB", **LOCAL) as own:
        adaptive = own.adapt(minimum=0, maximum=1)
        with Client(own) as client:
            assert classifier(**JOB).fit(DATA).score(DATA) > 0.8
            adaptive.stop()
            own.scale(1)
            (spec,) = own.worker_spec.values()
            own.worker_spec["small"] = spec | {"options": spec["options"] | {"memory_limit": "1GB"}}
            own.scale(2)
            client.wait_for_workers(2)
            caplog.set_level("WARNING")  # the cluster has silenced it
            assert current_session().resources().memory == 2 * 10**9
            assert "has only" in caplog.text
