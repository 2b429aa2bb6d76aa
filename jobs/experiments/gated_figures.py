"""The gated method beside the three figures of Gönen and Alpaydın (2011).

python jobs/experiments/gated_figures.py DATA_FOLDER [--all-views]

Linear kernels of unit diagonal and sigmoid gates. C is chosen on the validation folds, and a
figure is the mean test accuracy of the fold models.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr
from sklearn.model_selection import RepeatedStratifiedKFold, StratifiedKFold, train_test_split

from lmkl_dask import read
from lmkl_dask.kernels import Linear, Normalized
from lmkl_dask.mkl import FixedMKLClassifier, GatedMKLClassifier

COSTS = (0.01, 0.1, 1, 10, 100)
PROTEIN_VIEWS = [
    "Composition",
    "Secondary",
    "Hydrophobicity",
    "Volume",
    "Polarity",
    "Polarizability",
]
DIGIT_VIEWS = ["mfeat-fou", "mfeat-kar", "mfeat-pix", "mfeat-zer"]
LAST_BETA_FOLD = 15
"""Folds 1 to 15 are all α or all β, and the others α/β or α+β."""


def tasks(folder: Path, all_views: bool) -> Iterator[tuple]:
    """The name, the published figure, the learning and the test samples, and the folds."""
    proteins = []
    for part in ("Train", "Test"):
        data = read(folder / "proteinfold", part=part, label="t", precomputed=False)
        data = data if all_views else data[PROTEIN_VIEWS]
        proteins.append(data.assign_coords(label=data["label"] <= LAST_BETA_FOLD))
    yield "protein fold", 85.06, *proteins, StratifiedKFold(30, shuffle=True, random_state=0)

    digits = read(folder / "mfeat", header=True, label="last")
    digits = digits if all_views else digits[DIGIT_VIEWS]
    digit = digits["label"]
    rows = train_test_split(np.arange(len(digit)), test_size=1 / 3, stratify=digit, random_state=0)
    folds = RepeatedStratifiedKFold(n_splits=2, n_repeats=5, random_state=0)
    for name, figure, labels in ("even/odd", 99.24, digit % 2), ("small/large", 98.48, digit < 5):
        data = digits.assign_coords(label=labels)
        yield f"mfeat {name}", figure, *(data.isel(sample=part) for part in rows), folds


def measure(method: type, learning: xr.Dataset, test: xr.Dataset, folds: object) -> str:
    pairs = list(folds.split(learning["label"], learning["label"]))
    scores = np.empty((len(COSTS), len(pairs), 2))
    for at, fold in np.ndindex(scores.shape[:2]):
        train, validation = (learning.isel(sample=rows) for rows in pairs[fold])
        model = method(
            kernels=Normalized(Linear()), scaling="standard", C=COSTS[at], random_state=fold
        ).fit(train)
        scores[at, fold] = 100 * model.score(validation), 100 * model.score(test)
    best = scores[..., 0].mean(axis=1).argmax()
    tested = scores[best, :, 1]
    return f"{tested.mean():.2f} ± {tested.std(ddof=1):.2f} (C = {COSTS[best]})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--all-views", action="store_true", help="not only the first subset")
    parser.add_argument("--only", default="", help="the tasks with this in their name")
    args = parser.parse_args()
    for name, figure, *task in tasks(args.folder, args.all_views):
        if args.only in name:
            print(f"{name}, {len(task[0].data_vars)} views: published {figure}")
            for title, method in ("gated", GatedMKLClassifier), ("mean kernel", FixedMKLClassifier):
                print(f"  {title:12}{measure(method, *task)}", flush=True)


if __name__ == "__main__":
    main()
