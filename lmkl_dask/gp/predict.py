"""Predicts with a fitted model, in batches of bounded memory."""

import math
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.data.blocks import block_size
from lmkl_dask.data.checks import require_finite, row_states
from lmkl_dask.errors import DataWarning
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.recovery import resuming, retrying
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.blocks import Origin, SampleBlocks
from lmkl_dask.gp.covariance import Points
from lmkl_dask.gp.kernel import LocalizedKernel
from lmkl_dask.gp.likelihoods import Outputs
from lmkl_dask.gp.model import Model


class Prediction(NamedTuple):
    """The trust (sample, layer) and cluster of some samples, and the likelihood's `Outputs`."""

    trust: Array
    cluster: Array
    mean: Array
    variance: Array
    noise: Array
    probability: Array


def predict(
    session: Session, model: Model, views: dict[str, Any], clusters: Array, *wanted: bool
) -> tuple[Iterator[Prediction], str | None]:
    """Batches that go on when a worker is lost, and the source of their variances.

    `wanted` is whether to give means, and whether variances.
    """
    ready, done = [retrying(session, lambda: _Predictor(session, model, *wanted))], 0

    def remaining() -> Iterator[Prediction]:
        nonlocal done
        predictor = ready.pop() if ready else _Predictor(session, model, *wanted)
        for batch in predictor.batches(views, clusters, done):
            done += len(batch.trust)
            yield batch

    return resuming(session, remaining), ready[0].variances.source if ready[0].variances else None


class _Predictor:
    """Sends a model to the workers once."""

    def __init__(self, session: Session, model: Model, means: bool, variances: bool) -> None:
        self._session, self._model = session, model
        (self._kernel,) = session.share([model.kernel])
        self._means = model.posterior.means(session, self._kernel)
        wanted = means and (variances or model.likelihood.needs_variance)
        self._finished = means
        self.variances = model.posterior.variances(session, self._kernel) if wanted else None

    def batches(self, views: dict[str, Any], clusters: Array, first: int) -> Iterator[Prediction]:
        """In order, from row `first` on. `clusters` is -1 where a sample takes its nearest."""
        session, count = self._session, len(clusters)
        origin = Origin.unknown(np.arange(first, count))._replace(clusters=clusters[first:])
        cores, most = session.resources().cores, min(block_size(views), 2048)
        size = max(math.ceil(count / cores / math.ceil(count / cores / most)), min(256, most))
        blocks, empty = SampleBlocks(session, views, size, origin), 0
        with session.progress.stage("predict", len(blocks)) as advance:
            for wave in blocks.waves(1 if self.variances else 4):
                graph = Graph()
                tasks = [self._task(graph, *blocks.samples(graph, at), tuple(views)) for at in wave]
                parts = zip(*session.compute(graph, tasks), strict=True)
                blind, trust, cluster, *latent = map(np.concatenate, parts)
                empty += int(blind.sum())
                calibration = self._model.kernel.weights.calibration
                outputs = Outputs(*latent)
                if self._finished:
                    outputs = self._model.likelihood.outputs(outputs, blind, calibration)
                yield Prediction(trust, cluster, *outputs)
                advance(len(wave))
        if empty and self._finished:
            text = f"{empty} samples have no view; they get the prior of the training labels."
            warnings.warn(text, DataWarning, stacklevel=2)

    def _task(self, graph: Graph, views: list[Ref], origin: Origin, names: tuple[str, ...]) -> Ref:
        precision = self._model.posterior.precision
        described = graph.add(_describe, self._kernel, views, origin, names, precision)
        points = graph.add(_points, described)
        variance = self.variances.of_function(graph, points) if self.variances else None
        return graph.add(_collect, described, self._means(graph, points), variance)


def _describe(
    kernel: LocalizedKernel, views: list[Rows], origin: Origin, names: tuple[str, ...], dtype: str
) -> tuple[Points, Array, Array]:
    require_finite(np.column_stack([row_states(rows) for rows in views]), names, origin.rows[0])
    points, _, features = kernel.describe(views, origin, dtype)
    return points, features.present, np.asarray(features.membership.argmax(axis=1)).ravel()


def _points(described: tuple[Points, Array, Array]) -> Points:
    return described[0]


def _collect(
    described: tuple[Points, Array, Array], mean: Array, variance: Array | None
) -> tuple[Any, ...]:
    points, present, cluster = described
    trust, nothing = (points.gates**2).sum(axis=2), mean[:, :0]
    latent = Outputs(
        mean, nothing if variance is None else variance, points.noise[:, None], nothing
    )
    return ~present.any(axis=1), trust, cluster, *latent
