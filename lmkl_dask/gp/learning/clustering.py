"""Makes the reference set, and finds the clusters by where samples lie in relation to it."""

import warnings
from collections.abc import Sequence

import numpy as np

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.data.blocks import RowBlocks, block_size
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.execution.graph import Graph
from lmkl_dask.gp.blocks import RowCodes
from lmkl_dask.gp.kernel.clusters import Centroids, find_clusters, given_clusters
from lmkl_dask.gp.kernel.gates.base import GateInputs
from lmkl_dask.gp.kernel.localized import gate_inputs
from lmkl_dask.gp.kernel.reference import Comparison, Reference
from lmkl_dask.gp.problem import Problem
from lmkl_dask.gp.selection.sampling import SampledRows
from lmkl_dask.gram.layers import Layer, prepare

_NEAR_COPY_SHARE = 0.2
_FEWEST_FEATURES = 8
"""In fewer dimensions, one neighbour is often far closer than the next by chance."""


def fit_reference(
    problem: Problem, layers: list[Layer], sampled: SampledRows
) -> tuple[Reference | None, GateInputs]:
    """The reference set, if the fit needs one, and its own samples as the gates see them."""
    graph, wanted = Graph(), problem.settings.reliability or _has_clusters(problem)
    shared = problem.session.share([tuple(layers), tuple(sampled.reference())])
    own = problem.data.codes.take(sampled.entries[: sampled.size])
    unknown = RowCodes.new(np.full(sampled.unlabelled[0].shape[0], -1))
    codes = RowCodes(*map(np.append, own, unknown))
    task = graph.add(_fit_reference, *shared, codes, wanted)
    return problem.session.compute(graph, [task])[0]


def _fit_reference(
    layers: Sequence[Layer], rows: Sequence[Rows], codes: RowCodes, wanted: bool
) -> tuple[Reference | None, GateInputs]:
    prepared = prepare(rows, layers)
    probes = np.unique([layer.position for layer in layers], return_index=True)[1].tolist()
    reference = Reference(layers, probes, prepared, codes.groups) if wanted else None
    return reference, gate_inputs(layers, reference, prepared, codes)


def _has_clusters(problem: Problem) -> bool:
    settings, given = problem.settings, problem.data.clusters.max() >= 0
    return bool(given or settings.n_clusters > 1 or settings.clustering == "sample")


def make_clusters(
    problem: Problem, layers: list[Layer], reference: Reference, entries: Array, positions: Array
) -> Centroids | None:
    """Cluster the `positions` of the learning samples `entries`, and those of unlabelled ones."""
    settings, data, seed = problem.settings, problem.data, problem.inputs.seed
    if not _has_clusters(problem):
        return None
    if data.clusters.max() >= 0:
        return given_clusters(positions, data.clusters[entries], data.clusters.max() + 1)
    if settings.clustering == "sample":
        if settings.soft_clusters:
            raise InputError('clustering="sample" has no soft form.')
        return Centroids(positions)
    pool = positions[np.argsort(data.shuffle_keys[entries])]
    if problem.pool:
        pool = np.concatenate([pool, _positions(problem, layers, reference, problem.pool.views)])
    pool = np.random.default_rng(seed).permutation(pool)
    choices = (settings.n_clusters, settings.clustering == "spectral", settings.soft_clusters, seed)
    graph = Graph()
    task = graph.add(find_clusters, *problem.session.share([pool]), *choices)
    return problem.session.compute(graph, [task], "cluster")[0]


def _positions(
    problem: Problem, layers: list[Layer], reference: Reference, rows: list[Rows]
) -> Array:
    views = dict(zip(problem.data.views, rows, strict=True))
    blocks = RowBlocks(problem.session, views, block_size(views))
    shared = problem.session.share([tuple(layers), reference])
    return np.concatenate(list(blocks.map(_block_positions, *shared, stage="unlabelled")))


def _block_positions(views: list[Rows], layers: Sequence[Layer], reference: Reference) -> Array:
    prepared = prepare(views, layers)
    return reference.compare(layers, prepared, np.full(len(prepared.present), -1)).position


def warn_of_near_copies(problem: Problem, layers: list[Layer], comparison: Comparison) -> None:
    widths = [view.shape[1] for view in problem.data.views.values()]
    firsts = {layer.position: layer.scaling for layer in reversed(layers)}
    # A column counts by its share of the squared distances.
    features = sum((scaling.relevance(widths[at]) ** 2).sum() for at, scaling in firsts.items())
    fooled = problem.settings.objective == "loo" and features >= _FEWEST_FEATURES
    if fooled and (share := comparison.near_copy.mean()) > _NEAR_COPY_SHARE:
        text = (
            f"{share:.0%} of the samples have a near-copy outside their group, which fools "
            "leave-one-out. Give related samples one group."
        )
        warnings.warn(text, DataWarning, stacklevel=2)
