"""What has changed since the current version, beyond the scores."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr
from sklearn.base import is_classifier

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.method import has_tags, method_of
from lmkl_dask.estimators.monitoring import can_monitor, faults, monitor
from lmkl_dask.runs.retraining.holdout import FEWEST_TO_JUDGE
from lmkl_dask.runs.retraining.versions import Version
from lmkl_dask.runs.scoring.classes import class_codes

_FALLEN = 0.7
"""Of a view's former share of the trust."""
_RISEN = 0.05
_LOOKED_AT = 256


def condition(model: Any, present: Array) -> dict[str, Any]:
    """What a version records so that the next can be held against it."""
    return {
        "trust": model.weights_.to_series().to_dict(),
        "missing": _missing(list(model.layout_.widths), present),
        "solver": method_of(model).describe().get("plan", {}).get("solver"),
    }


def drift(
    before: Version, now: Version, model: Any, dataset: xr.Dataset, present: Array, fresh: Array
) -> list[dict[str, Any]]:
    """One night's samples hardly move the means of a large store, so they are also seen alone."""
    found = {(one["kind"], one["view"]): one for one in _changes(before, now, "all")}
    if len(rows := np.flatnonzero(fresh)) >= FEWEST_TO_JUDGE:
        recent = {"missing": _missing(list(now["missing"]), present[rows]), "trust": {}}
        # Only the Gaussian process has a solver, and trust that compares across nights.
        if now["solver"]:
            trust = model.view_weights(dataset.isel(sample=rows[-_LOOKED_AT:])).to_pandas()
            recent["trust"] = trust.div(trust.sum(axis=1), axis=0).mean().dropna().to_dict()
        for one in _changes(before, now | recent, "new"):
            found.setdefault((one["kind"], one["view"]), one)
    return list(found.values())


def view_faults(current: Any, dataset: xr.Dataset, fresh: Array) -> list[dict[str, Any]]:
    """What `monitor` finds in the new samples, by the `current` model, which never saw them."""
    if not can_monitor(current):
        return []
    if is_classifier(current) and not has_tags(current):  # a new class would look like a fault
        fresh = fresh & (class_codes(current.classes_, dataset["label"].to_numpy()) >= 0)
    views = [name for name in current.layout_.widths if name in dataset]
    if fresh.sum() < FEWEST_TO_JUDGE or not views:
        return []
    try:
        found = monitor(current, dataset[views].isel(sample=np.flatnonzero(fresh)))
    except InputError:  # the views have other columns now
        return []
    return [
        {"kind": "fault", "view": name, "samples": "new", "before": 0.0, "now": view["suspect"]}
        | {"reason": view["reason"]}
        for name, view in faults(found).items()
        if view["kind"] != "missing"
    ]


def drift_sentence(one: dict[str, Any]) -> str:
    if one["kind"] == "fault":
        return f"Drift: view {one['view']!r} of the new samples is faulty. {one['reason']}"
    if one["kind"] == "solver":
        return f"Drift: the solver was {one['before']} and is {one['now']}."
    what = "the trust in" if one["kind"] == "trust" else "the missing share of"
    change = f"was {one['before']:.0%} and is {one['now']:.0%}"
    return f"Drift: {what} {one['view']!r} {change}, over {one['samples']} samples."


def _missing(views: list[str], present: Array) -> dict[str, float]:
    return dict(zip(views, (1 - present.mean(axis=0)).tolist(), strict=True))


def _changes(before: Version, now: Version, samples: str) -> Iterator[dict[str, Any]]:
    def change(kind: str, view: str | None, old: Any, new: Any) -> dict[str, Any]:
        return {"kind": kind, "view": view, "samples": samples, "before": old, "now": new}

    # A further view takes its share from the others.
    has_new_view = bool(now["missing"].keys() - before["missing"].keys())
    for view, share in now["trust"].items():
        old = 0 if has_new_view else before["trust"].get(view, 0)
        # A view that had next to no say swings freely.
        if share < _FALLEN * old and old > 0.25 / len(before["trust"]):
            yield change("trust", view, old, share)
    for view, share in now["missing"].items():
        if share > (old := before["missing"].get(view, 1)) + _RISEN:
            yield change("missing", view, old, share)
    if now["solver"] != before["solver"]:
        yield change("solver", None, before["solver"], now["solver"])
