"""Coverage and size of 90% sets and intervals, beside MAPIE's split method on the same estimator.

python jobs/benchmarks/conformal.py DATA_FOLDER [sets] [intervals] [subset] [faults]
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from blind_spots import regression_sets
from mapie.classification import SplitConformalClassifier
from mapie.regression import SplitConformalRegressor
from protocol import MULTI_VIEW, SEEDS, public_set, split
from sklearn.model_selection import KFold, train_test_split

from lmkl_dask import LocalizedGPClassifier, LocalizedGPRegressor, make_dataset
from lmkl_dask.data.examples import spoil

COVERAGE, HELD_BACK = 0.9, 0.25
"""MAPIE fits on the rest of the training samples, and calibrates on this share."""


def table(data: xr.Dataset) -> np.ndarray:
    return np.hstack([view.to_numpy() for view in data.values()])


def columns(data: xr.Dataset) -> dict[str, slice]:
    ends = np.cumsum([0, *(view.shape[1] for view in data.values())]).tolist()
    return {str(name): slice(*ends[at : at + 2]) for at, name in enumerate(data)}


def set_figures(members: np.ndarray, classes: np.ndarray, test: xr.Dataset) -> dict[str, float]:
    truth = test["label"].to_numpy()[:, None] == classes
    return {"coverage": members[truth].mean(), "size": members.sum(axis=1).mean()}


def own_figures(model: LocalizedGPClassifier, test: xr.Dataset) -> dict[str, float]:
    found = set_figures(model.predict_set(test, COVERAGE), model.classes_, test)
    return {"accuracy": model.score(test)} | found


def sets(folder: Path, seed: int) -> Iterator[dict]:
    for name in MULTI_VIEW:
        train, test, _ = split(public_set(folder, name), "clean", seed)
        row = own_figures(LocalizedGPClassifier(random_state=seed, verbose=False).fit(train), test)
        X, y = table(train), train["label"].to_numpy()
        seen, held = train_test_split(
            np.arange(len(y)), test_size=HELD_BACK, stratify=y, random_state=seed
        )
        model = LocalizedGPClassifier(views=columns(train), random_state=seed, verbose=False).fit(
            X[seen], y[seen]
        )
        peer = SplitConformalClassifier(model, confidence_level=COVERAGE, prefit=True)
        members = peer.conformalize(X[held], y[held]).predict_set(table(test))[1][..., 0]
        theirs = set_figures(members, model.classes_, test)
        yield {"data": name} | row | {f"MAPIE {key}": value for key, value in theirs.items()}


def heavy_tails(seed: int) -> xr.Dataset:
    """Two views, and noise from Student's t with 2 degrees of freedom."""
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, 800, 3))
    noise = 0.3 * random.standard_t(2, len(a))
    return make_dataset({"a": a, "b": b}, np.sin(2 * a[:, 0]) + b[:, 1] + noise)


def intervals(folder: Path, seed: int) -> Iterator[dict]:
    """4-fold cross-validation. Widths are in standard deviations of each target."""
    for name, data in (regression_sets(folder) | {"heavy tails": heavy_tails(seed)}).items():
        X, y = table(data), data["label"].to_numpy()
        for train, test in KFold(4, shuffle=True, random_state=seed).split(y):
            model = LocalizedGPRegressor(views=columns(data), random_state=seed, verbose=False)
            found = {"": model.fit(X[train], y[train]).predict_interval(X[test], COVERAGE)}
            if y.ndim == 1:
                seen, held = train_test_split(train, test_size=HELD_BACK, random_state=seed)
                model.fit(X[seen], y[seen])
                peer = SplitConformalRegressor(model, confidence_level=COVERAGE, prefit=True)
                bounds = peer.conformalize(X[held], y[held]).predict_interval(X[test])[1]
                found["MAPIE "] = bounds[..., 0].T
            row: dict = {"data": name}
            for who, (lower, upper) in found.items():
                row[f"{who}coverage"] = np.mean((lower <= y[test]) & (y[test] <= upper))
                row[f"{who}size"] = np.mean((upper - lower) / y.std(axis=0))
            yield row


def subset(folder: Path, seed: int) -> Iterator[dict]:
    """The weights, and so leave-one-out, see a fifth of the 2,500 training samples."""
    data = public_set(folder, "scene15")
    order = np.random.default_rng(seed).permutation(data.sizes["sample"])
    train, given, test = (data.isel(sample=rows) for rows in np.split(order, [2500, 3000]))
    model = LocalizedGPClassifier(learn_samples=500, random_state=seed, verbose=False).fit(train)
    yield {"data": "leave-one-out"} | own_figures(model, test)
    yield {"data": "500 given samples"} | own_figures(model.conformalize(given), test)


def faults(folder: Path, seed: int) -> Iterator[dict]:
    """Training is clean. Then 70% of the samples lose some of their views."""
    train, test, _ = split(public_set(folder, "scene15"), "clean", seed)
    model = LocalizedGPClassifier(random_state=seed, verbose=False).fit(train)
    test = spoil(test, "missing", seed=seed)[0]
    given, test = test.isel(sample=slice(500)), test.isel(sample=slice(500, None))
    yield {"data": "leave-one-out"} | own_figures(model, test)
    yield {"data": "500 given samples"} | own_figures(model.conformalize(given), test)


PARTS = {part.__name__: part for part in (sets, intervals, subset, faults)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in args.parts:
        rows = pd.DataFrame([row for seed in args.seeds for row in PARTS[part](args.folder, seed)])
        by_data = rows.groupby("data", sort=False)
        means = by_data.mean()
        means.loc["mean"] = means.mean()
        means["least coverage"] = by_data["coverage"].min()
        print(f"{part}\n{means.round(3).to_string()}\n", flush=True)
