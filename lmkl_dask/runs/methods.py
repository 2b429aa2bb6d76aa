"""The methods by the names that jobs give them, and what a comparison tunes in each."""

from importlib import import_module
from typing import Any

from lmkl_dask.errors import InputError, unknown_name

DEFAULT_METHOD = "localized_gp"

_STEMS = {
    DEFAULT_METHOD: "LocalizedGP",
    "svm": "FixedMKL",
    "mkl": "MKL",
    "chapelle": "ChapelleMKL",
    "product": "ProductMKL",
    "gated": "GatedMKL",
    "mark": "MARK",
    "rvm": "RVM",
    "dsrvm": "DSRVM",
    "mrvm": "MultiKernelRVM",
}
_FORMS = {"classification": "Classifier", "regression": "Regressor", "multilabel": "Classifier"}
_COSTS = (0.1, 1.0, 10.0, 100.0)

METHOD_NAMES = tuple(_STEMS)


def estimator_class(method: str, task: str) -> type:
    """Imports only the method that is asked for."""
    if method not in METHOD_NAMES:
        raise unknown_name("method", method, METHOD_NAMES)
    if task not in tuple(_FORMS):
        raise unknown_name("task", task, _FORMS)
    if task == "multilabel" and method != DEFAULT_METHOD:
        raise InputError(f"The method {method} cannot learn tags. Use {DEFAULT_METHOD}.")
    room = "estimators.localized" if method == DEFAULT_METHOD else "mkl"
    return getattr(import_module(f"lmkl_dask.{room}"), _STEMS[method] + _FORMS[task])


def tuning_grid(method: str, target_spread: float = 1.0) -> dict[str, list[Any]]:
    """From the simplest model on. Empty where a method sets its own regularisation.

    In regression, C has the target's units.
    """
    if method in ("rvm", "dsrvm", "mrvm"):
        return {"min_gain": [8.0, 3.0, 1.0, 0.0]}
    if method in ("svm", "mkl", "product", "gated"):
        return {"C": [cost * target_spread for cost in _COSTS]}
    return {"penalty": [1e-1, 1e-2, 1e-3, 1e-4]} if method == "mark" else {}
