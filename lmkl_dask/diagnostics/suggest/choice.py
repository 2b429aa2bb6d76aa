"""Chooses from a pool of any size, by herding among some thousand candidates at a time."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from lmkl_dask.arrays import Array, Rows, spans
from lmkl_dask.data.blocks import RowBlocks, block_size, gather_rows
from lmkl_dask.data.samples import Samples
from lmkl_dask.diagnostics.suggest.failures import are_usable, soundness
from lmkl_dask.diagnostics.suggest.herding import copy_similarity, herd
from lmkl_dask.diagnostics.suggest.similarity import (
    Rarity,
    Similarity,
    embed,
    model_kernel,
    pool_kernel,
    with_gates_of,
)
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.kernel.covariance import Points
from lmkl_dask.gp.model import Model
from lmkl_dask.gp.plan import REFERENCE_SAMPLES
from lmkl_dask.gp.predict import Prediction, Request, predict

RANDOM, RARE = 4000, 600
"""The candidates of a round."""
PER_ROUND = 1000
_LEAST_DOUBT = 0.05
"""A model may be sure of a class that it has never seen."""
_BLOCK = 1024


class Choice(NamedTuple):
    """Rows of the pool, the best first. `answers` are a model's probabilities or targets."""

    rows: Array
    priority: Array
    answers: Array


class Chooser:
    """The passes over one pool, in which some rows are `labelled`."""

    def __init__(
        self, session: Session, pool: Samples, labelled: Array, model: Model | None, device: str
    ) -> None:
        self.session = session
        self.pool = pool
        self.labelled = labelled
        self.model = model
        self.device = device
        self.random = np.random.default_rng(0)

    def choose(self, count: int) -> Choice:
        """Fewer than `count`, if the other samples are near-copies or have failed."""
        free, taken = np.flatnonzero(~self.labelled), np.flatnonzero(self.labelled)
        reference = self._share(self._gather(self._draw(np.arange(len(self.pool)))))
        if self.model:
            kernel = model_kernel(self.model)
        else:
            kernel = self._compute(pool_kernel, reference, self._share(self.pool.attributes))
        shared = self._share(kernel)
        if len(free) > RANDOM + RARE:
            free = self._rarest_first(self._keep(Rarity, shared, reference), free)
        rounds = []
        while count:
            is_last = len(free) <= RANDOM + RARE
            rows = self._candidates(free, taken)
            wanted = count if is_last else min(count, PER_ROUND)
            found = self._round(shared, rows, taken, wanted)
            rounds.append(found)
            if is_last or not len(found.rows):
                break
            count -= len(found.rows)
            free, taken = free[~np.isin(free, found.rows)], np.union1d(taken, found.rows)
        joined = Choice(*map(np.concatenate, zip(*rounds, strict=True)))
        order = np.argsort(-joined.priority, kind="stable")
        return Choice(*(part[order] for part in joined))

    def _rarest_first(self, rarity: Ref, rows: Array) -> Array:
        parts = self._blocks(rows).map(_rarities, rarity, stage="survey")
        return rows[np.argsort(-np.concatenate(list(parts)), kind="stable")]

    def _candidates(self, free: Array, taken: Array) -> Array:
        """From `free` rows, the rarest first. Labelled ones show what is usual where few are left.

        A random draw would miss a class of one in ten thousand. So the rarest samples join it, as
        many from each power of ten of their ranks, lest one kind of oddity take all the room.
        """
        if len(free) <= RANDOM + RARE:
            usual = self._draw(taken, max(REFERENCE_SAMPLES - len(free), 0))
            return self.random.permutation(np.concatenate([free, usual]))
        drawn = self._draw(free, RANDOM)
        ranks = np.geomspace(100, 100 + len(free) // 10, RARE).astype(int) - 100
        return np.concatenate([drawn, np.setdiff1d(free[ranks.clip(0)], drawn)])

    def _round(self, kernel: Ref, rows: Array, taken: Array, count: int) -> Choice:
        views = self._gather(rows)
        usable = are_usable(views)
        columns = len(self.model.likelihood.prior) if self.model else 0
        if not usable.any():
            return Choice(rows[:0], np.zeros(0), np.zeros((0, columns)))
        rows = rows[usable]
        views = tuple(view[usable] for view in views)
        doubt, answers, health = np.ones(len(rows)), np.zeros((len(rows), 0)), None
        if self.model:
            doubt, answers, health = self._ask(self.model, views)
        raw = self._share(views)
        similarity = self._keep(Similarity, kernel, raw)
        nearest = self._nearest_chosen(similarity, taken, len(rows))
        chosen, gains = self._compute(_choose, similarity, raw, health, nearest, doubt, count)
        return Choice(rows[chosen], gains, answers[chosen])

    def _ask(self, model: Model, views: Sequence[Rows]) -> tuple[Array, Array, Array | None]:
        """Its doubt, its answers, and the health of the views."""
        likelihood = model.likelihood
        request = Request(variances=not likelihood.has_classes, health=model.fusion is not None)
        named = dict(zip(self.pool.views, views, strict=True))
        clusters = np.full(views[0].shape[0], -1)
        batches = predict(self.session, model, named, clusters, request, self.device)
        found = Prediction.join(list(batches))
        answers = found.probability if likelihood.has_classes else found.mean
        if likelihood.picks_one:
            second, first = np.sort(answers, axis=1)[:, -2:].T
            doubt = 1 - (first - second)
        elif likelihood.has_classes:
            doubt = (1 - np.abs(2 * answers - 1)).sum(axis=1)
        else:
            doubt = (found.variance / found.variance.mean(axis=0).clip(1e-300)).mean(axis=1)
        return doubt + _LEAST_DOUBT, answers, found.health if request.health else None

    def _nearest_chosen(self, similarity: Ref, taken: Array, count: int) -> Array:
        """Each candidate's largest cosine to the `taken` rows and the model's training samples."""
        nearest = np.full(count, -1, np.float32)
        if len(taken):
            parts = self._blocks(taken).map(_nearest_rows, similarity, stage="labelled")
            nearest = reduce(np.maximum, parts, nearest)
        if self.model and not self.model.labels and self.model.raw.views:  # it has only landmarks
            held_out = self._share(tuple(self.model.raw.views))
            nearest = np.maximum(nearest, self._compute(_nearest_rows, held_out, similarity))
        if self.model:
            basis = self.model.posterior.basis
            blocks = spans(len(basis.gates), _BLOCK)
            for wave in spans(len(blocks), 2 * self.session.resources().cores):
                graph, shared = Graph(), self.session.share([basis.take(at) for at in blocks[wave]])
                tasks = [graph.add(_nearest_basis, block, similarity) for block in shared]
                nearest = reduce(np.maximum, self.session.compute(graph, tasks), nearest)
        return nearest

    def _draw(self, rows: Array, count: int = REFERENCE_SAMPLES) -> Array:
        return self.random.permutation(rows)[:count]

    def _gather(self, rows: Array) -> tuple[Rows, ...]:
        return tuple(gather_rows(self.session, self.pool.views, rows))

    def _blocks(self, rows: Array) -> RowBlocks:
        views = self.pool.views
        return RowBlocks(self.session, views, min(block_size(views), 2 * _BLOCK), rows)

    def _share(self, value: Any) -> Ref:
        return self.session.share([value])[0]

    def _keep(self, function: Any, *args: Any) -> Ref:
        graph = Graph()
        return self.session.keep(graph, [graph.add(function, *args)])[0]

    def _compute(self, function: Any, *args: Any) -> Any:
        graph = Graph()
        return self.session.compute(graph, [graph.add(function, *args)])[0]


def _rarities(views: list[Rows], rarity: Rarity) -> Array:
    return rarity.of(embed(rarity.kernel, views)) * are_usable(views)


def _nearest_rows(views: Sequence[Rows], similarity: Similarity) -> Array:
    return similarity.of(embed(similarity.kernel, views)).max(axis=0)


def _nearest_basis(basis: Points, similarity: Similarity) -> Array:
    return similarity.of(with_gates_of(similarity.kernel, basis)).max(axis=0)


def _choose(
    similarity: Similarity,
    views: Sequence[Rows],
    health: Array | None,
    nearest: Array,
    doubt: Array,
    count: int,
) -> tuple[Array, Array]:
    """A label is worth less if its sample lacks a part of the kernel, or may have a failed view."""
    kernel, points = similarity.kernel, similarity.points
    sound = soundness(kernel, views, points, health)
    sound[sound < 0.5] = 0
    worth = sound * (points.gates**2).sum(axis=(1, 2)) / (kernel.weights.cluster_gates**2).sum()
    matrix = similarity.of(points)
    demand = (doubt * sound / len(sound)).astype(np.float32)
    return herd(matrix, nearest, demand, worth, copy_similarity(matrix), count)
