"""Measures the audit: wrong labels, false flags, unseen classes, foreign samples, and its cost.

python jobs/benchmarks/audit.py labels|sound|unseen|foreign DATA_FOLDER
python jobs/benchmarks/audit.py flags DATA_FOLDER [--sets cub cifar fashion] [--noise pairs:20]
python jobs/benchmarks/audit.py cost WORK [--samples 60000] [--solver auto]
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import embeddings
import fashion
import numpy as np
import pandas as pd
import xarray as xr
from protocol import CLEAN_ONLY, MULTI_VIEW, SEEDS, public_set, split
from scipy.ndimage import zoom
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, pairwise_distances, roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from lmkl_dask import LocalizedGPClassifier, LocalizedGPRegressor, make_dataset, read

Rows = Iterator[dict]
PLANTED = 30
NOISES = ("sound:0", "plausible:20", "plausible:40", "uniform:20", "pairs:20")


def splits(args: argparse.Namespace, sets: dict = MULTI_VIEW) -> Iterator[tuple]:
    for name in sets:
        data = public_set(args.folder, name)
        for seed in args.seeds:
            yield name, seed, *split(data, "clean", seed)[:2]


def fitted(data: xr.Dataset, **options: object) -> LocalizedGPClassifier:
    return LocalizedGPClassifier(random_state=0, verbose=False, **options).fit(data)


def weakest_view(data: xr.Dataset, codes: np.ndarray) -> np.ndarray:
    """The held-out probabilities of a logistic regression on the view where it does worst."""
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=30))
    each = [
        cross_val_predict(model, view.values, codes, cv=3, method="predict_proba")
        for view in data.values()
    ]
    return min(each, key=lambda chances: np.mean(chances.argmax(axis=1) == codes))


def confusions(data: xr.Dataset, codes: np.ndarray, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's odds of getting a wrong label, and (sample, class) those of each label."""
    own, even = np.eye(codes.max() + 1)[codes], np.ones(len(codes))
    if kind == "plausible":
        chances = weakest_view(data, codes)
        likeliest = (chances - 2 * own).argmax(axis=1)
        return 1 + 3 * (chances.argmax(axis=1) != codes), np.eye(own.shape[1])[likeliest]
    if kind == "similar":  # hard samples, taken for classes that are near in the first view
        first = next(iter(data.values())).values
        rows = normalize(first - first.mean(axis=0))
        centres = normalize(own.T @ rows)
        typical = (rows * centres[codes]).sum(axis=1)
        return softmax(-typical / typical.std() / 2), np.exp(4 * centres @ centres.T)[codes] * (
            1 - own
        )
    return even, np.roll(own, 1, axis=1) if kind == "pairs" else 1 - own


def with_wrong_labels(
    data: xr.Dataset, seed: int, noise: str = "uniform:10"
) -> tuple[xr.Dataset, np.ndarray]:
    """`noise` is a kind of `confusions` and the percentage of the labels that it changes."""
    classes, codes = np.unique(data["label"], return_inverse=True)
    kind, percentage = noise.split(":")
    odds, targets = confusions(data, codes, kind)
    random, given = np.random.default_rng(seed), codes.copy()
    count = len(codes) * int(percentage) // 100
    for row in random.choice(len(codes), count, replace=False, p=odds / odds.sum()):
        given[row] = random.choice(len(classes), p=targets[row] / targets[row].sum())
    return data.assign_coords(label=("sample", classes[given])), given != codes


def side_by_side(data: xr.Dataset) -> np.ndarray:
    return np.hstack([view.values for view in data.values()])


def cleanlab_scores(data: xr.Dataset) -> np.ndarray:
    """From a 5-fold logistic regression on standardised columns, with its most accurate C."""
    from cleanlab.rank import get_label_quality_scores

    x = StandardScaler().fit_transform(side_by_side(data))
    codes = np.unique(data["label"], return_inverse=True)[1]
    each = [
        cross_val_predict(LogisticRegression(C=c), x, codes, cv=5, method="predict_proba")
        for c in (0.001, 0.01, 0.1, 1)
    ]
    return -get_label_quality_scores(codes, max(each, key=lambda p: (p.argmax(1) == codes).sum()))


def label_figures(found: xr.Dataset, wrong: np.ndarray) -> dict:
    flags = found["suspect_label"].values
    return {
        "average precision": average_precision_score(wrong, found["label_error"]),
        "wrong": wrong.sum(),
        "flagged": flags.sum(),
        "rightly": (flags & wrong).sum(),
    }


def labels(args: argparse.Namespace) -> Rows:
    for name, seed, train, _ in splits(args):
        train, wrong = with_wrong_labels(train, seed)
        peer = average_precision_score(wrong, cleanlab_scores(train))
        yield {"set": name, "cleanlab": peer} | label_figures(fitted(train).audit(), wrong)


def training_samples(folder: Path, name: str, seed: int) -> xr.Dataset:
    random = np.random.default_rng(seed)
    if name == "cifar":
        return embeddings.cifar(folder).isel(sample=random.choice(50_000, 3000, replace=False))
    if name == "fashion":
        images, classes = fashion.load("train")
        rows = random.choice(len(images), 1000, replace=False)
        return clothes(images[rows], classes[rows])
    return split(public_set(folder, name), "clean", seed)[0]


def clothes(pixels: np.ndarray, labels: np.ndarray) -> xr.Dataset:
    cuts = np.cumsum(list(fashion.WIDTHS.values()))[:-1]
    views = np.split(fashion.describe(pixels, (0, 0)), cuts, axis=1)
    return make_dataset(dict(zip(fashion.WIDTHS, views, strict=True)), labels)


def flags(args: argparse.Namespace) -> Rows:
    """In percent of the samples. Recall is rightly / wrong, and precision rightly / flagged."""
    for noise, name, seed in product(args.noise, args.sets, args.seeds):
        train, wrong = with_wrong_labels(training_samples(args.folder, name, seed), seed, noise)
        found = fitted(train).audit()
        marked = found["suspect_label"].values
        row = {
            "wrong": 100 * wrong.mean(),
            "estimated": 100 * found.attrs["wrong_label_share"],
            "flagged": 100 * marked.mean(),
            "rightly": 100 * np.mean(marked & wrong),
        }
        print(noise, name, seed, *(f"{key} {value:.1f}" for key, value in row.items()), flush=True)
        yield {"set": f"{noise} {name}"} | row


def made_up(seed: int) -> Iterator[tuple]:
    """Sound data of which no model predicts all."""
    random, count = np.random.default_rng(seed), 600
    for width, classes, gap in (1, 2, 2), (2, 2, 4), (10, 2, 1), (10, 5, 3), (50, 10, 5):
        y = np.arange(count) % classes
        x = random.normal(size=(count, width)) + gap * np.eye(classes, width)[y]
        yield f"{classes} classes in {width} columns", LocalizedGPClassifier, x, y
    x, noise = random.normal(size=(count, 6)), random.normal(size=(count, 4))
    yield "no signal", LocalizedGPClassifier, x, noise[:, 0] > 0
    yield "tags", LocalizedGPClassifier, x, (x[:, :4] + noise / 2 > [0, 1, 1.5, 2]).astype(int)
    yield "regression", LocalizedGPRegressor, x, np.sin(x[:, 0]) + x[:, 1] + noise[:, 0] / 5
    yield "no noise", LocalizedGPRegressor, x, np.sin(x[:, 0]) + x[:, 1] * x[:, 2]
    yield "uneven noise", LocalizedGPRegressor, x, x[:, 0] + noise[:, 0] * np.exp(x[:, 1] / 2) / 5


def flag_counts(found: xr.Dataset) -> dict:
    counts = {name: int(found[name].sum()) for name in ("suspect_label", "foreign")}
    return {
        "samples": found.sizes["sample"],
        **counts,
        "copies": int(found["duplicate_of"].count()),
    }


def sound(args: argparse.Namespace) -> Rows:
    for seed in args.seeds:
        for name, kind, x, y in made_up(seed):
            yield {"set": name} | flag_counts(kind(random_state=0).fit(x, y).audit())
    for name, _, train, _ in splits(args, MULTI_VIEW | CLEAN_ONLY):
        yield {"set": name} | flag_counts(fitted(train).audit())


def unseen(args: argparse.Namespace) -> Rows:
    """A fifth of the classes are left out. The rival is the nearest neighbour's distance."""
    for name, seed, train, test in splits(args):
        classes = np.random.default_rng(seed).permutation(np.unique(train["label"]))
        out = classes[: max(len(classes) // 5, 1)]
        train, new = train.isel(sample=~np.isin(train["label"], out)), np.isin(test["label"], out)
        scale = StandardScaler().fit(side_by_side(train)).transform
        nearest = pairwise_distances(scale(side_by_side(test)), scale(side_by_side(train))).min(1)
        scores = {"outlier_score": fitted(train).outlier_score(test), "nearest neighbour": nearest}
        yield {"set": name} | {key: roc_auc_score(new, one) for key, one in scores.items()}


def foreign(args: argparse.Namespace) -> Rows:
    """Handwritten digits among 1,500 images of clothes, in the same four views."""
    (images, classes), digits = fashion.load("train"), load_digits()
    for seed in args.seeds:
        random = np.random.default_rng(seed)
        for alike, one_label in (False, False), (True, False), (True, True):
            rows = random.choice(len(images), 1500, replace=False)
            pixels, y, planted = images[rows], classes[rows], np.arange(1500) < PLANTED
            pool = np.flatnonzero((digits.target == seed % 10) | (not alike))
            chosen = digits.images[random.choice(pool, PLANTED, replace=False)]
            pixels[planted] = zoom(chosen * 255 / 16, (1, 3.5, 3.5), order=1)
            y[planted] = seed % 10 if one_label else y[planted]
            found = fitted(clothes(pixels, y)).audit()
            yield {
                "set": ("one digit" if alike else "any digits") + ", one label" * one_label,
                "average precision": average_precision_score(planted, found["outlier"]),
                f"flagged of {PLANTED}": int(found["foreign"][planted].sum()),
                "others flagged": int(found["foreign"][~planted].sum()),
            }


def cost(args: argparse.Namespace) -> Rows:
    data, wrong = with_wrong_labels(read(fashion.store(args.folder, args.samples)), 0)
    start, model, middle = (
        time.perf_counter(),
        fitted(data, solver=args.solver),
        time.perf_counter(),
    )
    found, end = model.audit(data if model.plan_.n_landmarks else None), time.perf_counter()
    seconds = {"fit": middle - start, "audit": end - middle}
    yield {"set": model.plan_.solver, **seconds} | label_figures(found, wrong) | flag_counts(found)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (labels, flags, sound, unseen, foreign, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--sets", nargs="+", default=[*MULTI_VIEW, "fashion", "cifar"])
    parser.add_argument("--noise", nargs="+", default=NOISES, help="KIND:PERCENT")
    parser.add_argument("--samples", type=int, default=60_000)
    parser.add_argument("--solver", default="auto")
    parser.add_argument("--images", type=Path, default=fashion.IMAGES, help="of Fashion-MNIST")
    arguments = parser.parse_args()
    fashion.IMAGES = arguments.images
    warnings.simplefilter("ignore")
    table = pd.DataFrame(parts[arguments.part](arguments)).groupby("set", sort=False).mean()
    print(pd.concat([table, table.mean().to_frame("mean").T]).round(3).to_string())
