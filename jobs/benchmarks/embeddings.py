"""Image embeddings from one label a class to all: accuracy, calibration and false alarms.

python jobs/benchmarks/embeddings.py DATA_FOLDER [PART ...] --caltech STORE

STORE is made by `lmkl features CALTECH --features colour,hog,lbp,facebook/dinov2-small`.
"""

import argparse
import time
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from accuracy import Row, fitted
from protocol import SEEDS
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from lmkl_dask import make_dataset, monitor, read

VIEWS = ("dinov2", "resnet18", "hog", "colour")
TRAINING, TESTED = 50_000, 3000
BATCH = 100


@cache
def cifar(folder: Path) -> xr.Dataset:
    views = {}
    for name in VIEWS:
        stored = np.load(folder / "cifar100" / f"{name}.npz")
        views[name] = (stored["codes"] * stored["step"] + stored["low"]).astype(np.float32)
    return make_dataset(views, np.load(folder / "cifar100" / "labels.npz")["y"])


def per_class(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    order = np.random.default_rng(seed).permutation(len(labels))
    return order[pd.Series(order).groupby(labels[order]).cumcount() < count]


def split(args: argparse.Namespace, name: str, count: int, seed: int) -> list[xr.Dataset]:
    """Training samples and test samples. "weak" is CIFAR-100 without its second embedding."""
    if name == "caltech":
        data = read(args.caltech).compute()
        rows = per_class(data["label"].to_numpy(), count, seed)
        return [data.isel(sample=rows), data.drop_isel(sample=rows)]
    data = cifar(args.folder).drop_vars(["resnet18"] if name == "weak" else [])
    rows = per_class(data["label"].to_numpy()[:TRAINING], count, seed)
    tested = TESTED if count <= 20 else 10_000
    return [data.isel(sample=rows), data.isel(sample=slice(TRAINING, TRAINING + tested))]


def probe(train: xr.Dataset, test: xr.Dataset) -> float:
    """Logistic regression on the embeddings at unit length, at its best C on the test samples."""
    names = [name for name in train if name in VIEWS[:2] or "dinov2" in str(name)]
    seen, new = (np.hstack([normalize(one[name]) for name in names]) for one in (train, test))
    models = (LogisticRegression(C=cost, max_iter=200) for cost in (10, 100))
    return max(model.fit(seen, train["label"]).score(new, test["label"]) for model in models)


def show(rows: list[Row], *keys: str) -> None:
    print(pd.DataFrame(rows).groupby(list(keys), sort=False).mean().round(1).to_string(), "\n")


def few_labels(args: argparse.Namespace) -> None:
    rows = []
    for name in ("four", "weak", "caltech"):
        for count in args.labels or (1, 2, 5, 20):
            for seed in args.seeds:
                train, test = split(args, name, count, seed)
                best = [view for view in train if "dinov2" in str(view)]
                scores = {
                    "default": fitted(train).score(test),
                    "no fusion": fitted(train, failure_rate=0, adapt_to_missing=False).score(test),
                }
                if name == "four":
                    scores["probe"] = probe(train, test)
                else:
                    scores["dinov2"] = fitted(train[best]).score(test[best])
                rows.append(
                    {"set": name, "labels": count} | {k: 100 * v for k, v in scores.items()}
                )
    show(rows, "set", "labels")


def self_knowledge(model: object, test: xr.Dataset) -> Row:
    chances = model.predict_proba(test)
    codes = np.searchsorted(model.classes_, test["label"])
    found = {
        "accuracy": np.mean(chances.argmax(axis=1) == codes),
        "confidence": chances.max(axis=1).mean(),
        "held out": float(model.loo_scores_.sel(model="learned", metric="accuracy")),
        "covered": model.predict_set(test, 0.9)[np.arange(len(codes)), codes].mean(),
    }
    return {name: 100 * value for name, value in found.items()}


def calibration(args: argparse.Namespace) -> None:
    """After a fit on all labels, and after a fit on a fifth and partial_fit with the rest."""
    rows = []
    for count in args.labels or (5, 20, 100, 500):
        for seed in args.seeds:
            train, test = split(args, "four", count, seed)
            start = time.monotonic()
            model = fitted(train)
            row = {"labels": count, "how": "fit", "seconds": time.monotonic() - start}
            rows.append(row | self_knowledge(model, test))
            if 10 <= count <= 100:
                first = per_class(train["label"].to_numpy(), count // 5, seed)
                model = fitted(train.isel(sample=first)).partial_fit(train.drop_isel(sample=first))
                rows.append({"labels": count, "how": "partial_fit"} | self_knowledge(model, test))
    show(rows, "labels", "how")


def false_alarms(args: argparse.Namespace) -> None:
    """On random batches, and on those of one class."""
    rows = []
    for name in ("four", "weak", "caltech"):
        for count in args.labels or (2, 3, 5, 10):
            for seed in args.seeds:
                train, test = split(args, name, count, seed)
                model, random = fitted(train), np.random.default_rng(seed)
                labels = test["label"].to_numpy()
                batches = {
                    "mixed": [random.choice(len(labels), BATCH, replace=False) for _ in range(10)],
                    "one class": [labels == one for one in random.permutation(model.classes_)[:21]],
                }
                row = {"set": name, "labels": count}
                for kind, choices in batches.items():
                    found = [monitor(model, test.isel(sample=at))["outcome"] for at in choices]
                    row[kind] = 100 * np.mean(np.array(found) == "faulty")
                rows.append(row)
    show(rows, "set", "labels")


PARTS = {part.__name__: part for part in (few_labels, calibration, false_alarms)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--caltech", type=Path)
    parser.add_argument("--labels", type=int, nargs="+", help="of each class")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for chosen in arguments.parts:
        PARTS[chosen](arguments)
