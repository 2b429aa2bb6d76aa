"""One contestant on one split."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr
from sklearn.model_selection import ParameterGrid

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.method import method_of
from lmkl_dask.runs.comparison.contestants import Contestant
from lmkl_dask.runs.comparison.pool import Pool
from lmkl_dask.runs.comparison.scores import loss, score
from lmkl_dask.runs.comparison.splits import Split, inner_folds, subsample
from lmkl_dask.runs.comparison.warning_capture import captured_warnings
from lmkl_dask.runs.methods import DEFAULT_METHOD

SECONDS = ("tuning_seconds", "train_seconds", "test_seconds")
_OVERFITTED = 1.05
_FAILURE_CHANCE = 0.1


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


def run_trial(pool: Pool, tested: Pool, contestant: Contestant, round_: Round) -> Outcome:
    """Only a refusal by the localized Gaussian process ends the comparison."""
    with captured_warnings() as captured:
        try:
            outcome = _fit_and_score(pool, tested, contestant, round_)
        except InputError as error:
            if contestant.name == DEFAULT_METHOD:
                raise
            return Outcome(notes=[f"refused: {error}"])
    outcome.warnings = [] if contestant.baseline else captured
    return outcome


def _fit_and_score(pool: Pool, tested: Pool, contestant: Contestant, round_: Round) -> Outcome:
    (train, test), rng, outcome = round_.split, np.random.default_rng(round_.seed), Outcome()
    if contestant.classical:
        fitting = method_of(contestant.estimator()).most_samples(pool.n_kernels)
        rows = subsample(pool, train, int(min(fitting, round_.max_samples)), rng)
        if len(rows) < len(train):
            outcome.notes.append(f"subsampled to {len(rows):,} training samples")
        if not (pool.present[rows].all() and tested.present[test].all()):
            outcome.notes.append("missing views imputed with their mean")
        train = rows

    started = time.perf_counter()
    grid = contestant.grid(pool.labels[train])
    chosen = _tune(pool, train, contestant, grid, rng) if grid else {}
    outcome.tuned = ", ".join(f"{name}={value:.3g}" for name, value in chosen.items())
    if grid and not chosen:
        outcome.notes.append("not tuned: too few samples or groups")
    tuned = time.perf_counter() if chosen else started
    model = contestant.estimator(**chosen).fit(_seen_by(contestant, pool.cut(train, train)))
    trained = time.perf_counter()
    unseen = _seen_by(contestant, tested.cut(test, train))
    predicted = model.predict(unseen)
    seconds = np.diff([started, tuned, trained, time.perf_counter()])

    outcome.numbers = score(contestant.task, tested.labels[test], predicted)
    outcome.numbers |= dict(zip(SECONDS, seconds, strict=True))
    outcome.weights = model.weights_.to_series().to_dict()
    if not model.converged_:
        outcome.notes.append("did not converge")
    if contestant.classical:
        outcome.numbers |= {"vectors": len(model.support_), "kernels": len(model.active_kernels_)}
    if contestant.view:
        outcome.classes = getattr(model, "classes_", None)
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
    pool: Pool, rows: Array, contestant: Contestant, grid: dict[str, Any], rng: np.random.Generator
) -> dict[str, Any]:
    """Cross-validation inside `rows`. A tie goes to the earlier value."""
    folds = [
        fold for fold in inner_folds(pool, rows, rng) if len(np.unique(pool.labels[fold.train])) > 1
    ]
    # All convex solvers have one optimum, so the fastest can stand in for the others.
    faster = {"solver": "auto"} if contestant.method == "mkl" else {}

    def total_loss(setting: dict[str, Any]) -> float:
        total = 0.0
        for train, test in folds:
            model = contestant.estimator(**setting, **faster).fit(pool.cut(train, train))
            total += loss(contestant.task, pool.labels[test], model.predict(pool.cut(test, train)))
        return total

    best, least = {}, np.inf
    for setting in ParameterGrid(grid) if folds else []:
        total = total_loss(setting)
        if total < least:
            best, least = setting, total
        elif "min_gain" in setting and total > _OVERFITTED * least:
            break  # a lower min_gain would keep still more vectors, and take far longer
    return best


def integrate_late(task: str, tested: Pool, rows: Array, alone: Sequence[Outcome]) -> Outcome:
    """The mean of the single-view latent means, over the views that each sample has."""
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
