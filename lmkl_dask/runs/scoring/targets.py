"""The answers of a regressor."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from lmkl_dask.arrays import Array
from lmkl_dask.data.labels import regression_targets
from lmkl_dask.data.reading import some
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.method import Batch
from lmkl_dask.runs.scoring.answers import Answers, LabelCheck


@dataclass(frozen=True)
class TargetAnswers(Answers):
    """Each number of a sample is its mean over the targets."""

    @classmethod
    def of(cls, labels: Array, batches: Iterable[Batch], rows: Array) -> Self:
        truth, parts = regression_targets(labels).reshape(len(labels), -1), list(batches)
        mean = np.concatenate([part.values for part in parts])
        if mean.shape != truth.shape:
            raise InputError(
                f"The model has {mean.shape[1]} targets, and the data {truth.shape[1]}."
            )
        error = np.abs(mean - truth)
        columns = {"squared": (error**2).mean(axis=1), "absolute": error.mean(axis=1)}
        # Rounding can give a constant target a variance.
        if np.ptp(truth, axis=0).all():
            columns["unexplained"] = (error**2 / truth.var(axis=0)).mean(axis=1)
        if deviations := [part.std for part in parts if part.std is not None]:
            columns["covered"] = (error <= ndtri(0.95) * np.concatenate(deviations)).mean(axis=1)
        return cls(pd.DataFrame(columns, rows))

    def scores(self) -> dict[str, Any]:
        means = self.table.mean().to_dict()
        scores = {"rmse": means["squared"] ** 0.5, "mae": means["absolute"]}
        scores |= {"r2": 1 - means["unexplained"]} if "unexplained" in means else {}
        scores |= {"coverage_90": means["covered"]} if "covered" in means else {}
        return scores | {"samples": len(self)}

    def losses(self, metric: str) -> pd.Series:
        return self.table["squared" if metric == "rmse" else "absolute"]

    def label_check(self, labels: Array, usual: dict[str, Any]) -> LabelCheck:
        targets, squared = labels.astype(float).reshape(len(labels), -1), usual["rmse"] ** 2
        guess = np.mean((targets[self.rows] - targets.mean(axis=0)) ** 2)
        loss = self.losses("rmse").mean()
        return LabelCheck("squared error", loss, squared, guess, np.sqrt(2) * squared)


def in_target_order(dataset: xr.Dataset, names: Sequence[str]) -> xr.Dataset:
    """Put the label columns in the order of `names`. Columns by other names keep their places."""
    given = [str(name) for name in dataset["target"].values] if "target" in dataset.indexes else []
    if given != list(names) and sorted(given) == sorted(names):
        return dataset.isel(target=[given.index(name) for name in names])
    pairs = zip(given, names, strict=True) if len(given) == len(names) else ()
    if any(ours != theirs and ours in names for ours, theirs in pairs):
        raise InputError(
            f"The model has the targets {some(names)}, and the data {some(given)}. "
            "Give the columns the model's names."
        )
    return dataset
