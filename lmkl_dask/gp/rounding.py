"""Chooses the layers whose features are rounded to 8 bits, by measuring what that would change.

Rounding moves a sample from x to x'. Under the prior, the function then changes by an error of the
variance k(x, x) + k(x', x') - 2 k(x, x'), which acts as more noise.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lmkl_dask.arrays import Array, RoundedRows, Rows, squared_norms
from lmkl_dask.data.checks import MISSING, row_states
from lmkl_dask.gp.kernel.localized import LocalizedKernel
from lmkl_dask.gp.learning.summary import Summary
from lmkl_dask.gp.plan import NARROWEST_ROUNDED
from lmkl_dask.gp.problem import Problem
from lmkl_dask.gram.layers import Layer

_OF_NOISE = 0.01
"""The share of a target's noise that all layers' errors together may add."""
_OF_SIGNAL = 1e-3
"""The same of the kernel's variance. Under much noise, more would still change close decisions."""
_MEASURED = 200


def with_rounding(
    problem: Problem, kernel: LocalizedKernel, summary: Summary, views: Sequence[Rows]
) -> LocalizedKernel:
    """The kernel as this fit rounds it. `views` holds raw rows of some training samples."""
    weights = kernel.weights
    if not problem.settings.may_round(problem.plan.precision == "float32"):
        return replace(kernel, rounded=()) if kernel.rounded else kernel
    noise = np.exp(weights.levels.log_noise) * problem.likelihood.unit / problem.data.weights.mean()
    noise *= weights.calibration.factors(problem.data.targets.shape[1]).min()
    # A model of classes may learn next to no noise, and still errs by far more than any rounding.
    noise = np.inf if problem.likelihood.has_classes else noise
    trust = summary.cluster_trust.max(axis=1)
    return replace(kernel, rounded=safe_layers(kernel, trust, noise, views))


def safe_layers(
    kernel: LocalizedKernel, trust: Array, noise: float, views: Sequence[Rows]
) -> tuple[int, ...]:
    """Those with the least error for their features, as long as the sum of errors is small."""
    errors, widths = np.array(
        [_error(kernel, at, trust, views[layer.position]) for at, layer in enumerate(kernel.layers)]
    ).T
    sizes = [1.0 if layer.exponential else layer.factor * layer.variance for layer in kernel.layers]
    signal = trust @ [*sizes, *[1.0] * bool(kernel.weights.structure.joint)]
    left = min(_OF_NOISE * noise, _OF_SIGNAL * signal)
    chosen = []
    for at in np.argsort(errors / widths, kind="stable"):
        if errors[at] <= left:
            left -= errors[at]
            chosen.append(int(at))
    return tuple(sorted(chosen))


def _error(kernel: LocalizedKernel, at: int, trust: Array, raw: Rows) -> tuple[float, int]:
    """The mean variance that rounding one layer adds, and the number of its features."""
    layer, mixture = kernel.layers[at], kernel.weights.mixture
    if (rows := _roundable(layer, raw)) is None:
        return np.inf, 1
    moves = rows - RoundedRows.of(rows)
    if not layer.exponential:
        return trust[at] * layer.factor * squared_norms(moves).mean(), rows.shape[1]
    logs = layer.tile(moves, np.zeros_like(moves[:1]), log=True)
    error = trust[at] * -np.expm1(mixture.powers[at] * logs)
    if at in mixture.joint:
        error += trust[-1] * -np.expm1(mixture.powers[-1] / len(mixture.joint) * logs)
    return 2 * error.mean(), rows.shape[1]


def _roundable(layer: Layer, raw: Rows) -> Array | None:
    """Some prepared rows of a layer that has integer products."""
    if layer.sparse or not layer.is_inner_product:
        return None
    present = np.flatnonzero(row_states(raw) < MISSING)[:_MEASURED]
    if not len(present):
        return None
    rows = layer.prepare(raw[present], np.ones(len(present), bool))
    return rows if NARROWEST_ROUNDED <= rows.shape[1] <= RoundedRows.WIDEST else None
