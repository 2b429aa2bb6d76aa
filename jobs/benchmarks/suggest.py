"""What to label next: `suggest` against random choice and the strategies of scikit-activeml.

python jobs/benchmarks/suggest.py DATA_FOLDER [SET ...] [--strategies NAME ...] [--seeds 0 1 2]

From no label, a batch is chosen and labelled, and the default model is fitted on the labels alone.
"tail" is CIFAR-100 with class sizes that fall from 200 to 10, and a balanced test set.
The strategies other than suggest and random need `pip install scikit-activeml`.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import fashion
import numpy as np
import pandas as pd
import xarray as xr
from accuracy import fitted
from embeddings import TRAINING, cifar
from protocol import MULTI_VIEW, SEEDS, public_set, side_by_side
from sklearn.decomposition import PCA

from lmkl_dask import make_dataset, suggest
from lmkl_dask.diagnostics.suggest.similarity import embed, pool_kernel

POOL, TESTED = 4000, 2000
ROUNDS = {"fashion": (10, 20), "cifar": (8, 100), "tail": (4, 100)}
"""Their number and size. The seven sets get six rounds of 20, or of half their classes."""
PEERS = ("Margin", "Badge", "TypiClust", "ProbCover", "DropQuery", "MaxHerding")

Strategy = Callable[[np.ndarray, int, Any], np.ndarray]
"""From the labelled rows, a count and the model so far, to further rows."""


@cache
def clothes() -> list[xr.Dataset]:
    return [fashion.dataset("train", 20_000).compute(), fashion.dataset("t10k", TESTED).compute()]


def pool_and_test(folder: Path, name: str, seed: int) -> list[xr.Dataset]:
    random = np.random.default_rng(seed)
    if name == "fashion":
        train, test = clothes()
        return [train.isel(sample=random.permutation(train.sizes["sample"])[:POOL]), test]
    if name in MULTI_VIEW:
        data = public_set(folder, name)
        rows = random.permutation(data.sizes["sample"])[:2000]
        return [data.isel(sample=part) for part in np.split(rows, [len(rows) * 3 // 4])]
    data, rows = cifar(folder), random.permutation(TRAINING)
    if name == "tail":
        labels = pd.Series(data["label"].to_numpy()[rows])
        sizes = random.permutation(np.geomspace(200, 10, 100).round())
        rows = rows[labels.groupby(labels).cumcount() < sizes[labels]]
    test = data.isel(sample=slice(TRAINING, TRAINING + TESTED))
    return [data.isel(sample=rows if name == "tail" else rows[:POOL]), test]


def strategy(name: str, pool: xr.Dataset, seed: int) -> Strategy:
    """Only the peers see labels, and only those of the labelled rows."""
    if name == "random":
        order = np.random.default_rng([seed, 1]).permutation(pool.sizes["sample"])
        return lambda rows, count, model: order[len(rows) : len(rows) + count]
    if name == "suggest":
        unlabelled = make_dataset({str(view): pool[view].to_numpy() for view in pool})
        return lambda rows, count, model: suggest(unlabelled, count, model)["sample"].to_numpy()
    return peer(name, pool, seed)


def embedding(pool: xr.Dataset) -> np.ndarray:
    """The peers take one table. Its views get the scalings and weights that suggest starts with."""
    views = [view.to_numpy() for view in pool.values()]
    kernel = pool_kernel([view[:800] for view in views], {str(name): {} for name in pool})
    points = embed(kernel, views)
    pairs = zip(points.features, points.gates[0, :, 0], strict=False)
    table = np.hstack([gate * rows / np.sqrt(rows.var(axis=0).sum()) for rows, gate in pairs])
    table = PCA(min(256, *table.shape), random_state=0).fit_transform(table)
    return table / np.linalg.norm(table, axis=1, keepdims=True)


def peer(name: str, pool: xr.Dataset, seed: int) -> Strategy:
    from skactiveml import pool as strategies
    from skactiveml.base import SkactivemlClassifier

    raw, embedded = side_by_side(pool), embedding(pool)
    classes, codes = np.unique(pool["label"], return_inverse=True)
    ends = np.cumsum([view.shape[1] for view in pool.values()])[:-1]

    class Classifier(SkactivemlClassifier):
        """Our fitted model, asked about the unlabelled rows."""

        def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
            return self

        def predict_proba(self, X: np.ndarray, embed: bool = False) -> Any:
            views = dict(zip(pool, np.split(X, ends, axis=1), strict=True))
            chances = self.model.predict_proba(views)
            # Badge multiplies the width of the embedding by the number of classes.
            return (chances, self.embedded[:, : 3200 // len(classes)]) if embed else chances

        def predict(self, X: np.ndarray, embed: bool = False) -> Any:
            best = self.predict_proba(X).argmax(axis=1)
            return (best, self.embedded) if embed else best

    asks_model = name in ("Margin", "Badge", "DropQuery")
    settings = {
        "Margin": {"method": "margin_sampling"},
        "Badge": {"clf_embedding_flag_name": "embed"},
        "DropQuery": {"clf_embedding_flag_name": "embed"},
        "ProbCover": {"n_classes": len(classes), "deltas": np.arange(0.1, 1.3, 0.05)},
        "MaxHerding": {"metric_dict": {"gamma": 1.0}},
    }.get(name, {})
    kind = getattr(strategies, "UncertaintySampling" if name == "Margin" else name)
    chooser = kind(random_state=seed, **settings)

    def choose(rows: np.ndarray, count: int, model: Any) -> np.ndarray:
        y = np.where(np.isin(np.arange(len(codes)), rows), codes, np.nan)
        if not asks_model:
            return np.ravel(chooser.query(embedded, y, batch_size=count))
        if model is None:  # the best start that the library has without one
            return strategies.TypiClust(random_state=seed).query(embedded, y, batch_size=count)
        classifier = Classifier()
        classifier.model, classifier.embedded = model, embedded[np.isnan(y)]
        return np.ravel(chooser.query(raw, y, classifier, fit_clf=False, batch_size=count))

    return choose


def curve(name: str, pool: xr.Dataset, test: xr.Dataset, choose: Strategy) -> pd.DataFrame:
    """For each round, the accuracy, and the shares of all classes and of the rarest third found."""
    labels = pool["label"].to_numpy()
    sizes = pd.Series(labels).value_counts()
    rounds, size = ROUNDS.get(name, (6, max(20, len(sizes) // 2)))
    rows, model, found = np.zeros(0, int), None, []
    for _ in range(rounds):
        rows = np.concatenate([rows, choose(rows, size, model)])
        model, seen = fitted(pool.isel(sample=rows)), sizes.index.isin(labels[rows])
        shares = [model.score(test), seen.mean(), seen[-len(seen) // 3 :].mean()]
        found.append([len(rows), *(100 * share for share in shares)])
    return pd.DataFrame(found, columns=["labels", "accuracy", "classes", "rare"])


def report(name: str, curves: pd.DataFrame) -> None:
    """`needs` is the share of the labels with which a strategy reaches random's last accuracy."""
    means = curves.groupby(["strategy", "labels"], sort=False).mean().drop(columns="seed")
    table = means.groupby("strategy", sort=False).mean()
    accuracy = means["accuracy"].unstack("strategy")
    if "random" in accuracy:
        reached = accuracy >= accuracy["random"].iloc[-1]
        table["needs"] = 100 * reached.idxmax().where(reached.any()) / accuracy.index[-1]
    by_seed = curves.pivot_table("accuracy", "strategy", "seed")
    parts = (accuracy.T, table.join(by_seed.add_prefix("seed ")))
    print(name, *(part.round(1).to_string() for part in parts), "", sep="\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="*", default=[*ROUNDS, *MULTI_VIEW])
    parser.add_argument("--strategies", nargs="+", default=["suggest", "random", *PEERS])
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in args.sets:
        curves = []
        for seed in args.seeds:
            pool, test = pool_and_test(args.folder, name, seed)
            for one in args.strategies:
                found = curve(name, pool, test, strategy(one, pool, seed))
                curves.append(found.assign(strategy=one, seed=seed))
        report(name, pd.concat(curves))
