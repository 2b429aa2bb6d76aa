"""Trains a job into a run folder, or continues it there."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import xarray as xr

from lmkl_dask.data.checks import scan
from lmkl_dask.data.samples import Samples
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.localized_base import LocalizedGP
from lmkl_dask.execution.session import current_session
from lmkl_dask.gp.plan import Plan
from lmkl_dask.gp.training import History, store_gram
from lmkl_dask.runs.describing import describe_model
from lmkl_dask.runs.folder import RunFolder, write_json
from lmkl_dask.runs.job import Job, make_job
from lmkl_dask.runs.loading import load
from lmkl_dask.runs.planning import plan_of
from lmkl_dask.runs.record import data_fingerprint, job_content, require_same, settings_record


def train(
    data: Any,
    out: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    read_options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Any:
    """Train on a Dataset, a path or a job file into the run folder `out`; return the model.

    `settings` are `method`, `task` and the estimator's parameters. An unfinished run of the same
    job is continued and a finished one loaded. Another job is refused, unless `overwrite`.
    """
    job, run = make_job(data, read_options, settings), RunFolder(out)
    with run.claimed():
        dataset = job.read(str(run.path))
        task = job.task_for(dataset)
        estimator = job.estimator(task)
        session = current_session(estimator.verbose)
        earlier = {} if overwrite else run.record()
        # A job that cannot fit is refused before its data is read.
        plan = None if "plan" in earlier else plan_of(estimator, dataset)
        samples = Samples.from_dataset(dataset)
        cells = scan(session, samples.views)
        record = {
            "settings": settings_record(job, task, estimator),
            "data": data_fingerprint(dataset, samples, cells),
        }
        if plan is not None:
            run.clear()
            run.begin(record | {"plan": plan.to_dict()}, job_content(job, task, estimator, plan))
        else:
            require_same(earlier, record, run.path)
            if run.finished():
                session.progress.say("this job has already finished")
                run.drop_checkpoints()
                return load(run.model)
        try:
            _fit(estimator, dataset, run, cells)
        except InputError:
            # The job must change before it can go on, so it does not keep the folder.
            if plan is not None and not run.checkpoints.exists():
                run.clear()
            raise
        estimator.read_options_ = dataset.attrs.get("read_options", job.data)
        write_json(run.metrics, describe_model(estimator))
        estimator.save(run.model)
        run.drop_checkpoints()
        return estimator


def _fit(estimator: Any, dataset: xr.Dataset, run: RunFolder, cells: Any) -> None:
    given = estimator.store
    estimator.store = given or str(run.gram)
    if isinstance(estimator, LocalizedGP):
        history = History(run.checkpoints, Plan(**run.record()["plan"]))
        estimator._fit(replace(estimator._task(dataset), cells=cells), history)
    else:
        estimator.fit(dataset)
    # A clone of the model must not write into this run.
    estimator.store = given


def write_gram(job: Job, out: str) -> str:
    """To a store, for all samples; or into a run folder, for those that the job learns on."""
    if out.rstrip("/").endswith(".zarr"):
        return _write_gram(job, out, None)
    run = RunFolder(out)
    with run.claimed():
        if "plan" in run.record():
            raise InputError(f"A job has begun in {run.path}; lmkl train keeps its Gram store.")
        return _write_gram(job, str(run.gram), str(run.path))


def _write_gram(job: Job, store: str, run: str | None) -> str:
    dataset = job.read(run)
    estimator = job.estimator(job.task_for(dataset)).set_params(store=store)
    if not isinstance(estimator, LocalizedGP):
        raise InputError(f"lmkl gram takes no method; {job.method} writes its own while it trains.")
    everything = run is None and "learn_samples" not in job.model
    session = current_session(estimator.verbose)
    store_gram(session, estimator._settings(), estimator._task(dataset), everything)
    return store
