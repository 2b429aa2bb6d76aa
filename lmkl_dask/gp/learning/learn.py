"""Learns the weights on a subset of the samples."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from lmkl_dask.arrays import Array
from lmkl_dask.errors import DataWarning, NumericalWarning
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.gp.kernel.gates.base import GateInputs, Structure
from lmkl_dask.gp.kernel.gates.clusters import ALPHA_BOUND
from lmkl_dask.gp.kernel.localized import LocalizedKernel, gate_inputs
from lmkl_dask.gp.kernel.parameters import ParameterVector
from lmkl_dask.gp.kernel.reference import Comparison, Reference
from lmkl_dask.gp.kernel.weights import GateFeatures, Weights, starting_weights
from lmkl_dask.gp.learning.clustering import make_clusters, warn_of_near_copies
from lmkl_dask.gp.learning.leaning import leaning
from lmkl_dask.gp.learning.noise_levels import with_noise_levels
from lmkl_dask.gp.learning.objective import Objective
from lmkl_dask.gp.learning.optimizer import descend
from lmkl_dask.gp.learning.summary import Summary
from lmkl_dask.gp.problem import Problem
from lmkl_dask.gp.selection.shapes import Selection
from lmkl_dask.gp.solvers.noise_levels import MOST_CELLS
from lmkl_dask.gp.training_set import LARGEST_GROUP
from lmkl_dask.gram.layers import Layer
from lmkl_dask.gram.store import gram_store
from lmkl_dask.gram.tensor import GramTensor
from lmkl_dask.lbfgs import Minimum
from lmkl_dask.storage.schema import digest
from lmkl_dask.tiles.jitter import with_jitter

_FIRST_STAGE = 4000
"""A learning set more than twice this large starts from the answer on half this many samples."""
_RESOURCES = ("store", "tile_size", "memory_budget", "time_budget", "device")
"""Settings whose change leaves the logged steps valid."""
_CV_POWERS = (1.0, 0.25, 0.5, 2.0, 4.0, 8.0)


def learn(
    problem: Problem,
    selection: Selection,
    reference: Reference | None,
    reference_inputs: GateInputs,
    earlier: LocalizedKernel | None,
) -> tuple[LocalizedKernel, Summary]:
    """Learn the kernel, starting from the weights of `earlier` if it has the same layers."""
    settings, count, session = problem.settings, problem.plan.learn_samples, problem.session
    layers = selection.layers
    staged = count > 2 * _FIRST_STAGE and settings.clustering != "sample" and settings.max_iter
    structure = Structure.of(layers, settings.joint_view, settings.intercept, selection.slack)
    means = weights = None
    for size in [_FIRST_STAGE // 2, count] if staged else [count]:
        entries = _draw(problem, size)
        observed = problem.observed(entries)
        with learning_gram(problem, layers, entries, stored=size == count) as gram:
            inputs, comparison = _gate_inputs(problem, layers, reference, gram, entries)
            if means is None:
                centroids = None
                if reference and comparison:
                    centroids = make_clusters(
                        problem, layers, reference, entries, comparison.position
                    )
                    warn_of_near_copies(problem, layers, comparison)
                means = starting_weights(
                    settings,
                    structure,
                    problem.likelihood,
                    reference_inputs,
                    centroids,
                    problem.inputs.seed,
                )
                means = replace(means, levels=selection.levels or means.levels)
                if settings.learn_weights and settings.shrinkage:
                    means = leaning(means, layers, reference_inputs, int((~observed.lone).sum()))
            graph, (shared,) = Graph(), session.share([means])
            tasks = [graph.add(Weights.features, shared, block) for block in inputs]
            features = GateFeatures.join(session.compute(graph, tasks))
            objective = Objective(gram, features, problem.likelihood, observed, settings)
            start = _best_width(objective, means) if settings.widths == "cv" else means
            if earlier and [one.name for one in earlier.layers] == [one.name for one in layers]:
                weights = weights or earlier.weights.carried_to(start)
            depends = [layers, reference, problem.data.hashes[entries], tuple(observed)]
            weights, minimum, evaluations, jitter = _optimize(
                problem, objective, start, weights or start, depends
            )
            if size == count:
                weights = _with_noise_levels(problem, objective, weights, minimum, jitter)
                summary = Summary(objective, weights, minimum, evaluations)
    assert weights is not None
    _tell(problem, weights, summary)
    return LocalizedKernel(layers, reference, weights), summary


def _draw(problem: Problem, count: int) -> Array:
    entries = problem.data.draw_to_learn(count)
    if len(entries) < count and problem.settings.learn_samples != "auto":
        text = (
            f"The weights are learned on {len(entries):,} samples, not {count:,}: at most "
            f"{LARGEST_GROUP:,} of a group are used, since leaving it out costs their square. The "
            "final solve uses all samples."
        )
        warnings.warn(text, DataWarning, stacklevel=2)
    return entries


@contextmanager
def learning_gram(
    problem: Problem, layers: list[Layer], entries: Array, stored: bool
) -> Iterator[GramTensor]:
    plan, data, session = problem.plan, problem.data, problem.session
    size = plan.learn_tile_size if stored else min(plan.learn_tile_size, _FIRST_STAGE // 8)
    path = problem.settings.store if stored else None
    ids = problem.inputs.samples.ids[data.rows[entries]]
    with gram_store(session, path, layers, ids, data.hashes[entries], size) as store:
        yield GramTensor(data.blocks(session, size, entries), layers, store, plan.keep_gram, True)


def _gate_inputs(
    problem: Problem, layers: list[Layer], reference: Reference | None, gram: GramTensor, at: Array
) -> tuple[list[Ref], Comparison | None]:
    """The `GateInputs` of each block, on the workers, and all their comparisons on the driver."""
    session, graph, codes = problem.session, Graph(), problem.data.codes.take(at)
    shared = [*session.share([tuple(layers)]), session.share([reference])[0] if reference else None]
    blocks = zip(gram.prepared, gram.spans, strict=True)
    tasks = [graph.add(gate_inputs, *shared, block, codes.take(span)) for block, span in blocks]
    kept = session.keep(graph, tasks)
    if reference is None:
        return kept, None
    graph = Graph()
    parts = session.compute(graph, [graph.add(_comparison, block) for block in kept])
    return kept, Comparison(*map(np.concatenate, zip(*parts, strict=True)))


def _comparison(inputs: GateInputs) -> Comparison | None:
    return inputs.comparison


def _best_width(objective: Objective, weights: Weights) -> Weights:
    """Scale all widths together, by the leave-one-out loss."""
    widths = [replace(weights.widths, shared_log_power=np.log(power)) for power in _CV_POWERS]
    candidates = [replace(weights, widths=one) for one in widths]
    return min(candidates, key=objective.screening_loss)


def _optimize(
    problem: Problem, objective: Objective, means: Weights, start: Weights, depends: list
) -> tuple[Weights, Minimum, int, float]:
    """The best weights, the way there, the count of evaluations, and the jitter needed."""
    settings, context = problem.settings, objective.context(means)
    parameters = ParameterVector(means.groups, context)
    origin = parameters.vector(start.groups)
    if not settings.max_iter or not len(parameters):
        return means.with_groups(parameters.groups(origin)), Minimum(origin, [], True), 0, 0.0
    per_sample = 1 if context.classes and settings.objective == "loo" else context.columns
    least_gain = settings.tol * len(objective.observed.y) * per_sample
    depends = [*depends, means, origin, asdict(settings) | dict.fromkeys(_RESOURCES)]

    def attempt(jitter: float) -> tuple[Minimum, int]:
        def evaluate(vector: Array) -> tuple[float, Array]:
            weights = means.with_groups(parameters.groups(vector))
            return parameters.with_priors(vector, *objective.evaluate(weights, jitter))

        log = problem.checkpoints and problem.checkpoints / "steps" / digest([depends, jitter])[:16]
        limits = (parameters.bounds(), settings.max_iter, least_gain)
        with problem.session.progress.stage("learn") as advance:
            return descend(evaluate, origin, *limits, log, advance)

    (minimum, evaluations), jitter = with_jitter(attempt)
    return means.with_groups(parameters.groups(minimum.point)), minimum, evaluations, jitter


def _with_noise_levels(
    problem: Problem, objective: Objective, weights: Weights, minimum: Minimum, jitter: float
) -> Weights:
    settings, columns = problem.settings, objective.observed.y.shape[1]
    was_learned = settings.objective == "loo" and settings.noise == "learned" and minimum.losses
    if problem.likelihood.has_classes or not was_learned:
        return weights
    several = len(problem.data) * columns <= MOST_CELLS
    return with_noise_levels(lambda one: objective.held_out(one, jitter), weights, several)


def _tell(problem: Problem, weights: Weights, summary: Summary) -> None:
    state = "converged" if summary.converged else "did not converge"
    problem.session.progress.say(f"{state} after {summary.evaluations} evaluations")
    if not summary.converged:
        text = f"The weights did not converge in {problem.settings.max_iter} iterations."
        warnings.warn(f"{text} Raise max_iter.", ConvergenceWarning, stacklevel=2)
    if np.abs(weights.clusters.alpha).max() >= 0.999 * ALPHA_BOUND:
        text = f"A weight reached its bound of {ALPHA_BOUND:g}. Set shrinkage, or raise noise."
        warnings.warn(text, NumericalWarning, stacklevel=2)
    if len(summary.trust) > 1 and summary.trust.max() > 0.999:
        warnings.warn("The weights collapsed onto one kernel.", NumericalWarning, stacklevel=2)
