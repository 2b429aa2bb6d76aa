"""Views that fail in use, and how well `monitor` finds them.

python jobs/benchmarks/failures.py DATA_FOLDER [PART ...]

The parts `in_use` and `regression` also run on an earlier version of the package.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from accuracy import Row, fitted, percent, show, table
from failing import DRIFTS, IN_USE, OTHERS, fail, half_failing
from protocol import MULTI_VIEW, SEEDS
from sklearn.metrics import log_loss, roc_auc_score

import lmkl_dask
from lmkl_dask.data.dataset import make_dataset

CLEAN = [(name, "clean") for name in MULTI_VIEW]
BATCH, TRIALS = 200, 3
LATE_FUSION_ODDS = 0.1 / 0.9


def under_failures(train: xr.Dataset, test: xr.Dataset, _: np.ndarray, seed: int) -> Row:
    model, failed, truth = fitted(train), half_failing(test, seed), test["label"].to_numpy()
    alone = {view: fitted(train[[view]]) for view in train}
    prior = np.unique(train["label"], return_counts=True)[1] / train.sizes["sample"]
    row, losses, areas = {}, [], []
    for kind in ("clean", *IN_USE, "missing", *DRIFTS):
        data = test if kind == "clean" else fail(test, kind, failed, seed)
        chances = model.predict_proba(data)
        row[kind] = percent(model.classes_[chances.argmax(axis=1)], test)
        if kind not in IN_USE:
            continue
        ratios = [one.predict_proba(data[[view]]) / prior for view, one in alone.items()]
        late = prior * np.prod(np.add(ratios, LATE_FUSION_ODDS), axis=0)
        row[f"late {kind}"] = percent(model.classes_[late.argmax(axis=1)], test)
        losses.append(log_loss(truth, chances, labels=model.classes_))
        health = getattr(model, "view_health", model.view_weights)(data)
        areas += [roc_auc_score(failed[:, at], -health.sel(view=v)) for at, v in enumerate(test)]
    five = np.mean([row[kind] for kind in IN_USE])
    return row | {"five": five, "log loss": np.mean(losses), "auc": np.mean(areas)}


def in_use(folder: Path, seeds: Any) -> None:
    show(table(under_failures, folder, CLEAN, seeds))


def monitored(train: xr.Dataset, test: xr.Dataset, _: np.ndarray, seed: int) -> Row:
    from lmkl_dask.estimators.monitoring import faults, views_to_drop

    model, random = fitted(train, allow_absent_views=True), np.random.default_rng(seed)
    count, views, labels, trials = test.sizes["sample"], list(test), test["label"].to_numpy(), []

    def batch(rows: np.ndarray, size: int = BATCH) -> xr.Dataset:
        drawn = test.isel(sample=random.choice(rows, size, replace=size > len(rows)))
        return drawn.assign_coords(sample=np.arange(size))

    def alarm(data: xr.Dataset) -> float:
        return 100.0 * (lmkl_dask.monitor(model, data)["outcome"] == "faulty")

    trials.append({"alarm, 20,000": alarm(batch(np.arange(count), 20_000))})
    for _trial in range(5 * TRIALS):
        few = random.choice(model.classes_, min(random.integers(1, 4), len(model.classes_) - 1))
        trials.append({"alarm": alarm(batch(np.arange(count)))})
        trials.append({"alarm, few": alarm(batch(np.flatnonzero(np.isin(labels, few))))})
    for kind in [*IN_USE, *OTHERS] * TRIALS:
        view = views[random.integers(len(views))]
        failed = np.tile(np.array(views) == view, (BATCH, 1))
        data = fail(batch(np.arange(count)), kind, failed, random.integers(2**31))
        found = lmkl_dask.monitor(model, data)
        auto, by_hand = (data.drop_vars(gone) for gone in (views_to_drop(found), view))
        trial = {kind: 100.0 * (view in faults(found))}
        trial["named alone"] = 100.0 * (list(faults(found)) == [view])
        trial["auto - by hand"] = 100 * (model.score(auto) - model.score(by_hand))
        trials.append(trial)
    return pd.DataFrame(trials).mean().to_dict()


def monitoring(folder: Path, seeds: Any) -> None:
    show(table(monitored, folder, CLEAN, seeds))


def three_sensors(shared: float, seed: int, count: int = 1600) -> xr.Dataset:
    """Each view sees a common cause of the target, and a cause of its own, through 8 columns."""
    random = np.random.default_rng(seed)
    common, own = random.normal(size=(count, 2)), random.normal(size=(3, count, 1))
    target = np.sqrt(shared) * (np.sin(1.5 * common[:, 0]) + 0.75 * common[:, 1])
    target += np.sqrt((1 - shared) / 3) * own.sum(axis=0)[:, 0] + random.normal(0, 0.2, count)
    views = {}
    for name, cause in zip("abc", own, strict=True):
        seen = np.hstack([common + random.normal(0, 0.25, common.shape), cause])
        views[name] = 2 + seen @ random.normal(size=(3, 8)) + random.normal(0, 0.1, (count, 8))
    return make_dataset(views, target)


def regression(_: Path, seeds: Any) -> None:
    rows = []
    for shared in (1.0, 0.8):
        for seed in seeds:
            data = three_sensors(shared, seed)
            train, test = data.isel(sample=slice(600)), data.isel(sample=slice(600, None))
            model = lmkl_dask.LocalizedGPRegressor(random_state=0, verbose=False).fit(train)
            for kind in ("clean", *IN_USE, "missing"):
                given = (
                    test if kind == "clean" else fail(test, kind, half_failing(test, seed), seed)
                )
                mean, deviation = model.predict(given, return_std=True)
                errors = np.abs(mean - test["label"].to_numpy())
                scores = {
                    "rmse": np.mean(errors**2) ** 0.5,
                    "covered": np.mean(errors < 1.645 * deviation),
                }
                rows.append({"shared": shared, "kind": kind} | scores)
    print(pd.DataFrame(rows).groupby(["shared", "kind"], sort=False).mean().unstack(0).round(3))


PARTS = {part.__name__: part for part in (in_use, monitoring, regression)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    args = parser.parse_args()
    for chosen in args.parts:
        PARTS[chosen](args.folder, args.seeds)
