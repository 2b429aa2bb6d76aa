"""The likelihood of targets that are numbers."""

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.gp.learning.leave_one_out import HeldOut
from lmkl_dask.gp.likelihoods.base import Calibration, Likelihood, Observed, Outputs
from lmkl_dask.gp.parameters import Gradient


class Regression(Likelihood, kind="regression"):
    """Normal noise around each target."""

    starting_noise = 0.1

    def _encoding(self, centred: bool) -> tuple[Array | float, Array | float]:
        return (self.prior, np.sqrt(self.prior_variance)) if centred else (0.0, 1.0)

    def loss(
        self, held: HeldOut, observed: Observed, calibration: Calibration
    ) -> tuple[float, Array, Array, Gradient]:
        columns, variance = held.residual.shape[1], held.variance
        squares = (held.residual**2).sum(axis=1)
        loss = float((squares / variance + columns * np.log(variance)).sum()) / 2
        d_variance = (columns - squares / variance) / variance / 2
        return loss, -held.residual / variance[:, None], d_variance, {}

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
        variance, noise = latent.variance, latent.noise * self.scale**2
        if variance.size:
            variance = variance * self.scale**2
            variance[blind] = np.maximum(self.prior_variance - noise[blind], 0)
        return Outputs(mean, variance, noise, latent.probability)
