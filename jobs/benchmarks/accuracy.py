"""The default model against tuned baselines on the public sets.

python jobs/benchmarks/accuracy.py DATA_FOLDER [PART ...]
"""

import argparse
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr
from protocol import (
    CLEAN_ONLY,
    CONDITIONS,
    MULTI_VIEW,
    SEEDS,
    Baselines,
    in_memory,
    logistic,
    public_set,
    split,
    trees,
)
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.utils.parallel import Parallel, delayed

from lmkl_dask import LocalizedGPClassifier
from lmkl_dask.data.examples import four_gaussians

GLOBAL = {"n_clusters": 1, "reliability": False, "failure_rate": 0}
Row = dict[str, Any]


def fitted(train: xr.Dataset, **settings: Any) -> LocalizedGPClassifier:
    return LocalizedGPClassifier(random_state=0, verbose=False, **settings).fit(train)


def percent(predicted: np.ndarray, test: xr.Dataset) -> float:
    return 100 * float(np.mean(predicted == test["label"].to_numpy()))


def trial(function: Callable[..., Row], folder: Path, name: str, condition: str, seed: int) -> Row:
    with dask.config.set(num_workers=1), warnings.catch_warnings(action="ignore"):
        data = public_set(folder, name)
        parts = split(data, condition, seed)
        return {"condition": condition, "set": name} | function(*parts, seed)


def table(
    function: Callable[..., Row], folder: Path, cases: Iterable[tuple[str, str]], seeds: Any
) -> pd.DataFrame:
    """Means over the seeds, by condition and set."""
    runs = [delayed(trial)(function, folder, *case, seed) for case in cases for seed in seeds]
    return pd.DataFrame(Parallel(n_jobs=-1)(runs)).groupby(["condition", "set"], sort=False).mean()


def show(frame: pd.DataFrame) -> None:
    means = frame.groupby("condition", sort=False).mean()
    print(frame.round(3).to_string(), "Means:", means.round(3).to_string(), "", sep="\n")


def against_baselines(train: xr.Dataset, test: xr.Dataset, spoiled: np.ndarray, seed: int) -> Row:
    baselines, model, truth = Baselines(train, test), fitted(train), test["label"].to_numpy()
    machine, seen, unseen = baselines.tuned_svc()
    row = {
        "svc": percent(machine.fit(seen, baselines.labels).predict(unseen), test),
        "ridge": percent(baselines.ridge(), test),
        "global": percent(fitted(train, **GLOBAL).predict(test), test),
        "default": percent(model.predict(test), test),
    }
    if spoiled.any():
        trust = model.view_weights(test)
        each = [
            roc_auc_score(mask, -trust.sel(view=v)) for v, mask in zip(test, spoiled.T, strict=True)
        ]
        return row | {"auc": np.mean(each)}
    calibrated = CalibratedClassifierCV(machine, cv=3, ensemble=False).fit(seen, baselines.labels)
    return row | {
        "logistic": percent(logistic(train, test), test),
        "trees": percent(trees(train, test), test),
        "svc log loss": log_loss(truth, calibrated.predict_proba(unseen), labels=model.classes_),
        "log loss": log_loss(truth, model.predict_proba(test), labels=model.classes_),
    }


def margins(folder: Path, seeds: Any) -> None:
    spoilable = [(name, condition) for condition in CONDITIONS for name in MULTI_VIEW]
    for cases in (spoilable, [(name, "clean") for name in CLEAN_ONLY]):
        frame = table(against_baselines, folder, cases, seeds)
        frame.insert(4, "margin", frame["default"] - frame[["svc", "ridge"]].max(axis=1))
        show(frame)


def with_gaps(train: xr.Dataset, test: xr.Dataset, _: np.ndarray, seed: int) -> Row:
    """Half of all samples lose one view."""
    random = np.random.default_rng(seed)

    def lose(data: xr.Dataset) -> tuple[xr.Dataset, np.ndarray]:
        count = data.sizes["sample"]
        lost = np.where(random.random(count) < 0.5, random.integers(len(data), size=count), -1)
        kept = {
            v: data[v].where(xr.DataArray(lost != at, dims="sample")) for at, v in enumerate(data)
        }
        return data.assign(kept), lost < 0

    (train, whole), (test, _) = lose(train), lose(test)
    means = train.mean("sample")
    return {
        "default": percent(fitted(train).predict(test), test),
        "imputed": percent(fitted(train.fillna(means)).predict(test.fillna(means)), test),
        "dropped": percent(fitted(train.isel(sample=whole)).predict(test), test),
    }


def missing(folder: Path, seeds: Any) -> None:
    show(table(with_gaps, folder, [(name, "clean") for name in MULTI_VIEW], seeds))


def with_copies(train: xr.Dataset, test: xr.Dataset, _: np.ndarray, seed: int) -> Row:
    def repeated(times: int) -> xr.Dataset:
        rows = np.tile(np.arange(train.sizes["sample"]), times)
        copies = train.isel(sample=rows).assign_coords(sample=np.arange(len(rows)))
        return copies.assign_coords(group=("sample", rows))

    random, tripled = np.random.default_rng(seed), repeated(3)
    for name in tripled:
        view = tripled[name]
        tripled[name] = view + random.normal(0, 0.02 * view.std("sample").values, view.shape)
    forms = {"original": train, "doubled": repeated(2).drop_vars("group"), "tripled": tripled}
    return {name: percent(fitted(data).predict(test), test) for name, data in forms.items()}


def copies(folder: Path, seeds: Any) -> None:
    show(table(with_copies, folder, [(name, "clean") for name in MULTI_VIEW], seeds))


def special(folder: Path, seeds: Any) -> None:
    """The official protein split, and the four Gaussians."""
    options = {"label": "t", "precomputed": False}
    train, test = (in_memory(folder / "proteinfold", part=p, **options) for p in ("Train", "Test"))
    baselines = Baselines(train, test)
    answers = baselines.svc(), baselines.ridge(), fitted(train).predict(test)
    print("proteinfold, SVC / ridge / default:", [round(percent(a, test), 1) for a in answers])
    scores = []
    for seed in range(20):
        data = four_gaussians(seed=seed)
        rows = train_test_split(range(800), train_size=40, stratify=data.label, random_state=seed)
        scores.append(fitted(data.isel(sample=rows[0])).score(data.isel(sample=rows[1])))
    print(f"four Gaussians, 20 labels a class: mean {np.mean(scores):.1%}, worst {min(scores):.1%}")


PARTS = {part.__name__: part for part in (margins, missing, copies, special)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    args = parser.parse_args()
    for chosen in args.parts:
        PARTS[chosen](args.folder, args.seeds)
