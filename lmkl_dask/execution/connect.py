"""Starts a local cluster, or joins a running one, for the length of a job."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from dask.system import CPU_COUNT

from lmkl_dask.errors import ClusterError, InputError

_CONNECT_SECONDS = 10


@contextmanager
def connect(workers: int | None = None, scheduler: str | None = None) -> Iterator[None]:
    """Make a client the active one. With neither argument, leave things as they are."""
    if workers is not None and scheduler is not None:
        raise InputError("Give either workers or scheduler, not both.")
    if scheduler is not None:
        with _running_cluster(scheduler):
            yield
    elif workers is not None:
        with _local_cluster(workers):
            yield
    else:
        yield


@contextmanager
def _running_cluster(address: str) -> Iterator[None]:
    from distributed import Client

    try:
        client = Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from None
    with client:
        yield


@contextmanager
def _local_cluster(workers: int) -> Iterator[None]:
    from distributed import Client, LocalCluster
    from distributed.system import MEMORY_LIMIT

    if workers < 1:
        raise InputError(f"workers must be at least 1, not {workers}.")
    environment = dict(os.environ)
    try:
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=max(CPU_COUNT // workers, 1),
            memory_limit=MEMORY_LIMIT // workers,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL,
        )
    except RuntimeError as error:
        raise ClusterError(
            "The worker processes did not start. In a script, put the call under "
            '`if __name__ == "__main__":`.'
        ) from error
    finally:
        # Dask leaves its workers' thread limits here, where every later child would inherit them.
        os.environ.clear()
        os.environ.update(environment)
    with cluster, Client(cluster):
        yield
