"""Weighs the views before learning, for when the labels are too few to do it. It uses no label.

Unrelated samples are similar by chance, and far more so in a view of few dimensions, such as
colour, than in an embedding. In a plain average that noise drowns the better view. So each kernel
is weighed by the inverse of its variance, which is how noisy measurements are best averaged.

Pure noise has many dimensions too. But views that tell something share their neighbours, so each is
also weighed by how far the others confirm its own.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import median_abs_deviation

from lmkl_dask.arrays import Array
from lmkl_dask.gp.kernel.gates.base import GateInputs
from lmkl_dask.gp.kernel.gates.views import ViewTerm
from lmkl_dask.gp.kernel.weights import Weights
from lmkl_dask.gram.layers import Layer

_ROWS, _NEIGHBOURS = 800, 8
_BY_CHANCE = 3
"""Shared neighbours count from about this many standard errors on."""
_MOST = 1.5
"""The furthest that the logarithm of a gate is moved."""
_HALVED_AT = 10
"""The move is halved when this many samples can test the weights."""


def with_view_priors(
    start: Weights, layers: Sequence[Layer], inputs: GateInputs, tested: int
) -> Weights:
    """Give `start` these weights of the views. They fade as more samples can be `tested`."""
    present = inputs.prepared.present[:_ROWS]
    deviations = np.zeros(len(layers))
    graphs = np.zeros((len(layers), len(present), len(present)), bool)
    for at, layer in enumerate(layers):
        if len(own := np.flatnonzero(present[:, at])) <= 3:
            return start
        rows = inputs.prepared.features[at][own]
        tile = layer.tile(rows, rows) / max(layer.factor * layer.diagonal_mean, 1e-300)
        deviations[at] = _chance_deviation(tile)
        np.fill_diagonal(tile, -np.inf)
        count = min(_NEIGHBOURS, len(own) // 4)
        graphs[at, own[:, None], own[np.argpartition(tile, -count)[:, -count:]]] = True
    if not (deviations > 0).all():
        return start
    confirmed = _confirmation(graphs, np.array([layer.position for layer in layers]))
    logs = start.structure.for_all_layers(np.log(confirmed / deviations)[None])[0]
    term = ViewTerm((logs - logs.mean()).clip(-_MOST, _MOST) / (1 + tested / _HALVED_AT))
    return replace(start, terms=[term if isinstance(one, ViewTerm) else one for one in start.terms])


def _chance_deviation(tile: Array) -> float:
    """The spread of unrelated samples' similarities. A median ignores the few related pairs."""
    centred = tile - tile.mean(axis=0) - tile.mean(axis=1)[:, None]
    return float(median_abs_deviation(centred[np.triu_indices(len(tile), 1)]))


def _confirmation(graphs: Array, views: Array) -> Array:
    """For each layer, the leading eigenvector of the neighbours that it shares with other views."""
    edges = graphs.reshape(len(graphs), -1)
    edges = edges[:, edges.any(axis=0)].astype(np.float32)
    shared = edges @ edges.T
    by_chance = np.outer(np.diagonal(shared), np.diagonal(shared)) / graphs[0].size
    beyond = np.maximum(shared - by_chance, 0) + _BY_CHANCE * np.sqrt(by_chance)
    others = views[:, None] != views
    if not others.any():
        return np.ones(len(views))
    return np.abs(np.linalg.eigh(beyond * others).eigenvectors[:, -1])
