"""Builds a view's layers, and picks its scaling by how well the view predicts on its own."""

from collections.abc import Sequence

import numpy as np

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.data.checks import MISSING, row_states
from lmkl_dask.errors import InputError
from lmkl_dask.gp.leave_out import Folds, hold_out_dense
from lmkl_dask.gp.targets import Observed, Targets, best_temperature
from lmkl_dask.gram.layers import Layer
from lmkl_dask.kernels import Kernel, Precomputed
from lmkl_dask.tiles.blas import NotPositiveDefiniteError

FOR_CLASSES = [
    "sqrt+pareto",
    "sqrt+pareto+damp",
    "sqrt+pareto+damp+unit",
    "none",
    "damp",
    "standard",
]
FOR_REGRESSION = ["standard", "none", "standard+damp", "sqrt+pareto"]
"""The first is kept unless another is clearly better: a view that is useless alone scores at
chance under all of them, and may still matter in the joint view."""

_CLEAR_GAIN, _NARROW_GAIN = 3.0, 10.0
_NOISE = 0.4
_NARROW = 16
"""So few features are usually measurements in different units, which need standardising."""
_ROWS = 600
_FEWEST_FOR_UNIT = 10
"""Unit length would erase a view with a feature or two."""


def fit_layers(
    position: int,
    kernels: Sequence[tuple[str, Kernel]],
    reference: Rows,
    scaling: str,
    normalize: bool,
    targets: Targets,
    observed: Observed,
) -> list[Layer]:
    """All kernels on one view. Those that take Euclidean features share a scaling."""
    layers = []
    for name, kernel in kernels:
        if isinstance(kernel, Precomputed) and scaling not in ("auto", "none"):
            raise InputError(f"Kernel {name!r} is precomputed, so its scaling must be 'none'.")
        if scaling == "auto" and kernel.euclidean:
            layers.append(
                _best_layer(name, position, kernel, reference, normalize, targets, observed)
            )
            scaling = layers[-1].scaling.name
            continue
        chosen_for_another = any(layer.kernel.euclidean for layer in layers)
        as_given = scaling == "auto" or (chosen_for_another and not kernel.euclidean)
        layers.append(
            Layer(name, position, kernel, reference, "none" if as_given else scaling, normalize)
        )
    return layers


def _best_layer(
    name: str,
    position: int,
    kernel: Kernel,
    reference: Rows,
    normalize: bool,
    targets: Targets,
    observed: Observed,
) -> Layer:
    rows = np.flatnonzero(row_states(reference) < MISSING)[:_ROWS]
    raw, observed = reference[rows], Observed(*(part[rows] for part in observed))
    folds = Folds(observed.groups)
    best, least = None, np.inf
    candidates = FOR_CLASSES if targets.classification else FOR_REGRESSION
    gain = _CLEAR_GAIN
    if raw.shape[1] < _NARROW:
        gain = _NARROW_GAIN
        candidates = list(dict.fromkeys(["standard", *candidates]))
    for scaling in candidates:
        if "unit" in scaling and raw.shape[1] < _FEWEST_FOR_UNIT:
            continue
        layer = Layer(name, position, kernel, reference, scaling, normalize)
        features = layer.prepare(raw, np.ones(len(rows), bool))
        # With an intercept, as in the model; else the scaling that best mimics one would win.
        loss = _held_out_loss(layer.tile(features, features) + 1, folds, targets, observed)
        if best is None:
            best, least = layer, loss - gain
        elif loss < least:
            best, least = layer, loss
    assert best is not None
    return best


def _held_out_loss(gram: Array, folds: Folds, targets: Targets, observed: Observed) -> float:
    gram[np.diag_indices_from(gram)] += _NOISE / observed.weights
    try:
        residual = hold_out_dense(gram, folds, observed.y)[0].residual
    except NotPositiveDefiniteError:
        return np.inf
    if targets.classification:
        return best_temperature(observed.y - residual + targets.shift, observed)[1]
    return len(gram) / 2 * float(np.log(observed.weights @ residual**2 + 1e-12).sum())
