"""Gives each target of a regression its own noise, and intervals of the right width."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from lmkl_dask.arrays import Array
from lmkl_dask.gp.learning.leave_one_out import HeldOut
from lmkl_dask.gp.likelihoods.regression import TargetCalibration
from lmkl_dask.gp.weights import Weights

_STEP, _MOST_STEPS = 4.0, 8
"""The noise is tried at powers of this factor, up and down."""
_MOST_LEVELS = 3
"""Each costs a solve."""
_CLEAR_GAIN = 6.0
"""In nats, for one target."""
_ROUNDING = 1e-9
_COVERAGES = np.array([0.8, 0.85, 0.9, 0.95])
_TUNED = 5
"""About so many numbers were tuned to the same errors, which makes those too small."""


def with_noise_levels(
    held_out: Callable[[Weights], HeldOut], weights: Weights, first: HeldOut, several: bool
) -> tuple[Weights, HeldOut]:
    """From the `first` leave-one-out predictions, under `weights`. It also gives the new ones.

    Unless `several` levels are allowed, only the intervals are set.
    """
    tried = {0: first}
    # A constant target is met at any noise, and would only drag the levels down.
    varies = np.abs(first.residual).max(axis=0) > _ROUNDING
    losses = {0: _losses(first) * varies}
    for direction in (1, -1) if several and first.residual.shape[1] > 1 else ():
        for step in range(direction, direction * (_MOST_STEPS + 1), direction):
            tried[step] = held_out(_at(weights, step))
            losses[step] = _losses(tried[step]) * varies
            if (losses[step - direction] - losses[step]).max() < 0.1:
                break
    steps = _few_levels(losses)
    levels, sizes = np.unique(steps[varies] if varies.any() else steps, return_counts=True)
    usual = levels[sizes.argmax()]
    steps[~varies] = usual
    residual = np.column_stack([tried[step].residual[:, at] for at, step in enumerate(steps)])
    variance = np.column_stack([tried[step].variance for step in steps])
    spread = _spread(residual / np.sqrt(variance))
    calibration = TargetCalibration(
        weights.calibration.bias, log_spread=np.log(spread), noise_factors=_STEP ** (steps - usual)
    )
    held = HeldOut(residual, variance, [])
    return replace(_at(weights, usual), calibration=calibration), held


def _at(weights: Weights, step: int) -> Weights:
    log_noise = weights.levels.log_noise + step * np.log(_STEP)
    return replace(weights, levels=replace(weights.levels, log_noise=log_noise))


def _losses(held: HeldOut) -> Array:
    """Each target's log loss, with its variances at their best scale."""
    squares = np.mean(held.residual**2 / held.variance[:, None], axis=0) + 1e-300
    return (len(held.variance) * np.log(squares) + np.log(held.variance).sum()) / 2


def _few_levels(losses: dict[int, Array]) -> Array:
    """Each target's step. Steps are added one by one, where they gain most."""
    chosen, least = np.zeros(len(losses[0]), int), losses[0]
    for _ in range(_MOST_LEVELS - 1):
        gains = {step: (least - own - _CLEAR_GAIN).clip(0) for step, own in losses.items()}
        step = max(gains, key=lambda one: gains[one].sum())
        better = gains[step] > 0
        chosen, least = np.where(better, step, chosen), np.where(better, losses[step], least)
    return chosen


def _spread(errors: Array) -> Array:
    """The factor on each target's variance at which the usual intervals cover what they say."""
    widths = np.quantile(np.abs(errors), _COVERAGES, axis=0, method="weibull")
    scale = (widths / ndtri((1 + _COVERAGES[:, None]) / 2)).mean(axis=0)
    # Where most errors are next to nothing, the few large ones must still show.
    squares = np.maximum(scale**2, np.mean(errors**2, axis=0) / 4) + 1e-12
    return squares * (1 + 2 * _TUNED / len(errors))
