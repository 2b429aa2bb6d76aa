"""Irrelevant columns, regression and shuffled labels.

python jobs/benchmarks/blind_spots.py DATA_FOLDER [PART ...]
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from accuracy import Row, fitted, percent, show, table
from protocol import MULTI_VIEW, SEEDS, side_by_side, trees
from scipy.io import arff, loadmat
from sklearn.datasets import load_diabetes
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from lmkl_dask import LocalizedGPClassifier, LocalizedGPRegressor, make_dataset


def shuffled_copies(train: xr.Dataset, test: xr.Dataset, seed: int) -> list[xr.Dataset]:
    """Each view gets four more copies of its columns, each shuffled over the samples alone."""
    random, count, views = np.random.default_rng(seed), train.sizes["sample"], {}
    for name in train:
        rows = np.vstack([train[name], test[name]])
        views[name] = np.hstack([rows, *(random.permuted(rows, axis=0) for _ in range(4))])
    both = make_dataset(views, np.concatenate([train["label"], test["label"]]))
    return [both.isel(sample=slice(count)), both.isel(sample=slice(count, None))]


def with_shuffled_copies(train: xr.Dataset, test: xr.Dataset, _: np.ndarray, seed: int) -> Row:
    seen, unseen = shuffled_copies(train, test, seed)
    return {
        "clean": percent(fitted(train).predict(test), test),
        "trees": percent(trees(seen, unseen), test),
        "default": percent(fitted(seen).predict(unseen), test),
    }


def irrelevant(folder: Path, seeds: Any) -> None:
    show(table(with_shuffled_copies, folder, [(name, "clean") for name in MULTI_VIEW], seeds))


def synthetic(_: Path, seeds: Any) -> None:
    pairs, shuffled = [], []
    for seed in range(10):
        random = np.random.default_rng(seed)
        model = LocalizedGPClassifier(random_state=0, verbose=False)
        X = random.normal(size=(1400, 20))
        y = X[:, 3] * X[:, 11] > 0
        pairs.append(model.fit(X[:400], y[:400]).score(X[400:], y[400:]))
        model.fit(random.normal(size=(200, 2000)), random.permutation(200) % 2)
        shuffled.append(model.loo_scores_.sel(model="learned", metric="accuracy"))
    print(f"A pair among 20 columns: {np.mean(pairs):.1%}, at worst {min(pairs):.1%}")
    print(f"Shuffled labels, leave-one-out: {np.mean(shuffled):.1%} ± {np.std(shuffled):.1%}")


def regression_sets(folder: Path) -> dict[str, xr.Dataset]:
    corn, parts = loadmat(folder / "corn/Data_Corn.mat"), ("cal", "trans", "test")
    spectra = {f"s{at}": np.vstack([corn[f"X{part}{at}"] for part in parts]) for at in (1, 2, 3)}
    jura = pd.DataFrame(arff.loadarff(folder / "jura/jura.arff")[0]).to_numpy(float)
    X, y = load_diabetes(return_X_y=True)
    return {
        "corn": make_dataset(spectra, np.concatenate([corn[f"y{p}"].ravel() for p in parts])),
        "jura": make_dataset({"all": jura[:, :-3]}, jura[:, -3:]),
        "diabetes": make_dataset({"all": X}, y),
    }


def regression(folder: Path, seeds: Any) -> None:
    """Five shuffles of 4-fold cross-validation."""
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-6, 3, 19)))
    peers = {"ridge": ridge, "trees": ExtraTreesRegressor(500, random_state=0)}
    for name, data in regression_sets(folder).items():
        X, y, rows = side_by_side(data), data["label"].to_numpy(), []
        for seed in range(5):
            found = {key: np.zeros(y.shape) for key in ("default", "deviation", *peers)}
            for seen, unseen in KFold(4, shuffle=True, random_state=seed).split(y):
                model = LocalizedGPRegressor(random_state=0, verbose=False).fit(
                    data.isel(sample=seen)
                )
                answer = model.predict(data.isel(sample=unseen), return_std=True)
                found["default"][unseen], found["deviation"][unseen] = answer
                for key, peer in peers.items():
                    found[key][unseen] = peer.fit(X[seen], y[seen]).predict(X[unseen])
            covered = np.abs(found["default"] - y) < 1.645 * found.pop("deviation")
            shares = {f"covered {at}": x for at, x in enumerate(np.ravel(covered.mean(axis=0)))}
            rows.append({key: r2_score(y, one) for key, one in found.items()} | shares)
        print(name, pd.DataFrame(rows).mean().round(3).to_dict())


PARTS = {part.__name__: part for part in (irrelevant, synthetic, regression)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for chosen in args.parts:
        PARTS[chosen](args.folder, args.seeds)
