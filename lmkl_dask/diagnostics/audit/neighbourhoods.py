"""Predicts each sample from the others, without its group, and finds its nearest others.

Of few samples that is one task. Many are split into neighbourhoods, each with some samples from
elsewhere, so the work grows with N and not with its cube. No prediction sees the sample's label.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lmkl_dask.arrays import Array, Rows, dense, spans
from lmkl_dask.diagnostics.audit.distances import NEAR, Metric, crowd_size
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.gp.kernel.covariance import Covariance, Points
from lmkl_dask.gp.kernel.neighbours import Neighbours
from lmkl_dask.gp.learning.leave_one_out import Folds, invert
from lmkl_dask.gp.likelihoods import Likelihood
from lmkl_dask.gp.solvers.regions.order import gather, neighbour_order
from lmkl_dask.tiles import blas

EXACT_UP_TO = 5000
MEMBERS, GUESTS = 3000, 1000
"""Of a neighbourhood: the samples that it predicts, and those from elsewhere that help."""
_STRIP = 256


class LeftOut(NamedTuple):
    """What the others say of some samples. `mean` and `variance`, with noise, are those of Y."""

    mean: Array
    variance: Array
    reach: Array
    """As in `Neighbours`, outside the sample's group."""
    neighbours: Array
    """(sample, rank): the nearest entries outside its group."""
    distances: Array
    """(sample, rank): to the nearest entries of any group. The first has the same views."""
    closest: Array
    """That first one."""


class Part(NamedTuple):
    """Some entries, of which the first `members` are predicted."""

    entries: Array
    members: int


def neighbourhoods(covariance: Covariance, points: Sequence[Ref]) -> list[Part]:
    """Parts that predict every entry once."""
    count = len(covariance)
    if count <= EXACT_UP_TO:
        return [Part(np.arange(count), count)]
    size = math.ceil(count / math.ceil(count / MEMBERS))
    order, drawn = neighbour_order(covariance, points, size), covariance.data.draw(4 * GUESTS)
    return [with_guests(order[cut], drawn, GUESTS) for cut in spans(count, size)]


def with_guests(members: Array, guests: Array, most: int) -> Part:
    return Part(np.concatenate([members, guests[~np.isin(guests, members)][:most]]), len(members))


def leave_out(
    covariance: Covariance,
    points: Sequence[Ref],
    metric: Ref,
    likelihood: Likelihood,
    parts: Sequence[Part],
) -> Iterator[tuple[Array, LeftOut]]:
    """The members of each part, and what its other entries say of them."""
    session, data = covariance.session, covariance.data
    groups, (shared,) = data.units, session.share([likelihood])
    with session.progress.stage("audit", len(parts)) as advance:
        for wave in spans(len(parts), session.resources().cores):
            graph, tasks = Graph(), []
            for part in parts[wave]:
                own = gather(graph, points, covariance.spans, part.entries)
                given = session.share([part, data.targets[part.entries], groups[part.entries]])
                tasks.append(graph.add(_leave_out, metric, shared, own, *given, len(data)))
            for part, found in zip(parts[wave], session.compute(graph, tasks), strict=True):
                yield part.entries[: part.members], found
                advance()


def _leave_out(
    metric: Metric,
    likelihood: Likelihood,
    points: Points,
    part: Part,
    targets: Rows,
    groups: Array,
    total: int,
) -> LeftOut:
    count, members = len(groups), part.members
    matrix = np.zeros((count, count), points.features[0].dtype)
    distances = np.empty((count, count), np.float32)
    patterns = metric.patterns(points)
    for strip in spans(count, _STRIP):
        upto = slice(strip.stop if not patterns.any() else count)
        rows, cols = points.take(strip), points.take(upto)
        gram = metric.kernel.gram(rows, cols)
        matrix[strip, upto] = metric.kernel.weights.mixture.tile(gram, rows.gates, cols.gates)
        distances[strip, upto] = metric.between(gram, rows, cols)
    if not patterns.any():  # with missing views, distances are not symmetric
        blas.mirror(distances)
    np.fill_diagonal(distances, np.inf)
    other_groups, alike, around = [], [], []
    for strip in spans(members, _STRIP):
        apart = np.where(groups[strip, None] == groups, np.inf, distances[strip])
        other_groups.append(Neighbours.among(apart, part.entries, crowd_size(total)))
        apart = np.where(patterns[strip, None] == patterns, distances[strip], np.inf)
        alike.append(Neighbours.among(apart, part.entries, 1))
        # Few samples may have the same views, and the tenth of those would lie far off.
        around.append(Neighbours.among(distances[strip], part.entries, NEAR).distances[:, 1:])
    del distances
    y, folds = likelihood.encode(dense(targets)), Folds(groups)
    factors = metric.kernel.weights.calibration.factors(y.shape[1])
    mean, variance = np.empty((2, *y.shape))
    for factor in np.unique(factors):
        own = factors == factor
        held = folds.predict(invert(matrix, points.noise * factor), y[:, own].astype(matrix.dtype))
        mean[:, own] = y[:, own] - held.residual
        variance[:, own] = held.variance[:, None]
    variance = variance if np.ptp(factors) else variance[:, :1]
    outside, near = Neighbours.join(other_groups), Neighbours.join(alike)
    nearest = np.hstack([near.distances, np.concatenate(around)])
    found = (outside.reach, outside.places[:, :NEAR], nearest, near.places[:, 0])
    return LeftOut(mean[:members], variance[:members], *found)
