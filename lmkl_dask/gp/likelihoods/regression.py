"""The likelihood of targets that are numbers."""

from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.gp.learning.leave_one_out import HeldOut
from lmkl_dask.gp.likelihoods.base import Calibration, Likelihood, Observed, Outputs
from lmkl_dask.gp.parameters import Context, Gradient, Prior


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
        loss, d_variance = (
            (excess.size - excess.sum() + logs) / 2,
            excess.sum(1) / held.variance / 2,
        )
        return float(loss), d_mean, d_variance, {"log_spread": excess.sum(axis=0) / 2}

    def noise_loss(self, observed: Observed, noise: Array) -> tuple[float, Array]:
        count = (observed.replicates - 1) * observed.y.shape[1]
        noise = np.where(count > 0, noise, 1.0)
        loss = float((observed.scatter / noise + count * np.log(noise)).sum()) / 2
        return loss, (count - observed.scatter / noise) / noise / 2

    def screening_loss(self, residual: Array, observed: Observed) -> float:
        return len(residual) / 2 * float(np.log(observed.weights @ residual**2 + 1e-12).sum())

    def decode(self, mean: Array, calibration: Calibration) -> Array:
        return mean * self.scale + self.centre

    def scores(self, decoded: Array, observed: Observed, calibration: Calibration) -> dict:
        squares = ((decoded - observed.values) ** 2).mean(axis=1)
        return {"rmse": float(np.sqrt(np.average(squares, weights=observed.weights)))}

    def outputs(self, latent: Outputs, blind: Array, calibration: Calibration) -> Outputs:
        mean = np.where(blind[:, None], self.prior, self.decode(latent.mean, calibration))
        units, factors = self.scale**2 * np.exp(calibration.log_spread), calibration.noise_factors
        variance, noise = (
            latent.variance,
            latent.noise * units * (1 if factors is None else factors),
        )
        if variance.size:
            variance = variance * units
            variance[blind] = np.maximum(self.prior_variance - noise[blind], 0)
        return Outputs(mean, variance, noise, latent.probability)
