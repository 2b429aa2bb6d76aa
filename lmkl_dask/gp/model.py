"""A fitted model, and its predictions in batches of bounded memory."""

import math
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_ndtr, softmax

from lmkl_dask.arrays import Array, Rows, spans
from lmkl_dask.data.blocks import block_size
from lmkl_dask.data.checks import require_finite, row_states
from lmkl_dask.errors import DataWarning
from lmkl_dask.execution.graph import Graph
from lmkl_dask.execution.recovery import resuming, retrying
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.absence import Absence
from lmkl_dask.gp.localized_kernel import LocalizedKernel, Points, hinted_blocks
from lmkl_dask.gp.plan import Plan
from lmkl_dask.gp.posterior import Posterior
from lmkl_dask.gp.refit import Refits
from lmkl_dask.gp.summary import Summary
from lmkl_dask.gp.targets import Observed, Targets
from lmkl_dask.gp.variance import Variances
from lmkl_dask.storage.state import Stored
from lmkl_dask.tiles.layout import PANEL, add_up


class Prediction(NamedTuple):
    """For some samples. What was not asked for has no columns.

    For classes, `mean` holds the scores whose largest wins; for regression all is in the targets'
    units. `variance` is the latent function's, and `noise` that of one observation.
    """

    trust: Array
    cluster: Array
    mean: Array
    variance: Array
    noise: Array
    probability: Array


class Model(Stored):
    """`observed` is kept for samples that lack views, if the model is small enough to refit."""

    def __init__(
        self,
        posterior: Posterior,
        targets: Targets,
        summary: Summary,
        plan: Plan,
        absence: Absence | None,
        observed: Observed | None,
        probit: bool,
        remake_factor: bool,
    ) -> None:
        self.posterior, self.targets, self.summary, self.plan = posterior, targets, summary, plan
        self.absence, self.probit, self.remake_factor = absence, probit, remake_factor
        self.observed = None if observed is None else tuple(observed)

    @property
    def kernel(self) -> LocalizedKernel:
        return self.posterior.kernel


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
    """Sends a model to the workers once. Without `means` it gives only trust and clusters."""

    def __init__(self, session: Session, model: Model, means: bool, variances: bool) -> None:
        self._session, self._model, posterior = session, model, model.posterior
        (self._kernel,) = session.share([model.kernel])
        self._basis: list[list[Any]] = []
        self.variances = self._refits = None
        if means:
            cuts, basis = spans(len(posterior.gates), posterior.tile_size), posterior.basis
            points = session.share([basis.take(cut) for cut in cuts])
            coefficients = session.share([posterior.coefficients[cut] for cut in cuts])
            self._basis = list(map(list, zip(points, coefficients, strict=True)))
        if means and model.observed and posterior.site_noise is not None:
            observed = Observed(*model.observed)
            noisy = basis._replace(noise=posterior.site_noise[:, 0] * observed.weights)
            (self._refits,) = session.share([Refits(noisy, observed, model.targets, variances)])
        if means and (variances or model.probit):
            self.variances = Variances(session, posterior, self._kernel, model.remake_factor)

    def batches(self, views: dict[str, Any], clusters: Array, first: int) -> Iterator[Prediction]:
        """In order, from row `first` on. `clusters` is -1 where a sample takes its nearest."""
        session, count = self._session, len(clusters)
        hints = np.column_stack([np.full(count, -1), clusters])
        cores, most = session.resources().cores, min(block_size(views), 2048)
        size = max(math.ceil(count / cores / math.ceil(count / cores / most)), min(256, most))
        blocks, empty = hinted_blocks(session, views, hints, size, np.arange(first, count)), 0
        with session.progress.stage("predict", len(blocks)) as advance:
            for wave in blocks.waves(1 if self.variances else 4):
                graph = Graph()
                tasks = [
                    self._task(graph, blocks.block(graph, at), tuple(views), first + at * size)
                    for at in wave
                ]
                parts = zip(*session.compute(graph, tasks), strict=True)
                present, *rest = map(np.concatenate, parts)
                empty += int((~present.any(axis=1)).sum())
                yield self._finish(present, *rest)
                advance(len(wave))
        if empty and self._basis:
            text = f"{empty} samples have no view; they get the prior of the training labels."
            warnings.warn(text, DataWarning, stacklevel=2)

    def _task(self, graph: Graph, block: list[Any], names: tuple[str, ...], first_row: int) -> Any:
        precision = self._model.posterior.precision
        located = graph.add(_checked_locate, self._kernel, block, names, first_row, precision)
        points = graph.add(_points, located)
        panels = [self._basis[panel] for panel in spans(len(self._basis), PANEL)]
        parts = [graph.add(_mean_part, self._kernel, points, panel) for panel in panels]
        mean = add_up(graph, parts) if parts else None
        variance = self.variances.task(graph, points) if self.variances else None
        return graph.add(_collect, self._kernel, self._refits, located, mean, variance)

    def _finish(
        self,
        present: Array,
        refitted: Array,
        trust: Array,
        cluster: Array,
        mean: Array,
        variance: Array,
        noise: Array,
    ) -> Prediction:
        model, targets, nothing = self._model, self._model.targets, trust[:, :0]
        if not self._basis:
            return Prediction(trust, cluster, nothing, nothing, nothing, nothing)
        weights, noise = model.kernel.weights, noise[:, None]
        blind = present.sum(axis=1) == 0
        if model.absence:
            mean, added = model.absence.correct(weights, targets, present | refitted, mean)
            variance = variance + added[:, None]
        if not targets.classification:
            mean = np.where(blind[:, None], targets.prior, mean * targets.scale + targets.centre)
            noise = noise * targets.scale**2
            if variance.size:
                variance = variance * targets.scale**2
                variance[blind] = np.maximum(targets.prior_variance - noise[blind], 0)
            return Prediction(trust, cluster, mean, variance, noise, nothing)
        log_prior = np.log(np.maximum(targets.prior, 1e-300))
        if model.probit:
            logits = log_ndtr(mean / np.sqrt(noise + variance))
            logits[blind] = log_prior
        else:
            tau = np.exp(weights.values["log_temperature"])
            mean = mean + targets.shift + weights.values["bias"]
            mean[blind] = (log_prior - log_prior.mean()) / tau
            logits = tau * mean
        return Prediction(trust, cluster, mean, variance, noise, softmax(logits, axis=1))


def _checked_locate(
    kernel: LocalizedKernel, block: list[Rows], names: tuple[str, ...], first_row: int, dtype: str
) -> tuple[Points, Array, Array]:
    require_finite(np.column_stack([row_states(rows) for rows in block[:-1]]), names, first_row)
    points, traits = kernel.locate(block, dtype)
    return points, traits.present, np.asarray(traits.membership.argmax(axis=1)).ravel()


def _points(located: tuple[Points, Array, Array]) -> Points:
    return located[0]


def _mean_part(kernel: LocalizedKernel, points: Points, panel: list[list[Any]]) -> Array:
    mean = np.zeros((len(points.gates), panel[0][1].shape[1]))
    for basis, coefficients in panel:
        tile = kernel.tile(points, basis)
        mean += tile @ coefficients.astype(tile.dtype)
    return mean


def _collect(
    kernel: LocalizedKernel,
    refits: Refits | None,
    located: tuple[Points, Array, Array],
    mean: Array | None,
    variance: Array | None,
) -> tuple[Array, ...]:
    points, present, cluster = located
    trust = (points.gates**2).sum(axis=2)
    mean, variance = (trust[:, :0] if part is None else part.copy() for part in (mean, variance))
    noise, refitted = points.noise.copy(), np.zeros((len(present), 1), bool)
    for rows, *answers in refits.predict(kernel, points, present) if refits else []:
        mean[rows], variance[rows], noise[rows] = answers
        refitted[rows] = True
    return present, refitted, trust, cluster, mean, variance, noise
