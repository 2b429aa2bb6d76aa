"""What each step of the default fit earns.

python jobs/benchmarks/ablation.py DATA_FOLDER [--steps NAME ...]

Each row leaves one step out: by a setting, or by replacing a function where there is no setting.
"""

import argparse
import contextlib
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import dask
import numpy as np
import pandas as pd
from accuracy import Row, fitted, percent
from blind_spots import regression_sets, shuffled_copies
from embeddings import TESTED, TRAINING, cifar, per_class
from failing import IN_USE, fail, half_failing
from protocol import MULTI_VIEW, SEEDS, public_set, split
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold
from sklearn.utils.parallel import Parallel, delayed

from lmkl_dask import LocalizedGPRegressor
from lmkl_dask.gp.selection.shapes import Selection

Case = Callable[[Path, int, dict[str, Any]], Row]


def clean(name: str, folder: Path, seed: int, settings: dict[str, Any]) -> Row:
    train, test, _ = split(public_set(folder, name), "clean", seed)
    model, failed = fitted(train, **settings), half_failing(test, seed)
    scores = [percent(model.predict(fail(test, kind, failed, seed)), test) for kind in IN_USE]
    return {"clean": percent(model.predict(test), test), "failing in use": np.mean(scores)}


def babble(name: str, folder: Path, seed: int, settings: dict[str, Any]) -> Row:
    train, test, _ = split(public_set(folder, name), "babble", seed)
    return {"babble": percent(fitted(train, **settings).predict(test), test)}


def irrelevant(name: str, folder: Path, seed: int, settings: dict[str, Any]) -> Row:
    train, test = shuffled_copies(*split(public_set(folder, name), "clean", seed)[:2], seed)
    return {"irrelevant columns": percent(fitted(train, **settings).predict(test), test)}


def one_label(folder: Path, seed: int, settings: dict[str, Any]) -> Row:
    data = cifar(folder)
    train = data.isel(sample=per_class(data["label"].to_numpy()[:TRAINING], 1, seed))
    test = data.isel(sample=slice(TRAINING, TRAINING + TESTED))
    return {"one label": percent(fitted(train, **settings).predict(test), test)}


def regression(folder: Path, seed: int, settings: dict[str, Any]) -> Row:
    scores = []
    for data in regression_sets(folder).values():
        truth = data["label"].to_numpy()
        found = np.zeros(truth.shape)
        for seen, unseen in KFold(4, shuffle=True, random_state=seed).split(truth):
            model = LocalizedGPRegressor(random_state=0, verbose=False, **settings)
            found[unseen] = model.fit(data.isel(sample=seen)).predict(data.isel(sample=unseen))
        scores.append(100 * r2_score(truth, found))
    return {"regression": np.mean(scores)}


CLEAN, BABBLE, IRRELEVANT = (
    [partial(case, name) for name in MULTI_VIEW] for case in (clean, babble, irrelevant)
)


class Step(NamedTuple):
    """The `cases` on which to try a fit with these `settings`, or with functions `replaced`."""

    cases: list[Case]
    settings: dict[str, Any] = {}  # noqa: RUF012
    replaced: dict[str, Callable[..., Any]] = {}  # noqa: RUF012


def setting(**settings: Any) -> Step:
    return Step(CLEAN + BABBLE, settings)


def replacing(target: str, function: Callable[..., Any], cases: list[Case]) -> Step:
    return Step(cases, {}, {f"lmkl_dask.{target}": function})


STEPS = {
    "default": Step([*CLEAN, *BABBLE, *IRRELEVANT, one_label, regression]),
    "choice of scaling": setting(scaling="standard"),
    "weights of columns": replacing(
        "gp.selection.scalings.relevance",
        lambda rows, _: np.zeros(rows.shape[1]),
        CLEAN + IRRELEVANT,
    ),
    "damping of nuisance": replacing("data.scaling.Scaling.can_damp", lambda *_: False, CLEAN),
    "heavy tails": replacing(
        "gp.selection.shapes._Trial.try_heavy_tails", lambda *_: None, [*BABBLE, regression]
    ),
    "linear terms": replacing(
        "gp.selection.shapes._Trial.with_linear_terms",
        lambda trial, _: Selection(trial.layers),
        [regression],
    ),
    "leaning": replacing(
        "gp.learning.learn.with_view_priors", lambda start, *_: start, [one_label]
    ),
    "joint view": setting(joint_view=False),
    "joint clusters": setting(n_clusters=1),
    "reliability clusters": setting(reliability=False),
    "priors on the weights": setting(shrinkage=False),
    "learned widths": setting(widths="fixed"),
    "learned noise": Step([*BABBLE, regression], {"noise": 0.03}),
    "leave-one-out objective": setting(objective="likelihood"),
    "fusion": setting(failure_rate=0),
    "fusion: looks": replacing(
        "gp.fusion.looks.LookDensity.surprise", lambda _, looks, **__: np.zeros(len(looks)), CLEAN
    ),
    "fusion: agreement": replacing(
        "gp.likelihoods.agreement.ClassAgreement.__call__",
        lambda _, lift: np.zeros(lift.shape[:2]),
        CLEAN,
    ),
    "fusion: products": replacing("gp.fusion.formula.Fusion._best_share", lambda *_: 0.0, CLEAN),
    "all: recipe=paper": setting(recipe="paper"),
}


def trial(name: str, at: int, folder: Path, seed: int) -> Row:
    step = STEPS[name]
    with contextlib.ExitStack() as stack:
        stack.enter_context(dask.config.set(num_workers=1))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        for target, function in step.replaced.items():
            stack.enter_context(mock.patch(target, function))
        return {"without": name} | step.cases[at](folder, seed, step.settings)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", nargs="+", default=list(STEPS), choices=list(STEPS))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    args = parser.parse_args()
    rows = Parallel(n_jobs=-1)(
        delayed(trial)(name, at, args.folder, seed)
        for name in args.steps
        for at in range(len(STEPS[name].cases))
        for seed in args.seeds
    )
    print(pd.DataFrame(rows).groupby("without", sort=False).mean().round(2).to_string(na_rep=""))
