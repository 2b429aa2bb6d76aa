"""Every classical method beside the localized Gaussian process.

python jobs/experiments/all_methods.py DATA_FOLDER [--splits 2]
"""

import argparse
from pathlib import Path

import pandas as pd
from dask.system import CPU_COUNT

from lmkl_dask import compare, read
from lmkl_dask.data.examples import spoil
from lmkl_dask.execution.connect import connect
from lmkl_dask.runs.methods import METHOD_NAMES


def main(folder: Path, splits: int) -> None:
    digits = read(folder / "mfeat", header=True, label="last")
    species = read(folder / "prokaryotic" / "prokaryotic.mat")
    sets = {
        "mfeat": (digits, {"per_class": 20}),
        "mfeat, spoiled": (spoil(digits, "babble")[0], {"per_class": 20}),
        "prokaryotic": (species, {"train_fraction": 0.4}),
    }
    columns = {}
    with connect(CPU_COUNT):
        for name, (data, size) in sets.items():
            result = compare(data, methods=METHOD_NAMES[1:], baselines=False, splits=splits, **size)
            means = result[["accuracy", "vectors", "kernels", "train_seconds"]].mean("split")
            columns[name] = 100 * means["accuracy"].to_series()
            if name == "mfeat":
                costs = means.drop_vars("accuracy").to_dataframe()
    print(pd.DataFrame(columns).join(costs).round(1).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=2)
    main(**vars(parser.parse_args()))
