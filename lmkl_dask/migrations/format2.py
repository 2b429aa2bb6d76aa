"""Reads format 2, whose Gaussian process had another fusion and no record of held-out samples.

The kernel, the posterior and the calibration stay as they are. The fusion is fitted anew, from the
samples that the model holds. What the model said of itself becomes its record.
"""

from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from lmkl_dask.arrays import Array, dense
from lmkl_dask.execution.graph import Graph
from lmkl_dask.execution.session import ThreadSession
from lmkl_dask.execution.threads import one_blas_thread
from lmkl_dask.gp.likelihoods import Observed
from lmkl_dask.gp.model import Model, RawRows
from lmkl_dask.gp.plan import EXPERT_SAMPLES
from lmkl_dask.gp.record import HeldOutAnswers, Panel, assess
from lmkl_dask.storage.schema import KINDS, build, decode, fields_of, read_record

_ADDED: dict[str, dict[str, Any]] = {
    "reference": {"neighbours": 5, "same": 1e-5},
    "typicality": {"centres": np.array([-1.2, 0.0, 1.2]), "width": 0.6},
}
"""Numbers that were part of the code, by the kinds that now store them."""


def read_estimator(node: Any, get: Callable[[str], Array]) -> Any:
    return decode(node, get, _read_record)


def make(kind: str, **fields: Any) -> Any:
    """A part of today's format, from the fields that it had in format 2."""
    known = fields_of(KINDS[kind])
    return build(
        KINDS[kind], {n: v for n, v in (_ADDED.get(kind, {}) | fields).items() if n in known}
    )


def _read_record(node: dict[str, Any], read: Callable[[Any], Any]) -> Any:
    kind = node["kind"]
    if kind == "fusion":
        return SimpleNamespace(failure_rate=node["failure_rate"], adapt=node["adapt_to_missing"])
    if kind not in (*_ADDED, "summary", "labels", "gaussian_process"):
        return read_record(node, read)
    fields = {name: read(value) for name, value in node.items() if name != "kind"}
    if kind == "summary":
        return SimpleNamespace(**fields)
    if kind == "gaussian_process":
        return upgraded(**fields)
    if given := fields.get("given"):
        counts = np.bincount(given.entries[given.entries >= 0])
        is_counted = np.array_equal(given.ids.values, np.arange(len(given.entries)))
        named = np.full(len(given.entries), not is_counted)
        vars(given).update(weights=(fields["weights"] / counts)[given.entries], named=named)
    return make(kind, **fields)


def upgraded(summary: Any, fusion: Any = None, groups: Array | None = None, **fields: Any) -> Model:
    """Today's model. `fusion` has the settings of the old one, and `groups` are the basis's."""
    kernel, likelihood = fields["kernel"], fields["likelihood"]
    model = make(
        "gaussian_process",
        summary=make("summary", **vars(summary)),
        calibration=kernel.weights.calibration,
        record=None,
        fusion=None,
        cross_fit=None,
        raw=RawRows(np.zeros(0, np.uint64), []),
        **fields,
    )
    total = len(model.posterior.gates)
    session = ThreadSession()
    rows = np.random.default_rng(0).permutation(total)[:EXPERT_SAMPLES]
    points = model.posterior.basis.take(rows)
    with one_blas_thread():
        observed = _observed(session, model, rows, groups)
        panel = Panel(
            observed,
            np.zeros(len(rows), np.uint64),
            total,
            fusion.failure_rate if fusion else 0.0,
            bool(fusion and fusion.adapt),
            is_unseen=False,
        )
        _, new, record, _ = assess(session, kernel, likelihood, panel, points)
    # The joint model's probabilities stay as they were, so nothing may dilute or sharpen them.
    new = new and replace(new, product_share=0.0, sharpness=1.0)
    is_whole = len(summary.held_out) == total and not model.plan.n_landmarks
    answers = _answers(model, summary)
    record = replace(record, answers=answers, figures=summary.scores, full_size=is_whole)
    return replace(model, record=record, fusion=new)


def _observed(session: ThreadSession, model: Model, rows: Array, groups: Array | None) -> Observed:
    posterior, likelihood = model.posterior, model.likelihood
    weights = np.ones(len(rows))
    if labels := model.labels:
        entries = rows if posterior.order is None else posterior.order[rows]
        values = dense(labels.targets[entries])
        weights = labels.weights[entries] / likelihood.unit
        groups = labels.groups[entries]
    else:
        graph = Graph()
        points = posterior.basis.take(rows)
        (y,) = session.compute(graph, [posterior.means(session, model.kernel)(graph, points)])
        # The exact solver's targets follow from (K + noise) a = Y. For others the mean stands in.
        if model.plan.solver == "exact" and not likelihood.needs_variance:
            y = y + points.noise[:, None] * posterior.coefficients[rows]
        values = y if likelihood.needs_variance else y * likelihood.scale + likelihood.centre
        if likelihood.picks_one:
            values = np.eye(y.shape[1])[values.argmax(axis=1)]
        elif likelihood.has_classes:
            values = (values > 0.5).astype(float)
        groups = np.full(len(rows), -1) if groups is None else groups[rows]
    ones = np.ones(len(rows))
    lone = (values.sum(axis=0)[values.argmax(axis=1)] < 2) & likelihood.picks_one
    return Observed(likelihood.encode(values), values, weights, ones, 0 * ones, groups, lone)


def _answers(model: Model, summary: Any) -> HeldOutAnswers:
    """The leave-one-out predictions of the samples that the weights were learned on."""
    likelihood, calibration = model.likelihood, model.calibration
    values = summary.held_out.astype(np.float64)
    probability = deviation = values[:, :0]
    if likelihood.picks_one and not likelihood.needs_variance:
        probability = likelihood.expected(np.exp(calibration.log_temperature) * values)
    elif likelihood.has_classes and not likelihood.picks_one:
        probability = likelihood.expected(values)
    elif not likelihood.has_classes and getattr(summary, "held_out_variance", None) is not None:
        spread = np.exp(calibration.log_spread)
        deviation = likelihood.scale * np.sqrt(summary.held_out_variance * spread)
    lone = np.zeros(len(values), bool)
    return HeldOutAnswers(summary.held_out_truth, values, probability, deviation, lone)
