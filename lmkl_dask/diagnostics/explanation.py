"""Splits predictions by view, and finds the training samples that are most like each sample.

The joint model's score is a sum of one term for each layer, and so is each expert's. A view's
contribution is the sum of its terms, each weighed by the say that the fusion gave that model. The
intercept is the rest of the score.
"""

from typing import Any, NamedTuple

import numpy as np

from lmkl_dask.arrays import Array, spans
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.fusion.formula import Fusion
from lmkl_dask.gp.kernel.covariance import Points
from lmkl_dask.gp.kernel.localized import LocalizedKernel
from lmkl_dask.gp.kernel.neighbours import Neighbours
from lmkl_dask.gp.model import Model
from lmkl_dask.gp.predict import Head, Request, Task, map_blocks, points_of, variance_source
from lmkl_dask.gp.solvers.variances import share_points


class Explanation(NamedTuple):
    """For some samples. With classes, the one column is that of the predicted class."""

    best: Array
    """(sample,): the likeliest column."""
    score: Array
    contribution: Array
    """(sample, view, column), over the views that have layers, and then the joint view if any."""
    neighbours: Array
    """(sample, rank): rows of the basis, or -1 for a sample that has no view."""


def explain(
    session: Session, model: Model, views: dict[str, Any], clusters: Array, count: int
) -> Explanation:
    """With `count` neighbours. `clusters` is -1 where a sample takes its nearest."""
    posterior = model.posterior

    def send() -> Task:
        kernel, head = session.share([model.kernel, Head.of(model)])
        means = model.means(session, kernel)
        variances = variance_source(session, model, Request())
        tiles = share_points(session, posterior.basis, posterior.tile_size) if count else []

        def task(graph: Graph, block: Ref) -> Ref:
            points = graph.add(points_of, block)
            variance = variances.of_function(graph, points) if variances else None
            split = graph.add(_split, head, points, means(graph, points, True), variance)
            starts = range(0, len(posterior.gates), posterior.tile_size)
            near = [
                graph.add(_most_similar, kernel, split, tile, start, count)
                for tile, start in zip(tiles, starts, strict=False)
            ]
            return graph.add(_with_neighbours, split, near)

        return task

    waves = map_blocks(session, model, views, clusters, send, "explain")
    parts = [part for wave in waves for part in wave]
    return Explanation(*map(np.concatenate, zip(*parts, strict=True)))


def _split(
    head: Head, points: Points, terms: Array, variance: Array | None
) -> tuple[Explanation, Points]:
    """Also the points, with each gate times the health of its layer's views."""
    kernel, likelihood, calibration, fusion = head
    outputs, _, belief = head.outputs(points, terms, variance, judge=False)
    owners = np.searchsorted(kernel.views, [layer.position for layer in kernel.layers])
    if kernel.weights.structure.joint:
        owners = np.append(owners, len(kernel.views))
    members = np.arange(owners.max() + 1)[:, None] == owners
    low, high = (likelihood.decode(np.full(terms.shape[2], at), calibration) for at in (0.0, 1.0))
    contribution = members @ terms[:, :-1] * (high - low)
    if fusion and belief:
        shares = fusion.shares(belief)
        units = (high - low) / likelihood.line(calibration)[0]
        contribution *= shares[:, :1, None]
        contribution += units * _of_experts(fusion, kernel, points, terms, members, shares[:, 1:])
        if fusion.expects_failures:
            trust = kernel.weights.structure.layer_health(belief.health).clip(1e-6)
            points = points._replace(gates=points.gates * trust[..., None])
    best = (outputs.probability if outputs.probability.size else outputs.mean).argmax(1)
    score = outputs.mean
    if likelihood.picks_one:
        score = np.take_along_axis(score, best[:, None], axis=1)
        contribution = np.take_along_axis(contribution, best[:, None, None], axis=2)
    return Explanation(best, score, contribution, np.zeros((len(best), 0), int)), points


def _of_experts(
    fusion: Fusion,
    kernel: LocalizedKernel,
    points: Points,
    terms: Array,
    members: Array,
    shares: Array,
) -> Array:
    """(sample, view, column): what the layers that are `members` of a view add to their scores."""
    experts = fusion.experts
    found = np.empty((len(terms), len(members), terms.shape[2]))
    for strip in fusion.strips(len(terms)):
        rows = points.take(strip)
        gram = kernel.gram(rows, experts.basis)
        tiles = experts.tiles(kernel, gram, rows.gates)
        for view, heard in enumerate(members):
            own = terms[strip, :-1] * heard[:, None]
            scores = experts.scores(tiles.of(slice(None), heard), own, rows.gates) - experts.offsets
            found[strip, view] = np.einsum("ie,iec->ic", shares[strip], scores)
    return found


def _most_similar(
    kernel: LocalizedKernel,
    split: tuple[Explanation, Points],
    basis: Points,
    start: int,
    count: int,
) -> Neighbours:
    """By the cosine under the kernel without its intercept, up to a sample's own length."""
    intercept = kernel.weights.structure.intercept
    points = split[1]
    parts = []
    mixture = kernel.weights.mixture._replace(intercept=0.0)
    lengths = np.sqrt((kernel.diagonal(basis) - intercept).clip(1e-30))
    for strip in spans(len(points.gates), 512):
        rows = points.take(strip)
        similarity = mixture.tile(kernel.gram(rows, basis), rows.gates, basis.gates) / lengths
        parts.append(Neighbours.among(-similarity, start + np.arange(len(lengths)), count))
    return Neighbours.join(parts)


def _with_neighbours(split: tuple[Explanation, Points], near: list[Neighbours]) -> Explanation:
    found, points = split
    if not near:
        return found
    has_views = np.reshape(points.gates.any(axis=(1, 2)), (-1, 1))
    return found._replace(neighbours=np.where(has_views, Neighbours.best_of(near).places, -1))
