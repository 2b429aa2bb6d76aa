"""The likelihood of tags, of which a sample may have any number."""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit
from sklearn.metrics import average_precision_score

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.gp.kernel.parameters import Context, Gradient, Prior
from lmkl_dask.gp.learning.leave_one_out import HeldOut
from lmkl_dask.gp.likelihoods.base import Calibration, Likelihood, Observed, Outputs
from lmkl_dask.gp.training_set import TrainingSet

_LEAST_SLOPE = 0.5
"""Keeps the order of a tag's predictions, however little they tell."""
_OFFSET_DEVIATION, _SLOPE_DEVIATION = 2.0, 1.5
"""Of the priors on a tag's curve. The second is in units of the usual slope."""


@dataclass(frozen=True)
class TagCalibration(Calibration, kind="tag_calibration"):
    """Gives each tag a curve of its own: logit = temperature · (prediction of Y + bias)."""

    log_temperature: Annotated[Any, "log_temperature(output)"] = 0.0

    def with_columns(self, spread: Rows) -> Self:
        """Learning keeps no curves, so there is nothing to carry over."""
        return type(self)(np.zeros(spread.shape[1]))

    def priors(self, context: Context) -> dict[str, Prior]:
        """None: the loss finds the best curves itself, so many tags do not slow the optimizer."""
        return {}

    def carried_to(self, start: Self) -> Self:
        return start


class _Curves(NamedTuple):
    """The best calibration, its loss with the priors, and the gradient by the predictions of Y."""

    calibration: TagCalibration
    loss: float
    gradient: Array


class Tags(Likelihood, kind="tags"):
    """Regression on one 0/1 column for each tag, and a logistic curve of each result."""

    starting_noise = 0.1
    has_classes = True

    log_odds: Annotated[Array, "log_odds(output)"]
    """Of each tag in training, with half a sample more on each side to keep them finite."""

    def __init__(self, data: TrainingSet, centred: bool, relative_weights: bool) -> None:
        super().__init__(data, centred, relative_weights)
        self.log_odds = logit((self.prior * len(data) + 0.5) / (len(data) + 1))

    def _encoding(self, centred: bool) -> tuple[Array | float, Array | float]:
        return (self.prior, np.sqrt(self.prior_variance.mean())) if centred else (0.5, 0.5)

    def starting_calibration(self) -> Calibration:
        return TagCalibration(np.zeros(len(self.prior)))

    def loss(
        self, held: HeldOut, observed: Observed, calibration: Calibration
    ) -> tuple[float, Array, Array, Gradient]:
        # At the best curves their own change adds nothing to the gradient.
        best = self._curves(observed.y - held.residual, observed)
        return best.loss, best.gradient, np.zeros(len(observed.y)), {}

    def screening_loss(self, residual: Array, observed: Observed) -> float:
        return self._curves(observed.y - residual, observed).loss

    def calibrated(self, held: HeldOut, observed: Observed, start: Calibration) -> Calibration:
        return self._curves(observed.y - held.residual, observed).calibration

    def sharpness(self, scores: Array, observed: Observed) -> float:
        def loss(log_factor: float) -> float:
            total = len(scores) * self.mean_loss(np.exp(log_factor) * scores, observed)
            return total + 10 * log_factor**2

        return float(np.exp(minimize_scalar(loss, bounds=(-1, 1)).x))

    def line(self, calibration: Calibration) -> tuple[Array, Array]:
        slope = np.exp(calibration.log_temperature) + np.zeros_like(self.scale)
        return slope, slope * calibration.bias

    def with_scores(self, outputs: Outputs, scores: Array, calibration: Calibration) -> Outputs:
        return outputs._replace(mean=scores, probability=self.expected(scores))

    def expected(self, scores: Array) -> Array:
        return expit(scores.clip(-30, 30))  # larger logits would round to a probability of 1

    def mix(self, scores: Array, weights: Array) -> Array:
        yes, no = ((weights[:, None] @ expit(sign * scores))[:, 0] for sign in (1, -1))
        return np.log(yes + 1e-300) - np.log(no + 1e-300)

    def mean_loss(self, scores: Array, observed: Observed) -> float:
        losses = log_losses(scores, observed.values).sum(axis=1)
        return float(np.average(losses, weights=observed.weights))

    def figures(self, scores: Array, observed: Observed) -> dict[str, float]:
        # Merged copies may differ in a tag, so each row counts once with it and once without.
        truth = np.repeat([1, 0], len(scores))
        weights = np.tile(observed.weights, 2)
        precisions = [
            average_precision_score(
                truth, np.tile(own, 2), sample_weight=np.r_[shares, 1 - shares].clip(0) * weights
            )
            for own, shares in zip(scores.T, observed.values.T, strict=True)
            if np.ptp(shares) > 1e-9
        ]
        return {
            "mean_average_precision": float(np.mean(precisions or 0.0)),
            "log_loss": self.mean_loss(scores, observed) / scores.shape[1],
        }

    def outputs(self, latent: Outputs, blind: Array, calibration: Calibration) -> Outputs:
        logits = np.where(blind[:, None], self.log_odds, self.decode(latent.mean, calibration))
        return self.with_scores(latent, logits, calibration)

    def _curves(self, mean: Array, observed: Observed) -> _Curves:
        """Regress each tag on its predicted share. Priors carry the tags that few samples have."""
        given = observed.weights
        weights = given * given.sum() / (given @ given)  # they count as their effective number
        rise = mean * self.scale + self.centre - self.prior
        # A rare tag starts lower, and must climb faster to be likely where its share is a half.
        usual = np.array([self.log_odds, 3 + 1.5 * np.abs(self.log_odds)])
        deviations = np.array([np.full_like(self.prior, _OFFSET_DEVIATION), usual[1]])
        deviations[1] *= _SLOPE_DEVIATION
        (offset, slope), losses = _logistic(rise, observed.values, weights, usual, deviations**-2)
        temperature = slope * self.scale
        bias = (offset + slope * (self.centre - self.prior)) / temperature
        errors = weights[:, None] * (expit(offset + slope * rise) - observed.values)
        calibration = TagCalibration(bias, np.log(temperature))
        return _Curves(calibration, float(losses.sum()), errors * temperature)


def log_losses(logits: Array, shares: Array) -> Array:
    return np.logaddexp(0, logits) - shares * logits


def _logistic(
    x: Array, shares: Array, weights: Array, usual: Array, pull: Array
) -> tuple[Array, Array]:
    """The offsets and slopes, as (2, tag), and each tag's loss, by Newton's method."""

    def losses_at(curves: Array) -> Array:
        data = weights @ log_losses(curves[0] + curves[1] * x, shares)
        return data + (pull * (curves - usual) ** 2).sum(axis=0) / 2

    curves = usual
    losses = losses_at(usual)
    for _ in range(50):
        found = expit(curves[0] + curves[1] * x)
        errors, spread = found - shares, found * (1 - found)
        gradient = np.array([weights @ errors, weights @ (errors * x)]) + pull * (curves - usual)
        first, mixed = weights @ spread + pull[0], weights @ (spread * x)
        second = weights @ (spread * x**2) + pull[1]
        d_slope = (first * gradient[1] - mixed * gradient[0]) / (first * second - mixed**2)
        d_slope = np.minimum(d_slope, curves[1] - _LEAST_SLOPE)
        step = np.array([(gradient[0] - mixed * d_slope) / first, d_slope])
        if (step * gradient).sum(axis=0).max() < 1e-12:
            break
        for _ in range(30):
            tried = losses_at(curves - step)
            if not (worse := tried > losses + 1e-9).any():
                break
            step[:, worse] /= 2
        curves = curves - step
        losses = tried
    return curves, losses
