"""Chooses from which probability to flag a class or tag, for a wanted precision or recall."""

import warnings
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from sklearn.base import is_classifier

from lmkl_dask.arrays import Array
from lmkl_dask.data.reading import some
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.estimators.method import method_of

_FEWEST = 20
"""Positives behind a figure. With fewer, it is easily off by more than 10 points."""


class _Threshold(NamedTuple):
    threshold: float
    precision: float
    recall: float
    positives: float
    status: str


def choose_thresholds(model: Any, precision: float | None, recall: float | None) -> xr.Dataset:
    """A threshold for each class or tag, with the leave-one-out figures that it gives."""
    if (precision is None) == (recall is None):
        raise InputError("Give the wanted precision or the wanted recall, and only one of them.")
    figure, wanted = ("precision", precision) if recall is None else ("recall", recall)
    if isinstance(wanted, bool) or not isinstance(wanted, Real) or not 0 < float(wanted) <= 1:
        raise InputError(f"The {figure} must be above 0 and at most 1, as 0.9, not {wanted!r}.")
    if not is_classifier(model):
        raise InputError("Thresholds apply to classes and tags, not to regression.")
    held = method_of(model).leave_one_out()
    if held is None or held.probability is None:
        raise InputError(
            "Thresholds are chosen on leave-one-out probabilities, which only the localized "
            'Gaussian process with likelihood="gaussian" has, given two samples of a class.'
        )
    columns = zip(held.probability.T, held.truth.T.astype(float), strict=True)
    choices = zip(*(_choose(*column, figure, float(wanted)) for column in columns), strict=True)
    variables = {
        n: ("class_name", list(v)) for n, v in zip(_Threshold._fields, choices, strict=True)
    }
    found = xr.Dataset(variables, {"class_name": model.classes_})
    _warn(found, f"{figure} of {wanted:g}")
    return found


def _choose(probability: Array, truth: Array, figure: str, wanted: float) -> _Threshold:
    positives = float(truth.sum())
    if not positives:
        return _Threshold(np.nan, np.nan, np.nan, 0.0, "unreachable")
    levels, places, sizes = np.unique(-probability, return_inverse=True, return_counts=True)
    levels = -levels
    hits = np.bincount(places, truth).cumsum()
    flagged = sizes.cumsum()
    totals = flagged if figure == "precision" else np.full(len(hits), positives)
    # The cut that just passes here is a lucky one. Counting one more miss makes up for that.
    careful, plain = (np.flatnonzero(hits / (totals + more) >= wanted - 1e-9) for more in (1, 0))
    if not len(plain):
        return _Threshold(np.nan, np.nan, np.nan, positives, "unreachable")
    if len(careful):
        at = careful[-1] if figure == "precision" else careful[0]
    else:
        at = plain[-1] if figure == "precision" else np.searchsorted(hits, hits[-1])
    at = np.searchsorted(hits, hits[at])  # a lower cut with no more hits adds only false ones
    behind = hits[at] if figure == "precision" else positives
    status = "ok" if behind >= _FEWEST and len(careful) else "uncertain"
    threshold = float(levels[at : at + 2].mean())
    return _Threshold(threshold, hits[at] / flagged[at], hits[at] / positives, positives, status)


def _warn(found: xr.Dataset, goal: str) -> None:
    texts = {
        "unreachable": "No threshold reaches a {goal} for {names}, so those get no flags.",
        "uncertain": "The {goal} rests on too few positives for {names}, and may be missed.",
    }
    for status, text in texts.items():
        if names := found["class_name"].values[found["status"].values == status].tolist():
            warnings.warn(text.format(goal=goal, names=some(names)), DataWarning, stacklevel=4)
