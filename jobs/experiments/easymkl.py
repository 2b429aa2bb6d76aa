"""Time and accuracy beside MKLpy's EasyMKL, on mfeat. Needs `pip install MKLpy`.

python jobs/experiments/easymkl.py DATA_FOLDER

Both get the same six precomputed Gaussian kernels and fit each class against the rest. Neither is
tuned: C is 10 in both SVMs, and EasyMKL has its default λ.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from MKLpy.algorithms import EasyMKL
from scipy.spatial.distance import cdist
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from lmkl_dask import read
from lmkl_dask.mkl import MKLClassifier

COST = 10


def gaussian(view: np.ndarray, train: np.ndarray) -> np.ndarray:
    scaled = StandardScaler().fit(view[train]).transform(view)
    distances = cdist(scaled, scaled[train], "sqeuclidean")
    return np.exp(-distances / distances[train].mean())


def ours(inner: np.ndarray, y: np.ndarray, outer: np.ndarray) -> np.ndarray:
    model = MKLClassifier(kernels="precomputed", C=COST, verbose=False)
    return model.fit(np.moveaxis(inner, 0, 2), y).predict(np.moveaxis(outer, 0, 2))


def theirs(inner: np.ndarray, y: np.ndarray, outer: np.ndarray) -> np.ndarray:
    model = EasyMKL(learner=SVC(C=COST), multiclass_strategy="ova")
    model.fit(list(torch.from_numpy(inner)), torch.from_numpy(y))
    return np.array(model.predict(list(torch.from_numpy(outer))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--train", type=int, default=600)
    args = parser.parse_args()
    data = read(args.folder / "mfeat", header=True, label="last")
    y, rows = data["label"].to_numpy().astype(int), []
    splits = StratifiedShuffleSplit(args.splits, train_size=args.train, random_state=0)
    for train, test in splits.split(y, y):
        grams = np.array([gaussian(view.to_numpy(), train) for view in data.data_vars.values()])
        for name, run in ("MKLClassifier", ours), ("EasyMKL", theirs):
            inner, outer = grams[:, train].copy(), grams[:, test].copy()
            start = time.perf_counter()
            accuracy = 100 * np.mean(run(inner, y[train], outer) == y[test])
            rows.append(
                {"name": name, "seconds": time.perf_counter() - start, "accuracy": accuracy}
            )
    print(pd.DataFrame(rows).groupby("name").agg(["mean", "std"]).round(2))


if __name__ == "__main__":
    main()
