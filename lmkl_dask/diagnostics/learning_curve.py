"""How the held-out score grows with the number of labels, under the kernel as it was learned.

Each of four folds of the record's panel is predicted from parts of the other three. The last point
is the record's own, at the model's full size.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.data.checks import Scan
from lmkl_dask.execution.graph import Graph
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.kernel.covariance import Points
from lmkl_dask.gp.kernel.localized import LocalizedKernel
from lmkl_dask.gp.learning.held_out import PanelKernel
from lmkl_dask.gp.learning.leave_one_out import factor, solve
from lmkl_dask.gp.model import Model
from lmkl_dask.gp.plan import FOLDS
from lmkl_dask.gp.training_set import TrainingSet, training_set
from lmkl_dask.gram.layers import Layer

_SPLITS = (4, 2, 1)
"""Into how many parts the other folds are cut. Each part is a training set."""
_FEWEST_GROUPS = 32


class LearningCurve(NamedTuple):
    """The `scores` at rising `sizes`. The `metric` is that of `Likelihood.figures`."""

    metric: str
    sizes: Array
    scores: Array
    has_pool: bool = False
    """Whether the last score has gained from unlabelled samples, which the others lack."""

    def doubled(self) -> float:
        """The score at twice the last size, if the error goes on falling as a power of the size."""
        errors = self.scores if self.metric == "rmse" else 1 - self.scores
        # Curves flatten, so the first point would promise too much.
        trend = slice(-1) if self.has_pool else slice(1, None)
        power = np.polyfit(np.log(self.sizes[trend]), np.log(errors[trend].clip(1e-12)), 1)[0]
        error = errors[-1] * 2 ** np.clip(power, -1, 0)
        return float(error if self.metric == "rmse" else 1 - error)


def learning_curve(session: Session, model: Model) -> LearningCurve | None:
    """None if the model keeps no samples, or too few of them could be held out."""
    labels, record, likelihood = model.labels, model.record, model.likelihood.gaussian()
    if labels is None or record.answers.lone.all():
        return None
    entries = pd.Index(labels.hashes).get_indexer(record.hashes)
    if entries.min() < 0:
        return None
    cells = Scan(np.zeros((len(entries), 1), int), record.hashes)
    given = labels.targets[entries], labels.weights[entries], labels.groups[entries]
    panel = training_set({}, cells, *given)
    if len(np.unique(panel.units)) < _FEWEST_GROUPS:
        return None
    observed, scored = likelihood.observed(panel, slice(None)), ~record.answers.lone
    slope, offset = likelihood.line(model.calibration)

    def figure(mean: Array) -> tuple[str, float]:
        figures = likelihood.figures(slope * mean[scored] + offset, observed.take(scored))
        return next(iter(figures.items()))

    sizes, scores = [], []
    means = _predict_folds(session, model, panel, entries, observed.y)
    for count, parts in zip(_SPLITS, np.split(means, np.cumsum(_SPLITS)[:-1]), strict=True):
        sizes.append(len(panel) * (1 - 1 / FOLDS) / count)
        scores.append(np.mean([figure(mean)[1] for mean in parts]))
    metric, last = figure(record.joint)
    size = len(labels.hashes) if record.full_size else len(panel)
    has_pool = bool(model.pool and model.pool.term)
    return LearningCurve(metric, np.round([*sizes, size]), np.array([*scores, last]), has_pool)


def _predict_folds(
    session: Session, model: Model, panel: TrainingSet, entries: Array, y: Array
) -> Array:
    """(part, sample, column), over the parts of all `_SPLITS`."""
    order, cross_fit = model.posterior.order, model.cross_fit
    points = model.posterior.basis.take(entries if order is None else np.argsort(order)[entries])
    folds = panel.folds(FOLDS)
    layers: Sequence[Sequence[Layer | None]] = [[None] * len(model.kernel.layers)] * FOLDS
    if cross_fit and np.array_equal(model.raw.hashes, panel.hashes):
        # Scalings that have seen a sample's label would flatter the small parts most.
        seen_in = pd.Series(cross_fit.folds_of(panel.hashes)).groupby(panel.units).transform("max")
        folds, layers = np.where(seen_in < 0, folds, seen_in), cross_fit.layers
    graph, tasks = Graph(), []
    shared = session.share([model.kernel, points, tuple(model.raw.views), y])
    for fold in range(FOLDS):
        own = session.share([tuple(layers[fold]), _turns(panel, folds != fold)])
        tasks.append(graph.add(_predict_fold, *shared, *own))
    means = np.empty((sum(_SPLITS), *y.shape))
    for fold, found in enumerate(session.compute(graph, tasks)):
        means[:, folds == fold] = found
    return means


def _turns(panel: TrainingSet, chosen: Array) -> Array:
    """Numbers the `chosen` groups class by class, so that every k-th is a fair part. Others: -1."""
    rows = np.flatnonzero(chosen)
    classes = np.asarray(panel.targets[rows].argmax(axis=1)).ravel()
    rows = rows[np.lexsort((panel.shuffle_keys[rows], classes))]
    turns = np.full(len(panel), -1)
    turns[rows] = pd.factorize(panel.units[rows])[0]
    return turns


def _predict_fold(
    kernel: LocalizedKernel,
    points: Points,
    raw: Sequence[Rows],
    y: Array,
    layers: Sequence[Layer | None],
    turns: Array,
) -> Array:
    kernel, points, gram = PanelKernel.of(kernel, points, layers, raw, wide=True)
    matrix = kernel.weights.mixture.tile(gram, points.gates, points.gates)
    factors, new = kernel.weights.calibration.factors(y.shape[1]), turns < 0
    parts = [~new & (turns % count == at) for count in _SPLITS for at in range(count)]
    means = np.zeros((len(parts), new.sum(), y.shape[1]))
    for mean, seen in zip(means, parts, strict=True):
        for level in np.unique(factors) if seen.any() else []:
            root = factor(matrix[np.ix_(seen, seen)], level * points.noise[seen])
            solved = solve(root, y[np.ix_(seen, factors == level)])
            mean[:, factors == level] = matrix[np.ix_(new, seen)] @ solved
    return means
