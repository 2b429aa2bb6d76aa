"""Learns the weights on a subset of the samples."""

import warnings
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from lmkl_dask.arrays import Array
from lmkl_dask.errors import DataWarning, NumericalWarning
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.gp.kernel.gates.base import GateInputs, Structure
from lmkl_dask.gp.kernel.gates.clusters import ALPHA_BOUND
from lmkl_dask.gp.kernel.localized import LocalizedKernel, gate_inputs
from lmkl_dask.gp.kernel.reference import Comparison, Reference
from lmkl_dask.gp.kernel.weights import GateFeatures, Weights, starting_weights
from lmkl_dask.gp.learning.clustering import make_clusters, warn_of_near_copies
from lmkl_dask.gp.learning.stages import Stages
from lmkl_dask.gp.learning.summary import Summary
from lmkl_dask.gp.learning.view_priors import with_view_priors
from lmkl_dask.gp.problem import Problem
from lmkl_dask.gp.selection.shapes import Selection
from lmkl_dask.gp.training_set import LARGEST_GROUP
from lmkl_dask.gram.layers import Layer
from lmkl_dask.gram.store import gram_store
from lmkl_dask.gram.tensor import GramTensor, PreparedBlocks
from lmkl_dask.tiles.store import TileStore


def learn(
    problem: Problem,
    selection: Selection,
    reference: Reference | None,
    reference_inputs: GateInputs,
    earlier: LocalizedKernel | None,
) -> tuple[LocalizedKernel, Summary]:
    """Learn the kernel, starting from the weights of `earlier` if it has the same layers."""
    layers = selection.layers
    entries = _draw(problem, problem.plan.learn_samples)
    samples = _prepared(problem, layers, entries)
    means, features = _start(problem, selection, reference, reference_inputs, samples, entries)
    is_warm = earlier and [one.name for one in earlier.layers] == [one.name for one in layers]
    warm = earlier.weights if earlier and is_warm else None
    stages = Stages(problem, layers, reference, entries, samples, features, means, warm)
    stages.run_first()
    with _gram_store(problem, layers, entries) as store:
        weights, summary = stages.run_last(store)
    _tell(problem, weights, summary)
    return LocalizedKernel(layers, reference, weights), summary


def _start(
    problem: Problem,
    selection: Selection,
    reference: Reference | None,
    reference_inputs: GateInputs,
    samples: PreparedBlocks,
    entries: Array,
) -> tuple[Weights, GateFeatures]:
    """The priors' means, with the clusters of these samples, and what the gates see of them."""
    settings, session, layers = problem.settings, problem.session, selection.layers
    inputs, comparison = _gate_inputs(problem, reference, samples, entries)
    centroids = None
    if reference and comparison:
        centroids = make_clusters(problem, layers, reference, entries, comparison.position)
        warn_of_near_copies(problem, layers, comparison)
    structure = Structure.of(layers, settings.joint_view, settings.intercept, selection.slack)
    means = starting_weights(
        settings, structure, problem.likelihood, reference_inputs, centroids, problem.inputs.seed
    )
    means = replace(means, levels=selection.levels or means.levels)
    if settings.learn_weights and settings.shrinkage:
        tested = int((~problem.observed(entries).lone).sum())
        means = with_view_priors(means, layers, reference_inputs, tested)
    graph = Graph()
    (shared,) = session.share([means])
    tasks = [graph.add(Weights.features, shared, block) for block in inputs]
    return means, GateFeatures.join(session.compute(graph, tasks))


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


def write_gram(problem: Problem, layers: list[Layer]) -> None:
    """Only store the Gram tensor of the learning samples."""
    entries = problem.data.draw_to_learn(problem.plan.learn_samples)
    with _gram_store(problem, layers, entries) as store:
        GramTensor(_prepared(problem, layers, entries), store, keep=False)


def _prepared(problem: Problem, layers: list[Layer], entries: Array) -> PreparedBlocks:
    rows = problem.data.blocks(problem.session, problem.plan.learn_tile_size, entries)
    return PreparedBlocks.of(rows, layers)


def _gram_store(
    problem: Problem, layers: list[Layer], entries: Array
) -> AbstractContextManager[TileStore | None]:
    data, size = problem.data, problem.plan.learn_tile_size
    ids, hashes = problem.inputs.samples.ids[data.rows[entries]], data.hashes[entries]
    return gram_store(problem.session, problem.settings.store, layers, ids, hashes, size)


def _gate_inputs(
    problem: Problem, reference: Reference | None, samples: PreparedBlocks, entries: Array
) -> tuple[list[Ref], Comparison | None]:
    """The `GateInputs` of each block, on the workers, and all their comparisons on the driver."""
    session = problem.session
    graph = Graph()
    codes = problem.data.codes.take(entries)
    shared = [samples.layers, session.share([reference])[0] if reference else None]
    blocks = zip(samples.blocks, samples.spans, strict=True)
    tasks = [graph.add(gate_inputs, *shared, block, codes.take(span)) for block, span in blocks]
    kept = session.keep(graph, tasks)
    if reference is None:
        return kept, None
    graph = Graph()
    parts = session.compute(graph, [graph.add(getattr, block, "comparison") for block in kept])
    return kept, Comparison(*map(np.concatenate, zip(*parts, strict=True)))


def _tell(problem: Problem, weights: Weights, summary: Summary) -> None:
    state = "converged" if summary.converged else "did not converge"
    state = "stopped for time" if summary.out_of_time else state
    problem.session.progress.say(f"{state} after {summary.evaluations} evaluations")
    if not summary.converged:
        text = f"The weights did not converge in {problem.settings.max_iter} iterations."
        warnings.warn(f"{text} Raise max_iter.", ConvergenceWarning, stacklevel=2)
    if np.abs(weights.clusters.alpha).max() >= 0.999 * ALPHA_BOUND:
        text = f"A weight reached its bound of {ALPHA_BOUND:g}. Set shrinkage, or raise noise."
        warnings.warn(text, NumericalWarning, stacklevel=2)
    if len(summary.trust) > 1 and summary.trust.max() > 0.999:
        warnings.warn("The weights collapsed onto one kernel.", NumericalWarning, stacklevel=2)
