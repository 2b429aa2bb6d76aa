"""Fits the chosen scalings again without each fold, so that its samples look as new ones do.

Whatever is fitted makes its own samples seem more typical, and column weights have seen the labels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd

from lmkl_dask.arrays import Array, stack_rows
from lmkl_dask.data.checks import MISSING, row_states
from lmkl_dask.execution.graph import Graph
from lmkl_dask.gp.plan import FOLDS
from lmkl_dask.gp.problem import Problem
from lmkl_dask.gp.selection.relevance import label_basis, relevance
from lmkl_dask.gp.selection.sampling import SampledRows
from lmkl_dask.gram.layers import Layer, as_trained
from lmkl_dask.storage.schema import Stored


@dataclass(frozen=True)
class CrossFit(Stored, kind="cross_fit"):
    """The fold of each sample that the scalings have seen, and the layers made without each fold.

    A layer that has nothing fitted is None.
    """

    hashes: Annotated[Array, "hashes(sample)"]
    folds: Annotated[Array, "folds(sample)"]
    layers: Annotated[list[list[Layer | None]], "layers"]

    def folds_of(self, hashes: Array) -> Array:
        """-1 for a sample that came later, which the model's own layers have not seen."""
        places = pd.Index(self.hashes).get_indexer(hashes)
        return np.where(places < 0, -1, self.folds[places])


def cross_fit(problem: Problem, layers: list[Layer], sampled: SampledRows) -> CrossFit | None:
    if not any(layer.scaling.steps for layer in layers):
        return None
    session = problem.session
    graph = Graph()
    folds = problem.data.folds(FOLDS)[sampled.entries]
    y = problem.observed(sampled.entries).y
    shared = session.share([tuple(layers), sampled, y])
    tasks = [graph.add(_without, *shared, folds != fold) for fold in range(FOLDS)]
    return CrossFit(problem.data.hashes[sampled.entries], folds, session.compute(graph, tasks))


def _without(
    layers: Sequence[Layer], sampled: SampledRows, y: Array, kept: Array
) -> list[Layer | None]:
    """Columns are weighed on all `kept` rows, and the rest is fitted on those of the reference."""

    def refit(layer: Layer) -> Layer | None:
        raw, more = sampled.rows[layer.position], sampled.unlabelled[layer.position]
        known = np.flatnonzero(kept & (row_states(raw) < MISSING))
        count = np.count_nonzero(known < sampled.size)
        if not layer.scaling.steps or count < 2:
            return None
        rows = as_trained(raw[known])
        weights = None
        if layer.scaling.weighs:
            weights = relevance(rows, y[known])
            weights = weights if weights.any() else np.ones(len(weights))
        reference = stack_rows([rows[:count], as_trained(more[row_states(more) < MISSING])])
        scaling = layer.scaling.refit(reference, weights, lambda: label_basis(y[known[:count]]))
        return layer.rescaled(scaling, reference)

    return [refit(layer) for layer in layers]
