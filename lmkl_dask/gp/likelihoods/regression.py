"""The likelihood of targets that are numbers."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
from scipy.special import ndtri

from lmkl_dask.arrays import Array
from lmkl_dask.gp.kernel.parameters import Context, Gradient, Prior
from lmkl_dask.gp.learning.leave_one_out import HeldOut
from lmkl_dask.gp.likelihoods.agreement import Agreement, CorrelationAgreement
from lmkl_dask.gp.likelihoods.base import Calibration, Likelihood, Observed, Outputs

_COVERAGES = np.array([0.8, 0.85, 0.9, 0.95])
_TUNED = 5
"""About so many numbers were tuned to the held-out errors, which makes those too small."""


@dataclass(frozen=True)
class TargetCalibration(Calibration, kind="target_calibration"):
    """Gives target t the covariance exp(log_spread[t]) · (K + noise_factors[t] · noise)."""

    log_spread: Annotated[Any, "log_spread(output)"] = 0.0  # type: ignore[misc]
    noise_factors: Annotated[Any, "noise_factors(output)"] = None  # type: ignore[misc]

    def priors(self, context: Context) -> dict[str, Prior]:
        """With its own spread, a noisy target does not drown a clean one."""
        free = context.settings.noise == "learned" and context.settings.objective == "loo"
        return {"log_spread": Prior(1.5, 0.3)} if free and context.columns > 1 else {}

    def carried_to(self, start: Self) -> Self:
        return start


class Regression(Likelihood, kind="regression"):
    """Normal noise around each target."""

    starting_noise = 0.1
    # The likeliest class survives a small doubt. A mean would not: every sound sample would be
    # pulled towards what the other views guess.
    decisiveness = 3.0

    def _encoding(self, centred: bool) -> tuple[Array | float, Array | float]:
        return (self.prior, np.sqrt(self.prior_variance)) if centred else (0.0, 1.0)

    def starting_calibration(self) -> Calibration:
        return TargetCalibration(np.zeros(len(self.prior)), log_spread=np.zeros(len(self.prior)))

    def loss(
        self, held: HeldOut, observed: Observed, calibration: Calibration
    ) -> tuple[float, Array, Array, Gradient]:
        spread = np.exp(calibration.log_spread) + np.zeros(held.residual.shape[1])
        d_mean = -held.residual / spread / held.variance[:, None]
        excess = 1 + d_mean * held.residual
        logs = len(spread) * np.log(held.variance).sum() + len(excess) * np.log(spread).sum()
        loss = (excess.size - excess.sum() + logs) / 2
        d_variance = excess.sum(axis=1) / held.variance / 2
        return float(loss), d_mean, d_variance, {"log_spread": excess.sum(axis=0) / 2}

    def noise_loss(self, observed: Observed, noise: Array) -> tuple[float, Array]:
        count = (observed.replicates - 1) * observed.y.shape[1]
        noise = np.where(count > 0, noise, 1.0)
        loss = float((observed.scatter / noise + count * np.log(noise)).sum()) / 2
        return loss, (count - observed.scatter / noise) / noise / 2

    def screening_loss(self, residual: Array, observed: Observed) -> float:
        return len(residual) / 2 * float(np.log(observed.weights @ residual**2 + 1e-12).sum())

    def calibrated(self, held: HeldOut, observed: Observed, start: Calibration) -> Calibration:
        """Where the noise was learned, each target's usual intervals then cover what they say."""
        if start.noise_factors is None:
            return start
        errors = held.residual / np.sqrt(held.variance)
        widths = np.quantile(np.abs(errors), _COVERAGES, axis=0, method="weibull")
        scale = (widths / ndtri((1 + _COVERAGES[:, None]) / 2)).mean(axis=0)
        # Where most errors are next to nothing, the few large ones must still show.
        squares = np.maximum(scale**2, np.mean(errors**2, axis=0) / 4) + 1e-12
        spread = np.log(squares * (1 + 2 * _TUNED / len(errors)))
        return replace(start, log_spread=spread)  # type: ignore[call-arg]

    def line(self, calibration: Calibration) -> tuple[Array, Array]:
        return self.scale, self.centre

    def with_scores(self, outputs: Outputs, scores: Array, calibration: Calibration) -> Outputs:
        return outputs._replace(mean=scores)

    def expected(self, scores: Array) -> Array:
        return self.encode(scores)

    def mix(self, scores: Array, weights: Array) -> Array:
        return (weights[:, None] @ scores)[:, 0]

    def agreement(self, lift: Array, usual: Array, usable: Array, observed: Observed) -> Agreement:
        return CorrelationAgreement.fit(lift, usable, observed.y, self.scale)

    def squared_errors(self, scores: Array, observed: Observed) -> Array:
        return np.average((scores - observed.values) ** 2, axis=0, weights=observed.weights)

    def mean_loss(self, scores: Array, observed: Observed) -> float:
        return float(np.log(self.squared_errors(scores, observed) + 1e-300).sum()) / 2

    def figures(self, scores: Array, observed: Observed) -> dict[str, float]:
        return {"rmse": float(np.sqrt(self.squared_errors(scores, observed).mean()))}

    def outputs(self, latent: Outputs, blind: Array, calibration: Calibration) -> Outputs:
        mean = np.where(blind[:, None], self.prior, self.decode(latent.mean, calibration))
        units = self.scale**2 * np.exp(calibration.log_spread)
        noise = latent.noise * units * calibration.factors(len(units))
        variance = latent.variance
        if variance.size:
            variance = variance * units
            variance[blind] = np.maximum(self.prior_variance - noise[blind], 0)
        return Outputs(mean, variance, noise, latent.probability)
