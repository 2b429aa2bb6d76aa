"""Predicts with a fitted model, in batches of bounded memory.

A small batch calls the same tasks in the caller's thread, with no scheduler.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from lmkl_dask.arrays import Array, Rows, dense
from lmkl_dask.data.blocks import block_size
from lmkl_dask.data.checks import require_finite, row_states
from lmkl_dask.errors import DataWarning
from lmkl_dask.execution.graph import Graph, Immediate, Ref
from lmkl_dask.execution.recovery import LostWorkError, resuming, retrying
from lmkl_dask.execution.session import Session, ThreadSession, current_session
from lmkl_dask.execution.threads import one_blas_thread
from lmkl_dask.gp.blocks import Origin, SampleBlocks
from lmkl_dask.gp.covariance import Points
from lmkl_dask.gp.devices import KernelOnDevice
from lmkl_dask.gp.fusion.evidence import Evidence
from lmkl_dask.gp.fusion.model import Fusion
from lmkl_dask.gp.kept import Kept, room_of
from lmkl_dask.gp.kernel import LocalizedKernel
from lmkl_dask.gp.likelihoods import Likelihood, Outputs
from lmkl_dask.gp.model import Model
from lmkl_dask.gp.plan import Plan
from lmkl_dask.gp.solvers.variances import VarianceSource
from lmkl_dask.gp.torch_device import device_named
from lmkl_dask.storage.stored_rows import StoredRows

_BLOCK_CELLS = 2**21
"""Of a block's scores, (sample, layer, column)."""
_SMALL_BATCH = 64
_SMALL_BATCH_BASIS = 4096
"""Training samples that a small batch meets at a time."""
_ON_DRIVER = 2**29
"""Bytes of factors that the driver of a cluster makes for a small batch."""
_READY, _FACTORS = Kept(), Kept()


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


def session_for(
    model: Model, views: dict[str, Any], wanted: Wanted, device: str, verbose: bool | str
) -> Session:
    """Where to predict. A small batch stays here, unless the model needs a cluster's memory."""
    here = current_session(verbose, local=True)
    if _is_small(here, model, views, wanted, device) and _factor_bytes(model, wanted) <= _ON_DRIVER:
        return here
    return current_session(verbose)


def predict(
    session: Session,
    model: Model,
    views: dict[str, Any],
    clusters: Array,
    wanted: Wanted,
    device: str = "cpu",
) -> tuple[Iterator[Prediction], str | None]:
    """Batches that go on when a worker is lost, and the source of their variances."""
    if _is_small(session, model, views, wanted, device):
        return _at_once(session, model, views, clusters, wanted)
    ready, done = [retrying(session, lambda: _send(session, model, wanted, device))], 0

    def remaining() -> Iterator[Prediction]:
        nonlocal done
        try:
            predictor = ready.pop() if ready else _send(session, model, wanted, device)
            for batch in _batches(session, model, predictor, views, clusters, done):
                done += len(batch.trust)
                yield batch
        except LostWorkError:
            _FACTORS.forget(model, session.place)
            raise

    return resuming(session, remaining), ready[0].source


def make_room(session: Session, plan: Plan) -> None:
    """Drop the kept factors that would crowd a fit with this plan."""
    resources = session.resources()
    needed = plan.worker_memory if resources.remote else plan.peak_memory
    _FACTORS.shrink(session.place, resources.memory // 2 - needed)


class _Parts(NamedTuple):
    """All of a model that a task needs beside the posterior."""

    kernel: LocalizedKernel
    likelihood: Likelihood
    fusion: Fusion | None


class _Predictor(NamedTuple):
    """A model where its tasks run."""

    parts: Ref
    precision: str
    wanted: Wanted
    means: Callable[..., Ref] | None
    variances: VarianceSource | None
    on_device: bool = False

    @property
    def source(self) -> str | None:
        return self.variances.source if self.variances else None

    def task(self, graph: Graph, views: list[Ref], origin: Origin, names: tuple[str, ...]) -> Ref:
        block = graph.add(_describe, self.parts, views, origin, names, self.precision)
        points = graph.add(_points, block)
        # A device hands back terms, which are far smaller than its tiles.
        apart = self.on_device or graph.add(_is_fused, block)
        mean = self.means(graph, points, apart) if self.means else None
        variance = self.variances.of_function(graph, points) if self.variances else None
        return graph.add(_finish, self.parts, block, mean, variance, self.wanted)


def _is_small(
    session: Session, model: Model, views: dict[str, Any], wanted: Wanted, device: str
) -> bool:
    """Whether a scheduler would only add to the time, with all that is needed in memory here."""
    posterior, count = model.posterior, next(iter(views.values())).shape[0]
    arrays = [*views.values(), *posterior.features, posterior.coefficients]
    return (
        isinstance(session, ThreadSession)
        and device == "cpu"
        and count <= min(_SMALL_BATCH, max(_BLOCK_CELLS // len(posterior.gates), 1))
        and not any(isinstance(array, da.Array | StoredRows) for array in arrays)
        and (
            not _needs_variances(model, wanted) or _factor_bytes(model, wanted) <= room_of(session)
        )
    )


def _at_once(
    session: Session, model: Model, views: dict[str, Any], clusters: Array, wanted: Wanted
) -> tuple[Iterator[Prediction], str | None]:
    """One block's tasks, called in this thread."""
    ready = _READY.get(model, lambda: _made_ready(session, model))
    means, variances = ready.means if wanted.means else None, _variances(session, model, wanted)
    predictor = ready._replace(wanted=wanted, means=means, variances=variances)
    origin = Origin.unknown(np.arange(len(clusters)))._replace(clusters=clusters)
    with one_blas_thread():
        blind, *answers = predictor.task(Immediate(), list(views.values()), origin, tuple(views))
    _warn_of_blind(int(blind.sum()), wanted)
    return iter([Prediction(*answers)]), predictor.source


def _made_ready(session: Session, model: Model) -> _Predictor:
    """With all worked out that does not depend on the new samples."""
    kernel, fusion, precision = model.kernel, model.fusion, model.posterior.precision
    if kernel.reference:
        kernel = replace(kernel, reference=kernel.reference.with_norms(precision))
    if fusion:
        fusion = replace(fusion, experts=[one.with_norms(precision) for one in fusion.experts])
    means = model.posterior.means(session, kernel, _SMALL_BATCH_BASIS)
    return _Predictor(_Parts(kernel, model.likelihood, fusion), precision, Wanted(), means, None)


def _send(session: Session, model: Model, wanted: Wanted, device: str) -> _Predictor:
    """Hand the model to the workers."""
    kernel, parts = session.share(
        [model.kernel, _Parts(model.kernel, model.likelihood, model.fusion)]
    )
    if on_device := device != "cpu":
        graph, chosen = Graph(), device_named(device)
        session.compute(graph, [graph.add(chosen.check, kernel)])
        (kernel,) = session.share([KernelOnDevice(model.kernel, chosen)])
    means = model.posterior.means(session, kernel) if wanted.means else None
    variances = _variances(session, model, wanted)
    return _Predictor(parts, model.posterior.precision, wanted, means, variances, on_device)


def _needs_variances(model: Model, wanted: Wanted) -> bool:
    return wanted.means and (wanted.variances or model.likelihood.needs_variance)


def _factor_bytes(model: Model, wanted: Wanted) -> int:
    if not _needs_variances(model, wanted):
        return 0
    levels = model.posterior.noise_factors
    return model.posterior.variance_bytes() * (1 if levels is None else len(set(levels)))


def _variances(session: Session, model: Model, wanted: Wanted) -> VarianceSource | None:
    """Their factors are made at the first call, and kept if there is room."""
    if not _needs_variances(model, wanted):
        return None

    def make() -> VarianceSource:
        return model.posterior.column_variances(session, *session.share([model.kernel]))

    return _FACTORS.get(model, make, session.place, _factor_bytes(model, wanted), room_of(session))


def _batches(
    session: Session,
    model: Model,
    predictor: _Predictor,
    views: dict[str, Any],
    clusters: Array,
    first: int,
) -> Iterator[Prediction]:
    """In order, from row `first` on. `clusters` is -1 where a sample takes its nearest."""
    count, names = len(clusters), tuple(views)
    origin = Origin.unknown(np.arange(first, count))._replace(clusters=clusters[first:])
    cells = len(model.kernel.layers) * len(model.likelihood.prior)
    most = min(block_size(views), 2048, max(_BLOCK_CELLS // cells, 16))
    cores = session.resources().cores
    size = max(math.ceil(count / cores / math.ceil(count / cores / most)), min(256, most))
    blocks, empty = SampleBlocks(session, views, size, origin), 0
    with session.progress.stage("predict", len(blocks)) as advance:
        for wave in blocks.waves(
            1 if predictor.variances or size * cells > _BLOCK_CELLS / 4 else 4
        ):
            graph = Graph()
            tasks = [predictor.task(graph, *blocks.samples(graph, at), names) for at in wave]
            parts = zip(*session.compute(graph, tasks), strict=True)
            blind, *answers = map(np.concatenate, parts)
            empty += int(blind.sum())
            yield Prediction(*answers)
            advance(len(wave))
    _warn_of_blind(empty, predictor.wanted)


def _warn_of_blind(count: int, wanted: Wanted) -> None:
    if count and wanted.means:
        text = f"{count} samples have no view; they get the prior of the training labels."
        warnings.warn(text, DataWarning, stacklevel=3)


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
    present, cluster = features.present, dense(features.membership).argmax(axis=1)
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
        if mean is not None and fused.all():
            outputs = fusion.combine(evidence, outputs, mean, points.gates)
        elif mean is not None and fused.any():
            own = Outputs(*(part[fused] for part in outputs))
            combined = fusion.combine(evidence.take(fused), own, mean[fused], points.gates[fused])
            outputs = Outputs(*map(np.array, outputs))
            for part, values in zip(outputs, combined, strict=True):
                part[fused] = values
    return blind, (points.gates**2).sum(axis=2), cluster, *outputs, *found
