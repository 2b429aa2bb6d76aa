"""Fits the layers, and picks each view's scaling by how well the view predicts on its own."""

import warnings
from collections.abc import Sequence

import numpy as np

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.data.checks import MISSING, row_states
from lmkl_dask.errors import DataWarning
from lmkl_dask.execution.graph import Graph
from lmkl_dask.gp.learning.leave_one_out import Folds, hold_out_dense
from lmkl_dask.gp.likelihoods import Likelihood, Observed
from lmkl_dask.gp.problem import Problem
from lmkl_dask.gram.layers import Layer, fit_layers, scalings_by_view
from lmkl_dask.kernels import Kernel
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


def choose_layers(problem: Problem, entries: Array, rows: list[Rows]) -> list[Layer]:
    """Fit every kernel on the reference set. A view that is absent or constant is left out."""
    settings, session, graph, tasks = problem.settings, problem.session, Graph(), []
    scalings = scalings_by_view(settings.scaling, problem.data.views)
    observed, *shared = session.share([problem.observed(entries), *rows])
    for at, view in enumerate(problem.data.views):
        if not problem.data.present[:, at].any():
            _warn(f"View {view!r} is missing in every training sample, and gets no weight.")
            continue
        own = tuple((name, one) for name, (of, one) in problem.inputs.kernels.items() if of == view)
        if scalings[view] == "auto":
            scalings[view] = problem.inputs.samples.attributes.get(view, {}).get("scaling", "auto")
        choices = (scalings[view], settings.normalize_kernels, problem.likelihood)
        tasks.append(graph.add(_view_layers, at, own, shared[at], *choices, observed))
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


def _warn(text: str) -> None:
    warnings.warn(text, DataWarning, stacklevel=2)


def _view_layers(
    position: int,
    kernels: Sequence[tuple[str, Kernel]],
    reference: Rows,
    scaling: str,
    normalize: bool,
    likelihood: Likelihood,
    observed: Observed,
) -> list[Layer]:
    # A scaling that was given is meant for the first kernel on Euclidean features, and its like.
    first = next((at for at, (_, kernel) in enumerate(kernels) if kernel.euclidean), len(kernels))
    spared = {name for name, kernel in kernels[first:] if not kernel.euclidean}

    def fit(name: str, kernel: Kernel, scaling: str) -> Layer:
        if scaling == "auto":
            return _best_layer(name, position, kernel, reference, normalize, likelihood, observed)
        scaling = "none" if name in spared else scaling
        return Layer(name, position, kernel, reference, scaling, normalize)

    return fit_layers(kernels, scaling, fit)


def _best_layer(
    name: str,
    position: int,
    kernel: Kernel,
    reference: Rows,
    normalize: bool,
    likelihood: Likelihood,
    observed: Observed,
) -> Layer:
    rows = np.flatnonzero(row_states(reference) < MISSING)[:_ROWS]
    raw, observed = reference[rows], Observed(*(part[rows] for part in observed))
    folds = Folds(observed.groups)
    best, least = None, np.inf
    candidates = FOR_CLASSES if likelihood.has_classes else FOR_REGRESSION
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
        loss = _held_out_loss(layer.tile(features, features) + 1, folds, likelihood, observed)
        if best is None:
            best, least = layer, loss - gain
        elif loss < least:
            best, least = layer, loss
    assert best is not None
    return best


def _held_out_loss(gram: Array, folds: Folds, likelihood: Likelihood, observed: Observed) -> float:
    gram[np.diag_indices_from(gram)] += _NOISE / observed.weights
    try:
        residual = hold_out_dense(gram, folds, observed.y)[0].residual
    except NotPositiveDefiniteError:
        return np.inf
    return likelihood.screening_loss(residual, observed)
