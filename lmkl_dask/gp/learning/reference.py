"""Draws the reference set, and finds the clusters by where samples lie in relation to it."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.clustering.reference import Comparison, Reference
from lmkl_dask.clustering.regions import Regions, find_regions, given_regions
from lmkl_dask.data.blocks import RowBlocks, block_size, gather_rows
from lmkl_dask.data.checks import require_finite, scan
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.execution.graph import Graph
from lmkl_dask.gp.blocks import Origin
from lmkl_dask.gp.gates.base import GateInputs
from lmkl_dask.gp.kernel import gate_inputs
from lmkl_dask.gp.learning.wild_cells import wild_cells, without_telling
from lmkl_dask.gp.plan import REFERENCE_SAMPLES
from lmkl_dask.gp.problem import Problem
from lmkl_dask.gram.layers import Layer, prepare

_SCREENED, _SCREENED_CELLS = 4000, 2**22
"""The most samples, and cells, that columns are tested on."""
_MOST_WILD = 0.25
_TOLD_GAP = 15.0
"""Lesser gaps, in ranges of the other cells, are common in heavy tails."""
_UNLABELLED = 10_000
"""How many unlabelled samples join the clustering."""
_NEAR_COPY_SHARE = 0.2
_FEWEST_FEATURES = 8
"""In fewer dimensions, one neighbour is often far closer than the next by chance."""


class Drawn(NamedTuple):
    """Some entries, and their raw rows in every view. The first `size` are the reference set."""

    entries: Array
    rows: list[Rows]
    size: int

    def reference(self) -> tuple[Array, list[Rows]]:
        return self.entries[: self.size], [rows[: self.size] for rows in self.rows]


def draw_rows(problem: Problem, to_screen: bool = False) -> Drawn:
    """The reference set, without samples whose wild cells would set the scale for all.

    `to_screen` adds those and more samples, on which weak columns show, and warns of wild cells.
    """
    data, features = problem.data, problem.inputs.shape.features
    entries = data.draw_reference(REFERENCE_SAMPLES)
    count = len(entries)
    if to_screen and problem.settings.scaling != "none":
        more = data.draw(int(min(_SCREENED, _SCREENED_CELLS / features)))
        entries = np.concatenate([entries, more[~np.isin(more, entries)]])
    rows = gather_rows(problem.session, data.views, data.rows[entries])
    tame = _tame(problem, entries, rows, to_screen)
    if to_screen and not problem.likelihood.has_classes:
        _warn_of_wild_targets(problem, entries[:REFERENCE_SAMPLES])
    if tame.all():
        return Drawn(entries, rows, count)
    # The tests of columns go by ranks, so there the wild samples do no harm, and may tell much.
    kept = np.argsort(~tame, kind="stable") if to_screen else np.flatnonzero(tame)
    return Drawn(entries[kept], [one[kept] for one in rows], int(tame[:count].sum()))


def _tame(problem: Problem, entries: Array, views: list[Rows], warn: bool) -> Array:
    data, tame = problem.data, np.ones(len(entries), bool)
    euclidean = {view for view, kernel in problem.inputs.kernels.values() if kernel.euclidean}
    for name, rows, present in zip(data.views, views, data.present[entries].T, strict=True):
        if name not in euclidean or not present.any():
            continue
        wild, places = wild_cells(rows[present]), np.flatnonzero(present)
        if len(wild.rows):
            wild = without_telling(wild, problem.observed(entries[present]).y)
        left = tame & ~np.isin(np.arange(len(tame)), places[wild.rows])
        # Where many rows have such cells, they are the nature of the data.
        if not len(wild.rows) or left.mean() < 1 - _MOST_WILD:
            continue
        if (data.present[entries[left]].any(axis=0) == data.present[entries].any(axis=0)).all():
            tame = left
        if warn and wild.gaps[worst := wild.gaps.argmax()] > _TOLD_GAP:
            text = (
                f"View {name!r} has a cell far from all others in its column: "
                f"{wild.values[worst]:g} in row {data.rows[entries[places[wild.rows[worst]]]]}, "
                f"column {wild.columns[worst]} (both from 0). Such samples do not count in the "
                "scaling, and teach little. If the value marks a gap, read it with missing_value."
            )
            warnings.warn(text, DataWarning, stacklevel=2)
    return tame


def _warn_of_wild_targets(problem: Problem, entries: Array) -> None:
    wild = wild_cells(problem.data.targets[entries])
    if len(wild.rows) and wild.gaps[worst := wild.gaps.argmax()] > _TOLD_GAP:
        row = problem.data.rows[entries[wild.rows[worst]]]
        text = (
            f"The target {wild.values[worst]:g} in row {row} (from 0) is far from all others, and "
            "will dominate the fit. If it marks a gap, leave that sample out."
        )
        warnings.warn(text, DataWarning, stacklevel=2)


def fit_reference(
    problem: Problem, layers: list[Layer], entries: Array, rows: list[Rows]
) -> tuple[Reference | None, GateInputs]:
    """The reference set, if the fit needs one, and its own samples as the gates see them."""
    graph, wanted = Graph(), problem.settings.reliability or _has_regions(problem)
    shared = problem.session.share([tuple(layers), tuple(rows)])
    task = graph.add(_fit_reference, *shared, problem.data.origin.take(entries), wanted)
    return problem.session.compute(graph, [task])[0]


def _fit_reference(
    layers: Sequence[Layer], rows: Sequence[Rows], origin: Origin, wanted: bool
) -> tuple[Reference | None, GateInputs]:
    prepared = prepare(rows, layers)
    probes = np.unique([layer.position for layer in layers], return_index=True)[1].tolist()
    reference = Reference(layers, probes, prepared, origin.groups) if wanted else None
    return reference, gate_inputs(layers, reference, prepared, origin)


def _has_regions(problem: Problem) -> bool:
    settings, given = problem.settings, problem.data.clusters.max() >= 0
    return bool(given or settings.n_clusters > 1 or settings.clustering == "sample")


def make_regions(
    problem: Problem, layers: list[Layer], reference: Reference, entries: Array, positions: Array
) -> Regions | None:
    """Cluster the `positions` of the learning samples `entries`, and those of unlabelled ones."""
    settings, data, seed = problem.settings, problem.data, problem.inputs.seed
    if not _has_regions(problem):
        return None
    if data.clusters.max() >= 0:
        return given_regions(positions, data.clusters[entries], data.clusters.max() + 1)
    if settings.clustering == "sample":
        if settings.soft_clusters:
            raise InputError('clustering="sample" has no soft form.')
        return Regions(positions)
    pool = positions[np.argsort(data.shuffle_keys[entries])]
    if unlabelled := problem.inputs.unlabelled:
        pool = np.concatenate([pool, _positions(problem, layers, reference, unlabelled.views)])
    pool = np.random.default_rng(seed).permutation(pool)
    choices = (settings.n_clusters, settings.clustering == "spectral", settings.soft_clusters, seed)
    graph = Graph()
    task = graph.add(find_regions, *problem.session.share([pool]), *choices)
    return problem.session.compute(graph, [task], "cluster")[0]


def _positions(
    problem: Problem, layers: list[Layer], reference: Reference, views: dict[str, Any]
) -> Array:
    states = scan(problem.session, views).states
    require_finite(states, [f"{name} (unlabelled)" for name in views])
    order = np.random.default_rng(problem.inputs.seed).permutation(len(states))
    blocks = RowBlocks(problem.session, views, block_size(views), np.sort(order[:_UNLABELLED]))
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
