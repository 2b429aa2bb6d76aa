"""The second stage of a fit: the weights, learned on a subset of the samples."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from lmkl_dask.arrays import Array
from lmkl_dask.clustering.reference import Comparison
from lmkl_dask.errors import NumericalWarning
from lmkl_dask.execution.graph import Graph
from lmkl_dask.gp.descent import Descent, descend
from lmkl_dask.gp.describing import make_regions, warn_of_near_copies
from lmkl_dask.gp.localized_kernel import Describer, LocalizedKernel
from lmkl_dask.gp.objective import Objective
from lmkl_dask.gp.priors import ALPHA_BOUND, START_NOISE, Parameters, starting_values
from lmkl_dask.gp.problem import Problem
from lmkl_dask.gp.summary import Summary, held_out_scores
from lmkl_dask.gp.targets import best_temperature
from lmkl_dask.gp.weights import Values, Weights
from lmkl_dask.gram.layers import Layer, Prepared
from lmkl_dask.gram.store import gram_store
from lmkl_dask.gram.tensor import GramTensor
from lmkl_dask.storage.journal import Journal
from lmkl_dask.storage.state import digest
from lmkl_dask.tiles.jitter import with_jitter

_FIRST_STAGE = 4000
"""A learning set more than twice this large starts from the answer on half this many samples."""
_RESOURCES = ("store", "tile_size", "memory_budget")
"""Settings whose change leaves the logged steps valid."""
_CV_POWERS = (1.0, 0.25, 0.5, 2.0, 4.0, 8.0)


def learn(
    problem: Problem,
    describer: Describer,
    unlabelled: dict[str, Any] | None,
    earlier: LocalizedKernel | None,
) -> tuple[LocalizedKernel, Summary]:
    """`earlier` is a model whose weights are the starting point."""
    settings, count = problem.settings, problem.plan.learn_samples
    staged = count > 2 * _FIRST_STAGE and settings.clustering != "sample" and settings.max_iter
    weights = None
    for size in [_FIRST_STAGE // 2, count] if staged else [count]:
        entries = problem.data.draw_groups(size)
        with learning_gram(problem, describer.layers, entries, stored=size == count) as gram:
            comparison, present = _compare(problem, describer, gram, entries)
            if weights is None:
                describer.regions = make_regions(
                    problem, describer, entries, comparison, unlabelled
                )
                warn_of_near_copies(problem, comparison)
            traits = describer.traits(present, comparison, problem.data.clusters[entries])
            observed = problem.targets.observed(problem.data, entries)
            kind = (settings.objective, settings.widths == "learned")
            objective = Objective(gram, traits, problem.targets, observed, *kind)
            means = _prior_means(problem, describer, objective)
            start = weights or means.replace(_carried_over(earlier, describer.layers, means))
            identity = digest([describer, start, problem.data.hashes[entries], tuple(observed)])
            weights, descent, jitter = _optimize(problem, objective, means, start, identity)
            if size == count:
                weights, summary = _conclude(problem, objective, weights, descent, jitter)
    assert weights is not None
    return LocalizedKernel(describer, weights), summary


@contextmanager
def learning_gram(
    problem: Problem, layers: list[Layer], entries: Array, stored: bool
) -> Iterator[GramTensor]:
    plan, data = problem.plan, problem.data
    size = plan.learn_tile_size if stored else min(plan.learn_tile_size, _FIRST_STAGE // 8)
    path, ids = problem.settings.store if stored else None, problem.ids[data.rows[entries]]
    with gram_store(problem.session, path, layers, ids, data.hashes[entries], size) as store:
        yield GramTensor(problem.blocks(size, entries), layers, store, plan.keep_gram, log=True)


def _compare(
    problem: Problem, describer: Describer, gram: GramTensor, entries: Array
) -> tuple[Comparison | None, Array]:
    present = problem.data.present[entries][:, [layer.position for layer in describer.layers]]
    if describer.reference is None:
        return None, present
    graph, groups = Graph(), problem.data.groups[entries]
    (shared,) = problem.session.share([describer])
    blocks = zip(gram.prepared, gram.spans, strict=True)
    tasks = [graph.add(_compare_block, shared, block, groups[span]) for block, span in blocks]
    parts = problem.session.compute(graph, tasks)
    return Comparison(*map(np.concatenate, zip(*parts, strict=True))), present


def _compare_block(describer: Describer, block: Prepared, groups: Array) -> Comparison | None:
    return describer.compare(block, groups)


def _prior_means(problem: Problem, describer: Describer, objective: Objective) -> Weights:
    settings, targets = problem.settings, problem.targets
    noise = START_NOISE[targets.classification] if settings.noise == "learned" else settings.noise
    shape = (len(describer.regions or [0]), settings.rank, len(targets.prior))
    weights = Weights(describer.layers, settings.joint_view, settings.intercept, shape, noise)
    weights = weights.replace(starting_values(settings, weights, problem.seed))
    if settings.widths != "cv":
        return weights

    def loss(candidate: Weights) -> float:
        held = with_jitter(lambda jitter: objective.held_out(candidate, jitter))[0]
        scores = held_out_scores(targets, objective.observed, held, candidate, calibrate=True)
        return scores["log_loss" if targets.classification else "rmse"]

    powers = [{"shared_log_power": np.log(np.array(power))} for power in _CV_POWERS]
    return min(map(weights.replace, powers), key=loss)


def _carried_over(earlier: LocalizedKernel | None, layers: list[Layer], means: Weights) -> Values:
    """Clusters and classes may have changed their meaning, so what is tied to them starts anew."""
    if earlier is None or [one.name for one in earlier.layers] != [one.name for one in layers]:
        return {}
    values = dict(earlier.weights.values)
    alpha = values.pop("alpha")
    if alpha.shape[::2] != means.values["alpha"].shape[::2]:
        return {}
    del values["bias"]
    level = np.abs(alpha).mean(axis=1, keepdims=True)
    return values | {"alpha": np.broadcast_to(level, means.values["alpha"].shape).copy()}


def _optimize(
    problem: Problem, objective: Objective, means: Weights, start: Weights, identity: str
) -> tuple[Weights, Descent, float]:
    settings, (count, columns) = problem.settings, objective.observed.y.shape
    classes = columns if problem.targets.classification else 0
    parameters = Parameters(settings, means, classes, not objective.traits.present.all())
    origin = parameters.vector(start)
    if not settings.max_iter or not len(parameters):
        return parameters.weights(origin), Descent(origin, [], 0, True), 0.0
    per_sample = 1 if classes and settings.objective == "loo" else columns
    identity = digest([identity, asdict(settings) | dict.fromkeys(_RESOURCES)])

    def attempt(jitter: float) -> Descent:
        def evaluate(vector: Array) -> tuple[float, Array]:
            loss, gradient = objective.evaluate(parameters.weights(vector), jitter)
            return parameters.with_priors(vector, loss, gradient)

        folder = (
            problem.checkpoints and problem.checkpoints / "steps" / digest([identity, jitter])[:16]
        )
        limits = (parameters.bounds(), settings.max_iter, settings.tol * count * per_sample)
        with problem.session.progress.stage("learn") as advance:
            return descend(evaluate, origin, *limits, Journal(folder), advance)

    descent, jitter = with_jitter(attempt)
    return parameters.weights(descent.point), descent, jitter


def _conclude(
    problem: Problem, objective: Objective, weights: Weights, descent: Descent, jitter: float
) -> tuple[Weights, Summary]:
    """Calibrate if the objective has not, score against the plain average, and warn."""
    targets, observed = problem.targets, objective.observed
    held, jitter = with_jitter(lambda amount: objective.held_out(weights, amount), jitter)
    if targets.classification and not (problem.settings.objective == "loo" and descent.losses):
        tau, _ = best_temperature(observed.y - held.residual + targets.shift, observed)
        weights = weights.replace({"log_temperature": np.log(np.array(tau))})
    plain = weights.plain_average()
    plain_held = with_jitter(lambda amount: objective.held_out(plain, amount), jitter)[0]
    scores = {
        "learned": held_out_scores(targets, observed, held, weights, calibrate=False),
        "plain average": held_out_scores(targets, observed, plain_held, plain, calibrate=True),
    }
    summary = Summary(objective, weights, descent, scores, held)
    state = "converged" if descent.converged else "did not converge"
    problem.session.progress.say(f"{state} after {descent.evaluations} evaluations")
    if not descent.converged:
        text = f"The weights did not converge in {problem.settings.max_iter} iterations."
        warnings.warn(f"{text} Raise max_iter.", ConvergenceWarning, stacklevel=2)
    if np.abs(weights.values["alpha"]).max() >= 0.999 * ALPHA_BOUND:
        text = f"A weight reached its bound of {ALPHA_BOUND:g}. Set shrinkage, or raise noise."
        warnings.warn(text, NumericalWarning, stacklevel=2)
    if len(summary.trust) > 1 and summary.trust.max() > 0.999:
        warnings.warn("The weights collapsed onto one kernel.", NumericalWarning, stacklevel=2)
    return weights, summary
