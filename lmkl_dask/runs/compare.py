"""Scores the localized Gaussian process, its baselines and other methods on the same splits."""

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

from lmkl_dask.data.dataset import per_sample
from lmkl_dask.data.labels import group_codes
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.inputs import to_dataset
from lmkl_dask.execution.graph import Graph
from lmkl_dask.execution.session import Session, current_session
from lmkl_dask.mkl.parameters import require_choice, require_number
from lmkl_dask.mkl.plan import plan_stack
from lmkl_dask.runs.comparison.contestants import Contestant, line_up, new_estimator
from lmkl_dask.runs.comparison.pool import Pool, make_pool, with_self_similarity
from lmkl_dask.runs.comparison.results import collect
from lmkl_dask.runs.comparison.scores import METRICS
from lmkl_dask.runs.comparison.splits import Split, make_splits, warn_of_copies
from lmkl_dask.runs.comparison.trial import Outcome, Round, integrate_late, run_trial
from lmkl_dask.runs.methods import DEFAULT_METHOD

_COPIES = 4
"""How many times any method holds its kernels, at most."""


def compare(
    data: Any,
    y: Any = None,
    *,
    methods: Sequence[str | Mapping[str, Any]] = (),
    baselines: bool = True,
    settings: Mapping[str, Any] | None = None,
    task: str = "classification",
    splits: Any = None,
    train_fraction: float | None = None,
    per_class: int | None = None,
    test: xr.Dataset | None = None,
    max_samples: int = 4000,
    random_state: Any = 0,
    verbose: bool | str = "auto",
) -> xr.Dataset:
    """Scores, paired differences, times and notes by (method, split). See docs/compare.md.

    `data` and `y` are as in `fit`, and `settings` are parameters of the Gaussian process.
    `methods` adds others, such as "mkl", "rvm:basis=best" or {"method": "svm", "C": 10}; the
    classical ones train on at most `max_samples`. `splits` is a count (5), pairs of training and
    test rows, a scikit-learn splitter or a CSV file. A `test` Dataset replaces the splits.
    """
    require_number("max_samples", max_samples, Integral, 2)
    require_choice("task", task, METRICS)
    seeds = check_random_state(random_state).randint(2**31 - 1, size=2)
    rng, settings = np.random.default_rng(seeds[0]), dict(settings or {})
    data = _labelled(data, y, settings)
    settings = {"random_state": int(seeds[1])} | settings | {"views": None}
    session = current_session(verbose)
    pool = tested = with_self_similarity(make_pool(session, data, task, settings.get("kernels")))
    methods = [methods] if isinstance(methods, str | Mapping) else methods
    contestants = line_up(pool, task, settings, methods, baselines)
    if test is None:
        chosen = make_splits(pool, splits, train_fraction, per_class, rng)
        warn_of_copies(pool, chosen[0])
    elif (splits, train_fraction, per_class) == (None, None, None):
        tested = _test_pool(session, pool, test, task, settings.get("kernels"))
        chosen = [Split(np.arange(len(pool)), np.arange(len(tested)))]
    else:
        raise InputError("With test data, splits, train_fraction and per_class do not apply.")

    rounds = [Round(split, int(rng.integers(2**31)), max_samples) for split in chosen]
    flat = _run(session, pool, tested, [(one, round_) for round_ in rounds for one in contestants])
    _warn_once(flat)
    outcomes = {one.name: flat[at :: len(contestants)] for at, one in enumerate(contestants)}
    alone = {one.name: outcomes.pop(one.name) for one in contestants if one.view}
    if alone:
        outcomes["late integration"] = [
            integrate_late(task, tested, split.test, parts)
            for split, *parts in zip(chosen, *alone.values(), strict=True)
        ]
    asked = {one.name: outcomes.pop(one.name) for one in contestants[1:] if not one.baseline}
    return collect(task, outcomes | alone | asked, chosen)


def _labelled(data: Any, y: Any, settings: Mapping[str, Any]) -> xr.Dataset:
    form = {name: settings.get(name) for name in ("views", "kernels")}
    data = to_dataset(new_estimator(DEFAULT_METHOD, "regression", form), data, reset=True)
    if y is None:
        return data
    labels = per_sample(y, "label", data.sizes["sample"])
    return data.assign_coords(label=(("sample", "target")[: labels.ndim], labels))


def _test_pool(session: Session, pool: Pool, test: xr.Dataset, task: str, kernels: Any) -> Pool:
    if not isinstance(test, xr.Dataset) or set(test.data_vars) != set(pool.kernel_names):
        raise InputError(f"The test data must be a Dataset of the views {list(pool.kernel_names)}.")
    tested = make_pool(session, test, task, kernels)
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
    return replace(tested, present=tested.present[:, places])


def _run(
    session: Session, pool: Pool, tested: Pool, trials: list[tuple[Contestant, Round]]
) -> list[Outcome]:
    """Fits that suit one core of a cluster run side by side. Others take all cores in turn."""
    resources = session.resources()
    largest = max(len(round_.split.train) for _, round_ in trials)
    needed = plan_stack(largest, pool.n_kernels, _COPIES, None, None).memory
    needed += _COPIES * (pool.data.nbytes + tested.data.nbytes)
    if resources.remote and needed < resources.memory / resources.cores / 2:
        pools = [pool] if tested is pool else [pool, tested]
        shared = session.share([replace(one, data=one.data.compute()) for one in pools])
        graph = Graph()
        tasks = [graph.add(run_trial, shared[0], shared[-1], *trial) for trial in trials]
        return session.compute(graph, tasks, "compare")
    outcomes = []
    with session.progress.stage("compare", len(trials)) as advance:
        for trial in trials:
            outcomes.append(run_trial(pool, tested, *trial))
            advance()
    return outcomes


def _warn_once(outcomes: list[Outcome]) -> None:
    """Warnings that differ only in their numbers are one. Convergence is in the notes."""
    heard = [one for outcome in outcomes for one in outcome.warnings]
    for one in {re.sub(r"[\d.,]+", "", str(one)): one for one in heard}.values():
        if not isinstance(one, ConvergenceWarning):
            warnings.warn(one, stacklevel=3)
