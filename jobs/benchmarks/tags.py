"""Tags: the mean average precision on the emotions set, trained on 60%, beside two baselines.

python jobs/benchmarks/tags.py emotions.mat
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, log_loss
from sklearn.model_selection import train_test_split
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import lmkl_dask


def probabilities(data, train, test, seed):
    """(sample, tag) from each method. The baselines see all views side by side."""
    model = lmkl_dask.LocalizedGPClassifier(random_state=seed, verbose=False)
    yield "default", model.fit(data.isel(sample=train)).predict_proba(data.isel(sample=test))
    table, tags = np.hstack([view.to_numpy() for view in data.values()]), data["label"].to_numpy()
    trees = ExtraTreesClassifier(500, random_state=seed).fit(table[train], tags[train])
    yield "extra trees", np.column_stack([one[:, 1] for one in trees.predict_proba(table[test])])
    linear = make_pipeline(StandardScaler(), OneVsRestClassifier(LogisticRegression(max_iter=2000)))
    yield "logistic regression", linear.fit(table[train], tags[train]).predict_proba(table[test])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="data with a label column for each tag")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    data, rows = lmkl_dask.read(args.path), []
    for seed in args.seeds:
        samples = np.arange(data.sizes["sample"])
        train, test = train_test_split(samples, train_size=0.6, random_state=seed)
        truth = data["label"].to_numpy()[test]
        for name, found in probabilities(data, train, test, seed):
            scores = average_precision_score(truth, found), log_loss(truth.ravel(), found.ravel())
            rows.append((name, seed, *scores))
    table = pd.DataFrame(rows, columns=["method", "seed", "mean average precision", "log loss"])
    for score in table.columns[2:]:
        by_seed = table.pivot(index="method", columns="seed", values=score)
        print(f"{score}\n{by_seed.assign(mean=by_seed.mean(axis=1)).round(3)}\n")


if __name__ == "__main__":
    main()
