"""Scores the localized Gaussian process, its baselines and other methods on the same splits."""

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from lmkl_dask.data.dataset import column_names
from lmkl_dask.data.labels import group_codes
from lmkl_dask.data.tags import in_tag_order
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.method import method_of
from lmkl_dask.execution.connect import connect
from lmkl_dask.execution.graph import Graph
from lmkl_dask.execution.recovery import retrying
from lmkl_dask.execution.session import Session, current_session
from lmkl_dask.mkl.plan import plan_stack
from lmkl_dask.runs.comparison.contestants import (
    Contestant,
    PlainContestant,
    line_up,
    plain_baselines,
)
from lmkl_dask.runs.comparison.pool import Pool, make_pool, with_self_similarity
from lmkl_dask.runs.comparison.results import collect
from lmkl_dask.runs.comparison.splits import (
    Split,
    make_splits,
    warn_of_copies,
    without_empty_samples,
)
from lmkl_dask.runs.comparison.trial import Outcome, Round, fuse_robustly, integrate_late, run_trial
from lmkl_dask.runs.job import Job, make_job
from lmkl_dask.runs.scoring.classes import class_codes
from lmkl_dask.runs.scoring.targets import in_target_order
from lmkl_dask.runs.sources import prediction_data
from lmkl_dask.validation import require_number

MAX_SAMPLES = 4000
_COPIES = 4
"""How many times any method holds its kernels, at most."""
_Trial = tuple[Contestant | PlainContestant, Round]


def compare(
    data: Any,
    *,
    methods: Sequence[str | Mapping[str, Any]] | str = (),
    baselines: bool = True,
    splits: Any = None,
    train_fraction: float | None = None,
    per_class: int | None = None,
    test: Any = None,
    test_part: str | None = None,
    max_samples: int = MAX_SAMPLES,
    read_options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> xr.Dataset:
    """Scores, paired differences, times and notes by (model, split). See docs/reference/methods.md.

    `data`, `read_options` and `settings` are as in `train`. `methods` adds others, such as "mkl",
    "rvm:basis=best" or {"method": "svm", "C": 10}; classical ones train on at most `max_samples`.
    `splits` is a count (5), pairs of training and test rows, a scikit-learn splitter or a CSV file.
    A `test` Dataset or path, or the `test_part` of the same path, takes the place of splits.
    """
    require_number("max_samples", max_samples, Integral, 2)
    job = make_job(data, read_options, settings)
    given_test = test is not None or test_part is not None
    if given_test and any(one is not None for one in (splits, train_fraction, per_class)):
        raise InputError("With test data, splits, train_fraction and per_class do not apply.")
    with connect(**job.cluster):
        scheme = (splits, train_fraction, per_class)
        return _compare(job, methods, baselines, scheme, test, test_part, max_samples)


def _compare(
    job: Job,
    methods: Any,
    baselines: bool,
    scheme: tuple[Any, float | None, int | None],
    test: Any,
    test_part: str | None,
    max_samples: int,
) -> xr.Dataset:
    dataset = job.read()
    job.tell(dataset)
    task, kernels = job.task_for(dataset), job.model.get("kernels")
    seed = check_random_state(job.model.get("random_state", 0)).randint(2**31)
    rng, session = np.random.default_rng(seed), current_session(job.model.get("verbose", "auto"))
    pool = tested = with_self_similarity(make_pool(session, dataset, task, kernels))
    contestants = line_up(pool, replace(job, task=task), methods, baselines)
    if test is not None or test_part is not None:
        test = _read_test(job, dataset, contestants[0], test, test_part)
        tested = _test_pool(session, pool, test, task, kernels)
        chosen = [Split(np.arange(len(pool)), np.arange(len(tested)))]
    else:
        chosen = make_splits(pool, *scheme, rng)
    chosen = without_empty_samples(pool, tested, chosen)
    warn_of_copies(pool, tested, chosen[0])

    rounds = [Round(split, int(rng.integers(2**31)), max_samples) for split in chosen]
    plain = plain_baselines(task) if baselines else []
    everyone: list[Contestant | PlainContestant] = [*contestants, *plain]
    flat = _run(session, pool, tested, [(one, round_) for round_ in rounds for one in everyone])
    _warn_once(flat)
    outcomes = {one.name: flat[at :: len(everyone)] for at, one in enumerate(everyone)}
    usual = {one.name: outcomes.pop(one.name) for one in plain}
    alone = {one.name: outcomes.pop(one.name) for one in contestants if one.view}
    asked = {one.name: outcomes.pop(one.name) for one in contestants[1:] if not one.baseline}
    fusions = {"late integration": integrate_late}
    if task == "classification":
        fusions["robust late fusion"] = fuse_robustly
    for name, fuse in fusions.items() if alone else []:
        outcomes[name] = [
            fuse(task, tested, split.test, parts)
            for split, *parts in zip(chosen, *alone.values(), strict=True)
        ]
    return collect(task, outcomes | alone | usual | asked, chosen)


def _read_test(
    job: Job, training: xr.Dataset, first: Contestant, test: Any, part: str | None
) -> xr.Dataset:
    source = job.path if test is None else test
    if isinstance(source, xr.Dataset) and part is None:
        return source
    if not isinstance(source, str | os.PathLike):
        raise InputError("test must be a Dataset or a path, and test_part needs a path.")
    model = method_of(first.estimator()).laid_out(training)
    recorded = training.attrs.get("read_options", job.data)
    return prediction_data(os.fspath(source), model, recorded, {"part": part} if part else {})


def _test_pool(session: Session, pool: Pool, test: xr.Dataset, task: str, kernels: Any) -> Pool:
    if set(test.data_vars) - {"label", "group"} != set(pool.kernel_names):
        raise InputError(
            f"The test data has the views {list(test.data_vars)}, not {list(pool.kernel_names)}."
        )
    in_order = in_tag_order if task == "multilabel" else in_target_order
    test = in_order(test, column_names(pool.data["label"]) or [])
    tested = make_pool(session, test, task, kernels)
    if tested.labels[:1].size != pool.labels[:1].size:
        raise InputError(
            f"The test data has {tested.labels[:1].size} label columns, and the training data "
            f"{pool.labels[:1].size}."
        )
    places = [list(tested.kernel_names).index(view) for view in pool.kernel_names]
    for dim in tested.pairwise:
        if test.sizes[dim] != len(pool):
            raise InputError(
                f"The test kernels have {test.sizes[dim]} columns for {len(pool)} training samples."
            )
    if pool.groups is not None and tested.groups is not None:
        codes = group_codes(np.concatenate([pool.groups.astype(object), tested.groups]))
        for group in tested.groups[np.isin(codes[len(pool) :], codes[: len(pool)])][:1].tolist():
            raise InputError(f"Group {group!r} is in both the training and the test data.")
    if task == "classification":
        # Two files may spell one label in two ways.
        classes = np.unique(pool.labels)
        codes = class_codes(classes, tested.labels)
        if (codes < 0).all():
            raise InputError(
                f"No test label is one of the classes, such as {classes[:3].tolist()}."
            )
        labels = np.where(codes < 0, tested.labels.astype(object), classes[codes].astype(object))
        tested = replace(tested, labels=labels)
    return replace(tested, present=tested.present[:, places])


def _run(session: Session, pool: Pool, tested: Pool, trials: list[_Trial]) -> list[Outcome]:
    """Fits that suit one core of a cluster run side by side. Others take all cores in turn."""
    resources = session.resources()
    largest = max(len(round_.split.train) for _, round_ in trials)
    needed = plan_stack(largest, pool.n_kernels, _COPIES, None, None).memory
    needed += _COPIES * (pool.data.nbytes + tested.data.nbytes)
    if resources.remote and needed < resources.memory / resources.cores / 2:
        pools = [pool] if tested is pool else [pool, tested]
        loaded = [replace(one, data=one.data.compute()) for one in pools]
        return retrying(session, lambda: _side_by_side(session, loaded, trials))
    outcomes = []
    with session.progress.stage("compare", len(trials)) as advance:
        for trial in trials:
            outcomes.append(run_trial(pool, tested, *trial))
            advance()
    return outcomes


def _side_by_side(session: Session, pools: list[Pool], trials: list[_Trial]) -> list[Outcome]:
    shared, graph = session.share(pools), Graph()
    tasks = [graph.add(run_trial, shared[0], shared[-1], *trial) for trial in trials]
    return session.compute(graph, tasks, "compare")


def _warn_once(outcomes: list[Outcome]) -> None:
    """Warnings that differ only in their numbers are one. Convergence is in the notes."""
    captured = [one for outcome in outcomes for one in outcome.warnings]
    for one in {re.sub(r"[\d.,]+", "", str(one)): one for one in captured}.values():
        if not isinstance(one, ConvergenceWarning):
            warnings.warn(one, stacklevel=3)
