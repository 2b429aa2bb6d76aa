"""The stages of an audit: predict each sample from the others, look again at the worst, judge."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from lmkl_dask.arrays import Array, Rows, dense, spans
from lmkl_dask.data.checks import Scan
from lmkl_dask.diagnostics.audit.copies import copy_families, growth_of, originals
from lmkl_dask.diagnostics.audit.distances import NEAR
from lmkl_dask.diagnostics.audit.foreign import clumps, far_out
from lmkl_dask.diagnostics.audit.neighbourhoods import (
    LeftOut,
    Part,
    leave_out,
    neighbourhoods,
    with_guests,
)
from lmkl_dask.diagnostics.audit.outliers import BLOCK, OutlierScale, metric_of, searcher, signs_of
from lmkl_dask.diagnostics.audit.wrong_labels import (
    Verdict,
    judge_classes,
    judge_tags,
    judge_targets,
)
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.kernel.covariance import Covariance
from lmkl_dask.gp.kernel.neighbours import Neighbours
from lmkl_dask.gp.model import Model
from lmkl_dask.gp.solvers.regions.order import gather
from lmkl_dask.gp.solvers.variances import share_points
from lmkl_dask.gp.training_set import TrainingSet, training_set

_DOUBTED, _MOST_DOUBTED, _TOGETHER = 0.02, 2000, 250
"""The share and count of samples that get a second look, and how many share one part."""


class Audit(NamedTuple):
    """One row for each given sample. Those that the fit left out have NaN, False and -1."""

    scores: Array
    """(sample, column): of classes, the log odds of tags, or targets."""
    label_error: Array
    """NaN also for the only sample of a class, which no other could confirm."""
    suspect_label: Array
    outlier: Array
    foreign: Array
    original: Array
    exact: bool
    wrong_share: float | None


def audit_stored_samples(session: Session, model: Model) -> Audit:
    """Of the samples that the model keeps. The work follows the order of its basis."""
    labels, posterior = model.labels, model.posterior
    assert labels is not None and labels.given is not None
    order = np.arange(len(labels.hashes)) if posterior.order is None else posterior.order
    cells = Scan(np.zeros((len(order), 1), int), labels.hashes[order])
    groups = labels.groups[order]
    data = training_set({}, cells, labels.targets[order], labels.weights[order], groups)
    entries = np.where(labels.given.entries < 0, -1, np.argsort(order)[labels.given.entries])
    points = share_points(session, posterior.basis, BLOCK)
    covariance = Covariance(session, model.kernel, data, BLOCK)
    return _audit(model, covariance, points, entries, labels.given.targets)


def audit_given_samples(session: Session, model: Model, data: TrainingSet, targets: Rows) -> Audit:
    """Of `data`, under the model's kernel. `targets` are those of its rows as given."""
    covariance = Covariance(session, model.kernel, data, BLOCK, model.likelihood.unit)
    points = covariance.points(model.posterior.precision)
    return _audit(model, covariance, points, data.entries, targets)


def _audit(
    model: Model, covariance: Covariance, points: Sequence[Ref], entries: Array, targets: Rows
) -> Audit:
    data, (metric,) = covariance.data, covariance.session.share([metric_of(model)])
    parts, found = neighbourhoods(covariance, points), None
    for members, some in leave_out(covariance, points, metric, model.likelihood, parts):
        found = found or LeftOut(*(np.empty((len(data), *x.shape[1:]), x.dtype) for x in some))
        for whole, values in zip(found, some, strict=True):
            whole[members] = values
    assert found is not None
    if len(parts) > 1:
        _look_again(model, covariance, points, metric, found, parts)
    _take_from_record(model, data, found)
    used = entries >= 0
    at = entries[used]
    scores = model.likelihood.decode(found.mean, model.calibration)
    outlier, foreign = (one[at] for one in _outliers(model, data, found, scores))
    verdict = _judge(model, data, found, scores[at], at, targets[np.flatnonzero(used)], ~foreign)

    def by_row(values: Array, fill: float) -> Array:
        out = np.full((len(entries), *values.shape[1:]), fill, values.dtype)
        out[used] = values
        return out

    return Audit(
        by_row(scores[at], np.nan),
        by_row(np.where(data.lone[at] & model.likelihood.picks_one, np.nan, verdict.error), np.nan),
        by_row(verdict.suspect & ~foreign, False),
        by_row(outlier, np.nan),
        by_row(foreign, False),
        originals(copy_families(found.distances, found.closest), entries),
        len(parts) == 1,
        verdict.share,
    )


def _take_from_record(model: Model, data: TrainingSet, found: LeftOut) -> None:
    """The record's predictions, if it has these very samples. No scaling has seen their labels."""
    record = model.record
    if len(record.hashes) == len(data) and np.isin(data.hashes, record.hashes).all():
        places = pd.Index(record.hashes).get_indexer(data.hashes)
        is_same = np.array_equal(record.answers.truth[places], dense(data.targets))
        if is_same and np.array_equal(np.sort(data.named_groups), np.sort(_groups_of(model))):
            found.mean[:] = record.joint[places]


def _groups_of(model: Model) -> Array:
    return model.labels.groups if model.labels else np.zeros(0)


def _look_again(
    model: Model,
    covariance: Covariance,
    points: Sequence[Ref],
    metric: Ref,
    found: LeftOut,
    parts: Sequence[Part],
) -> None:
    """Search all neighbourhoods for the like of the worst samples, and predict those again."""
    session, data = covariance.session, covariance.data
    count, groups = min(int(_DOUBTED * len(data)) + 1, _MOST_DOUBTED), data.units
    misses = np.concatenate(
        [
            np.abs(model.likelihood.encode(dense(data.targets[cut])) - found.mean[cut]).max(axis=1)
            for cut in spans(len(data), BLOCK)
        ]
    )
    worst = [np.argsort(-misses)[:count], *np.argsort(-found.reach.T)[:, : count // 4 + 1]]
    order = np.concatenate([part.entries[: part.members] for part in parts])
    doubted = order[np.isin(order, np.concatenate(worst))]
    search, again = searcher(session, metric, points, covariance.spans, groups), []
    for cut in spans(len(doubted), _TOGETHER):
        graph, members = Graph(), doubted[cut]
        task = search(graph, gather(graph, points, covariance.spans, members), groups[members])
        near: Neighbours = session.compute(graph, [task])[0]
        found.reach[members], found.neighbours[members] = near.reach, near.places[:, :NEAR]
        guests = np.concatenate(
            [pd.unique(near.places.T.ravel())[: 7 * _TOGETHER], data.draw(_TOGETHER)]
        )
        again.append(with_guests(members, pd.unique(guests), 8 * _TOGETHER))
    for members, some in leave_out(covariance, points, metric, model.likelihood, again):
        surer = some.variance[:, 0] < found.variance[members, 0]
        found.mean[members[surer]] = some.mean[surer]
        found.variance[members[surer]] = some.variance[surer]


def _outliers(
    model: Model, data: TrainingSet, found: LeftOut, scores: Array
) -> tuple[Array, Array]:
    """Each entry's outlier score, and whether it is foreign."""
    signs, growth = signs_of(model, found.reach, scores), growth_of(found.distances)
    scale = OutlierScale.of(signs)
    outlier, deviations = scale.score(signs), scale.deviations(signs)
    if not model.likelihood.picks_one:
        return outlier, far_out(deviations, growth, None)
    codes = _codes(data.targets)
    added, clumped = clumps(deviations[2], scores.argmax(axis=1) != codes, found.neighbours, growth)
    return outlier + added, far_out(deviations, growth, codes) | clumped


def _judge(
    model: Model,
    data: TrainingSet,
    found: LeftOut,
    scores: Array,
    at: Array,
    given: Rows,
    native: Array,
) -> Verdict:
    """The `given` labels belong to the entries `at`."""
    likelihood, neighbours = model.likelihood, found.neighbours[at]
    if likelihood.picks_one:
        logits = np.exp(model.calibration.log_temperature) * scores
        return judge_classes(logits, _codes(given), _codes(data.targets)[neighbours], native)
    if likelihood.has_classes:
        return judge_tags(scores, given, native)
    rows = np.unique(at, return_index=True)[1][neighbours]
    return judge_targets(likelihood.encode(given), found.mean[at], found.variance[at], rows)


def _codes(targets: Rows) -> Array:
    return np.asarray(targets.argmax(axis=1)).ravel()
