"""Clusters that a job asks of Slurm or Kubernetes."""

import tempfile
import threading
import uuid
from collections.abc import Iterator, Mapping
from concurrent import futures
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from lmkl_dask.errors import ClusterError, InputError
from lmkl_dask.waits import wait_until

_OWNER = "lmkl-dask/job"
_POLL_SECONDS = 3.0
_IDLE_SECONDS = 6 * 3600
"""After so long without a task, the operator removes the cluster of a driver that was killed."""
_IN_SPEC = ("image", "resources", "env", "worker_command", "scheduler_service_type", "idle_timeout")


@contextmanager
def slurm_cluster(options: Mapping[str, Any], workers: int, security: Any) -> Iterator[Any]:
    """Always with TLS: without certificates of the user's, it makes some for this job."""
    make = _library("dask_jobqueue", "slurm").SLURMCluster
    # The workers read their keys from files, so these lie where all nodes see them.
    shared = Path(options.get("shared_temp_directory", ".")).expanduser().absolute()
    with (
        tempfile.TemporaryDirectory(prefix=".lmkl-keys-", dir=shared) as keys,
        ExitStack() as stack,
    ):
        scheduler = {"dashboard_address": "127.0.0.1:0", **options.get("scheduler_options", {})}
        ours = {"security": security or True, "protocol": "tls://", "scheduler_options": scheduler}
        # Else the library cuts a job into several workers, and submits fewer jobs.
        arguments = {"processes": 1, **options, **ours, "shared_temp_directory": keys}
        with _told("slurm"):
            cluster = make(**arguments)
        with cluster:
            # Its handles on the keys would otherwise try to delete them after the folder is gone.
            for name in ("_job_ca_file", "_job_cert", "_job_key"):
                if hasattr(cluster, name):
                    stack.callback(getattr(cluster, name).close)
            with _told("slurm"):
                cluster.sync(_scale, cluster, workers)
            yield cluster


async def _scale(cluster: Any, workers: int) -> None:
    cluster.scale(workers)
    try:
        await cluster  # or a refusal by sbatch would go unseen
    except Exception:
        # Closing the cluster would stumble over the jobs that never began.
        for job in cluster.workers.values():
            if job.job_id is None:
                job.status = type(job.status).failed
        raise


@contextmanager
def kubernetes_cluster(options: Mapping[str, Any], workers: int, seconds: float) -> Iterator[Any]:
    """Always a new cluster, and only that one is deleted at the end."""
    library, rest = _library("dask_kubernetes.operator", "kubernetes"), dict(options)
    with _told("kubernetes"):
        spec = _cluster_spec(library, rest, workers)
    mode = _library("dask_kubernetes.operator.kubecluster.kubecluster", "kubernetes").CreateMode
    # With shutdown_on_close, it would also delete a cluster that it had refused to join.
    ours = {
        "custom_cluster_spec": spec,
        "create_mode": mode.CREATE_ONLY,
        "shutdown_on_close": False,
    }
    started: futures.Future = futures.Future()

    def start() -> None:
        try:
            started.set_result(library.KubeCluster(**{"quiet": True, **rest, **ours}))
        except Exception as error:
            started.set_exception(error)

    def has_started(_: float) -> bool:
        # The operator's handlers race, and can leave a sound cluster Pending for good.
        with suppress(Exception):  # KubeCluster meets the same fault, and tells it
            for own in _own(spec, rest.get("namespace")):
                balanced = own.spec.scheduler.service.type == "LoadBalancer"
                if own.status.phase == "Pending" and not balanced:
                    own.patch({"status": {"phase": "Running"}}, type="merge")
        return bool(futures.wait([started], _POLL_SECONDS).done)

    # On a thread, since the library waits for ever for a pod that never starts.
    threading.Thread(target=start, daemon=True).start()
    try:
        trouble = f"The scheduler of the DaskCluster {spec['metadata']['name']} has not started"
        if not wait_until(has_started, seconds, trouble):
            raise ClusterError(f"{trouble}. Check its image and resources, or raise wait_minutes.")
        with _told("kubernetes"):
            cluster = started.result()
        with cluster:
            yield cluster
    finally:
        with suppress(Exception):  # the operator removes it once it is idle
            for own in _own(spec, rest.get("namespace")):
                own.delete()


def _cluster_spec(library: Any, options: dict[str, Any], workers: int) -> dict[str, Any]:
    """Takes its keys out of `options`. The library's own runs commands that Dask no longer has."""
    name = options.pop("name", "lmkl-{uuid}").replace("{uuid}", uuid.uuid4().hex[:10])
    given = {key: options.pop(key) for key in _IN_SPEC if key in options}
    if isinstance(spec := options.pop("custom_cluster_spec", None), str):
        spec = _library("yaml", "kubernetes").safe_load(Path(spec).read_text(encoding="utf-8"))
    elif spec is None:
        if "image" not in given:
            raise ValueError("give an image that has lmkl-dask, as deploy/Dockerfile makes.")
        defaults = {"worker_command": "dask worker", "idle_timeout": _IDLE_SECONDS}
        spec = library.make_cluster_spec(name, n_workers=workers, **defaults | given)
        spec["spec"]["scheduler"]["spec"]["containers"][0]["args"][:1] = ["dask", "scheduler"]
    labels = spec["metadata"].get("labels", {}) | {_OWNER: uuid.uuid4().hex}
    return spec | {"metadata": spec["metadata"] | {"labels": labels}}


def _own(spec: dict[str, Any], namespace: str | None) -> list[Any]:
    label = {_OWNER: spec["metadata"]["labels"][_OWNER]}
    return list(
        import_module("kr8s").get("daskclusters", namespace=namespace, label_selector=label)
    )


def _library(name: str, extra: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise InputError(f"[cluster.{extra}] needs an extra: install lmkl-dask[{extra}].") from None


@contextmanager
def _told(kind: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise InputError(f"In [cluster.{kind}]: {error}") from None
    except Exception as error:  # each library has errors of its own
        raise ClusterError(f"The cluster of [cluster.{kind}] did not start: {error}") from None
