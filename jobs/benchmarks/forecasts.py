"""Holds the report's forecasts against real refits: of twice the labels, and of class weights.

python jobs/benchmarks/forecasts.py curve|balance DATA_FOLDER [--sets cub cifar]
"""

import argparse
import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import embeddings
import numpy as np
import pandas as pd
import xarray as xr
from protocol import SEEDS, public_set
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import train_test_split

from lmkl_dask import LocalizedGPClassifier
from lmkl_dask.diagnostics.learning_curve import learning_curve
from lmkl_dask.execution.session import current_session
from lmkl_dask.report.next_steps import balancing_scores

SETS = ("mfeat", "scene15", "landuse21", "100leaves", "cub", "prokaryotic", "cifar")


def splits(args: argparse.Namespace) -> Iterator[tuple]:
    """Up to 3,000 samples, of which a third are for the test. CIFAR-100 gives 20 classes."""
    for name, seed in product(args.sets, args.seeds):
        if name == "cifar":
            data = embeddings.cifar(args.folder)
            data = data.isel(sample=data["label"].values % 5 == seed % 5)
        else:
            data = public_set(args.folder, name)
        labels = data["label"].values
        third = min(len(labels), 3000) // 3
        rows = train_test_split(
            range(len(labels)),
            train_size=2 * third,
            test_size=third,
            stratify=labels,
            random_state=seed,
        )
        yield name, seed, *(data.isel(sample=part) for part in rows)


def fitted(data: xr.Dataset, **options: object) -> LocalizedGPClassifier:
    return LocalizedGPClassifier(random_state=0, verbose=False, **options).fit(data)


def part_of(data: xr.Dataset, count: int, seed: int) -> xr.Dataset:
    labels = data["label"].values
    if count > len(labels) - len(np.unique(labels)):
        return data
    rows = train_test_split(
        range(len(labels)), train_size=count, stratify=labels, random_state=seed
    )
    return data.isel(sample=rows[0])


def curve(args: argparse.Namespace) -> Iterator[dict]:
    """Points of accuracy that are lost with 3/8 of the labels, and gained with twice as many."""
    for name, seed, train, test in splits(args):
        count = min(train.sizes["sample"] // 2, 400)
        double = part_of(train, 2 * count, seed)
        given = part_of(double, count, seed)
        model = fitted(given)
        found, score = learning_curve(current_session(), model.model_), model.score(test)
        yield {
            "set": name,
            "loss shown": found.scores[-1] - found.scores[1],
            "loss": score - fitted(part_of(given, 3 * count // 8, seed)).score(test),
            "gain forecast": found.doubled() - found.scores[-1],
            "gain": fitted(double).score(test) - score,
        }


def balance(args: argparse.Namespace) -> Iterator[dict]:
    """The classes' sizes fall from up to 100 to 3. The test samples keep their shares."""
    for name, seed, train, test in splits(args):
        codes = np.unique(train["label"], return_inverse=True)[1]
        sizes = np.geomspace(min(np.bincount(codes).max(), 100), 3, codes.max() + 1).round()
        sizes = np.random.default_rng(seed).permutation(sizes)
        train = train.isel(sample=pd.Series(codes).groupby(codes).cumcount().values < sizes[codes])
        plain, weighed = fitted(train), fitted(train, class_weight="balanced")
        predicted, forecast = plain.predict(test), balancing_scores(plain).loc["by class"]
        before = balanced_accuracy_score(test["label"], predicted)
        yield {
            "set": name,
            "by class": before,
            "never predicted": 1 - len(np.unique(predicted)) / len(plain.classes_),
            "gain forecast": forecast["balanced"] - forecast["now"],
            "gain": balanced_accuracy_score(test["label"], weighed.predict(test)) - before,
        }


if __name__ == "__main__":
    parts = {part.__name__: part for part in (curve, balance)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    table = 100 * pd.DataFrame(parts[arguments.part](arguments)).set_index("set")
    print(table.round(1).to_string(), end="\n\n")
    print(table.groupby("set", sort=False).mean().round(1).to_string())
