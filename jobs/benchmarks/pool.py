"""What unlabelled samples earn, and what an unfit pool costs.

python jobs/benchmarks/pool.py DATA_FOLDER WORK [PART ...]

The test samples are neither labelled nor in the pool. A long-tailed pool has class sizes that fall
to a twentieth. In a foreign pool, a third of the classes have no label and no test sample.
"""

import argparse
import time
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from embeddings import cifar, show
from fashion import store
from protocol import MULTI_VIEW, SEEDS, public_set

from lmkl_dask import LocalizedGPClassifier, read

LARGE = {"cifar": (5000, 3000), "fashion": (4000, 3000)}
"""The sizes of the pool and of the test set."""
SHAPES = ("long-tailed", "foreign")


@cache
def data_set(folder: Path, work: Path, name: str) -> xr.Dataset:
    if name == "fashion":
        return read(store(work, 12_000)).compute()
    return cifar(folder) if name == "cifar" else public_set(folder, name)


def rank_in_class(codes: np.ndarray) -> np.ndarray:
    return pd.Series(codes).groupby(codes).cumcount().to_numpy()


def rows(name: str, labels: np.ndarray, count: float, shape: str, seed: int) -> list[np.ndarray]:
    """The labelled, unlabelled and test rows. `count` is the labels of a class, or their share."""
    codes, random = pd.factorize(labels, sort=True)[0], np.random.default_rng(seed)
    order, places = random.permutation(len(codes)), random.permutation(codes.max() + 1)
    most, tested = LARGE.get(name, (2000, min(len(codes), 2000) // 4))
    test, rest = np.split(order if name in LARGE else order[:2000], [tested])
    known = (places >= (len(places) // 3 if shape == "foreign" else 0))[codes]
    sizes = np.bincount(codes[rest], minlength=len(places))
    wanted = np.maximum(np.round(count * sizes), 1) if count < 1 else np.full(len(sizes), count)
    labelled = (rank_in_class(codes[rest]) < wanted[codes[rest]]) & known[rest]
    pool = rest[~labelled]
    if shape == "long-tailed":
        largest = 3.1 * most / len(sizes) if name in LARGE else np.median(sizes)
        limits = largest * 20.0 ** (-places / places.max())
        pool = pool[rank_in_class(codes[pool]) < limits[codes[pool]]]
    return [rest[labelled], pool[:most], test[known[test]]]


def trial(args: argparse.Namespace, name: str, count: float, shape: str, seed: int) -> dict:
    data = data_set(args.folder, args.work, name)
    parts = rows(name, data["label"].to_numpy(), count, shape, seed)
    train, pool, test = (data.isel(sample=part) for part in parts)
    alone, taught = (LocalizedGPClassifier(random_state=seed, verbose=False) for _ in range(2))
    alone.fit(train)
    taught.fit(train, unlabelled=pool.drop_vars("label"))
    found = {}
    for key, model in {"alone": alone, "with pool": taught}.items():
        chances = model.predict_proba(test)
        found[key] = np.mean(model.classes_[chances.argmax(axis=1)] == test["label"].to_numpy())
        found[f"too sure {key}"] = chances.max(axis=1).mean() - found[key]
    found["gain"] = found["with pool"] - found["alone"]
    found["held out"] = float(taught.loo_scores_.sel(model="learned", metric="accuracy"))
    found["weight"] = taught.unlabelled_["weight"]
    if name == "fashion":
        found["on the pool"] = taught.score(pool)
    keys = {"set": name, "labels": count, "pool": shape}
    return keys | {key: 100 * value for key, value in found.items()}


def seven(args: argparse.Namespace) -> None:
    cases = [(0.03, "even"), (0.1, "even"), *((0.1, shape) for shape in SHAPES)]
    found = [
        trial(args, name, *case, seed)
        for case in cases
        for name in MULTI_VIEW
        for seed in args.seeds
    ]
    show(found, "labels", "pool", "set")
    show([row | {"set": 0} for row in found], "labels", "pool", "set")


def images(args: argparse.Namespace) -> None:
    cases = [("cifar", 1, "even"), ("cifar", 4, "even"), *(("cifar", 4, one) for one in SHAPES)]
    cases += [("fashion", 1, "even"), ("fashion", 5, "even")]
    cases += [("fashion", 5, one) for one in SHAPES]
    found = [trial(args, *case, seed) for case in cases for seed in args.seeds]
    show(found, "set", "labels", "pool")


def million(args: argparse.Namespace) -> None:
    data = read(store(args.work, 1_000_000))
    train, pool = data.isel(sample=slice(2000)), data.isel(sample=slice(2000, None))
    for given in (None, pool.drop_vars("label")):
        start = time.monotonic()
        LocalizedGPClassifier(random_state=0, verbose=False).fit(train, unlabelled=given)
        print(f"{'alone' if given is None else 'with the pool'}: {time.monotonic() - start:.0f} s")


PARTS = {part.__name__: part for part in (seven, images, million)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for chosen in arguments.parts:
        PARTS[chosen](arguments)
