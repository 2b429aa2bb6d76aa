"""Gathers all that a report is about: the model, some data, and the scores on it."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr
from sklearn.utils.validation import check_is_fitted

from lmkl_dask.diagnostics.learning_curve import LearningCurve, learning_curve
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.base import MultiViewEstimator
from lmkl_dask.estimators.inputs import to_dataset
from lmkl_dask.estimators.monitoring import can_monitor
from lmkl_dask.execution.session import current_session
from lmkl_dask.execution.threads import one_blas_thread
from lmkl_dask.report import training_samples
from lmkl_dask.report.cards import Deck
from lmkl_dask.report.outcomes import Outcomes, outcomes_of
from lmkl_dask.report.trust import MOST_SAMPLES, at_most, draw
from lmkl_dask.report.view_check import ViewCheck, check_views
from lmkl_dask.runs.comparison.scores import leading_metric
from lmkl_dask.runs.evaluation import evaluate, leave_one_out_answers
from lmkl_dask.runs.folder import RunFolder
from lmkl_dask.runs.job import Job, make_job
from lmkl_dask.runs.loading import load
from lmkl_dask.runs.retraining.versions import RetrainingFolder, Version, versions
from lmkl_dask.runs.review import audit_of
from lmkl_dask.runs.sources import prediction_data


@dataclass
class Subject:
    """`scores`, `views` and `outliers` (by row) are of the `given` data, and `audit` is of the
    `training` samples. `omissions` says what could not be checked or shown, and why.
    """

    name: str
    model: Any
    scores: dict[str, Any] | None = None
    by_class: list[dict[str, Any]] | None = None
    outcomes: Outcomes | None = None
    given: Deck | None = None
    training: Deck | None = None
    outliers: pd.Series | None = None
    audit: xr.Dataset | None = None
    class_counts: pd.Series | None = None
    """The training samples of each class or tag, the rarest first."""
    curve: LearningCurve | None = None
    views: ViewCheck | None = None
    comparison: xr.Dataset | None = None
    versions: list[Version] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)


def gather(source: Any, data: Any, read_options: dict[str, Any], comparison: Any) -> Subject:
    subject, job = _open(source)
    model = subject.model
    subject.comparison = _read_comparison(comparison) if _is_path(comparison) else comparison
    if read_options and not _is_path(data):
        raise InputError("Options for reading need data, given as a path (--data).")
    # Scores on the training data would flatter the model.
    if job and _is_path(data) and Path(data).resolve() == Path(job.path or "").resolve():
        data = data if read_options else None
    if _is_path(data):
        recorded = getattr(model, "read_options_", {})
        data = prediction_data(os.fspath(data), model, recorded, read_options)
    dataset = None if data is None else to_dataset(model, data, reset=False)
    if dataset is not None and "label" in dataset.variables:
        subject.scores, subject.outcomes = evaluate(model, dataset), outcomes_of(model, dataset)
        subject.by_class = subject.scores.get("by_class")
    elif held := leave_one_out_answers(model):
        subject.outcomes, subject.by_class = outcomes_of(model), held.details().get("by_class")
    if dataset is not None:
        subject.given = Deck.of(dataset, model)
    _check_training(subject, source, job, dataset)
    _check_views(subject, dataset)
    if dataset is not None and subject.given is not subject.training:
        subject.outliers = _outliers(model, dataset)
    return subject


def _check_training(
    subject: Subject, source: Any, job: Job | None, dataset: xr.Dataset | None
) -> None:
    model, can_audit = subject.model, hasattr(subject.model, "audit")
    try:
        # Only a run can supply the samples that a model does not keep.
        audit = model.audit() if job is None and can_audit else audit_of(model, source, None, {})
    except InputError as error:
        subject.omissions.append(f"Wrong labels and foreign samples were not looked for. {error}")
        return
    subject.audit = audit
    subject.class_counts = training_samples.class_counts(model, audit)
    with one_blas_thread():
        subject.curve = learning_curve(current_session(), model.model_)
    if subject.curve is None:
        subject.omissions.append(
            "There is no learning curve: the model has too few labels, does not keep its samples, "
            "or is from an earlier version."
        )
    if dataset is not None and training_samples.is_training_data(model, dataset, audit):
        subject.training = subject.given
        return
    try:
        subject.training = Deck.of(training_samples.training_cells(source, job, audit), model)
    except InputError as error:
        subject.training = training_samples.by_ids_alone(model, audit)
        if job or training_samples.has_photos(model):
            subject.omissions.append(f"Training samples are shown by their ids alone. {error}")


def _check_views(subject: Subject, dataset: xr.Dataset | None) -> None:
    model = subject.model
    if not can_monitor(model):
        subject.omissions.append(
            "Failing views were not looked for: this model cannot judge its views."
        )
    elif dataset is None:
        subject.omissions.append("Failing views were not looked for: that needs new data (--data).")
    else:
        subject.views = check_views(model, dataset)


def _outliers(model: Any, dataset: xr.Dataset) -> pd.Series | None:
    # Precomputed kernels may lack the self-similarity that distances need.
    if not hasattr(model, "outlier_score") or model.layout_.precomputed:
        return None
    scores = model.outlier_score(at_most(dataset, MOST_SAMPLES))
    return pd.Series(scores.to_numpy(), draw(dataset.sizes["sample"], MOST_SAMPLES))


def _open(source: Any) -> tuple[Subject, Job | None]:
    """Also the run's job, if that names its data."""
    if isinstance(source, MultiViewEstimator):
        check_is_fitted(source)
        return Subject(type(source).__name__, source), None
    if not _is_path(source):
        raise InputError(f"Expected a fitted model or a path, not {type(source).__name__}.")
    subject = Subject(Path(source).resolve().name, load(source))
    run = RunFolder(source)
    if (folder := RetrainingFolder(source)).exists():
        run, subject.versions = folder.current_run(), versions(source)
    try:
        return subject, make_job(run.job)
    except InputError:
        return subject, None


def _read_comparison(path: Any) -> xr.Dataset:
    """From the table that `lmkl compare --out` writes."""
    reader = pd.read_parquet if os.fspath(path).endswith(".parquet") else pd.read_csv
    try:
        table = reader(path).set_index(["model", "split"])
        scores = table[leading_metric(table.columns) or "accuracy"].astype(float)
        return scores.to_xarray().sel(model=table.index.unique("model").to_numpy()).to_dataset()
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{path} is not a table from lmkl compare --out: {error}") from None


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)
