"""The likelihoods of one class for each sample."""

from dataclasses import replace

import numpy as np
from scipy.special import log_ndtr, log_softmax, ndtri, softmax

from lmkl_dask.arrays import Array
from lmkl_dask.gp.learning.leave_one_out import HeldOut
from lmkl_dask.gp.likelihoods.base import Calibration, Likelihood, Observed, Outputs
from lmkl_dask.gp.parameters import Gradient


class Classes(Likelihood, kind="classes"):
    """Regression on one column for each class, and a softmax of the result.

    Without centring, Y is +1 for a sample's class and -1 for the rest.
    """

    starting_noise, has_classes = 0.03, True

    def _encoding(self, centred: bool) -> tuple[Array | float, Array | float]:
        return (self.prior, np.sqrt(self.prior_variance.mean())) if centred else (0.5, 0.5)

    @property
    def shift(self) -> Array:
        """What centring took from each class's score."""
        return (self.centre - self.centre.mean()) / self.scale

    @property
    def log_prior(self) -> Array:
        return np.log(np.maximum(self.prior, 1e-300))

    def loss(
        self, held: HeldOut, observed: Observed, calibration: Calibration
    ) -> tuple[float, Array, Array, Gradient]:
        tau = np.exp(calibration.log_temperature)
        scores = self.decode(observed.y - held.residual, calibration)
        # Uneven weights count as their effective sample size, or a few heavy samples would
        # outweigh the priors.
        given = observed.weights
        effective = observed._replace(weights=given * given.sum() / (given @ given))
        loss, d_logits = cross_entropy(tau * scores, effective)
        own = {"log_temperature": tau * np.vdot(d_logits, scores), "bias": tau * d_logits.sum(0)}
        return loss, tau * d_logits, np.zeros(len(scores)), own

    def screening_loss(self, residual: Array, observed: Observed) -> float:
        return best_temperature(observed.y - residual + self.shift, observed)[1]

    def calibrated(self, held: HeldOut, observed: Observed, start: Calibration) -> Calibration:
        tau, _ = best_temperature(self.decode(observed.y - held.residual, start), observed)
        return replace(start, log_temperature=float(np.log(tau)))

    def decode(self, mean: Array, calibration: Calibration) -> Array:
        return mean + self.shift + calibration.bias

    def probability(self, decoded: Array, calibration: Calibration) -> Array | None:
        return softmax(np.exp(calibration.log_temperature) * decoded, axis=1)

    def scores(self, decoded: Array, observed: Observed, calibration: Calibration) -> dict:
        loss = cross_entropy(np.exp(calibration.log_temperature) * decoded, observed)[0]
        right = observed.values[np.arange(len(decoded)), decoded.argmax(axis=1)]
        accuracy = float(np.average(right, weights=observed.weights))
        return {"accuracy": accuracy, "log_loss": float(loss / observed.weights.sum())}

    def outputs(self, latent: Outputs, blind: Array, calibration: Calibration) -> Outputs:
        tau, mean = np.exp(calibration.log_temperature), self.decode(latent.mean, calibration)
        mean[blind] = (self.log_prior - self.log_prior.mean()) / tau
        return latent._replace(mean=mean, probability=softmax(tau * mean, axis=1))


class Probit(Classes, kind="probit"):
    """Φ(y f / σ) for each class against the rest. The weights are learned as for `Classes`."""

    needs_variance = True

    def probability(self, decoded: Array, calibration: Calibration) -> Array | None:
        return None

    def solver_targets(self, values: Array) -> Array:
        return np.where(values == values.max(axis=1, keepdims=True), 1.0, -1.0)

    def outputs(self, latent: Outputs, blind: Array, calibration: Calibration) -> Outputs:
        logits = log_ndtr(latent.mean / np.sqrt(latent.noise + latent.variance))
        logits[blind] = self.log_prior
        return latent._replace(probability=softmax(logits, axis=1))

    def decision(self, mean: Array, probability: Array) -> Array:
        return ndtri(probability.clip(1e-300, 1 - 1e-16))


def cross_entropy(logits: Array, observed: Observed) -> tuple[float, Array]:
    """The weighted sum of the log losses, and its gradient by the logits."""
    log_shares = log_softmax(logits, axis=1)
    weights = observed.weights[:, None]
    loss = -float((weights * observed.values * log_shares).sum())
    return loss, weights * (np.exp(log_shares) - observed.values)


def best_temperature(scores: Array, observed: Observed) -> tuple[float, float]:
    """The τ that gives softmax(τ scores) the least cross-entropy, and that loss.

    A weak prior keeps τ finite when every sample is classified correctly.
    """
    scores = scores - scores.max(axis=1, keepdims=True)
    truth = np.einsum("ic,ic->i", scores, observed.values)
    log_tau = np.log(2.0)
    for _ in range(20):
        tau = float(np.exp(log_tau))
        shares = np.exp(tau * scores)
        totals = shares.sum(axis=1)
        shares *= scores
        mean = shares.sum(axis=1) / totals
        spread = np.einsum("ic,ic->i", shares, scores) / totals - mean**2
        slope = tau * observed.weights @ (mean - truth) + log_tau - np.log(2.0)
        step = np.clip(slope / (tau**2 * observed.weights @ spread + 1), -1, 1)
        if abs(step) < 1e-3:
            break
        log_tau -= step
    return tau, cross_entropy(tau * scores, observed)[0]
