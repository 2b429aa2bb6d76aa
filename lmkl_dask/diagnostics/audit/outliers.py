"""Scores how foreign a sample looks: far from the training samples, and like no class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from lmkl_dask.arrays import Array, dense, spans
from lmkl_dask.diagnostics.audit.distances import Metric, crowd_size, nearest
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.cache import ModelCache
from lmkl_dask.gp.kernel.neighbours import Neighbours
from lmkl_dask.gp.model import Model
from lmkl_dask.gp.predict import Task, map_blocks, points_of
from lmkl_dask.gp.solvers.posterior import Posterior
from lmkl_dask.gp.solvers.variances import share_points
from lmkl_dask.tiles.jitter import add_to_diagonal

BLOCK = 2048
_PROBES = 512
_UPPER = 0.85
"""The quantile that sets the spread, so up to a tenth of the samples may be foreign."""
_LEAST_SPREAD = np.array([0.02, 0.02, 0.05])
_CROWD_HANDICAP = 1.5
"""The distance to a crowd says less than that to the nearest, until it is far out."""
_CACHE = ModelCache()


@dataclass(frozen=True)
class OutlierScale:
    """The usual size and spread of three `signs` among the training samples."""

    usual: Array
    spread: Array

    @classmethod
    def of(cls, signs: Sequence[Array]) -> Self:
        usual, spread = np.transpose([usual_and_spread(one) for one in signs])
        return cls(usual, np.maximum(spread, _LEAST_SPREAD))

    def deviations(self, signs: Sequence[Array]) -> Array:
        """(sign, sample). Being closer than usual counts only so far."""
        return np.maximum((np.transpose(signs) - self.usual) / self.spread, -3).T

    def score(self, signs: Sequence[Array]) -> Array:
        near, crowd, unlike = self.deviations(signs)
        return np.maximum(near, crowd - _CROWD_HANDICAP) + unlike


def usual_and_spread(values: Array) -> tuple[float, float]:
    """The median, and the deviation of a normal distribution that reaches as far upwards."""
    known = values[np.isfinite(values)]
    usual, upper = np.quantile(known if len(known) else 0, [0.5, _UPPER])
    return usual, (upper - usual) / ndtri(_UPPER)


def signs_of(model: Model, reach: Array, scores: Array) -> list[Array]:
    """The log distances to the nearest sample and to a crowd, and how low the best class scores."""
    return [
        *np.log(reach.T),
        -scores.max(axis=1) if model.likelihood.picks_one else np.zeros(len(reach)),
    ]


def probe_rows(model: Model) -> Array:
    """Rows of the basis, chosen by content where the model knows it."""
    count, order = len(model.posterior.gates), model.posterior.order
    if model.labels is None:
        return np.unique(np.linspace(0, count - 1, _PROBES).astype(int))
    hashes = model.labels.hashes if order is None else model.labels.hashes[order]
    return np.sort(np.argsort(hashes)[:_PROBES])


def metric_of(model: Model) -> Metric:
    return _CACHE.get(
        model, lambda: Metric(model, model.posterior.basis.take(probe_rows(model))), "metric"
    )


def searcher(
    session: Session, metric: Ref, blocks: Sequence[Ref], cuts: Sequence[slice], groups: Array
) -> Callable[[Graph, Ref, Array], Ref]:
    """The result adds to a graph the `Neighbours` of some points, outside their own groups."""
    shared, count = session.share([groups[cut] for cut in cuts]), crowd_size(len(groups))

    def search(graph: Graph, points: Ref, own: Array) -> Ref:
        each = zip(blocks, shared, cuts, strict=True)
        parts = [
            graph.add(nearest, metric, points, own, *at, cut.start, count) for *at, cut in each
        ]
        return graph.add(Neighbours.best_of, parts)

    return search


def outlier_scores(session: Session, model: Model, views: dict[str, Any], clusters: Array) -> Array:
    """Of new samples, against the model's basis. One without any view gets NaN."""
    posterior, likelihood = (
        _CACHE.get(model, lambda: _gaussian(model), "posterior"),
        model.likelihood,
    )
    groups = np.arange(len(posterior.gates))
    if model.labels:
        named = (
            model.labels.groups if posterior.order is None else model.labels.groups[posterior.order]
        )
        groups = np.where(named < 0, -2 - groups, named)

    def make_search() -> Callable[[Graph, Ref, Array], Ref]:
        (metric,), blocks = (
            session.share([metric_of(model)]),
            share_points(session, posterior.basis, BLOCK),
        )
        return searcher(session, metric, blocks, spans(len(groups), BLOCK), groups)

    def measure() -> OutlierScale:
        graph, rows = Graph(), probe_rows(model)
        task = make_search()(graph, session.share([posterior.basis.take(rows)])[0], groups[rows])
        (usual,) = session.compute(graph, [task])
        held = likelihood.decode(model.record.joint, model.calibration)
        return OutlierScale.of(signs_of(model, usual.reach, held))

    def send() -> Task:
        search = make_search()
        means = replace(model, posterior=posterior).means(session, *session.share([model.kernel]))

        def task(graph: Graph, block: Ref) -> Ref:
            points = graph.add(points_of, block)
            return graph.add(tuple, [search(graph, points, np.array([-1])), means(graph, points)])

        return task

    scale, scores = _CACHE.get(model, measure, "scale"), []
    for wave in map_blocks(session, model, views, clusters, send, "outliers"):
        for found, mean in wave:
            scores.append(
                scale.score(
                    signs_of(model, found.reach, likelihood.decode(mean, model.calibration))
                )
            )
    return np.where(np.isfinite(whole := np.concatenate(scores)), whole, np.nan)


def _gaussian(model: Model) -> Posterior:
    """The probit's scores are on another scale than those it left out. Its samples are few."""
    if not (model.likelihood.needs_variance and model.labels):
        return model.posterior
    basis, y = model.posterior.basis, model.likelihood.encode(dense(model.labels.targets))
    matrix = add_to_diagonal(model.kernel.tile(basis, basis), basis.noise, 1e-8)
    return Posterior(basis, np.linalg.solve(matrix, y), model.posterior.tile_size)
