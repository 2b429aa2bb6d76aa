"""Adds samples to a fitted model, also of new classes, with its weights held."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lmkl_dask.arrays import Array, Rows, stack_rows
from lmkl_dask.data.blocks import block_size
from lmkl_dask.data.checks import MISSING, Scan, require_finite, scan
from lmkl_dask.data.labels import group_codes
from lmkl_dask.errors import InputError
from lmkl_dask.execution.graph import Graph
from lmkl_dask.execution.recovery import retrying
from lmkl_dask.execution.session import Session
from lmkl_dask.execution.threads import one_blas_thread
from lmkl_dask.gp.blocks import Origin, SampleBlocks
from lmkl_dask.gp.covariance import Covariance, PointKernel, Points, join_points
from lmkl_dask.gp.fit import announce, held_model
from lmkl_dask.gp.ids import Ids
from lmkl_dask.gp.kernel import LocalizedKernel
from lmkl_dask.gp.model import GivenRows, Model
from lmkl_dask.gp.planner import make_plan
from lmkl_dask.gp.problem import FitInputs, Problem
from lmkl_dask.gp.settings import Settings
from lmkl_dask.gp.training_set import TrainingSet, training_set


class _OfPoints(Covariance):
    """Its views are the parts of points, since a model keeps no raw rows."""

    @staticmethod
    def embed(kernel: PointKernel, views: Sequence[Rows], origin: Origin, dtype: Any) -> Points:
        *features, gates, noise = views
        shape = (len(gates), len(kernel.weights.mixture.powers), -1)  # type: ignore[attr-defined]
        return Points(features, gates.reshape(shape), noise[:, 0]).astype(dtype)


def extend(session: Session, settings: Settings, model: Model, inputs: FitInputs) -> Model:
    """Solve again on the model's samples and on `inputs`. Both have the same columns of Y."""
    if model.labels is None:
        raise InputError(
            "This model does not keep its training samples, since it has landmarks or was saved by "
            "version 0.1. Fit it on all samples, or let lmkl retrain keep them."
        )

    def attempt() -> Model:
        data = _together(session, model, inputs)
        shape = inputs.shape._replace(samples=len(data))
        plan = make_plan(shape, replace(settings, learn_samples=2), session)
        plan = announce(session, replace(plan, learn_samples=model.plan.learn_samples), len(data))
        likelihood = inputs.likelihood(data, settings.center_targets, settings.noise == "learned")
        problem = Problem(session, settings, plan, inputs, data, likelihood, None)
        old = model.labels.given if model.labels else None
        given = _more_rows(old, inputs, data) if old else None
        return held_model(problem, model, given, _OfPoints, has_raw_rows=False)

    with one_blas_thread():
        return retrying(session, attempt)


def _together(session: Session, model: Model, inputs: FitInputs) -> TrainingSet:
    labels, samples, count = model.labels, inputs.samples, len(inputs.samples)
    assert labels is not None
    cells = scan(session, samples.views)
    require_finite(cells.states, list(samples.views))
    groups = np.full(count, -1) if samples.groups is None else group_codes(samples.groups)
    # A sample without a group has its row for a code, and so may an earlier one.
    groups = np.where(groups == np.arange(count), -1, groups)
    origin, graph = Origin(np.arange(count), groups, inputs.clusters), Graph()
    blocks = SampleBlocks(session, samples.views, block_size(samples.views), origin)
    (kernel,), precision = session.share([model.kernel]), model.posterior.precision
    tasks = [
        graph.add(LocalizedKernel.embed, kernel, *blocks.samples(graph, at), precision)
        for at in range(len(blocks))
    ]
    old = model.posterior.in_training_order()
    old = old._replace(noise=old.noise * labels.weights / model.likelihood.unit)
    features, gates, noise = join_points([old, *session.compute(graph, tasks)])
    parts = [*features, gates.reshape(len(gates), -1), noise[:, None]]
    present = gates[:, : len(features)].any(axis=2)
    both = Scan(np.where(present, 0, MISSING), np.concatenate([labels.hashes, cells.hashes]))
    return training_set(
        {str(at): part for at, part in enumerate(parts)},
        both,
        stack_rows([labels.targets, inputs.values]),
        np.concatenate([labels.weights, inputs.weights]),
        _each_in_a_group(np.concatenate([labels.groups, groups])),
        seed=inputs.seed,
    )


def _more_rows(old: GivenRows, inputs: FitInputs, data: TrainingSet) -> GivenRows:
    moved, added = np.split(data.entries, [-len(inputs.samples)])
    return GivenRows(
        Ids(old.ids.followed_by(inputs.samples.ids)),
        np.concatenate([np.where(old.entries < 0, -1, moved[old.entries]), added]),
        stack_rows([old.targets, inputs.values]),
    )


def _each_in_a_group(groups: Array) -> Array:
    """If any sample has a group, each of the others gets an unused code."""
    if groups.max() < 0:
        return groups
    unused = np.setdiff1d(np.arange(len(groups)), groups)
    filled = groups.copy()
    filled[groups < 0] = unused[: np.count_nonzero(groups < 0)]
    return filled
