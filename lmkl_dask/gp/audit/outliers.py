"""Scores how foreign a sample looks: far from the training samples, and like no class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from lmkl_dask.arrays import Array, Rows, dense, spans
from lmkl_dask.data.blocks import block_size
from lmkl_dask.data.checks import require_finite, row_states
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.audit.distances import Metric, Neighbours, crowd_size, nearest
from lmkl_dask.gp.audit.neighbourhoods import own_groups
from lmkl_dask.gp.blocks import Origin, SampleBlocks
from lmkl_dask.gp.covariance import Points
from lmkl_dask.gp.kept import Kept
from lmkl_dask.gp.likelihoods import Classes, Probit
from lmkl_dask.gp.model import Model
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
_KEPT = Kept()


@dataclass(frozen=True)
class Yardstick:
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
    has_best = isinstance(model.likelihood, Classes)
    return [*np.log(reach.T), -scores.max(axis=1) if has_best else np.zeros(len(reach))]


def probe_rows(model: Model) -> Array:
    """Rows of the basis, chosen by content where the model knows it."""
    count, order = len(model.posterior.gates), model.posterior.order
    if model.labels is None:
        return np.unique(np.linspace(0, count - 1, _PROBES).astype(int))
    hashes = model.labels.hashes if order is None else model.labels.hashes[order]
    return np.sort(np.argsort(hashes)[:_PROBES])


def metric_of(model: Model) -> Metric:
    return _KEPT.get(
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
    metric, kernel = session.share([metric_of(model), model.kernel])
    posterior, labels = _KEPT.get(model, lambda: _gaussian(model), "posterior"), model.labels
    groups = np.arange(len(posterior.gates)) if labels is None else own_groups(labels.groups)
    groups = groups if posterior.order is None else groups[posterior.order]
    blocks = share_points(session, posterior.basis, BLOCK)
    search = searcher(session, metric, blocks, spans(len(groups), BLOCK), groups)

    def measure() -> Yardstick:
        graph, rows = Graph(), probe_rows(model)
        task = search(graph, session.share([posterior.basis.take(rows)])[0], groups[rows])
        (usual,) = session.compute(graph, [task])
        return Yardstick.of(signs_of(model, usual.reach, model.summary.held_out))

    yardstick = _KEPT.get(model, measure, "yardstick")
    means, calibration = posterior.means(session, kernel), model.kernel.weights.calibration
    origin = Origin.unknown(np.arange(len(clusters)))._replace(clusters=clusters)
    samples, scores = SampleBlocks(session, views, min(block_size(views), 1024), origin), []
    for wave in samples.waves(1):
        graph, tasks = Graph(), []
        for number in wave:
            raw, where = samples.samples(graph, number)
            points = graph.add(_embed, metric, raw, where, tuple(views), posterior.precision)
            tasks.append(
                graph.add(tuple, [search(graph, points, where.groups), means(graph, points)])
            )
        for found, mean in session.compute(graph, tasks):
            decoded = model.likelihood.decode(mean, calibration)
            score = yardstick.score(signs_of(model, found.reach, decoded))
            scores.append(np.where(np.isfinite(score), score, np.nan))
    return np.concatenate(scores)


def _embed(
    metric: Metric, views: list[Rows], origin: Origin, names: tuple[str, ...], dtype: str
) -> Points:
    require_finite(np.column_stack([row_states(rows) for rows in views]), names, origin.rows[0])
    return metric.kernel.embed(views, origin, dtype)


def _gaussian(model: Model) -> Posterior:
    """The probit's scores are on another scale than those it left out. Its samples are few."""
    if not (isinstance(model.likelihood, Probit) and model.labels):
        return model.posterior
    basis, y = model.posterior.basis, model.likelihood.encode(dense(model.labels.targets))
    matrix = add_to_diagonal(model.kernel.tile(basis, basis), basis.noise, 1e-8)
    return Posterior(basis, np.linalg.solve(matrix, y), model.posterior.tile_size)
