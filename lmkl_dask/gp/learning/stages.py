"""Minimises the loss on the learning samples, in one stage or two.

An evaluation costs the cube of the samples. So where they are many, a first stage learns on a third
of them. That leaves a start and a curvature, from which the last stage needs a few evaluations.
"""

import math
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.gp.kernel.parameters import ParameterVector
from lmkl_dask.gp.kernel.reference import Reference
from lmkl_dask.gp.kernel.weights import GateFeatures, Weights
from lmkl_dask.gp.learning.noise_levels import with_noise_levels
from lmkl_dask.gp.learning.objective import Objective
from lmkl_dask.gp.learning.optimizer import Descent
from lmkl_dask.gp.learning.quasi_newton import Curvature
from lmkl_dask.gp.learning.summary import Summary
from lmkl_dask.gp.planning.timing import first_stage_size
from lmkl_dask.gp.problem import Problem
from lmkl_dask.gp.solvers.noise_levels import MOST_CELLS
from lmkl_dask.gram.layers import Layer
from lmkl_dask.gram.tensor import GramTensor, PreparedBlocks
from lmkl_dask.lbfgs import Minimum
from lmkl_dask.storage.schema import digest
from lmkl_dask.tiles.jitter import with_jitter
from lmkl_dask.tiles.store import TileStore

_RESOURCES = ("store", "tile_size", "memory_budget", "time_budget", "device")
"""Settings whose change leaves the logged steps valid."""
_CV_POWERS = (1.0, 0.25, 0.5, 2.0, 4.0, 8.0)
_FLOAT32_NOISE = 1e-3
"""The least usual noise, as a share of the diagonal of K, that gives a smooth loss in float32."""
_DTYPES = {True: np.float32, False: np.float64}
_GROWTH = 2.3
"""The time of an evaluation grows with about this power of the samples."""
_FEWEST_EVALUATIONS = 2
"""One alone finds no better weights."""
_LEVEL_EVALUATIONS = 8
"""Trying the targets' levels of noise takes at most as long as so many."""


class _Outcome(NamedTuple):
    """Of a stage on so many `samples`."""

    weights: Weights
    minimum: Minimum
    descent: Descent
    jitter: float
    samples: int


@dataclass
class Stages:
    """Learning on the `entries`, whose `samples` are on the workers.

    It starts from the priors' `means`, or from the `warm` weights of an earlier fit.
    """

    problem: Problem
    layers: list[Layer]
    reference: Reference | None
    entries: Array
    samples: PreparedBlocks
    features: GateFeatures
    means: Weights
    warm: Weights | None
    _before: _Outcome | None = None

    def run_first(self) -> None:
        """It does nothing where the samples are few."""
        problem, plan = self.problem, self.problem.plan
        if not (count := first_stage_size(len(self.entries), problem.settings)):
            return
        rows = np.sort(np.argsort(problem.data.shuffle_keys[self.entries])[:count])
        size = math.ceil(count / math.ceil(count / plan.learn_tile_size))
        dtype = _DTYPES[self._suits_float32(self.means)]
        gram = GramTensor(self.samples.take(rows, size), None, plan.keep_gram, True, dtype)
        self._before = self._minimize(self._objective(gram, rows), rows, 0.0)

    def run_last(self, store: TileStore | None) -> tuple[Weights, Summary]:
        """A descent in float32 that ends with too little noise for it goes on in float64."""
        problem, first = self.problem, self._before
        rounds = first is not None and self._suits_float32(first.weights)
        objective, last = self._on_all(store, rounds)
        if rounds and not self._suits_float32(last.weights):
            del objective
            self._before = last
            objective, last = self._on_all(store, False)
        told = self._before if self._before and not last.minimum.losses else last
        weights = last.weights
        if self._learns_target_noise() and told.minimum.losses:
            has_time = _LEVEL_EVALUATIONS * last.descent.seconds < problem.deadline.seconds_left
            held_out = partial(objective.held_out, jitter=last.jitter)
            weights = with_noise_levels(held_out, weights, self._tries_levels() and has_time)
        counts = (told.descent.evaluations, last.descent.out_of_time)
        return weights, Summary(objective, weights, told.minimum, *counts)

    def _on_all(self, store: TileStore | None, rounds: bool) -> tuple[Objective, _Outcome]:
        problem = self.problem
        rows = np.arange(len(self.entries))
        seconds = 0.0
        if before := self._before:
            growth = (len(rows) / before.samples) ** _GROWTH
            seconds = _FEWEST_EVALUATIONS * growth * before.descent.seconds
        keep = problem.plan.keep_gram and seconds <= problem.deadline.seconds_left
        gram = GramTensor(self.samples, store, keep, True, _DTYPES[rounds])
        objective = self._objective(gram, rows)
        return objective, self._minimize(objective, rows, seconds)

    def _objective(self, gram: GramTensor, rows: Array) -> Objective:
        problem = self.problem
        features = self.features.take(rows)
        observed = problem.observed(self.entries[rows])
        return Objective(gram, features, problem.likelihood, observed, problem.settings)

    def _learns_target_noise(self) -> bool:
        settings = self.problem.settings
        is_learned = settings.objective == "loo" and settings.noise == "learned"
        return is_learned and not self.problem.likelihood.has_classes

    def _tries_levels(self) -> bool:
        """Whether each target may get a noise of its own, which can be far below the common one."""
        count, columns = self.problem.data.targets.shape
        return self._learns_target_noise() and columns > 1 and count * columns <= MOST_CELLS

    def _suits_float32(self, weights: Weights) -> bool:
        """Only where the solve rounds too, and priors keep the descent near these weights."""
        plan, settings = self.problem.plan, self.problem.settings
        if plan.precision == "float64" or not settings.shrinkage or self._tries_levels():
            return False
        gates, noise = weights.gates_and_noise(self.features)
        sizes = [np.full(len(noise), layer.factor * layer.diagonal_mean) for layer in self.layers]
        shares = noise / self.problem.observed(self.entries).weights
        shares /= weights.mixture.diagonal(sizes, gates) + 1e-300
        return bool(np.median(shares) >= _FLOAT32_NOISE)

    def _means(self, objective: Objective) -> Weights:
        """The priors' means, with the widths chosen on the first stage's samples if asked for."""
        if self.problem.settings.widths == "cv" and not self._before:
            self.means = _best_width(objective, self.means)
        return self.means

    def _curvature(self) -> Curvature | None:
        """Without priors, it would say too little of the directions that no step has tried."""
        if not (self._before and self.problem.settings.shrinkage):
            return None
        return self._before.descent.curvature(len(self.entries) / self._before.samples)

    def _minimize(self, objective: Objective, rows: Array, seconds: float) -> _Outcome:
        """The loss on these `rows` of the entries. It starts only with `seconds` left."""
        problem, settings = self.problem, self.problem.settings
        means = self._means(objective)
        start = self.warm.carried_to(means) if self.warm else means
        start = self._before.weights if self._before else start
        context = objective.context(means)
        parameters = ParameterVector(means.groups, context)
        origin = parameters.vector(start.groups)
        per_sample = 1 if context.classes and settings.objective == "loo" else context.columns
        least_gain = settings.tol * len(rows) * per_sample
        given = [self.layers, self.reference, problem.data.hashes[self.entries[rows]]]
        chosen = asdict(settings) | dict.fromkeys(_RESOURCES)
        depends = [*given, tuple(objective.observed), means, origin, chosen]

        def attempt(jitter: float) -> tuple[Minimum, Descent]:
            def evaluate(vector: Array) -> tuple[float, Array]:
                weights = means.with_groups(parameters.groups(vector))
                return parameters.with_priors(vector, *objective.evaluate(weights, jitter))

            folder = problem.checkpoints
            log = folder and folder / "steps" / digest([depends, jitter])[:16]
            descent = Descent(evaluate, log, problem.deadline, seconds)
            if not settings.max_iter or not len(parameters):
                return Minimum(origin, [], True), descent
            limits = (parameters.bounds(), settings.max_iter, least_gain)
            with problem.session.progress.stage("learn") as advance:
                return descent.run(origin, *limits, advance, self._curvature()), descent

        (minimum, descent), jitter = with_jitter(attempt)
        weights = means.with_groups(parameters.groups(minimum.point))
        return _Outcome(weights, minimum, descent, jitter, len(rows))


def _best_width(objective: Objective, weights: Weights) -> Weights:
    """Scale all widths together, by the leave-one-out loss."""
    widths = [replace(weights.widths, shared_log_power=np.log(power)) for power in _CV_POWERS]
    candidates = [replace(weights, widths=one) for one in widths]
    return min(candidates, key=objective.screening_loss)
