"""CIFAR-100 from one label a class to all, beside a linear probe. It draws the README's pictures.

python jobs/benchmarks/probe.py DATA_FOLDER PICTURE_FOLDER

Let nothing else run meanwhile.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from embeddings import TRAINING, VIEWS, cifar, per_class, self_knowledge
from matplotlib.figure import Figure
from measuring import timed
from protocol import SEEDS
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from lmkl_dask import LocalizedGPClassifier

OURS, POOL, REGIONS, PROBE = "lmkl", "lmkl, with unlabelled photos", "lmkl, regions", "linear probe"
STYLES = {
    POOL: ("#009E73", "s"),
    OURS: ("#0072B2", "o"),
    REGIONS: ("#56B4E9", "D"),
    PROBE: ("#D55E00", "^"),
}
LABELS, COSTS = (1, 2, 5, 20, 100, 500), (1, 10, 100)


def probed(train: xr.Dataset, test: xr.Dataset) -> dict[str, float]:
    """At its best C on the test samples. Only the time of that one fit counts."""
    seen, new = (np.hstack([normalize(one[name]) for name in VIEWS[:2]]) for one in (train, test))
    found = []
    for cost in COSTS:
        unfitted = LogisticRegression(C=cost, max_iter=200)
        seconds, model = timed(partial(unfitted.fit, seen, train["label"]))
        found.append({"accuracy": 100 * model.score(new, test["label"]), "seconds": seconds})
    return max(found, key=lambda one: one["accuracy"])


def trial(data: xr.Dataset, count: int, seed: int) -> list[dict]:
    known = data.isel(sample=slice(TRAINING))
    test = data.isel(sample=slice(TRAINING, TRAINING + (3000 if count <= 20 else 10_000)))
    rows = per_class(known["label"].to_numpy(), count, seed)
    train, found = known.isel(sample=rows), {}
    ways = {OURS: ({}, None)}
    if count <= 20:
        ways[POOL] = {}, known.drop_isel(sample=rows).drop_vars("label")
    if count == LABELS[-1]:
        ways[REGIONS] = {"solver": "regions"}, None
    for name, (settings, pool) in ways.items():
        model = LocalizedGPClassifier(random_state=seed, verbose=False, **settings)
        seconds, _ = timed(partial(model.fit, train, unlabelled=pool))
        found[name] = self_knowledge(model, test) | {"seconds": seconds}
    found[PROBE] = probed(train, test)
    return [{"model": name, "labels": count} | row for name, row in found.items()]


def draw(table: pd.DataFrame, across: str, title: str, path: Path) -> None:
    figure = Figure((5.2, 3.5), layout="constrained")
    axes = figure.subplots()
    for name, (colour, marker) in STYLES.items():
        own = table[table["model"] == name]
        if across == "seconds" or name != REGIONS:
            axes.plot(own[across], own["accuracy"], color=colour, marker=marker, ms=5, label=name)
    axes.set(xscale="log", xlabel=title, ylabel="Accuracy on CIFAR-100, %")
    axes.xaxis.set_major_formatter("{x:g}")
    if across == "labels":
        axes.set_xticks(LABELS)
        axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    axes.legend(frameon=False, fontsize=9)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("--labels", type=int, nargs="+", default=LABELS, help="of each class")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    cases = [(k, seed) for k in args.labels for seed in SEEDS[: 1 if k == LABELS[-1] else None]]
    rows = [row for case in cases for row in trial(cifar(args.folder), *case)]
    means = pd.DataFrame(rows).groupby(["model", "labels"], as_index=False).mean()
    print(means.round(2).to_string(index=False))
    draw(means, "labels", "Labels of each class", args.pictures / "labels.png")
    draw(means, "seconds", "Seconds to train on two cores", args.pictures / "time.png")
