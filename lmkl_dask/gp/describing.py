"""The first stage of a fit: layers, the reference set and the regions. No weight is learned."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.clustering.reference import Comparison, Reference
from lmkl_dask.clustering.regions import Regions, find_regions, given_regions
from lmkl_dask.clustering.reliability import Reliability
from lmkl_dask.data.blocks import block_size, gather_rows
from lmkl_dask.data.checks import require_finite, scan
from lmkl_dask.errors import DataWarning, InputError, unknown_name
from lmkl_dask.execution.graph import Graph
from lmkl_dask.gp.costs import REFERENCE_SAMPLES
from lmkl_dask.gp.localized_kernel import Describer, hinted_blocks
from lmkl_dask.gp.problem import Problem
from lmkl_dask.gp.scaling_choice import fit_layers
from lmkl_dask.gram.layers import Layer, prepare
from lmkl_dask.kernels import Kernel

_UNLABELLED = 10_000
"""How many unlabelled samples join the clustering."""
_NEAR_COPY_SHARE = 0.2
_FEWEST_FEATURES = 8
"""In fewer dimensions, one neighbour is often far closer than the next by chance."""


def reference_rows(problem: Problem) -> tuple[Array, list[Rows]]:
    """The entries of the reference set, and their rows in every view."""
    entries = problem.data.draw_reference(REFERENCE_SAMPLES)
    return entries, gather_rows(problem.session, problem.views, problem.data.rows[entries])


def choose_layers(
    problem: Problem, kernels: Mapping[str, tuple[str, Kernel]], entries: Array, rows: list[Rows]
) -> list[Layer]:
    """Views that are never present or never vary are left out, with a warning."""
    settings, session, graph = problem.settings, problem.session, Graph()
    scalings = settings.scaling
    if not isinstance(scalings, Mapping):
        scalings = dict.fromkeys(problem.views, scalings)
    for view in scalings.keys() - problem.views.keys():
        raise unknown_name("view in scaling", view, problem.views)
    observed, *shared = session.share([problem.targets.observed(problem.data, entries), *rows])
    tasks = []
    for at, view in enumerate(problem.views):
        if not problem.data.present[:, at].any():
            _warn(f"View {view!r} is missing in every training sample, and gets no weight.")
            continue
        own = tuple((name, kernel) for name, (of, kernel) in kernels.items() if of == view)
        choices = (scalings.get(view, "auto"), settings.normalize_kernels, problem.targets)
        tasks.append(graph.add(fit_layers, at, own, shared[at], *choices, observed))
    layers = [layer for found in session.compute(graph, tasks, "scale") for layer in found]
    return _varying(layers) or layers


def _varying(layers: list[Layer]) -> list[Layer]:
    kept = []
    for layer in layers:
        if layer.variance <= 1e-12 * layer.diagonal_mean:
            _warn(f"View {layer.name!r} is constant, and gets no weight.")
            continue
        kept.append(layer)
        if layer.exponential and layer.variance < 1e-3:
            _warn(f"The Gram matrix of {layer.name!r} is nearly constant; its width is too large.")
        if layer.exponential and layer.similarity < 1e-3:
            _warn(
                f"The Gram matrix of {layer.name!r} is nearly the identity; its width is too small."
            )
    return kept


def make_describer(
    problem: Problem, layers: list[Layer], entries: Array, rows: list[Rows]
) -> Describer:
    settings, session, graph = problem.settings, problem.session, Graph()
    if not (settings.reliability or _has_regions(problem)):
        return Describer(layers)
    shared = session.share([(tuple(layers), tuple(rows))])
    task = graph.add(_describer, *shared, problem.data.groups[entries], settings.reliability)
    (describer,) = session.compute(graph, [task])
    return describer


def _describer(inputs: tuple[Any, Any], groups: Array, reliability: bool) -> Describer:
    layers, rows = inputs
    describer, prepared = Describer(list(layers)), prepare(rows, layers)
    probes = np.unique([layer.position for layer in layers], return_index=True)[1]
    describer.reference = Reference(layers, probes.tolist(), prepared, groups)
    if reliability:
        describer.reliability = Reliability(describer.reference.compare(layers, prepared, groups))
    return describer


def _has_regions(problem: Problem) -> bool:
    settings = problem.settings
    given = problem.data.clusters.max() >= 0
    return bool(given or settings.n_clusters > 1 or settings.clustering == "sample")


def make_regions(
    problem: Problem,
    describer: Describer,
    entries: Array,
    comparison: Comparison | None,
    unlabelled: dict[str, Any] | None,
) -> Regions | None:
    """From the positions of the learning samples `entries`, and of unlabelled ones."""
    if comparison is None or not _has_regions(problem):
        return None
    settings, data = problem.settings, problem.data
    if data.clusters.max() >= 0:
        return given_regions(comparison.position, data.clusters[entries], data.clusters.max() + 1)
    if settings.clustering == "sample":
        if settings.soft_clusters:
            raise InputError('clustering="sample" has no soft form.')
        return Regions(comparison.position)
    pool = comparison.position[np.argsort(data.lots[entries])]
    if unlabelled is not None:
        pool = np.concatenate([pool, _positions(problem, describer, unlabelled)])
    pool = np.random.default_rng(problem.seed).permutation(pool)
    graph, spectral = Graph(), settings.clustering == "spectral"
    choices = (settings.n_clusters, spectral, settings.soft_clusters, problem.seed)
    task = graph.add(find_regions, *problem.session.share([pool]), *choices)
    return problem.session.compute(graph, [task], "cluster")[0]


def _positions(problem: Problem, describer: Describer, views: dict[str, Any]) -> Array:
    states = scan(problem.session, views).states
    require_finite(states, [f"{name} (unlabelled)" for name in views])
    rows = np.sort(np.random.default_rng(problem.seed).permutation(len(states))[:_UNLABELLED])
    hints = np.full((len(states), 2), -1)
    blocks = hinted_blocks(problem.session, views, hints, block_size(views), rows)
    shared = problem.session.share([describer])
    return np.concatenate(list(blocks.map(_block_positions, *shared, stage="unlabelled")))


def _block_positions(block: list[Rows], describer: Describer) -> Array:
    comparison = describer.compare(prepare(block, describer.layers), block[-1][:, 0])
    assert comparison is not None
    return comparison.position


def warn_of_near_copies(problem: Problem, comparison: Comparison | None) -> None:
    features = sum(view.shape[1] for view in problem.views.values())
    if comparison is None or problem.settings.objective != "loo" or features < _FEWEST_FEATURES:
        return
    if (share := comparison.near_copy.mean()) > _NEAR_COPY_SHARE:
        _warn(
            f"{share:.0%} of the samples have a near-copy outside their group, which fools "
            "leave-one-out. Give related samples one group."
        )


def _warn(text: str) -> None:
    warnings.warn(text, DataWarning, stacklevel=2)
