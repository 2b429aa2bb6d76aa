"""Checks unlabelled data against what a model remembers of its training data."""

from copy import copy
from typing import Any

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.data.blocks import gather_rows
from lmkl_dask.data.checks import MISSING, require_finite, row_states
from lmkl_dask.data.labels import group_codes
from lmkl_dask.data.reading import some
from lmkl_dask.diagnostics.monitor import FEWEST, Fault, Verdict, judge
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.localized_base import LocalizedGP
from lmkl_dask.estimators.method import has_tags
from lmkl_dask.execution.session import current_session
from lmkl_dask.gp.predict import Prediction, Request, predict

_STRETCHES, _STRETCH = 40, 50
_MOST_CELLS = 2e7
"""Of the scores, (sample, view, column)."""


def monitor(model: Any, X: Any) -> dict[str, Any]:
    """Check each view of unlabelled data X against the model's training data.

    The result has the `outcome`, "ok" or "faulty", and under `views` each view's `status`, the
    `kind` of fault and its `reason`, the share of `suspect` samples, and whether it is safe to
    `drop`. `notes` tell of what is no fault, such as another mix of classes, and of what could not
    be judged. Of more than 2,000 `samples`, stretches from all over the data are `checked`.
    """
    if not isinstance(model, LocalizedGP):
        raise InputError(
            f"Only a localized Gaussian process checks views, not {type(model).__name__}."
        )
    record = model._view_record()
    names = model._used_views()
    model = copy(model)
    model.allow_absent_views = True
    samples = model._test_samples(X, allow_absent=True)
    session = current_session()
    rows = _stretches(len(samples), record.opinions[0].size)
    views = dict(zip(samples.views, gather_rows(session, samples.views, rows), strict=True))
    states = np.column_stack([row_states(view) for view in views.values()])
    for at in np.flatnonzero((states > MISSING).any(axis=1)):
        require_finite(states[[at]], list(views), rows[at])
    request = Request(means=False, health=True, opinions=True)
    batch = Prediction.join(
        list(predict(session, model.model_, views, np.full(len(rows), -1), request))
    )
    groups = rows if samples.groups is None else group_codes(samples.groups[rows])
    verdict = Verdict({}, False, [], [])
    if len(rows) >= FEWEST:
        verdict = judge(model.model_, batch, [views[name] for name in names], names, groups)

    suspect = (batch.health < 0.5).sum(axis=0) / (batch.health >= 0).sum(axis=0).clip(1)
    found = {name: _status(None, 0.0) for name in samples.views}
    found |= {name: _status(verdict.faults.get(at), suspect[at]) for at, name in enumerate(names)}
    notes = [f"Fewer than {FEWEST} samples are too few to judge."] * (len(rows) < FEWEST)
    if unjudged := [names[at] for at in verdict.unjudged]:
        notes.append(
            f"There were too few training samples to judge {some(unjudged)}. Only gaps and frozen "
            "rows were looked for."
        )
    if unchecked := [names[at] for at in verdict.unchecked]:
        notes.append(
            f"In training, {some(unchecked)} did not clearly agree with another view. So rows that "
            "look sound but belong to other samples would go unnoticed there."
        )
    if verdict.mix_changed:
        what = "classes" if model.model_.likelihood.has_classes else "targets"
        notes.append(
            f"The mix of {'tags' if has_tags(model) else what} differs from that of training. That "
            "is no fault, but it hides views that only contradict the others."
        )
    result = {"outcome": "faulty" if verdict.faults else "ok", "views": found, "notes": notes}
    return result | {"samples": len(samples), "checked": len(rows)}


def can_monitor(model: Any) -> bool:
    return isinstance(model, LocalizedGP) and model.model_.fusion is not None


def faults(found: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The faulty views of a result of `monitor`."""
    return {name: view for name, view in found["views"].items() if view["status"] == "faulty"}


def views_to_drop(found: dict[str, Any]) -> list[str]:
    """Those that tell nothing any more, if a view is left to predict from."""
    wrong = [name for name, view in faults(found).items() if view["drop"]]
    return wrong if len(wrong) < len(found["views"]) else []


def _stretches(count: int, cells: int) -> Array:
    """Rows in runs, so that a shift by one row still shows."""
    length = int(np.clip(_MOST_CELLS / cells / _STRETCHES, 5, _STRETCH))
    if count <= _STRETCHES * length:
        return np.arange(count)
    starts = np.linspace(0, count - length, _STRETCHES).astype(int)
    return (starts[:, None] + np.arange(length)).ravel()


def _status(fault: Fault | None, suspect: float) -> dict[str, Any]:
    kind, reason, share, useless = fault or (None, "", 0.0, False)
    status = "faulty" if fault else "ok"
    suspect = float(max(share, suspect))
    return {"status": status, "kind": kind, "reason": reason, "suspect": suspect, "drop": useless}
