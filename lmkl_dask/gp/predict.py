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
from lmkl_dask.gp.devices import KernelOnDevice
from lmkl_dask.gp.fusion.evidence import Evidence
from lmkl_dask.gp.fusion.model import Fusion
from lmkl_dask.gp.kernel import LocalizedKernel
from lmkl_dask.gp.likelihoods import Likelihood, Outputs
from lmkl_dask.gp.model import Model
from lmkl_dask.gp.torch_device import device_named

_BLOCK_CELLS = 2**21
"""Of a block's scores, (sample, layer, column)."""


class Wanted(NamedTuple):
    """What to compute beside each sample's trust and cluster."""

    means: bool = True
    variances: bool = False
    health: bool = False
    scores: bool = False


class Prediction(NamedTuple):
    """The answers for some samples. What was not `Wanted` has no columns."""

    trust: Array
    """(sample, layer)"""
    cluster: Array
    mean: Array
    variance: Array
    noise: Array
    probability: Array
    health: Array
    """(sample, view), over the views that have layers; NaN where one is missing."""
    scores: Array
    surprise: Array

    @property
    def evidence(self) -> Evidence:
        return Evidence(~np.isnan(self.health), self.scores, self.surprise)


def predict(
    session: Session,
    model: Model,
    views: dict[str, Any],
    clusters: Array,
    wanted: Wanted,
    device: str = "cpu",
) -> tuple[Iterator[Prediction], str | None]:
    """Batches that go on when a worker is lost, and the source of their variances."""
    ready, done = [retrying(session, lambda: _Predictor(session, model, wanted, device))], 0

    def remaining() -> Iterator[Prediction]:
        nonlocal done
        predictor = ready.pop() if ready else _Predictor(session, model, wanted, device)
        for batch in predictor.batches(views, clusters, done):
            done += len(batch.trust)
            yield batch

    return resuming(session, remaining), ready[0].variances.source if ready[0].variances else None


class _Parts(NamedTuple):
    """All of a model that a task needs beside the posterior."""

    kernel: LocalizedKernel
    likelihood: Likelihood
    fusion: Fusion | None


class _Predictor:
    """Sends a model to the workers once."""

    def __init__(self, session: Session, model: Model, wanted: Wanted, device: str) -> None:
        self._session, self._model, self._wanted = session, model, wanted
        parts = _Parts(model.kernel, model.likelihood, model.fusion)
        kernel, self._parts = session.share([model.kernel, parts])
        there, self._on_device = kernel, device != "cpu"
        if self._on_device:
            graph, chosen = Graph(), device_named(device)
            session.compute(graph, [graph.add(chosen.check, kernel)])
            (there,) = session.share([KernelOnDevice(model.kernel, chosen)])
        self._means = model.posterior.means(session, there) if wanted.means else None
        needed = wanted.means and (wanted.variances or model.likelihood.needs_variance)
        self.variances = model.posterior.column_variances(session, kernel) if needed else None

    def batches(self, views: dict[str, Any], clusters: Array, first: int) -> Iterator[Prediction]:
        """In order, from row `first` on. `clusters` is -1 where a sample takes its nearest."""
        session, count, model = self._session, len(clusters), self._model
        origin = Origin.unknown(np.arange(first, count))._replace(clusters=clusters[first:])
        cells = len(model.kernel.layers) * len(model.likelihood.prior)
        most = min(block_size(views), 2048, max(_BLOCK_CELLS // cells, 16))
        cores = session.resources().cores
        size = max(math.ceil(count / cores / math.ceil(count / cores / most)), min(256, most))
        blocks, empty = SampleBlocks(session, views, size, origin), 0
        with session.progress.stage("predict", len(blocks)) as advance:
            for wave in blocks.waves(1 if self.variances or size * cells > _BLOCK_CELLS / 4 else 4):
                graph = Graph()
                tasks = [self._task(graph, *blocks.samples(graph, at), tuple(views)) for at in wave]
                parts = zip(*session.compute(graph, tasks), strict=True)
                blind, *answers = map(np.concatenate, parts)
                empty += int(blind.sum())
                yield Prediction(*answers)
                advance(len(wave))
        if empty and self._wanted.means:
            text = f"{empty} samples have no view; they get the prior of the training labels."
            warnings.warn(text, DataWarning, stacklevel=2)

    def _task(self, graph: Graph, views: list[Ref], origin: Origin, names: tuple[str, ...]) -> Ref:
        precision = self._model.posterior.precision
        block = graph.add(_describe, self._parts, views, origin, names, precision)
        points = graph.add(_points, block)
        # A device hands back terms, which are far smaller than its tiles.
        apart = self._on_device or graph.add(_is_fused, block)
        mean = self._means(graph, points, apart) if self._means else None
        variance = self.variances.of_function(graph, points) if self.variances else None
        return graph.add(_finish, self._parts, block, mean, variance, self._wanted)


class _Block(NamedTuple):
    points: Points
    present: Array
    cluster: Array
    fused: Array
    """(sample,): whether the fusion has a say."""


def _describe(
    model: _Parts, views: list[Rows], origin: Origin, names: tuple[str, ...], dtype: str
) -> _Block:
    require_finite(np.column_stack([row_states(rows) for rows in views]), names, origin.rows[0])
    points, _, features = model.kernel.describe(views, origin, dtype)
    present, cluster = features.present, np.asarray(features.membership.argmax(axis=1)).ravel()
    fused = model.fusion.acts_on(present) if model.fusion else np.zeros(len(present), bool)
    return _Block(points, present, cluster, fused)


def _points(block: _Block) -> Points:
    return block.points


def _is_fused(block: _Block) -> bool:
    return bool(block.fused.any())


def _finish(
    model: _Parts, block: _Block, mean: Array | None, variance: Array | None, wanted: Wanted
) -> tuple[Array, ...]:
    """Whether each sample has no view, and then the fields of its `Prediction`."""
    (kernel, likelihood, fusion), (points, present, cluster, fused) = model, block
    blind, nothing = present.sum(axis=1) == 0, np.zeros((len(present), 0))
    outputs = Outputs(nothing, nothing, points.noise[:, None], nothing)
    found = (nothing, nothing, nothing)
    if mean is not None:
        whole = mean.sum(axis=1) if mean.ndim == 3 else mean
        outputs = outputs._replace(mean=whole, variance=nothing if variance is None else variance)
        outputs = likelihood.outputs(outputs, blind, kernel.weights.calibration)
    if fusion and (wanted.health or (wanted.means and fused.any())):
        evidence = fusion.evidence(kernel, points, present)
        if wanted.health:
            health = np.where(evidence.present, fusion.health(evidence), np.nan)
            found = (health, evidence.scores if wanted.scores else nothing, evidence.surprise)
        if mean is not None and fused.any():
            own = Outputs(*(part[fused] for part in outputs))
            combined = fusion.combine(evidence.take(fused), own, mean[fused], points.gates[fused])
            outputs = Outputs(*map(np.array, outputs))
            for part, values in zip(outputs, combined, strict=True):
                part[fused] = values
    return blind, (points.gates**2).sum(axis=2), cluster, *outputs, *found
