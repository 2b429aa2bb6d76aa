"""Bayesian localized multiple kernel learning on Dask."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lmkl_dask.catalogue import convert, drop_views, read, remove_samples
    from lmkl_dask.data.dataset import make_dataset
    from lmkl_dask.data.xy import as_xy
    from lmkl_dask.estimators.localized import LocalizedGPClassifier, LocalizedGPRegressor
    from lmkl_dask.estimators.monitoring import monitor
    from lmkl_dask.estimators.suggesting import suggest
    from lmkl_dask.gram.store import read_gram
    from lmkl_dask.runs.compare import compare
    from lmkl_dask.runs.loading import load
    from lmkl_dask.runs.planning import plan
    from lmkl_dask.runs.retraining.retrain import retrain
    from lmkl_dask.runs.status import cancel, status
    from lmkl_dask.runs.submitting import submit
    from lmkl_dask.runs.training import train

# Imported on first use, so that a worker loads only the rooms that its tasks need.
_HOMES = {
    "LocalizedGPClassifier": "estimators.localized",
    "LocalizedGPRegressor": "estimators.localized",
    "as_xy": "data.xy",
    "cancel": "runs.status",
    "compare": "runs.compare",
    "convert": "catalogue",
    "drop_views": "catalogue",
    "load": "runs.loading",
    "make_dataset": "data.dataset",
    "monitor": "estimators.monitoring",
    "plan": "runs.planning",
    "read": "catalogue",
    "read_gram": "gram.store",
    "remove_samples": "catalogue",
    "retrain": "runs.retraining.retrain",
    "status": "runs.status",
    "submit": "runs.submitting",
    "suggest": "estimators.suggesting",
    "train": "runs.training",
}

__all__ = [
    "LocalizedGPClassifier",
    "LocalizedGPRegressor",
    "as_xy",
    "cancel",
    "compare",
    "convert",
    "drop_views",
    "load",
    "make_dataset",
    "monitor",
    "plan",
    "read",
    "read_gram",
    "remove_samples",
    "retrain",
    "status",
    "submit",
    "suggest",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
