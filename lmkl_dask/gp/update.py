"""Adds samples to a fitted model, with its kernel held. A sample whose id is known is replaced.

A model keeps the points of its samples and not their views. So the new samples become points too,
and `condition` makes the model of both anew: the posterior, the record and the fusion.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from lmkl_dask.arrays import Array, Rows, stack_rows
from lmkl_dask.data.blocks import block_size
from lmkl_dask.data.checks import MISSING, Scan, require_finite, scan
from lmkl_dask.data.names import names
from lmkl_dask.errors import InputError
from lmkl_dask.execution.graph import Graph
from lmkl_dask.execution.recovery import retrying
from lmkl_dask.execution.session import Session
from lmkl_dask.execution.threads import one_blas_thread
from lmkl_dask.gp.blocks import RowCodes, SampleBlocks
from lmkl_dask.gp.condition import Learned, choose_panel, condition
from lmkl_dask.gp.deadline import Deadline
from lmkl_dask.gp.fit import announce, given_rows, raw_rows
from lmkl_dask.gp.ids import Ids
from lmkl_dask.gp.kernel.covariance import Points, join_points
from lmkl_dask.gp.kernel.localized import LocalizedKernel
from lmkl_dask.gp.model import GivenRows, Labels, Model
from lmkl_dask.gp.planning.planner import make_plan
from lmkl_dask.gp.pool.drawing import PoolRows
from lmkl_dask.gp.problem import FitInputs, Problem
from lmkl_dask.gp.settings import Settings
from lmkl_dask.gp.training_set import training_set


class _Samples(NamedTuple):
    """With a row for each sample as it was given. `places` are rows of the points."""

    hashes: Array
    has_views: Array
    targets: Rows
    weights: Array
    groups: Array
    places: Array


def update(session: Session, settings: Settings, model: Model, inputs: FitInputs) -> Model:
    """Solve again on the model's samples and on `inputs`. Both have the same columns of Y."""
    if (labels := model.labels) is None:
        raise InputError(
            "This model does not keep its training samples, since it has only landmarks or was "
            "saved by version 0.1. Fit it on all samples, or let lmkl retrain keep them."
        )

    deadline = Deadline.of_budget(settings.time_budget)

    def attempt() -> Model:
        new, points = _new_samples(session, model, inputs)
        kept = _not_replaced(labels, inputs, new.hashes)
        both = _Samples(
            *(
                stack_rows([old[kept], own])
                for old, own in zip(_old_samples(labels), new, strict=True)
            )
        )
        cells = Scan(np.where(both.has_views, 0, MISSING)[:, None], both.hashes)
        data = training_set({}, cells, both.targets, both.weights, both.groups, seed=inputs.seed)

        pool = _still_unlabelled(model, data.hashes)
        shape = inputs.shape._replace(samples=len(data), pool=len(pool or ()))
        plan = make_plan(shape, replace(settings, learn_samples=2, max_iter=0), session)
        plan = announce(session, replace(plan, learn_samples=model.plan.learn_samples), len(data))
        likelihood = inputs.likelihood(data, settings.center_targets, settings.noise == "learned")
        likelihood = likelihood.held_from(model.likelihood)
        problem = Problem(session, settings, plan, inputs, data, likelihood, None, deadline)
        if model.pool:
            newly_labelled = len(model.pool.ids) - len(pool or ())
            problem = replace(problem, pool=pool, pool_size=model.pool.given - newly_labelled)

        panel = choose_panel(problem, model.cross_fit)
        wanted = data.hashes[panel.entries]
        rows = np.flatnonzero(np.isin(new.hashes, wanted))
        raw = model.raw.merged(raw_rows(session, inputs, rows, new.hashes[rows]), wanted)
        given = None
        if old := labels.given:
            ids = Ids(old.ids.values[kept]).followed_by(inputs.samples.ids, inputs.samples.has_ids)
            given = replace(
                given_rows(inputs, data),
                ids=Ids(ids),
                targets=both.targets,
                weights=both.weights,
                named=np.append(old.named[kept], np.full(len(new.hashes), inputs.samples.has_ids)),
            )
        points = points.take(both.places[data.rows])
        return condition(problem, Learned.of(model), panel, raw, given, points, warm=model)

    with one_blas_thread():
        return retrying(session, attempt)


def _still_unlabelled(model: Model, hashes: Array) -> PoolRows | None:
    rows = model.pool.rows if model.pool else None
    return rows and rows.take(np.flatnonzero(~np.isin(rows.hashes, hashes)))


def _old_samples(labels: Labels) -> _Samples:
    """Those that the fit left out stay in the list, with a weight of 0."""
    given = labels.given or GivenRows.of_entries(labels)
    at = given.entries
    has_views = np.ones(len(at), bool)
    weights = given.weights * (at >= 0)
    return _Samples(labels.hashes[at], has_views, given.targets, weights, labels.groups[at], at)


def _not_replaced(labels: Labels, inputs: FitInputs, hashes: Array) -> Array:
    """The rows of the old samples that stay.

    Numbers that only count the old samples name one only if its views are the same too.
    """
    given = labels.given or GivenRows.of_entries(labels)
    returns = pd.Index(names(given.ids.values)).isin(names(inputs.samples.ids))
    is_same = given.named | np.isin(labels.hashes[given.entries], hashes)
    return np.flatnonzero(~(returns & is_same & inputs.samples.has_ids))


def _new_samples(session: Session, model: Model, inputs: FitInputs) -> tuple[_Samples, Points]:
    """Also the points of the model's samples, followed by theirs."""
    views, count = inputs.samples.views, len(inputs.samples)
    cells = scan(session, views)
    require_finite(cells.states, list(views))
    codes = RowCodes(np.arange(count), inputs.groups, inputs.clusters)
    blocks, graph = SampleBlocks(session, views, block_size(views), codes), Graph()
    (kernel,) = session.share([model.kernel])
    tasks = [
        graph.add(
            LocalizedKernel.embed, kernel, *blocks.samples(graph, at), model.posterior.precision
        )
        for at in range(len(blocks))
    ]
    old = model.unweighted_points()
    places = len(old.gates) + np.arange(count)
    has_views = cells.present.sum(axis=1) > 0
    new = _Samples(cells.hashes, has_views, inputs.values, inputs.weights, inputs.groups, places)
    return new, join_points([old, *session.compute(graph, tasks)])
