"""A catalogue from `lmkl train` to `lmkl predict`, beside logistic regression on the same features.

python jobs/benchmarks/catalogue.py FOLDER --work WORK

FOLDER has a subfolder of photos for each class. Three photos make a product, whose title, brand
and price are drawn at random, and each say a little of its class.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold

from lmkl_dask import load
from lmkl_dask.cli.main import main as lmkl
from lmkl_dask.estimators.inputs import to_dataset

FLAGS = "--label kind --group product --photos photo --text title --categorical brand"


def catalogue(folder: Path, rng: np.random.Generator) -> pd.DataFrame:
    """Four titles in ten name the class, one names another, and two are empty."""
    kinds, rows = sorted(one.name for one in folder.iterdir() if one.is_dir()), []
    for kind in kinds:
        photos, level = rng.permutation(sorted((folder / kind).iterdir())), rng.normal(3, 0.7)
        makers = rng.choice(30, 4, replace=False)
        for start in range(0, len(photos), 3):
            noun = rng.choice([kind, rng.choice(kinds), "item"], p=[0.5, 0.125, 0.375])
            words = [noun, *(f"word{n}" for n in rng.zipf(1.5, 4) % 200)]
            product = {
                "product": f"{kind} {start}",
                "title": " ".join(rng.permutation(words)) * (rng.random() > 0.2),
                "brand": f"brand {rng.choice(makers) if rng.random() < 0.6 else rng.integers(30)}",
                "price": round(rng.lognormal(level, 0.7), 2),
                "kind": kind,
            }
            rows += [{"photo": photo} | product for photo in photos[start : start + 3]]
    return pd.DataFrame(rows)


def joined(training: xr.Dataset, test: xr.Dataset, per_view: bool) -> list[np.ndarray]:
    """Standardised columns, or views of equal variance. A missing view takes the mean."""
    parts = []
    for name in training:
        known, new = (np.asarray(data[name].data, float) for data in (training, test))
        mean, variance = np.nanmean(known, axis=0), np.nanvar(known, axis=0)
        scale = np.sqrt(variance.sum() if per_view else np.where(variance > 0, variance, 1))
        parts.append([np.nan_to_num((rows - mean) / scale) for rows in (known, new)])
    return [np.hstack(side) for side in zip(*parts, strict=True)]


def logistic(training: xr.Dataset, test: xr.Dataset, per_view: bool) -> np.ndarray:
    """Probabilities, with C chosen on folds that keep each product together."""
    known, new = joined(training, test, per_view)
    basis = np.linalg.svd(known, full_matrices=False)[2].T  # the same fit, in fewer columns
    grid, folds = {"C": np.logspace(-3, 3, 7)}, StratifiedGroupKFold(3)
    search = GridSearchCV(LogisticRegression(max_iter=1000), grid, cv=folds)
    search.fit(known @ basis, training["label"].values, groups=training["group"].values)
    return search.predict_proba(new @ basis)


def trial(folder: Path, work: Path, seed: int) -> pd.DataFrame:
    rows = catalogue(folder, np.random.default_rng(seed))
    folds = StratifiedGroupKFold(2, shuffle=True, random_state=seed)
    old, new = (rows.iloc[at] for at in next(folds.split(rows, rows["kind"], rows["product"])))
    work.mkdir(parents=True, exist_ok=True)
    old.to_csv(work / "old.csv", index=False)
    new.drop(columns="kind").to_csv(work / "new.csv", index=False)
    run, out = str(work / "run"), str(work / "labels.csv")
    assert lmkl(["train", str(work / "old.csv"), *FLAGS.split(), "--out", run]) == 0
    assert lmkl(["predict", run, str(work / "new.csv"), "--out", out]) == 0
    model = load(run)
    training, test = (to_dataset(model, work / name, False) for name in ("old.csv", "new.csv"))
    assert (pd.read_csv(out)["prediction"] == model.predict(test)).all()
    chances = {
        "lmkl": model.predict_proba(test),
        "logistic, standardised columns": logistic(training, test, per_view=False),
        "logistic, views of equal variance": logistic(training, test, per_view=True),
    }
    scores, truth = {}, new.groupby("product")["kind"].first()
    for name, values in chances.items():
        table = pd.DataFrame(values, new.index, model.classes_)
        scores[name] = {
            "photos": (table.idxmax(axis=1) == new["kind"]).mean(),
            "products": (table.groupby(new["product"]).mean().idxmax(axis=1) == truth).mean(),
        }
    return 100 * pd.DataFrame(scores).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    trials = [trial(args.folder.resolve(), args.work / str(n), n) for n in range(args.seeds)]
    print(everything := pd.concat(trials, keys=range(args.seeds)).round(1))
    print(everything.groupby(level=1).agg(["mean", "std"]).round(1))
