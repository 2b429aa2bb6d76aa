"""A job's [retrain] table."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import xarray as xr

from lmkl_dask.errors import InputError, unknown_name
from lmkl_dask.runs.scoring.by_class import CLASS_MEANS
from lmkl_dask.storage.paths import is_location

SHARES = ("accuracy", "balanced_accuracy", *CLASS_MEANS)
"""Metrics that should be high. The others should be low."""
_METRICS = {
    "classification": (*SHARES, "log_loss"),
    "regression": ("rmse", "mae"),
    "multilabel": ("average_precision", "auc", "f1", "accuracy", "log_loss"),
}
"""The first is the default."""
USUAL_HOLDOUT = 0.1


@dataclass(frozen=True)
class Policy:
    """docs/reference/operations.md gives the meanings."""

    metric: str = "auto"
    tolerance: float | None = None
    holdout: float | str = "auto"
    test: Any = None
    weights: str = "learn"
    check_labels: bool = True
    keep: int = 5

    def for_task(self, task: str, weighs_classes: bool = False) -> "Policy":
        if self.metric not in ("auto", *_METRICS[task]):
            raise unknown_name(f"metric for {task}:", self.metric, _METRICS[task])
        # Class weights give up accuracy on purpose, so it must not judge them.
        usual = "balanced_accuracy" if weighs_classes else _METRICS[task][0]
        return replace(self, metric=usual) if self.metric == "auto" else self

    def is_worse(self, score: float, bar: float) -> bool:
        """By the user's own `tolerance`."""
        assert self.tolerance is not None
        if self.metric in SHARES:
            return not score >= bar - self.tolerance - 1e-12
        return not score <= bar * (1 + self.tolerance)


KEYS = tuple(field.name for field in fields(Policy))


def make_policy(table: Mapping[str, Any]) -> Policy:
    for name in table.keys() - KEYS:
        raise unknown_name("key of [retrain]:", name, KEYS)
    policy = Policy(**table)
    real = {name: type(getattr(policy, name)) in (int, float) for name in KEYS}
    tolerance = policy.tolerance
    holdout: Any = policy.holdout
    demands = {
        "tolerance": (
            tolerance is None or (real["tolerance"] and 0 <= tolerance < math.inf),
            "0 or more",
        ),
        "holdout": (
            holdout == "auto" or (real["holdout"] and 0 < holdout <= 0.5),
            'a share up to 0.5, or "auto"',
        ),
        "test": (
            policy.test is None or is_location(policy.test) or isinstance(policy.test, xr.Dataset),
            "the path of labelled data",
        ),
        "weights": (policy.weights in ("learn", "hold"), '"learn" or "hold"'),
        "check_labels": (type(policy.check_labels) is bool, "true or false"),
        "keep": (type(policy.keep) is int and policy.keep > 0, "a whole number above 0"),
    }
    for name, (met, wanted) in demands.items():
        if not met:
            raise InputError(f"In [retrain], {name} must be {wanted}, not {table[name]!r}.")
    return policy
