"""How a job would run, without running it."""

from collections.abc import Mapping
from typing import Any

from lmkl_dask.estimators.method import method_of
from lmkl_dask.execution.connect import connect
from lmkl_dask.runs.job import make_job


def plan(data: Any, *, read_options: Mapping[str, Any] | None = None, **settings: Any) -> Any:
    """The plan for `train` with these arguments on the active cluster, or an error if none fits.

    Print it, read its fields, or call `to_dict`.
    """
    job = make_job(data, read_options, settings)
    with connect(**job.cluster):
        dataset, pool, _ = job.read_with_pool()
        return method_of(job.estimator(job.task_for(dataset)), pool).plan(dataset)
