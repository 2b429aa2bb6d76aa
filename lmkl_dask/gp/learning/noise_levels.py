"""Gives each target of a regression its own noise."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.gp.kernel.weights import Weights
from lmkl_dask.gp.learning.leave_one_out import HeldOut
from lmkl_dask.gp.likelihoods.regression import TargetCalibration

_STEP, _MOST_STEPS = 4.0, 8
"""The noise is tried at powers of this factor, up and down."""
_MOST_LEVELS = 3
"""Each costs a solve."""
_CLEAR_GAIN = 6.0
"""In nats, for one target."""
_ROUNDING = 1e-9


def with_noise_levels(
    held_out: Callable[[Weights], HeldOut], weights: Weights, several: bool
) -> Weights:
    """By the leave-one-out predictions under each noise. Unless `several`, all keep theirs."""
    if not several:
        bias = weights.calibration.bias
        alike = TargetCalibration(bias, noise_factors=np.ones(len(bias)))
        return replace(weights, calibration=alike)
    first = held_out(weights)
    # A constant target is met at any noise, and would only drag the levels down.
    varies = np.abs(first.residual).max(axis=0) > _ROUNDING
    losses = {0: _losses(first) * varies}
    for direction in (1, -1):
        for step in range(direction, direction * (_MOST_STEPS + 1), direction):
            losses[step] = _losses(held_out(_at(weights, step))) * varies
            if (losses[step - direction] - losses[step]).max() < 0.1:
                break
    steps = _few_levels(losses)
    levels, sizes = np.unique(steps[varies] if varies.any() else steps, return_counts=True)
    usual = levels[sizes.argmax()]
    steps[~varies] = usual
    calibration = TargetCalibration(
        weights.calibration.bias, noise_factors=_STEP ** (steps - usual)
    )
    return replace(_at(weights, usual), calibration=calibration)


def _at(weights: Weights, step: int) -> Weights:
    log_noise = weights.levels.log_noise + step * np.log(_STEP)
    return replace(weights, levels=replace(weights.levels, log_noise=log_noise))


def _losses(held: HeldOut) -> Array:
    """Each target's log loss, with its variances at their best scale."""
    squares = np.mean(held.residual**2 / held.variance[:, None], axis=0) + 1e-300
    return (len(held.variance) * np.log(squares) + np.log(held.variance).sum()) / 2


def _few_levels(losses: dict[int, Array]) -> Array:
    """Each target's step. Steps are added one by one, where they gain most."""
    chosen = np.zeros(len(losses[0]), int)
    least = losses[0]
    for _ in range(_MOST_LEVELS - 1):
        gains = {step: (least - own - _CLEAR_GAIN).clip(0) for step, own in losses.items()}
        step = max(gains, key=lambda one: gains[one].sum())
        better = gains[step] > 0
        chosen, least = np.where(better, step, chosen), np.where(better, losses[step], least)
    return chosen
