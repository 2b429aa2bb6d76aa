"""The outcomes as a labelled Dataset, and that as a table to read."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lmkl_dask.runs.comparison.scores import METRICS
from lmkl_dask.runs.comparison.splits import Split
from lmkl_dask.runs.comparison.trial import SECONDS, Outcome
from lmkl_dask.runs.methods import DEFAULT_METHOD

_DIMS = ("model", "split")  # not "method", which is an argument of xarray's sel
_HEADINGS = {
    "accuracy": "accuracy %",
    "balanced_accuracy": "balanced %",
    "average_precision": "average precision %",
    "auc": "AUC %",
    "f1": "F1 %",
    "tuning_seconds": "tune s",
    "train_seconds": "train s",
    "test_seconds": "test s",
}


def collect(
    task: str, outcomes: Mapping[str, Sequence[Outcome]], splits: Sequence[Split]
) -> xr.Dataset:
    rows = list(outcomes.values())
    views = list(dict.fromkeys(view for row in rows for one in row for view in one.weights))
    variables: dict[str, tuple] = {
        name: (_DIMS, [[one.numbers.get(name, np.nan) for one in row] for row in rows])
        for name in (*METRICS[task], "difference", "vectors", "kernels", *SECONDS)
    }
    variables["tuned"] = (_DIMS, [[one.tuned for one in row] for row in rows])
    variables["note"] = (_DIMS, [["; ".join(one.notes) for one in row] for row in rows])
    weights = [[[one.weights.get(view, np.nan) for view in views] for one in row] for row in rows]
    variables["weight"] = ((*_DIMS, "view"), weights)
    coords = {
        "model": list(outcomes),
        "split": np.arange(len(splits)),
        "view": views,
        "train_samples": ("split", [len(split.train) for split in splits]),
        "test_samples": ("split", [len(split.test) for split in splits]),
    }
    result = xr.Dataset(variables, coords, {"task": task})
    first = result[METRICS[task][0]]
    result["difference"] = first - first.sel(model=DEFAULT_METHOD, drop=True)
    return result


def per_split(result: xr.Dataset) -> pd.DataFrame:
    """A row for each method and split."""
    return result.drop_dims("view").to_dataframe(list(_DIMS)).reset_index()


def as_json(result: xr.Dataset) -> dict[str, Any]:
    """For each method the means over the splits, and then every split. Null stands for NaN."""
    methods = {}
    for method, rows in per_split(result).set_index("model").groupby("model", sort=False):
        means = rows.drop(columns="split").mean(numeric_only=True).to_json(double_precision=15)
        splits = rows.to_json(orient="records", double_precision=15)
        methods[method] = json.loads(means) | {"splits": json.loads(splits)}
    return {"task": result.attrs["task"], "models": methods}


def as_text(result: xr.Dataset) -> str:
    task, frame = result.attrs["task"], per_split(result)
    methods = frame.groupby("model", sort=False)
    percent, columns = task != "regression", {}
    for name in (*METRICS[task], "difference"):
        digits = ".1f" if percent else ".3f" if name == "correlation" else ".3g"
        columns[_HEADINGS.get(name, name)] = [
            _with_deviation(values * (100 if percent else 1), digits, name == "difference")
            for _, values in methods[name]
        ]
    columns["difference"][0] = ""
    for name in ("vectors", "kernels", *SECONDS):
        if (frame[name] >= 0.005).any() or name in SECONDS[1:]:
            digits = ".2f" if name in SECONDS else ".1f"
            cells = ["" if np.isnan(mean) else f"{mean:{digits}}" for mean in methods[name].mean()]
            columns[_HEADINGS.get(name, name)] = cells
    count = result.sizes["split"]
    lines = [
        f"{count} split{'s' * (count > 1)} of {result['train_samples'].mean():,.0f} training and "
        f"{result['test_samples'].mean():,.0f} test samples. The difference is in "
        f"{METRICS[task][0].replace('_', ' ')}, to {DEFAULT_METHOD} on the same split.",
        "",
        pd.DataFrame(columns, result["model"].to_numpy()).to_string(),
    ]
    notes = frame.assign(note=frame["note"].str.split("; ")).explode("note")
    counts = notes[notes["note"] != ""].groupby(["model", "note"], sort=False).size()
    lines += [""] * (len(counts) > 0)
    lines += [f"{method}: {note} ({n} of {count} splits)" for (method, note), n in counts.items()]
    return "\n".join(line.rstrip() for line in "\n".join(lines).split("\n"))


def _with_deviation(values: pd.Series, digits: str, signed: bool) -> str:
    if not values.count():
        return ""
    mean = f"{values.mean():{'+' * signed}{digits}}"
    return f"{mean} ± {values.std():{digits}}" if values.count() > 1 else mean
