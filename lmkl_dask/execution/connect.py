"""Starts a cluster, or joins a running one, for the length of a job."""

import logging
import os
import ssl
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import dask
from dask.system import CPU_COUNT

from lmkl_dask.errors import ClusterError, InputError, unknown_name
from lmkl_dask.execution.base import active_client
from lmkl_dask.execution.batch_clusters import kubernetes_cluster, slurm_cluster
from lmkl_dask.waits import wait_until

TLS_KEYS = ("tls_ca_file", "tls_cert", "tls_key")
PLACES = ("scheduler", "slurm", "kubernetes")
_KINDS = {
    "workers": (int, "a whole number"),
    "wait_minutes": (int | float, "a number"),
    "slurm": (dict, "a table"),
    "kubernetes": (dict, "a table"),
} | dict.fromkeys(("scheduler", *TLS_KEYS), (str | os.PathLike, "text"))
_CONNECT_SECONDS = 30
_WAIT_MINUTES = 60
_VACANT_MINUTES = 2
_wait_minutes: ContextVar[float | None] = ContextVar("wait_minutes", default=None)


def check_cluster(options: Mapping[str, Any]) -> None:
    """`options` is a job's [cluster] table."""
    for name, value in options.items():
        if name not in _KINDS:
            raise unknown_name("key of [cluster]:", name, _KINDS)
        kind: Any = _KINDS[name][0]
        if isinstance(value, bool) or not isinstance(value, kind):
            raise InputError(f"{name} must be {_KINDS[name][1]}, not {value!r}.")
        if isinstance(value, int | float) and not value > 0:
            raise InputError(f"{name} must be above 0, not {value}.")
    places = [name for name in PLACES if name in options]
    if len(places) > 1:
        raise InputError(f"Give either {places[0]} or {places[1]}, not both.")
    if (given := options.keys() & TLS_KEYS) and len(given) < len(TLS_KEYS):
        raise InputError(f"TLS needs all of {', '.join(TLS_KEYS)}.")
    if given and "kubernetes" in options:
        raise InputError("dask-kubernetes cannot use TLS. Give the address of a DaskCluster.")


@contextmanager
def connect(
    workers: int | None = None, scheduler: str | None = None, **rest: Any
) -> Iterator[None]:
    """Make a client the active one. The arguments are the keys of [cluster].

    Without a place to run, or with a client already active, things are left as they are.
    """
    given = {"workers": workers, "scheduler": scheduler} | rest
    options = {name: value for name, value in given.items() if value is not None}
    check_cluster(options)
    with ExitStack() as stack:
        if "wait_minutes" in options:
            stack.callback(_wait_minutes.reset, _wait_minutes.set(rest["wait_minutes"]))
        if options.keys() & {"workers", *PLACES} and active_client() is None:
            _enter(stack, options)
        yield


def seconds_for_workers(client: Any) -> float:
    """How long to wait without any worker: longer where some were asked for and may be queued."""
    # Unlike its `plan`, this leaves out the workers that the cluster has lost and given up.
    asked_for = getattr(client.cluster, "requested", None)
    return 60 * (_wait_minutes.get() or (_WAIT_MINUTES if asked_for else _VACANT_MINUTES))


def _enter(stack: ExitStack, options: dict[str, Any]) -> None:
    from distributed import Client

    count, minutes = options.get("workers", 1), options.get("wait_minutes", _WAIT_MINUTES)
    if "scheduler" in options:
        client = stack.enter_context(_joined(options["scheduler"], _security(options)))
        if "workers" not in options:
            return
    else:
        if "slurm" in options:
            cluster = slurm_cluster(options["slurm"], count, _security(options))
        elif "kubernetes" in options:
            cluster = kubernetes_cluster(options["kubernetes"], count, 60 * minutes)
        else:
            # After Dask's 15 s, a worker that is slow to restart would be given up for good.
            patience = {"distributed.deploy.lost-worker-timeout": f"{_VACANT_MINUTES}m"}
            stack.enter_context(dask.config.set(patience))
            cluster = _local_cluster(count)
        client = stack.enter_context(Client(stack.enter_context(cluster)))

    def all_came(seconds: float) -> bool:
        with suppress(TimeoutError):
            client.wait_for_workers(count, timeout=seconds)
            return True
        return False

    # The plan is made for the workers that are there.
    if not wait_until(all_came, 60 * minutes, f"Not all of {count} workers have come"):
        raise ClusterError(
            f"Not all of {count} workers came in {minutes:g} minutes. See their logs, ask for "
            "fewer, or raise wait_minutes."
        )


def _security(options: Mapping[str, Any]) -> Any:
    """None leaves it to Dask's own configuration."""
    from distributed import Security

    if not options.keys() & TLS_KEYS:
        return None
    authority, cert, key = files = [os.fspath(options[name]) for name in TLS_KEYS]
    for name, file in zip(TLS_KEYS, files, strict=True):
        if not Path(file).is_file():
            raise InputError(f"The {name} {file} does not exist.")
    roles = ("client", "scheduler", "worker")
    pairs = {f"tls_{role}_cert": cert for role in roles} | {f"tls_{r}_key": key for r in roles}
    return Security(require_encryption=True, tls_ca_file=authority, **pairs)


def _joined(address: str, security: Any) -> Any:
    from distributed import Client

    try:
        # A first try apart, since a client that fails to start can stay Dask's default.
        Client(address, timeout=_CONNECT_SECONDS, security=security, set_as_default=False).close()
        return Client(address, timeout=_CONNECT_SECONDS, security=security)
    except TypeError:
        raise InputError(f"{address} needs {', '.join(TLS_KEYS)}.") from None
    except (OSError, ValueError, RuntimeError) as error:
        cause = error.__cause__ or error
        text = f"No Dask scheduler answers at {address}: {cause}."
        if isinstance(cause, ssl.SSLCertVerificationError) or not isinstance(error, OSError):
            raise InputError(text) from None
        raise ClusterError(f"{text} Once it does, the same command continues.") from None


def _local_cluster(workers: int) -> Any:
    from distributed import LocalCluster
    from distributed.system import MEMORY_LIMIT

    environment = dict(os.environ)
    try:
        return LocalCluster(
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
