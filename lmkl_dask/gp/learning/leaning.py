"""Weighs the views before learning, for when the labels are too few to do it.

Unrelated samples are similar by chance, and far more so in a view of few dimensions, such as
colour, than in an embedding. In a plain average that noise drowns the better view. So each kernel
is weighed by the inverse of its variance, which is how noisy measurements are best averaged.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lmkl_dask.gp.kernel.gates.base import GateInputs
from lmkl_dask.gp.kernel.gates.views import ViewTerm
from lmkl_dask.gp.kernel.weights import Weights
from lmkl_dask.gram.layers import Layer

_ROWS = 200
_MOST = 1.5
"""In log gates. A view of pure noise has many dimensions too."""
_HALVED_AT = 10
"""Samples that can test the weights."""


def leaning(start: Weights, layers: Sequence[Layer], inputs: GateInputs, tested: int) -> Weights:
    """`start` with such weights, which fade as more samples can be `tested` on the others."""
    deviations = np.full(len(layers), np.nan)
    for at, layer in enumerate(layers):
        rows = inputs.prepared.features[at][np.flatnonzero(inputs.prepared.present[:, at])[:_ROWS]]
        if rows.shape[0] > 3:
            tile = layer.tile(rows, rows)
            tile = tile - tile.mean(axis=0) - tile.mean(axis=1)[:, None]
            deviations[at] = tile[np.triu_indices(len(tile), 1)].std() / max(
                layer.factor * layer.diagonal_mean, 1e-300
            )
    if not (deviations > 0).all():
        return start
    logs = start.structure.for_all_layers(-np.log(deviations)[None])[0]
    term = ViewTerm((logs - logs.mean()).clip(-_MOST, _MOST) / (1 + tested / _HALVED_AT))
    return replace(start, terms=[term if isinstance(one, ViewTerm) else one for one in start.terms])
