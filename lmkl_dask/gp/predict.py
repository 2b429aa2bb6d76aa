"""Predicts with a fitted model, in batches of bounded memory.

A small batch calls the same tasks in the caller's thread, with no scheduler.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from lmkl_dask.arrays import Array, RoundedRows, Rows, dense
from lmkl_dask.data.blocks import block_size
from lmkl_dask.data.checks import require_finite, row_states
from lmkl_dask.errors import DataWarning
from lmkl_dask.execution.graph import Graph, Immediate, Ref
from lmkl_dask.execution.recovery import LostWorkError, resuming
from lmkl_dask.execution.session import Session, ThreadSession, current_session
from lmkl_dask.execution.threads import one_blas_thread
from lmkl_dask.gp.blocks import RowCodes, SampleBlocks
from lmkl_dask.gp.cache import ModelCache, room_of
from lmkl_dask.gp.fusion.formula import Belief, Evidence, Fusion
from lmkl_dask.gp.kernel.covariance import Points
from lmkl_dask.gp.kernel.devices import KernelOnDevice
from lmkl_dask.gp.kernel.localized import LocalizedKernel
from lmkl_dask.gp.kernel.torch_device import device_named
from lmkl_dask.gp.likelihoods import Calibration, Likelihood, Outputs
from lmkl_dask.gp.model import Model
from lmkl_dask.gp.plan import Plan
from lmkl_dask.gp.solvers.regions.posterior import RegionPosterior
from lmkl_dask.gp.solvers.variances import VarianceSource
from lmkl_dask.storage.stored_rows import StoredRows

_BLOCK_CELLS = 2**21
"""Of a block's terms, (sample, layer, column)."""
_SMALL_BATCH = 64
_SMALL_BATCH_BASIS = 4096
"""Training samples that a small batch meets at a time."""
_ON_DRIVER = 2**29
"""Bytes of factors that the driver of a cluster makes for a small batch."""
_READY = ModelCache()
_FACTORS = ModelCache()


class Request(NamedTuple):
    """What to compute beside each sample's trust and cluster."""

    means: bool = True
    variances: bool = False
    health: bool = False
    opinions: bool = False


class Prediction(NamedTuple):
    """The answers for some samples. What was not requested has no columns."""

    trust: Array
    """(sample, layer)"""
    cluster: Array
    mean: Array
    variance: Array
    noise: Array
    probability: Array
    health: Array
    """(sample, view), over the views that have layers; NaN where one is missing."""
    surprise: Array
    opinions: Array
    """(sample, view, column): what each view alone expects."""
    source: str | None
    """Of the variances."""

    @classmethod
    def join(cls, parts: Sequence["Prediction"]) -> "Prediction":
        if len(parts) == 1:
            return parts[0]
        *arrays, sources = zip(*parts, strict=True)
        return cls._make([*map(np.concatenate, arrays), sources[0]])


class Block(NamedTuple):
    """Some new samples as the kernel takes them."""

    points: Points
    cluster: Array


class Head(NamedTuple):
    """All of a model but its posterior: what turns the posterior's means into predictions."""

    kernel: LocalizedKernel
    likelihood: Likelihood
    calibration: Calibration
    fusion: Fusion | None

    @classmethod
    def of(cls, model: Model) -> "Head":
        return cls(model.kernel, model.likelihood, model.calibration, model.fusion)

    def outputs(
        self, points: Points, terms: Array, variance: Array | None, judge: bool
    ) -> tuple[Outputs, Evidence | None, Belief | None]:
        """Fused where the fusion acts. It also weighs the views if it is asked to `judge` them."""
        likelihood, fusion, nothing = self.likelihood, self.fusion, terms[:, 0, :0]
        present = self.kernel.present(points)
        latent = Outputs(
            terms.sum(axis=1),
            nothing if variance is None else variance,
            points.noise[:, None],
            nothing,
        )
        outputs = likelihood.outputs(latent, present.sum(axis=1) == 0, self.calibration)
        if not (fusion and (judge or fusion.acts_on(present))):
            return outputs, None, None
        evidence = fusion.evidence(self.kernel, points, terms)
        belief = fusion.believe(likelihood, evidence)
        if fusion.acts_on(present):
            outputs = fusion.predict(likelihood, self.calibration, outputs, evidence, belief)
        return outputs, evidence, belief


Task = Callable[[Graph, Ref], Ref]
"""Adds to a graph the work on one `Block`."""


def session_for(
    model: Model, views: dict[str, Any], request: Request, device: str, verbose: bool | str
) -> Session:
    """Where to predict. A small batch stays here, unless the model needs a cluster's memory."""
    here = current_session(verbose, local=True)
    if (
        _is_small(here, model, views, request, device)
        and _factor_bytes(model, request) <= _ON_DRIVER
    ):
        return here
    return current_session(verbose)


def predict(
    session: Session,
    model: Model,
    views: dict[str, Any],
    clusters: Array,
    request: Request,
    device: str = "cpu",
) -> Iterator[Prediction]:
    """Batches in order. `clusters` is -1 where a sample takes its nearest."""
    if _is_small(session, model, views, request, device):
        batches = iter([[_at_once(session, model, views, clusters, request)]])
    else:
        batches = map_blocks(
            session,
            model,
            views,
            clusters,
            lambda: _send(session, model, request, device),
            "predict",
        )
    blind = 0
    for batch in map(Prediction.join, batches):
        blind += int((batch.trust.sum(axis=1) == 0).sum())
        yield batch
    if blind and request.means:
        text = f"{blind} samples have no view; they get the prior of the training labels."
        warnings.warn(text, DataWarning, stacklevel=3)


def map_blocks(
    session: Session,
    model: Model,
    views: dict[str, Any],
    clusters: Array,
    send: Callable[[], Task],
    stage: str,
) -> Iterator[list[Any]]:
    """The results of a task on each block of new samples, a few blocks at a time and in order.

    `send` hands what the task needs to the workers. It is called again if a worker is lost.
    """
    count, cores, done = len(clusters), session.resources().cores, 0
    columns = len(model.likelihood.prior)
    if isinstance(model.posterior, RegionPosterior):  # its tasks share the landmarks' tiles
        columns = max(columns, len(model.posterior.landmarks) // 16)
    cells = len(model.kernel.layers) * columns
    most = min(block_size(views), 2048, max(_BLOCK_CELLS // cells, 16))
    size = max(math.ceil(count / cores / math.ceil(count / cores / most)), min(256, most))

    def remaining() -> Iterator[list[Any]]:
        nonlocal done
        task = send()
        (kernel,) = session.share([model.kernel])
        blocks = SampleBlocks(session, views, size, RowCodes.new(clusters).take(slice(done, None)))
        with session.progress.stage(stage, len(blocks)) as advance:
            for wave in blocks.waves(1):
                graph = Graph()
                tasks = []
                for at in wave:
                    rows, codes = blocks.samples(graph, at)
                    block = graph.add(
                        _embed, kernel, rows, codes, tuple(views), model.posterior.precision
                    )
                    tasks.append(task(graph, block))
                results = session.compute(graph, tasks)
                done += sum(blocks.spans[at].stop - blocks.spans[at].start for at in wave)
                yield results
                advance(len(wave))

    def forgetting() -> Iterator[list[Any]]:
        try:
            yield from remaining()
        except LostWorkError:
            _FACTORS.forget(model, session.place)
            raise

    return resuming(session, forgetting)


def points_of(block: Block) -> Points:
    return block.points


def variance_source(
    session: Session, model: Model, request: Request, device: str = "cpu"
) -> VarianceSource | None:
    """Its factors are made at the first call, and kept if there is room."""
    if not (size := _factor_bytes(model, request)):
        return None

    def make() -> VarianceSource:
        (kernel,) = session.share([model.kernel])
        return model.posterior.column_variances(session, kernel, device_named(device))

    return _FACTORS.get(model, make, session.place, size, room_of(session), device)


def make_room(session: Session, plan: Plan) -> None:
    """Drop the kept factors that would crowd a fit with this plan."""
    resources = session.resources()
    needed = plan.worker_memory if resources.remote else plan.peak_memory
    _FACTORS.shrink(session.place, resources.memory // 2 - needed)


def _task(
    head: Ref,
    means: Callable[..., Ref],
    variances: VarianceSource | None,
    request: Request,
    apart: bool,
) -> Task:
    """With `apart`, the mean comes as one term for each layer."""
    source = variances.source if variances else None

    def add(graph: Graph, block: Ref) -> Ref:
        points = graph.add(points_of, block)
        terms = means(graph, points, apart) if request.means or request.health else None
        variance = variances.of_function(graph, points) if variances else None
        return graph.add(_finish, head, block, terms, variance, request, source)

    return add


def _send(session: Session, model: Model, request: Request, device: str) -> Task:
    kernel, head = session.share([model.kernel, Head.of(model)])
    size = None
    if device != "cpu":
        chosen = device_named(device)
        chosen.check(session, model.kernel)
        size = chosen.tile_size
        (kernel,) = session.share([KernelOnDevice(model.kernel, chosen)])
    # A device hands back terms, which are far smaller than its tiles.
    apart = bool(model.fusion) or device != "cpu"
    means = model.means(session, kernel, size)
    return _task(head, means, variance_source(session, model, request, device), request, apart)


def _is_small(
    session: Session, model: Model, views: dict[str, Any], request: Request, device: str
) -> bool:
    """Whether a scheduler would only add to the time, with all that is needed in memory here."""
    posterior, count = model.posterior, next(iter(views.values())).shape[0]
    features = [one.codes if isinstance(one, RoundedRows) else one for one in posterior.features]
    arrays = [*views.values(), *features, posterior.coefficients]
    factor = _factor_bytes(model, request)
    return (
        isinstance(session, ThreadSession)
        and device == "cpu"
        and count <= min(_SMALL_BATCH, max(_BLOCK_CELLS // len(posterior.gates), 1))
        and not any(isinstance(array, da.Array | StoredRows) for array in arrays)
        and (not factor or factor <= room_of(session))
    )


def _at_once(
    session: Session, model: Model, views: dict[str, Any], clusters: Array, request: Request
) -> Prediction:
    """One block's tasks, called in this thread."""
    head, means = _READY.get(model, lambda: _made_ready(session, model))
    task = _task(head, means, variance_source(session, model, request), request, bool(head.fusion))
    with one_blas_thread():
        rows = list(views.values())
        codes = RowCodes.new(clusters)
        block = _embed(head.kernel, rows, codes, tuple(views), model.posterior.precision)
        return task(Immediate(), block)


def _made_ready(session: Session, model: Model) -> tuple[Head, Callable[..., Ref]]:
    """With all worked out that does not depend on the new samples."""
    head = Head.of(model)
    kernel = model.kernel
    fusion = model.fusion
    if kernel.reference:
        kernel = replace(kernel, reference=kernel.reference.with_norms(model.posterior.precision))
    if fusion:
        experts = replace(
            fusion.experts,
            features=fusion.experts.basis.with_norms().features,
            coefficients=fusion.experts.coefficients.astype(model.posterior.precision, copy=False),
        )
        fusion = replace(fusion, experts=experts)
    means = model.means(session, kernel, _SMALL_BATCH_BASIS)
    return head._replace(kernel=kernel, fusion=fusion), means


def _factor_bytes(model: Model, request: Request) -> int:
    """0 if no variances are needed."""
    if not (request.means and (request.variances or model.likelihood.needs_variance)):
        return 0
    levels = model.posterior.noise_factors
    return model.posterior.variance_bytes() * (1 if levels is None else len(set(levels)))


def _embed(
    kernel: LocalizedKernel, views: list[Rows], codes: RowCodes, names: tuple[str, ...], dtype: str
) -> Block:
    require_finite(np.column_stack([row_states(rows) for rows in views]), names, codes.rows[0])
    points, features = kernel.describe(views, codes, dtype)
    return Block(points, dense(features.membership).argmax(axis=1))


def _finish(
    head: Head,
    block: Block,
    terms: Array | None,
    variance: Array | None,
    request: Request,
    source: str | None,
) -> Prediction:
    points = block.points
    nothing = np.zeros((len(points.gates), 0))
    outputs = Outputs(nothing, nothing, nothing, nothing)
    views = [nothing] * 3
    if terms is not None:
        terms = terms.reshape(len(terms), -1, terms.shape[-1])
        head = head if request.means else head._replace(likelihood=head.likelihood.gaussian())
        outputs, evidence, belief = head.outputs(points, terms, variance, request.health)
        if request.health and head.fusion and evidence and belief:
            alone = evidence.scores[:, head.fusion.experts.kernels.alone]
            opinions = head.likelihood.expected(alone) if request.opinions else nothing
            views = [belief.health, evidence.surprise, opinions]
    return Prediction._make(
        [(points.gates**2).sum(axis=2), block.cluster, *outputs, *views, source]
    )
