"""The conflict protocol of Xu et al., Reliable Conflictive Multi-view Learning (AAAI 2024).

python jobs/experiments/conflict.py DATA_FOLDER

Features are scaled to 0..1, and split 80 to 20. A tenth of the test rows get noise in some views.
In 40%, one view comes from another class: as published, from the file's first row of the next
class, which is usually a training row; in the variant, from a random test row.
"""

import argparse
import sys
import warnings
from pathlib import Path

import dask
import numpy as np
import pandas as pd
from sklearn.preprocessing import minmax_scale
from sklearn.utils.parallel import Parallel, delayed

sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))
from protocol import public_set

from lmkl_dask import LocalizedGPClassifier

SETS = ("mfeat", "scene15", "landuse21", "100leaves", "pie")
NOISY, NOISE, CONFLICTING = 0.1, 0.5, 0.4


def one_split(views: dict[str, np.ndarray], y: np.ndarray, seed: int) -> dict[str, float]:
    random, names = np.random.default_rng(seed), list(views)
    train, test = np.split(random.permutation(len(y)), [int(0.8 * len(y))])
    clean = {name: view[test] for name, view in views.items()}
    noisy = {name: view.copy() for name, view in clean.items()}
    for row in random.choice(len(test), int(NOISY * len(test)), replace=False):
        for name in random.choice(names, random.integers(len(names)), replace=False):
            noisy[name][row] = random.normal(noisy[name][row], NOISE)
    firsts = np.unique(y, return_index=True)[1]
    published, variant = ({name: view.copy() for name, view in noisy.items()} for _ in range(2))
    for row in random.choice(len(test), int(CONFLICTING * len(test)), replace=False):
        name, label = random.choice(names), y[test[row]]
        published[name][row] = views[name][firsts[(label + 1) % len(firsts)]]
        variant[name][row] = views[name][random.choice(test[y[test] != label])]
    with dask.config.set(num_workers=1), warnings.catch_warnings(action="ignore"):
        model = LocalizedGPClassifier(random_state=0, verbose=False)
        model.fit({name: view[train] for name, view in views.items()}, y[train])
        tests = {"clean": clean, "conflictive": published, "test donor": variant}
        return {name: 100 * model.score(data, y[test]) for name, data in tests.items()}


def main(folder: Path, seeds: list[int]) -> None:
    means = {}
    for name in SETS:
        data = public_set(folder, name)
        views = {str(view): minmax_scale(data[view].to_numpy()) for view in data}
        y = np.unique(data["label"], return_inverse=True)[1]
        rows = Parallel(n_jobs=-1)(delayed(one_split)(views, y, seed) for seed in seeds)
        means[name] = pd.DataFrame(rows).mean()
    table = pd.DataFrame(means)
    print(table.assign(mean=table.mean(axis=1)).round(2).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(10)))
    main(**vars(parser.parse_args()))
