"""Clusters that a job asks of Slurm or Kubernetes."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from lmkl_dask.errors import ClusterError, InputError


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
        with _started("slurm", make, {**options, **ours, "shared_temp_directory": keys}) as cluster:
            # Its handles on the keys would otherwise try to delete them after the folder is gone.
            for name in ("_job_ca_file", "_job_cert", "_job_key"):
                if hasattr(cluster, name):
                    stack.callback(getattr(cluster, name).close)
            with _told("slurm"):
                cluster.scale(workers)
                cluster.sync(cluster._correct_state)  # or a refusal by sbatch would go unseen
            yield cluster


def kubernetes_cluster(options: Mapping[str, Any], workers: int) -> Any:
    make = _library("dask_kubernetes.operator", "kubernetes").KubeCluster
    ours = {"n_workers": workers, "shutdown_on_close": True}
    return _started("kubernetes", make, {"quiet": True, **options, **ours})


def _library(name: str, extra: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise InputError(f"[cluster.{extra}] needs an extra: install lmkl-dask[{extra}].") from None


def _started(kind: str, make: Any, options: dict[str, Any]) -> Any:
    with _told(kind):
        return make(**options)


@contextmanager
def _told(kind: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise InputError(f"In [cluster.{kind}]: {error}") from None
    except Exception as error:  # each library has errors of its own
        raise ClusterError(f"The cluster of [cluster.{kind}] did not start: {error}") from None
