"""Learns the weights on a subset of the samples."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from lmkl_dask.arrays import Array
from lmkl_dask.clustering.reference import Comparison, Reference
from lmkl_dask.errors import DataWarning, NumericalWarning
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.gp.gates.base import GateInputs, Structure
from lmkl_dask.gp.gates.clusters import ALPHA_BOUND
from lmkl_dask.gp.kernel import LocalizedKernel, gate_inputs
from lmkl_dask.gp.learning.layers import Chosen, folds_of
from lmkl_dask.gp.learning.leave_one_out import HeldOut
from lmkl_dask.gp.learning.noise_levels import with_noise_levels
from lmkl_dask.gp.learning.objective import Objective
from lmkl_dask.gp.learning.optimizer import descend
from lmkl_dask.gp.learning.reference import make_regions, warn_of_near_copies
from lmkl_dask.gp.learning.summary import Summary
from lmkl_dask.gp.parameters import ParameterVector
from lmkl_dask.gp.problem import Problem
from lmkl_dask.gp.solvers.noise_levels import MOST_CELLS
from lmkl_dask.gp.training_set import LARGEST_GROUP
from lmkl_dask.gp.weights import GateFeatures, Weights, starting_weights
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
    chosen: Chosen,
    reference: Reference | None,
    reference_inputs: GateInputs,
    earlier: LocalizedKernel | None,
) -> tuple[LocalizedKernel, Summary]:
    """Learn the kernel, starting from the weights of `earlier` if it has the same layers."""
    settings, count, session = problem.settings, problem.plan.learn_samples, problem.session
    layers = chosen.layers
    staged = count > 2 * _FIRST_STAGE and settings.clustering != "sample" and settings.max_iter
    structure, means, weights = (
        Structure.of(layers, settings.joint_view, settings.intercept),
        None,
        None,
    )
    for size in [_FIRST_STAGE // 2, count] if staged else [count]:
        entries = _draw(problem, size)
        with learning_gram(problem, layers, entries, stored=size == count) as gram:
            inputs, comparison = _gate_inputs(problem, layers, reference, gram, entries)
            if means is None:
                regions = None
                if reference and comparison:
                    regions = make_regions(problem, layers, reference, entries, comparison.position)
                    warn_of_near_copies(problem, layers, comparison)
                given = (problem.likelihood, reference_inputs, regions, problem.inputs.seed)
                means = starting_weights(settings, structure, *given)
                means = replace(means, levels=chosen.levels or means.levels)
            graph, (shared,) = Graph(), session.share([means])
            tasks = [graph.add(Weights.features, shared, block) for block in inputs]
            features = GateFeatures.join(session.compute(graph, tasks))
            observed = problem.observed(entries)
            objective = Objective(gram, features, problem.likelihood, observed, settings)
            start = _best_width(objective, means) if settings.widths == "cv" else means
            if earlier and [one.name for one in earlier.layers] == [one.name for one in layers]:
                weights = weights or earlier.weights.carried_to(start)
            depends = [layers, reference, problem.data.hashes[entries], tuple(observed)]
            outcome = _optimize(problem, objective, start, weights or start, depends)
            weights = outcome[0]
            if size == count:
                weights, summary = _conclude(problem, objective, chosen, entries, *outcome)
    assert weights is not None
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
    session, graph, origin = problem.session, Graph(), problem.data.origin.take(at)
    shared = [*session.share([tuple(layers)]), session.share([reference])[0] if reference else None]
    blocks = zip(gram.prepared, gram.spans, strict=True)
    tasks = [graph.add(gate_inputs, *shared, block, origin.take(span)) for block, span in blocks]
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
    return min(candidates, key=lambda one: [*objective.validate(one).scores.values()][-1])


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


def _holding_out(
    problem: Problem, objective: Objective, chosen: Chosen, entries: Array, jitter: float
) -> Callable[[Weights], HeldOut]:
    """Leave-one-out under some weights, with column weights that have not seen the sample."""
    y, folds = objective.observed.y, folds_of(problem.data, entries)

    def held_out(weights: Weights) -> HeldOut:
        if not chosen.unseen:
            return objective.held_out(weights, jitter)
        whole = HeldOut(np.empty_like(y), np.empty(len(y)), [])
        blocks = problem.data.blocks(problem.session, problem.plan.learn_tile_size, entries)
        for fold, layers in enumerate(chosen.unseen):
            # The first tensor still holds its memory, so these tiles are not kept.
            other, own = objective.on(GramTensor(blocks, layers, None, False, True)), folds == fold
            held = other.held_out(weights, jitter)
            whole.residual[own], whole.variance[own] = held.residual[own], held.variance[own]
        return whole

    return held_out


def _unweighted_variance(objective: Objective, weights: Weights, held: HeldOut) -> Array:
    """(sample, column): with the noise not divided by the sample's weight, as for a new sample."""
    observed, factors = objective.observed, weights.calibration.noise_factors
    noise = weights.gates_and_noise(objective.features)[1][:, None]
    noise = noise if factors is None else noise * factors
    latent = held.variance.reshape(len(noise), -1) - noise / observed.weights[:, None]
    return latent.clip(0) + noise / observed.replicates[:, None]


def _conclude(
    problem: Problem,
    objective: Objective,
    chosen: Chosen,
    entries: Array,
    weights: Weights,
    minimum: Minimum,
    evaluations: int,
    jitter: float,
) -> tuple[Weights, Summary]:
    """Calibrate if the objective has not, score against the plain average, and warn."""
    calibrated = problem.settings.objective == "loo" and minimum.losses
    held_out, average = (
        _holding_out(problem, objective, chosen, entries, jitter),
        weights.plain_average(),
    )
    held = held_out(weights)
    if calibrated and problem.settings.noise == "learned" and not problem.likelihood.has_classes:
        several = len(problem.data) * held.residual.shape[1] <= MOST_CELLS
        weights, held = with_noise_levels(held_out, weights, held, several)
    learned = objective.judge(held, weights.calibration, bool(chosen.unseen or not calibrated))
    plain = objective.judge(held_out(average), average.calibration, True)
    weights = replace(weights, calibration=learned.calibration)
    scores = {"learned": learned.scores, "plain average": plain.scores}
    # Targets may lie so far from 0 that float32 would round their errors away.
    kept = learned.predictions.astype(np.float32 if problem.likelihood.has_classes else np.float64)
    summary = Summary(objective, weights, minimum, evaluations, scores, kept)
    summary.held_out_variance = _unweighted_variance(objective, weights, held).astype(np.float32)
    state = "converged" if minimum.converged else "did not converge"
    problem.session.progress.say(f"{state} after {evaluations} evaluations")
    if not minimum.converged:
        text = f"The weights did not converge in {problem.settings.max_iter} iterations."
        warnings.warn(f"{text} Raise max_iter.", ConvergenceWarning, stacklevel=2)
    if np.abs(weights.clusters.alpha).max() >= 0.999 * ALPHA_BOUND:
        text = f"A weight reached its bound of {ALPHA_BOUND:g}. Set shrinkage, or raise noise."
        warnings.warn(text, NumericalWarning, stacklevel=2)
    if len(summary.trust) > 1 and summary.trust.max() > 0.999:
        warnings.warn("The weights collapsed onto one kernel.", NumericalWarning, stacklevel=2)
    return weights, summary
