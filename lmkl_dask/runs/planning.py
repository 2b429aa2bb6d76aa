"""How a job would run, without running it."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from lmkl_dask.estimators.localized_base import LocalizedGP
from lmkl_dask.execution.connect import connect
from lmkl_dask.execution.session import current_session
from lmkl_dask.gp.plan import make_plan
from lmkl_dask.gp.training import shape_of
from lmkl_dask.runs.job import make_job


def plan(data: Any, *, read_options: Mapping[str, Any] | None = None, **settings: Any) -> Any:
    """The plan for `train` with these arguments on the active cluster, or an error if none fits.

    Print it, read its fields, or call `to_dict`.
    """
    job = make_job(data, read_options, settings)
    with connect(**job.cluster):
        dataset = job.read()
        return plan_of(job.estimator(job.task_for(dataset)), dataset)


def plan_of(estimator: Any, dataset: xr.Dataset) -> Any:
    if isinstance(estimator, LocalizedGP):
        shape = shape_of(estimator._task(dataset))
        return make_plan(shape, estimator._settings(), current_session())
    samples, kernels = estimator._training_samples(dataset, None)
    stack = estimator._plan(len(samples), len(kernels))
    stack.require_fits()
    return stack
