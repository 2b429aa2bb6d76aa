"""One contestant on one split."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from sklearn.model_selection import ParameterGrid

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.method import has_tags, method_of
from lmkl_dask.runs.comparison.contestants import Contestant, PlainContestant
from lmkl_dask.runs.comparison.pool import Pool
from lmkl_dask.runs.comparison.scores import loss, score
from lmkl_dask.runs.comparison.splits import Split, inner_folds, subsample
from lmkl_dask.runs.comparison.warning_capture import captured_warnings
from lmkl_dask.runs.methods import DEFAULT_METHOD

SECONDS = ("tuning_seconds", "train_seconds", "test_seconds")
_OVERFITTED = 1.05
_FAILURE_CHANCE = 0.1
_MOST_PLAIN_CELLS = 30_000_000
"""The features that a plain baseline may hold in one process."""


@dataclass(frozen=True)
class Round:
    """All contestants get the same `seed`, and so the same subsample and inner folds."""

    split: Split
    seed: int
    max_samples: int


@dataclass
class Outcome:
    """The last four fields are kept only for the late fusions.

    `ratios` are the probabilities over the `prior`, which is each class's share in training.
    """

    numbers: dict[str, float] = field(default_factory=dict)
    weights: dict[str, float] = field(default_factory=dict)
    tuned: str = ""
    notes: list[str] = field(default_factory=list)
    warnings: list[Warning] = field(default_factory=list)
    latent: Array | None = None
    classes: Array | None = None
    ratios: Array | None = None
    prior: Array | None = None


def run_trial(
    pool: Pool, tested: Pool, contestant: Contestant | PlainContestant, round_: Round
) -> Outcome:
    """Only a refusal by the localized Gaussian process ends the comparison."""
    with captured_warnings() as captured:
        if isinstance(contestant, PlainContestant):
            return _plain_trial(pool, tested, contestant, round_)
        try:
            outcome = _fit_and_score(pool, tested, contestant, round_)
        except InputError as error:
            if contestant.name == DEFAULT_METHOD:
                raise
            return Outcome(notes=[f"refused: {error}"])
    outcome.warnings = [] if contestant.baseline else captured
    return outcome


def _plain_trial(pool: Pool, tested: Pool, contestant: PlainContestant, round_: Round) -> Outcome:
    if pool.pairwise:
        return Outcome(notes=["skipped: it needs features, and the data has precomputed kernels"])
    rng, outcome, task = np.random.default_rng(round_.seed), Outcome(), contestant.task
    test = round_.split.test
    train = _training_rows(pool, round_.split, _MOST_PLAIN_CELLS / pool.stored_width, rng, outcome)
    if not (pool.present[train].all() and tested.present[test].all()):
        outcome.notes.append("missing views filled in, and marked in a column")

    def make(**settings: Any) -> Any:
        return contestant.model(task, contestant.settings | settings, round_.seed)

    started, grid = time.perf_counter(), contestant.model.grid(task, pool.width)
    folds = inner_folds(pool, subsample(pool, train, round_.max_samples, rng), rng)
    chosen = _tune(pool, folds, task, partial(make, **contestant.quick), grid, outcome)
    tuned = time.perf_counter()
    model = make(**chosen).fit(pool.cut(train, train))
    trained = time.perf_counter()
    predicted = model.predict(tested.cut(test, train))
    seconds = np.diff([started, tuned, trained, time.perf_counter()])
    outcome.numbers = score(task, tested.labels[test], predicted)
    outcome.numbers |= dict(zip(SECONDS, seconds, strict=True))
    outcome.notes += model.notes()
    return outcome


def _training_rows(
    pool: Pool, split: Split, most: float, rng: np.random.Generator, outcome: Outcome
) -> Array:
    rows = subsample(pool, split.train, int(most), rng)
    if len(rows) < len(split.train):
        outcome.notes.append(f"subsampled to {len(rows):,} training samples")
    return rows


def _fit_and_score(pool: Pool, tested: Pool, contestant: Contestant, round_: Round) -> Outcome:
    (train, test), rng, outcome = round_.split, np.random.default_rng(round_.seed), Outcome()
    if contestant.classical:
        fitting = method_of(contestant.estimator()).most_samples(pool.n_kernels)
        train = _training_rows(pool, round_.split, min(fitting, round_.max_samples), rng, outcome)
        if not (pool.present[train].all() and tested.present[test].all()):
            outcome.notes.append("missing views imputed with their mean")

    started = time.perf_counter()
    grid = contestant.grid(pool.labels[train])
    # All convex solvers have one optimum, so the fastest can stand in for the others.
    make = partial(contestant.estimator, **{"solver": "auto"} if contestant.method == "mkl" else {})
    chosen = {}
    if grid:
        chosen = _tune(pool, inner_folds(pool, train, rng), contestant.task, make, grid, outcome)
    tuned = time.perf_counter() if chosen else started
    model = contestant.estimator(**chosen).fit(_seen_by(contestant, pool.cut(train, train)))
    trained = time.perf_counter()
    unseen = _seen_by(contestant, tested.cut(test, train))
    predicted = model.predict_proba(unseen) if has_tags(model) else model.predict(unseen)
    seconds = np.diff([started, tuned, trained, time.perf_counter()])

    outcome.numbers = score(contestant.task, tested.labels[test], predicted)
    outcome.numbers |= dict(zip(SECONDS, seconds, strict=True))
    outcome.weights = model.weights_.to_series().to_dict()
    if not model.converged_:
        outcome.notes.append("did not converge")
    if contestant.classical:
        outcome.numbers |= {"vectors": len(model.support_), "kernels": len(model.active_kernels_)}
    if contestant.view:
        outcome.classes = model.classes_ if contestant.task == "classification" else None
        outcome.latent = predicted if outcome.classes is None else model.decision_function(unseen)
        if outcome.classes is not None:
            outcome.prior = np.unique(pool.labels[train], return_counts=True)[1] / len(train)
            outcome.ratios = model.predict_proba(unseen) / outcome.prior
    return outcome


def _seen_by(contestant: Contestant, data: xr.Dataset) -> xr.Dataset:
    if contestant.view:
        data = data[[contestant.view]].assign_coords(label=data["label"])
    return data.drop_vars("cluster", errors="ignore") if contestant.baseline else data


def _tune(
    pool: Pool,
    folds: list[Split],
    task: str,
    make: Callable[..., Any],
    grid: dict[str, Any],
    outcome: Outcome,
) -> dict[str, Any]:
    """The best settings by cross-validation, also noted in `outcome`. A tie goes to the earlier."""
    folds = [fold for fold in folds if len(np.unique(pool.labels[fold.train])) > 1]

    def total_loss(setting: dict[str, Any]) -> float:
        total = 0.0
        for train, test in folds:
            model = make(**setting).fit(pool.cut(train, train))
            total += loss(task, pool.labels[test], model.predict(pool.cut(test, train)))
        return total

    best, least = {}, np.inf
    for setting in ParameterGrid(grid) if folds else []:
        total = total_loss(setting)
        if total < least:
            best, least = setting, total
        elif "min_gain" in setting and total > _OVERFITTED * least:
            break  # a lower min_gain would keep still more vectors, and take far longer
    outcome.tuned = ", ".join(f"{name}={value:.3g}" for name, value in best.items())
    if not best:
        outcome.notes.append("not tuned: too few samples or groups")
    return best


def integrate_late(task: str, tested: Pool, rows: Array, alone: Sequence[Outcome]) -> Outcome:
    """The mean of the single-view latent means or tag probabilities, over a sample's views."""
    usable = [at for at, one in enumerate(alone) if one.latent is not None]
    if not usable:
        return Outcome(notes=["refused: no view could be trained alone"])
    latents = np.stack(
        [np.asarray(alone[at].latent).reshape(len(rows), -1) for at in usable], axis=1
    )
    present = tested.present[rows][:, usable]
    present = present | ~present.any(axis=1, keepdims=True)
    predicted = np.einsum("sv,svo->so", present / present.sum(axis=1, keepdims=True), latents)
    if (classes := alone[usable[0]].classes) is not None:
        predicted = classes[(predicted[:, 0] > 0) * 1 if len(classes) == 2 else predicted.argmax(1)]
    seconds = {name: sum(alone[at].numbers[name] for at in usable) for name in SECONDS}
    return Outcome(score(task, tested.labels[rows], predicted) | seconds)


def fuse_robustly(task: str, tested: Pool, rows: Array, alone: Sequence[Outcome]) -> Outcome:
    """p(y) Π ((1 - ε) p(y | view) / p(y) + ε) over the views that each sample has, with ε = 0.1."""
    usable = {at: one for at, one in enumerate(alone) if one.ratios is not None}
    if not usable:
        return Outcome(notes=["refused: no view could be trained alone"])
    first = next(iter(usable.values()))
    logits = np.log(np.asarray(first.prior))
    for at, one in usable.items():
        own = np.log((1 - _FAILURE_CHANCE) * np.asarray(one.ratios) + _FAILURE_CHANCE)
        logits = logits + own * tested.present[rows, at, None]
    predicted = np.asarray(first.classes)[logits.argmax(axis=1)]
    seconds = {name: sum(one.numbers[name] for one in usable.values()) for name in SECONDS}
    return Outcome(score(task, tested.labels[rows], predicted) | seconds)
