"""Trains a job into a run folder, or continues it there."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import dask.array as da
import pandas as pd
import xarray as xr

from lmkl_dask.data.checks import Scan, require_finite, scan
from lmkl_dask.data.dataset import has_own_ids
from lmkl_dask.data.names import names
from lmkl_dask.data.samples import Samples
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.method import Method, WarmStart, method_of
from lmkl_dask.estimators.saving import load_model
from lmkl_dask.execution.connect import connect
from lmkl_dask.execution.recovery import retrying
from lmkl_dask.execution.session import Session, current_session
from lmkl_dask.gp.deadline import as_job, seconds_spent
from lmkl_dask.runs.folder import JobFolder, RunFolder
from lmkl_dask.runs.job import Job, TrainingData, make_job
from lmkl_dask.runs.loading import know_all_classes
from lmkl_dask.runs.printing import model_text
from lmkl_dask.runs.record import difference, job_content, job_record
from lmkl_dask.runs.status import reporting
from lmkl_dask.storage.files import copy_tree, write_json
from lmkl_dask.storage.leases import require_claim
from lmkl_dask.storage.paths import Location, resolve_path
from lmkl_dask.storage.schema import digest


@dataclass(frozen=True)
class Fit:
    """An unfitted estimator with its data, checked once, and what identifies both."""

    job: Job
    task: str
    estimator: Any
    dataset: xr.Dataset
    cells: Scan
    record: dict[str, Any]
    pool: xr.Dataset | None

    @property
    def method(self) -> Method:
        return method_of(self.estimator, self.pool)


def train(
    data: Any,
    out: Location | None = None,
    *,
    overwrite: bool = False,
    read_options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Any:
    """Train on a Dataset, a path or a job file into the run folder `out`; return the model.

    `settings` are `method`, `task` and the estimator's parameters. An unfinished run of the same
    job is continued and a finished one loaded. Another job is refused, unless `overwrite`;
    the old run then stays whole until the new one is.
    """
    job = make_job(data, read_options, settings)
    run = RunFolder(job.folder(out))
    spent = seconds_spent()
    with working_in(run, job) as last_status, _once_workers_are_there(spent):
        model = _trained(job, run, overwrite)
        last_status["summary"] = model_text(method_of(model).describe())
    return model


def _trained(job: Job, run: RunFolder, overwrite: bool) -> Any:
    if run.replacement.has_begun() and run.replacement.finished():
        know_all_classes()
        run.adopt(load_model(run.replacement.model))
    if run.has_begun():
        with _beside(run) as replacement:
            return _train_again(job, run, replacement, overwrite)
    data = job.read_with_pool(str(run.path))
    plan = _first_plan(job, data)
    return complete(checked_fit(job, data, run), run, run, plan)


@contextmanager
def _once_workers_are_there(spent: float) -> Iterator[None]:
    """A time budget counts reading the data, but no wait in a queue."""
    current_session().check_workers()
    with as_job(spent):
        yield


def _first_plan(job: Job, data: TrainingData) -> Any:
    """A job that cannot fit is refused before its data is read."""
    return method_of(job.estimator(job.task_for(data.labelled)), data.pool).plan(data.labelled)


@contextmanager
def _beside(run: RunFolder) -> Iterator[RunFolder]:
    """The replacement, which starts with the features of `run`. It stays only if a job begins."""
    replacement = run.replacement
    if not replacement.has_begun():
        replacement.discard()
        if run.features.exists():
            copy_tree(run.features, replacement.features)
    try:
        yield replacement
    finally:
        if not replacement.has_begun():
            replacement.discard()


def _train_again(job: Job, run: RunFolder, replacement: RunFolder, overwrite: bool) -> Any:
    """Continue the run or its replacement, or with `overwrite` begin a replacement."""
    data = job.read_with_pool(str(replacement.path))
    plan = _first_plan(job, data) if overwrite else None
    fit = checked_fit(job, data, run)
    fault = difference(run.record(), fit.record, fit.estimator, run.path)
    if not fault and not (overwrite and run.finished()):
        return complete(fit, run, run)
    is_continued = replacement.has_begun() and not difference(
        replacement.record(), fit.record, fit.estimator, run.path
    )
    if not (overwrite or is_continued):
        raise InputError(f"{fault} Choose another --out, or start anew with --overwrite.")
    if not replacement.exists():
        replacement.write({})
        if run.gram.exists():
            copy_tree(run.gram, replacement.gram)
    model = complete(fit, replacement, run, plan)
    run.adopt(model)
    return model


@contextmanager
def working_in(folder: JobFolder, job: Job) -> Iterator[dict[str, Any]]:
    """In this order, so that a second job is refused before it asks for a cluster."""
    with folder.claimed(), reporting(folder.path) as last_status, connect(**job.cluster):
        yield last_status


def checked_fit(job: Job, data: TrainingData, folder: JobFolder) -> Fit:
    dataset, pool, _ = data
    job.tell(dataset)
    task = job.task_for(dataset)
    estimator, samples = job.estimator(task), Samples.from_dataset(dataset)
    session = current_session(estimator.verbose)

    def checked() -> Scan:
        _require_access(session, job, samples, folder)
        return scan(session, samples.views)

    cells = retrying(session, checked)
    require_finite(cells.states, list(samples.views))
    record = job_record(job, task, estimator, dataset, cells)
    record["pool"] = _pool_fingerprint(session, pool)
    return Fit(job, task, estimator, dataset, cells, record, pool)


def _pool_fingerprint(session: Session, pool: xr.Dataset | None) -> str | None:
    """Of its cells and its ids, since a model keeps both."""
    if pool is None:
        return None
    cells = retrying(session, lambda: scan(session, Samples.from_dataset(pool).views))
    ids = pd.util.hash_array(names(pool["sample"].to_numpy())) if has_own_ids(pool) else None
    return digest([cells.hashes, ids])


def _require_access(session: Session, job: Job, samples: Samples, folder: JobFolder) -> None:
    """Data in memory goes from the driver to the workers; only lazy views do they read."""
    session.require_access(folder.path, write=True)
    if job.path and any(isinstance(view, da.Array) for view in samples.views.values()):
        session.require_access(resolve_path(job.path))


def complete(
    fit: Fit,
    run: RunFolder,
    claim: JobFolder,
    plan: Any = None,
    warm_start: WarmStart | None = None,
) -> Any:
    """Make the model of `fit`, from whatever `run` has of it. The work of another job is dropped.

    `plan` is for a fresh start; a continued run keeps its own.
    """
    estimator, earlier = fit.estimator, run.record()
    fresh = "plan" not in earlier or difference(earlier, fit.record, estimator, run.path)
    if not fresh and run.finished():
        current_session(estimator.verbose).progress.say("this job has already finished")
        run.drop_checkpoints()
        know_all_classes()
        return load_model(run.model)
    if fresh or earlier["resources"] != fit.record["resources"]:
        plan = plan or fit.method.plan(fit.dataset)
    else:
        plan = fit.method.plan(fit.dataset, earlier["plan"])
    if fresh:
        run.clear()
    content = job_content(fit.job, fit.task, estimator, plan)
    run.begin(fit.record | {"plan": plan.to_dict()}, content)
    try:
        _fit(fit, run, plan, warm_start)
    except InputError:
        # The job must change before it can go on, so it does not keep the folder.
        if fresh and not run.checkpoints.exists():
            run.clear()
        raise
    estimator.read_options_ = getattr(estimator, "read_options_", fit.job.data)
    require_claim(claim.path)
    with current_session(estimator.verbose).progress.stage("save"):
        write_json(run.metrics, method_of(estimator).describe())
        estimator.save(run.model)
        run.drop_checkpoints()
    return estimator


def _fit(fit: Fit, run: RunFolder, plan: Any, warm_start: WarmStart | None) -> None:
    estimator, given = fit.estimator, fit.estimator.store
    estimator.store = given or str(run.gram)
    fit.method.fit(fit.dataset, plan, fit.cells, run.checkpoints, warm_start)
    # A clone of the model must not write into this run.
    estimator.store = given


def write_gram(job: Job, out: str) -> str:
    """To a store, for all samples; or into a run folder, for those that the job learns on."""
    if out.rstrip("/").endswith(".zarr"):
        with connect(**job.cluster):
            return _write_gram(job, out, None)
    run = RunFolder(out)
    with run.claimed(), connect(**job.cluster):
        if "plan" in run.record():
            raise InputError(f"A job has begun in {run.path}; lmkl train keeps its Gram store.")
        return _write_gram(job, str(run.gram), str(run.path))


def _write_gram(job: Job, store: str, run: str | None) -> str:
    dataset, pool, _ = job.read_with_pool(run)
    job.tell(dataset)
    estimator = job.estimator(job.task_for(dataset)).set_params(store=store)
    method_of(estimator, pool).write_gram(dataset, run is None and "learn_samples" not in job.model)
    return store
