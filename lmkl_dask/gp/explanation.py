"""Splits predictions by view, and finds the training samples that are most like each sample.

The joint model's score is a sum of one term for each layer. The fusion takes a weighted sum of
those terms and of the experts' votes, with weights that follow from how sound the views look. With
the weights held, the fused score is linear too. A view's contribution is then what its terms and
its vote add to the score of no view at all, which is the intercept.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_ndtr, softmax

from lmkl_dask.arrays import Array, Rows, spans
from lmkl_dask.data.blocks import block_size
from lmkl_dask.data.checks import require_finite, row_states
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.recovery import resuming
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.blocks import Origin, SampleBlocks
from lmkl_dask.gp.covariance import Points
from lmkl_dask.gp.fusion.evidence import Evidence, Joint
from lmkl_dask.gp.fusion.model import Fusion, is_familiar
from lmkl_dask.gp.kernel import LocalizedKernel
from lmkl_dask.gp.likelihoods import Classes, Likelihood, Outputs
from lmkl_dask.gp.model import Model
from lmkl_dask.gp.solvers.posterior import Posterior
from lmkl_dask.tiles.layout import PANEL

_BLOCK_CELLS = 2**20
"""Of a block's terms (sample, layer, column) and of its neighbours."""


class Explanation(NamedTuple):
    """For some samples. With classes, the one column is that of the predicted class."""

    best: Array
    """(sample,): the column with the highest score."""
    score: Array
    intercept: Array
    contribution: Array
    """(sample, view, column), over the views that have layers, and then the joint view if any."""
    neighbours: Array
    """(sample, rank): rows of the basis, or -1 for a sample that has no view."""


class _Parts(NamedTuple):
    kernel: LocalizedKernel
    likelihood: Likelihood
    fusion: Fusion | None


class _Block(NamedTuple):
    points: Points
    present: Array
    evidence: Evidence | None
    sound_gates: Array
    """The gates, times the health of each layer's views."""


class _Sums(NamedTuple):
    """What a part of the basis gives: its terms of the mean, and its most similar rows."""

    terms: Array
    similarity: Array
    rows: Array


def explain(
    session: Session, model: Model, views: dict[str, Any], clusters: Array, count: int
) -> Explanation:
    """With `count` neighbours. `clusters` is -1 where a sample takes its nearest."""
    done: list[Explanation] = []

    def remaining() -> Iterator[Explanation]:
        first = sum(len(part.best) for part in done)
        origin = Origin.unknown(np.arange(first, len(clusters)))._replace(clusters=clusters[first:])
        return _blocks(session, model, views, origin, count)

    for part in resuming(session, remaining):
        done.append(part)
    return Explanation(*map(np.concatenate, zip(*done, strict=True)))


def _blocks(
    session: Session, model: Model, views: dict[str, Any], origin: Origin, count: int
) -> Iterator[Explanation]:
    posterior, likelihood = model.posterior, model.likelihood
    kernel, parts = session.share([model.kernel, _Parts(model.kernel, likelihood, model.fusion)])
    panels = _share_basis(session, posterior)
    variances = posterior.column_variances(session, kernel) if likelihood.needs_variance else None
    cells = len(model.kernel.layers) * len(likelihood.prior) + count
    share = max(math.ceil(len(origin.rows) / session.resources().cores), 256)
    size = min(block_size(views), 1024, share, max(_BLOCK_CELLS // cells, 16))
    blocks = SampleBlocks(session, views, size, origin)

    def task(graph: Graph, number: int) -> Ref:
        samples = blocks.samples(graph, number)
        block = graph.add(_describe, parts, *samples, tuple(views), posterior.precision)
        variance = variances and variances.of_function(graph, graph.add(_points, block))
        sums = [graph.add(_sum_panel, kernel, block, *panel, count) for panel in panels]
        while len(sums) > 1:
            sums = [graph.add(_join, sums[some], count) for some in spans(len(sums), PANEL)]
        return graph.add(_finish, parts, block, sums[0], variance)

    with session.progress.stage("explain", len(blocks)) as advance:
        for wave in blocks.waves(1):
            graph = Graph()
            yield from session.compute(graph, [task(graph, number) for number in wave])
            advance(len(wave))


def _share_basis(session: Session, posterior: Posterior) -> list[tuple[int, list[list[Ref]]]]:
    """Each panel's first row, and its tiles of the basis with their coefficients."""
    cuts, panels = spans(len(posterior.gates), posterior.tile_size), []
    for panel in spans(len(cuts), PANEL):
        tiles = [(posterior.basis.take(at), posterior.coefficients[at]) for at in cuts[panel]]
        shared = session.share([part for pair in tiles for part in pair])
        panels.append((cuts[panel.start].start, [shared[at] for at in spans(len(shared), 2)]))
    return panels


def _describe(
    model: _Parts, views: list[Rows], origin: Origin, names: tuple[str, ...], dtype: str
) -> _Block:
    require_finite(np.column_stack([row_states(rows) for rows in views]), names, origin.rows[0])
    kernel, fusion = model.kernel, model.fusion
    points, _, features = kernel.describe(views, origin, dtype)
    evidence, gates = None, points.gates
    if fusion and fusion.acts_on(features.present).any():
        evidence = fusion.evidence(kernel, points, features.present)
        if fusion.failure_rate:
            needs = kernel.weights.structure.view_shares > 0
            health = np.maximum(fusion.health(evidence), 1e-6)[:, None]
            gates = gates * np.where(needs, health, 1).prod(axis=2, keepdims=True)
    return _Block(points, features.present, evidence, gates)


def _points(block: _Block) -> Points:
    return block.points


def _sum_panel(
    kernel: LocalizedKernel, block: _Block, first: int, panel: list[list], count: int
) -> _Sums:
    """Similarity is the cosine under the kernel without its intercept, up to a row's own length."""
    mixture, found = kernel.weights.mixture, list[_Sums]()
    for basis, coefficients in panel:
        gram = kernel.gram(block.points, basis)
        terms = mixture.terms(gram, block.points.gates, basis.gates, coefficients)
        similarity = mixture._replace(intercept=0.0).tile(gram, block.sound_gates, basis.gates)
        similarity /= np.sqrt((kernel.diagonal(basis) - mixture.intercept).clip(1e-30))
        kept = min(count, len(basis.gates))
        rows = np.sort(np.argpartition(-similarity, max(kept - 1, 0), axis=1)[:, :kept], axis=1)
        own = _Sums(terms, np.take_along_axis(similarity, rows, axis=1), rows + first)
        found, first = [_join([*found, own], count)], first + len(basis.gates)
    return found[0]


def _join(parts: list[_Sums], count: int) -> _Sums:
    terms, similarity, rows = zip(*parts, strict=True)
    both = np.hstack(similarity), np.hstack(rows)
    order = np.argsort(-both[0], axis=1, kind="stable")[:, :count]
    return _Sums(np.sum(terms, axis=0), *(np.take_along_axis(one, order, axis=1) for one in both))


def _finish(model: _Parts, block: _Block, sums: _Sums, variance: Array | None) -> Explanation:
    places = [layer.position for layer in model.kernel.layers]
    owners = np.unique(places, return_inverse=True)[1]
    if model.kernel.weights.structure.joint:
        owners = np.append(owners, owners.max() + 1)
    everyone, scorer = np.arange(owners.max() + 1), _Scorer(model, block, sums.terms, variance)
    score, intercept = (scorer.of(np.full(len(everyone), on), owners) for on in (True, False))
    best = score.argmax(axis=1)

    def explained(values: Array) -> Array:
        one_class = isinstance(model.likelihood, Classes)
        return np.take_along_axis(values, best[:, None], axis=1) if one_class else values

    shares = [explained(scorer.of(everyone == view, owners) - intercept) for view in everyone]
    neighbours = np.where(scorer.blind[:, None], -1, sums.rows)
    return Explanation(
        best, explained(score), explained(intercept), np.stack(shares, 1), neighbours
    )


class _Scorer:
    """The scores of a block when only some views speak, with all weights as they are."""

    def __init__(self, model: _Parts, block: _Block, terms: Array, variance: Array | None) -> None:
        self._model, self._block, self._terms, self._variance = model, block, terms, variance
        self.blind = block.present.sum(axis=1) == 0

    def of(self, speaking: Array, owners: Array) -> Array:
        """`owners` has each layer's place in `speaking`."""
        mean = self._terms[:, np.append(speaking[owners], True)].sum(axis=1)
        outputs = self._joint(mean) if self._variance is None else self._probit(mean)
        fusion, (points, present, evidence, _) = self._model.fusion, self._block
        if not (fusion and evidence):
            return outputs.mean
        rows, heard = fusion.acts_on(present), speaking[: len(fusion.experts)]
        evidence, parts = evidence.take(rows), fusion.parts(self._terms[rows], points.gates[rows])
        familiar = is_familiar(evidence.present, fusion.often_missing)
        own = Outputs(*(part[rows] for part in outputs))
        joint, odds = Joint(own, parts * heard[:, None], familiar, heard), fusion.odds
        fused = fusion.rule.combine(
            evidence, joint, odds if fusion.failure_rate else 0.0, fusion.adapt_to_missing
        )
        outputs.mean[rows] = fused.mean
        return outputs.mean

    def _joint(self, mean: Array) -> Outputs:
        nothing, (kernel, likelihood, _) = mean[:, :0], self._model
        latent = Outputs(mean, nothing, self._block.points.noise[:, None], nothing)
        return likelihood.outputs(latent, self.blind, kernel.weights.calibration)

    def _probit(self, mean: Array) -> Outputs:
        """Its logits are curved in the mean, so this takes the chord from no view to all views."""
        kernel, likelihood, _ = self._model
        assert self._variance is not None and isinstance(likelihood, Classes)
        noise = self._block.points.noise[:, None]
        spread = np.sqrt(noise + self._variance)
        start, end = self._terms[:, -1], self._terms.sum(axis=1)
        low, high = log_ndtr(start / spread), log_ndtr(end / spread)
        logits = low + (high - low) * (mean - start) / np.where(end == start, 1.0, end - start)
        logits[self.blind] = likelihood.log_prior
        temperature = np.exp(kernel.weights.calibration.log_temperature)
        scores = (logits - logits.mean(axis=1, keepdims=True)) / temperature
        return Outputs(scores, mean[:, :0], noise, softmax(logits, axis=1))
