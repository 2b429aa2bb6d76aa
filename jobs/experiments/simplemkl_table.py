"""Table 1 of SimpleMKL (Rakotomamonjy, Bach, Canu and Grandvalet 2008), and the solvers' times.

python jobs/experiments/simplemkl_table.py DATA_FOLDER
python jobs/experiments/simplemkl_table.py DATA_FOLDER --splits 1 --solvers auto simplemkl
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.preprocessing import StandardScaler

from lmkl_dask.errors import DataWarning
from lmkl_dask.kernels import Gaussian, Kernel, OnColumns, Polynomial
from lmkl_dask.mkl import MKLClassifier

# name: file, whether it has a header, the label's column, kernels, accuracy and its deviation
PUBLISHED = {
    "liver": ("bupa.data", True, -1, 91, 65.9, 2.3),
    "pima": ("pima-indians-diabetes.csv", False, -1, 117, 76.5, 2.6),
    "ionosphere": ("ionosphere.csv", False, -1, 442, 91.5, 2.5),
    "wpbc": ("wpbc.data", False, 1, 442, 76.7, 1.2),
    "sonar": ("sonar.csv", False, -1, 793, 80.6, 5.1),
}
SIGMAS = (0.5, 1, 2, 5, 7, 10, 12, 15, 17, 20)
COST, GAP = 100, 0.01


def read_set(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The columns before a label that is not last are ids. Rows with a gap are left out."""
    file, header, label = PUBLISHED[name][:3]
    table = pd.read_csv(folder / name / file, header=0 if header else None, na_values="?").dropna()
    features = table.iloc[:, :-1] if label == -1 else table.iloc[:, label + 1 :]
    return features.loc[:, features.nunique() > 1].to_numpy(float), table.iloc[:, label].to_numpy()


def kernel_bank(n_features: int) -> list[Kernel]:
    family = [Gaussian(width=np.sqrt(2) * sigma) for sigma in SIGMAS]
    family += [Polynomial(degree) for degree in (1, 2, 3)]
    return family + [OnColumns(one, [column]) for column in range(n_features) for one in family]


def measure(folder: Path, name: str, splits: int, solvers: list[str]) -> list[dict]:
    X, y = read_set(folder, name)
    rows = []
    for train, test in StratifiedShuffleSplit(splits, train_size=0.7, random_state=0).split(X, y):
        scaled = StandardScaler().fit(X[train]).transform(X)
        for solver in solvers:
            # Unit trace at cost C is a mean diagonal of 1 at cost C / N.
            model = MKLClassifier(
                kernels=kernel_bank(X.shape[1]),
                scaling="none",
                solver=solver,
                C=COST / len(train),
                tol=GAP,
                verbose=False,
            )
            start = time.perf_counter()
            model.fit(scaled[train], y[train])
            rows.append(
                {
                    "solver": solver,
                    "fit s": time.perf_counter() - start,
                    "solver s": model.stage_seconds_["solve"],
                    "kernels": model.weights_.size,
                    "active": len(model.active_kernels_),
                    "gap": model.duality_gap_,
                    "accuracy": 100 * model.score(scaled[test], y[test]),
                }
            )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", choices=PUBLISHED, default=list(PUBLISHED))
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--solvers", nargs="+", default=["auto"])
    args = parser.parse_args()
    warnings.simplefilter("ignore", DataWarning)  # the widest kernels of the bank are nearly flat
    for name in args.sets:
        kernels, accuracy, deviation = PUBLISHED[name][3:]
        runs = pd.DataFrame(measure(args.folder, name, args.splits, args.solvers))
        by_solver = runs.groupby("solver", sort=False)
        table = by_solver.mean().assign(deviation=by_solver["accuracy"].std())
        table["reproduced"] = (table["kernels"] == kernels) & (
            (table["accuracy"] - accuracy).abs() <= deviation
        )
        print(f"{name}: published {accuracy} ± {deviation} with {kernels} kernels")
        print(table.round(3).to_string(), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
