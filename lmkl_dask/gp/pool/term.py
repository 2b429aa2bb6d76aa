"""What soft labels add to the mean: one more term, beside the posterior of the given labels.

With b the pool's coefficients, the model of labels L and pool U differs from that of L alone by

    k(x, U) b - k(x, L) (K_LL + noise)⁻¹ K_LU b

So variances, audits and neighbours stay those of the given labels. To hold a label out, the soft
labels are made again without it. These held-out predictions then decide the term's weight.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from lmkl_dask.arrays import Array, Rows, softmax, squared_norms
from lmkl_dask.data.blocks import block_size
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.blocks import RowCodes, SampleBlocks
from lmkl_dask.gp.ids import Ids
from lmkl_dask.gp.kernel.covariance import Points, join_points
from lmkl_dask.gp.kernel.localized import LocalizedKernel
from lmkl_dask.gp.learning.held_out import PanelKernel, through_layers
from lmkl_dask.gp.learning.leave_one_out import factor, solve, unit_codes
from lmkl_dask.gp.likelihoods import Likelihood, Observed
from lmkl_dask.gp.likelihoods.classes import Classes, best_temperature
from lmkl_dask.gp.plan import FOLDS, PASS_TILE
from lmkl_dask.gp.pool.drawing import PoolRows
from lmkl_dask.gp.pool.soft_labels import SoftLabeller
from lmkl_dask.gp.solvers.posterior import Posterior
from lmkl_dask.gram.layers import Layer
from lmkl_dask.storage.schema import Stored

_USUAL_WEIGHT, _WEIGHT_DEVIATION = 0.8, 0.2
"""The prior of the term's weight, for a pool that covers the labelled samples."""
_SHARPER = 3.0
"""Calibrated scores times this give a smooth count of errors."""
_NATS_PER_ERROR = 2.0
_FARTHEST = 100.0
"""Kernel widths from the centre, up to which float32 keeps three digits of a distance."""
_LARGEST_FEATURE = 1e15
"""Sums of its square still fit float32."""


@dataclass(frozen=True)
class Pool(Stored, kind="pool"):
    """What a model took from the unlabelled samples that it was `given`.

    If some got soft labels, it keeps their `rows`. The `term` has its `weight` in it.
    """

    given: Annotated[int, "given"]
    rows: Annotated[PoolRows | None, "rows"] = None
    weight: Annotated[float, "weight"] = 0.0
    term: Annotated[Posterior | None, "term"] = None

    @property
    def ids(self) -> Array:
        return (self.rows.ids if self.rows else Ids(np.zeros(0, int))).values


class SoftLabels(NamedTuple):
    """Refs to the pool and to what its soft labels give, all on the workers."""

    points: Ref
    raw: Ref
    coverage: Ref
    coefficients: Ref
    """The pool's, with all given labels."""
    folds: Array
    """The fold of each labelled sample."""
    by_fold: list[Ref]
    """The pool's coefficients without each fold's labels."""

    def held_out(self, graph: Graph, panel: Ref, layers: Ref, rows: Ref) -> Ref:
        """The term at these `rows` of a `PanelKernel`, as (sample, term, column)."""
        pool = graph.add(_seen_through, panel, layers, self.points, self.raw)
        return graph.add(_held_out, panel, pool, rows, self.coefficients, self.folds, self.by_fold)

    def term(self, session: Session, kernel: Ref, labelled: Ref, weight: float) -> Posterior:
        """The term that a model adds to its means, times `weight`."""
        graph = Graph()
        task = graph.add(_term, kernel, labelled, self.points, self.coefficients, weight)
        return session.compute(graph, [task])[0]


def make_soft_labels(
    session: Session,
    kernel: Ref,
    likelihood: Likelihood,
    observed: Observed,
    labelled: Ref,
    pool: PoolRows,
    in_float64: bool,
) -> SoftLabels:
    """Give the pool its soft labels. The points of the `observed` samples are `labelled`."""
    views = {str(at): view for at, view in enumerate(pool.views)}
    blocks = SampleBlocks(session, views, block_size(views), RowCodes.new(np.full(len(pool), -1)))
    graph = Graph()
    parts = [
        graph.add(LocalizedKernel.embed, kernel, *blocks.samples(graph, at), "float64")
        for at in range(len(blocks))
    ]
    points = graph.add(join_points, parts)
    if not in_float64:
        points = graph.add(_in_float32_if_safe, kernel, points, labelled)
    labeller = graph.add(SoftLabeller.of, kernel, labelled, points)

    folds = np.unique(unit_codes(likelihood.rounds(observed)), return_inverse=True)[1] % FOLDS
    hidden = [] if observed.lone.all() else range(folds.max() + 1)
    known = [np.ones(len(folds), bool), *(folds != fold for fold in hidden)]
    given = session.share([likelihood, observed])
    tasks = [graph.add(SoftLabeller.coefficients, labeller, *given, rows) for rows in known]
    tasks = [points, graph.add(getattr, labeller, "coverage"), *tasks]
    points, coverage, coefficients, *by_fold = session.keep(graph, tasks, "soft labels")
    (raw,) = session.share([tuple(pool.views)])
    return SoftLabels(points, raw, coverage, coefficients, folds, by_fold)


def _in_float32_if_safe(kernel: LocalizedKernel, pool: Points, labelled: Points) -> Points:
    """The pool stays in float64 if any sample lies far out, as one with a placeholder does."""
    for layer, *sides in zip(kernel.layers, pool.features, labelled.features, strict=True):
        subtracts_norms = layer.exponential and layer.is_inner_product
        limit = _FARTHEST if subtracts_norms else _LARGEST_FEATURE
        if any(squared_norms(rows).max() > limit**2 for rows in sides):
            return pool
    return pool.astype(np.float32)


def in_precision(points: Points, precision: str) -> Points:
    """Cast new samples for a pool's term. What would overflow is clipped, and stays far out."""
    if points.features[0].dtype == precision:
        return points
    clipped = [
        rows.clip(-_LARGEST_FEATURE, _LARGEST_FEATURE) if isinstance(rows, np.ndarray) else rows
        for rows in points.features
    ]
    return points._replace(features=clipped).astype(precision)


def best_weight(
    likelihood: Likelihood, observed: Observed, mean: Array, term: Array, coverage: float
) -> float:
    """The share of the held-out `term`, from 0 to 1, that leaves the `mean` the fewest errors.

    The log loss would give soft labels too little, since their errors are fewer but surer.
    """
    assert isinstance(likelihood, Classes)
    weights = observed.weights * ~observed.lone

    def loss(weight: float) -> float:
        scores = mean + weight * term + likelihood.shift
        chances = softmax(_SHARPER * best_temperature(scores, observed)[0] * scores)
        misfit = _NATS_PER_ERROR * weights @ (1 - (chances * observed.values).sum(axis=1))
        return misfit + ((weight - _USUAL_WEIGHT * coverage) / _WEIGHT_DEVIATION) ** 2 / 2

    return round(float(minimize_scalar(loss, bounds=(0, 1), options={"xatol": 1e-3}).x), 2)


def _seen_through(
    panel: PanelKernel, layers: Sequence[Layer | None], points: Points, raw: Sequence[Rows]
) -> Points:
    """The pool under the `layers` that the panel is seen through."""
    return through_layers(panel.kernel, layers, points, raw)[1].astype(points.features[0].dtype)


def _held_out(
    panel: PanelKernel, pool: Points, rows: Array, whole: Array, folds: Array, by_fold: list[Array]
) -> Array:
    """The term at each of the `rows`, from the soft labels that were made without its fold."""
    kernel, labelled, gram = panel
    mixture = kernel.weights.mixture
    narrow = labelled.astype(pool.features[0].dtype)
    terms = np.zeros((len(rows), len(mixture.powers) + 1, whole.shape[1]))
    matrix = mixture.tile(gram, labelled.gates, labelled.gates)
    across = kernel.tile(narrow, pool)
    for fold, coefficients in enumerate(by_fold):
        known = folds != fold
        own = rows[folds[rows] == fold]
        if len(own):
            root = factor(matrix[np.ix_(known, known)], labelled.noise[known])
            taken_back = solve(root, across[known] @ coefficients)
            tiles = [tile[np.ix_(own, known)] for tile in gram]
            found = kernel.terms(narrow.take(own), pool, coefficients)
            found -= mixture.terms(tiles, labelled.gates[own], labelled.gates[known], taken_back)
            terms[folds[rows] == fold] = found
    return terms


def _term(
    kernel: LocalizedKernel, labelled: Points, pool: Points, coefficients: Array, weight: float
) -> Posterior:
    wide, narrow = labelled.astype(np.float64), labelled.astype(pool.features[0].dtype)
    root = factor(kernel.tile(wide, wide), labelled.noise)
    taken_back = solve(root, kernel.tile(narrow, pool) @ coefficients)
    both = weight * np.vstack([-taken_back, coefficients]).astype(coefficients.dtype)
    return Posterior(join_points([narrow, pool]), both, PASS_TILE)
