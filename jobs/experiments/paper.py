"""The experiments of Christoudias, Urtasun and Darrell, with both recipes and all baselines.

python jobs/experiments/paper.py DATA_FOLDER [PART ...] --plots FOLDER [--caltech WORK]

WORK is where jobs/benchmarks/caltech.py has left its kernels. Splits run side by side on a local
cluster, or on the one at --scheduler.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from dask.system import CPU_COUNT
from distributed import default_client
from matplotlib.figure import Figure

from lmkl_dask import LocalizedGPClassifier, compare, read
from lmkl_dask.data.examples import four_gaussians, spoil
from lmkl_dask.execution.connect import connect

KERNELS = ["pyramid_match", "spatial_pyramid", "geometric_blur", "geometric_blur_distortion"]
AUTO = {"method": "localized_gp", "recipe": "auto"}
NAMES = {"localized_gp": "recipe paper", "localized_gp:recipe=auto": "recipe auto"}
PLAIN = ["logistic regression", "extra trees"]  # baselines that the paper lacks


def both_recipes(data: xr.Dataset, **settings: object) -> pd.Series:
    """Mean accuracy in percent. The baselines follow the published recipe."""
    result = compare(data, methods=[AUTO], recipe="paper", verbose=False, **settings)
    scores = 100 * result["accuracy"].mean("split").to_series()
    return scores.drop(PLAIN, errors="ignore").rename(NAMES)


def against_clusters(data: xr.Dataset, counts: list[int], **settings: object) -> pd.DataFrame:
    def row(count: int) -> pd.Series:
        return pd.concat(
            both_recipes(
                data, n_clusters=count, clustering=kind, baselines=False, **settings
            ).add_suffix(f", {kind}")
            for kind in ("kmeans", "spectral")
        )

    return pd.DataFrame({count: row(count) for count in counts}).T.rename_axis("clusters P")


def insufficient(args: argparse.Namespace) -> list[pd.DataFrame]:
    data, sizes = four_gaussians(), (5, 10, 20, 40)
    by_size = {size: both_recipes(data, per_class=size, splits=args.splits) for size in sizes}
    by_count = against_clusters(data, [1, 2, 4, 8, 12], per_class=20, splits=args.splits)
    return [pd.DataFrame(by_size).T.rename_axis("labels per class"), by_count]


def corrupted(args: argparse.Namespace) -> list[pd.DataFrame]:
    digits = read(args.folder / "mfeat", header=True, label="last").isel(sample=slice(0, None, 2))
    pair = digits[["mfeat-fou", "mfeat-kar"]]
    settings = {"n_clusters": 3, "per_class": 15, "splits": args.splits}
    rows = {
        share: both_recipes(spoil(pair, "babble", share / 100)[0], **settings)
        for share in (0, 50, 70)
    }
    return [pd.DataFrame(rows).T.rename_axis("% of samples with a spoiled view")]


def with_missing_views(grams: np.ndarray, labels: np.ndarray, seed: int) -> dict[str, float]:
    """20 training images per class, of which four in five lose one view."""
    random = np.random.default_rng(seed)
    seen = pd.Series(random.random(len(labels))).groupby(labels).rank().to_numpy() <= 20
    train, test = np.flatnonzero(seen), np.flatnonzero(~seen)
    present = random.integers(len(KERNELS) + 1, size=(len(train), 1)) != np.arange(len(KERNELS))

    def accuracy(keep: np.ndarray, views: list[int], **settings: object) -> float:
        rows, has = train[keep], present[keep][:, views]
        inner, outer = (grams[np.ix_(part, rows, views)] for part in (rows, test))
        model = LocalizedGPClassifier(kernels="precomputed", random_state=0, verbose=False)
        model.set_params(**settings).fit(np.where(has[:, None], inner, np.nan), labels[rows])
        return 100 * model.score(outer, labels[test])

    everyone, views = np.ones(len(train), bool), list(range(len(KERNELS)))
    published = {"recipe": "paper", "alpha_prior": 1e5}
    whole = {"n_clusters": 1, **published}
    with warnings.catch_warnings(action="ignore"):
        return {
            "recipe auto": accuracy(everyone, views),
            "recipe paper": accuracy(everyone, views, n_clusters=6, **published),
            "global, complete samples only": accuracy(present.all(axis=1), views, **whole),
            **{f"{v} alone": accuracy(present[:, k], [k], **whole) for k, v in enumerate(KERNELS)},
        }


def nearest_gram(matrix: np.ndarray) -> np.ndarray:
    """Geometric blur is indefinite. No label is used."""
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    return (vectors * np.maximum(values, 0)) @ vectors.T


def caltech(args: argparse.Namespace) -> list[pd.DataFrame]:
    labels = read(args.caltech / "features.zarr")["label"].to_numpy()
    grams = np.stack([nearest_gram(np.load(args.caltech / f"{v}.npy")) for v in KERNELS], axis=2)
    kind = {"kernel": "precomputed"}
    views = {v: (("sample", f"{v}_feature"), grams[..., k], kind) for k, v in enumerate(KERNELS)}
    data = xr.Dataset(views, {"sample": np.arange(len(labels)), "label": ("sample", labels)})
    rows = {}
    for count in (1, 2, 4, 6, 10):
        settings = {"per_class": 15, "splits": 5, "n_clusters": count, "baselines": count == 1}
        published = [{"method": "localized_gp", "recipe": "auto", "alpha_prior": 0}]
        result = compare(
            data, methods=published, recipe="paper", alpha_prior=1e5, verbose=False, **settings
        )
        scores = 100 * result["accuracy"].mean("split").to_series().drop(PLAIN, errors="ignore")
        rows[count] = scores.rename(lambda name: NAMES.get(name.partition(":alpha")[0], name))
    client = default_client()
    (shared,) = client.scatter([grams])
    trials = [client.submit(with_missing_views, shared, labels, seed) for seed in range(5)]
    print(pd.DataFrame(client.gather(trials)).agg(["mean", "std"]).T.round(1), end="\n\n")
    return [pd.DataFrame(rows).T.ffill().rename_axis("clusters P")]


def draw(tables: list[pd.DataFrame], path: Path) -> None:
    figure = Figure((8, 3.1 * len(tables)), layout="constrained")
    for axes, table in zip(figure.subplots(len(tables), squeeze=False)[:, 0], tables, strict=True):
        for name in sorted(table, key=lambda name: not name.startswith("recipe")):
            axes.plot(table[name], "o-" if name.startswith("recipe") else "--", label=name)
        axes.set(xlabel=table.index.name, xticks=table.index, ylabel="accuracy %")
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1), fontsize=9)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=90)


PARTS = {part.__name__: part for part in (insufficient, corrupted, caltech)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "parts", nargs="*", default=["insufficient", "corrupted"], help=", ".join(PARTS)
    )
    parser.add_argument("--plots", type=Path, default=Path())
    parser.add_argument("--caltech", type=Path)
    parser.add_argument("--splits", type=int, default=50)
    parser.add_argument("--scheduler")
    args = parser.parse_args()
    with connect(None if args.scheduler else CPU_COUNT, args.scheduler):
        for chosen in args.parts:
            found = PARTS[chosen](args)
            print(*(table.T.round(1).to_string() for table in found), "", sep="\n\n", flush=True)
            draw(found, args.plots / f"{chosen}.png")
