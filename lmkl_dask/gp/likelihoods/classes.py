"""The likelihoods of one class for each sample."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.special import log_ndtr, ndtri

from lmkl_dask.arrays import Array, log_softmax, row_means, softmax
from lmkl_dask.gp.kernel.parameters import Gradient
from lmkl_dask.gp.learning.leave_one_out import HeldOut, unit_codes
from lmkl_dask.gp.likelihoods.agreement import Agreement, ClassAgreement
from lmkl_dask.gp.likelihoods.base import Calibration, Likelihood, Observed, Outputs
from lmkl_dask.gp.training_set import TrainingSet

_LEEWAY = 0.2
"""The deviation of the prior on the log sharpness."""
_USUAL_LOG_TAU = float(np.log(2.0))
_MOST_NEWTON_STEPS = 50


class Classes(Likelihood, kind="classes"):
    """Regression on one column for each class, and a softmax of the result.

    Without centring, Y is +1 for a sample's class and -1 for the rest.
    """

    starting_noise = 0.03
    has_classes = True
    picks_one = True
    takes_soft_labels = True

    def _encoding(self, centred: bool) -> tuple[Array | float, Array | float]:
        return (self.prior, np.sqrt(self.prior_variance.mean())) if centred else (0.5, 0.5)

    @property
    def shift(self) -> Array:
        """What centring took from each class's score."""
        return (self.centre - self.centre.mean()) / self.scale

    @property
    def log_prior(self) -> Array:
        return np.log(np.maximum(self.prior, 1e-300))

    def observed(self, data: TrainingSet, entries: Array | slice) -> Observed:
        return super().observed(data, entries)._replace(lone=data.lone[entries])

    def rounds(self, observed: Observed) -> Array:
        """About one sample of each class.

        Held out alone, a sample would leave its class short beside all others. With five labels a
        class, that costs ten points of accuracy which no new sample loses.
        """
        codes, _ = pd.factorize(unit_codes(observed.groups))
        classes = pd.Series(observed.values.argmax(axis=1)).groupby(codes).first()
        by_class = classes.groupby(classes)
        places = (by_class.cumcount() + 0.5) / by_class.transform("size")
        count = round(len(classes) / by_class.ngroups)
        return (places * count).to_numpy().astype(int)[codes] if count > 1 else observed.groups

    def loss(
        self, held: HeldOut, observed: Observed, calibration: Calibration
    ) -> tuple[float, Array, Array, Gradient]:
        tau = np.exp(calibration.log_temperature)
        scores = self.decode(observed.y - held.residual, calibration)
        # Uneven weights count as their effective sample size, or a few heavy samples would
        # outweigh the priors.
        given = observed.weights
        weights = (given * ~observed.lone * given.sum() / (given @ given))[:, None]
        log_shares = log_softmax(tau * scores)
        d_logits = weights * (np.exp(log_shares) - observed.values)
        own = {"log_temperature": tau * np.vdot(d_logits, scores), "bias": tau * d_logits.sum(0)}
        loss = -float((weights * observed.values * log_shares).sum())
        return loss, tau * d_logits, np.zeros(len(scores)), own

    def screening_loss(self, residual: Array, observed: Observed) -> float:
        return best_temperature(observed.y - residual + self.shift, observed)[1]

    def calibrated(self, held: HeldOut, observed: Observed, start: Calibration) -> Calibration:
        scores = self.decode(observed.y - held.residual, start)
        best = best_temperature(scores, observed)[0]
        return replace(
            start, log_temperature=float(np.log(best * self.sharpness(best * scores, observed)))
        )

    def sharpness(self, scores: Array, observed: Observed) -> float:
        """Towards where the mean confidence is the accuracy, as far as the errors can show that.

        The least cross-entropy would leave a model of many classes too sure of the likeliest.
        """
        weights = observed.weights * ~observed.lone
        if not weights.any():
            return 1.0
        weights = weights / weights.sum()
        right = weights @ observed.values[np.arange(len(scores)), scores.argmax(axis=1)]
        standard_error = np.sqrt((right * (1 - right) + weights @ weights) * (weights @ weights))

        def misfit(log_factor: float) -> float:
            claimed = weights @ softmax(np.exp(log_factor) * scores).max(axis=1)
            return ((claimed - right) / standard_error) ** 2 + (log_factor / _LEEWAY) ** 2

        return float(np.exp(minimize_scalar(misfit, bounds=(-1, 1)).x))

    def decode(self, mean: Array, calibration: Calibration) -> Array:
        return mean + self.shift + calibration.bias

    def line(self, calibration: Calibration) -> tuple[Array, Array]:
        tau = np.exp(calibration.log_temperature)
        return np.full_like(self.scale, tau), tau * (self.shift + calibration.bias)

    def scores(self, outputs: Outputs) -> Array:
        return np.log(outputs.probability + 1e-300)

    def with_scores(self, outputs: Outputs, scores: Array, calibration: Calibration) -> Outputs:
        change = (scores - self.scores(outputs)) / np.exp(calibration.log_temperature)
        mean = outputs.mean + change - row_means(change)[:, None]
        return outputs._replace(mean=mean, probability=softmax(scores))

    def normalized(self, scores: Array) -> Array:
        return log_softmax(scores)

    def expected(self, scores: Array) -> Array:
        return softmax(scores)

    def mix(self, scores: Array, weights: Array) -> Array:
        return np.log((weights[:, None] @ softmax(scores))[:, 0] + 1e-300)

    def agreement(self, lift: Array, usual: Array, usable: Array, observed: Observed) -> Agreement:
        weights = usable * (observed.weights * ~observed.lone)[:, None]
        return ClassAgreement.fit(lift, usual, weights, observed.values)

    def mean_loss(self, scores: Array, observed: Observed) -> float:
        losses = -(observed.values * log_softmax(scores)).sum(axis=1)
        return float(np.average(losses, weights=observed.weights))

    def figures(self, scores: Array, observed: Observed) -> dict[str, float]:
        right = observed.values[np.arange(len(scores)), scores.argmax(axis=1)]
        accuracy = float(np.average(right, weights=observed.weights))
        return {"accuracy": accuracy, "log_loss": self.mean_loss(scores, observed)}

    def outputs(self, latent: Outputs, blind: Array, calibration: Calibration) -> Outputs:
        tau = np.exp(calibration.log_temperature)
        mean = self.decode(latent.mean, calibration)
        mean[blind] = (self.log_prior - self.log_prior.mean()) / tau
        return latent._replace(mean=mean, probability=softmax(tau * mean))


class Probit(Classes, kind="probit"):
    """Φ(y f / σ) for each class against the rest. The weights are learned as for `Classes`."""

    needs_variance = True
    takes_soft_labels = False

    def gaussian(self) -> Likelihood:
        stand_in = object.__new__(Classes)
        vars(stand_in).update(vars(self))
        return stand_in

    def solver_targets(self, values: Array) -> Array:
        return np.where(values == values.max(axis=1, keepdims=True), 1.0, -1.0)

    def outputs(self, latent: Outputs, blind: Array, calibration: Calibration) -> Outputs:
        logits = log_ndtr(latent.mean / np.sqrt(latent.noise + latent.variance))
        logits[blind] = self.log_prior
        return latent._replace(probability=softmax(logits))

    def decision(self, mean: Array, probability: Array) -> Array:
        return ndtri(probability.clip(1e-300, 1 - 1e-16))


def best_temperature(scores: Array, observed: Observed) -> tuple[float, float]:
    """The τ that gives softmax(τ scores) the least cross-entropy, and that loss.

    A weak prior around 2 keeps τ finite when every sample is classified correctly.
    """
    scores = scores - scores.max(axis=1, keepdims=True)
    weights = observed.weights * ~observed.lone
    truth = np.einsum("ic,ic->i", scores, observed.values)

    # Only scores far beyond the targets' size can have their best τ outside these bounds.
    low, high = -12.0, 12.0
    # Of tiny scores, the prior makes a false minimum near 2. So the search starts at their size.
    log_tau = float(np.clip(-np.log(scores.std() + 1e-300), low, high))
    squares = scores**2
    for _ in range(_MOST_NEWTON_STEPS):
        tau = np.exp(log_tau)
        shares = np.exp(tau * scores)
        totals = np.einsum("ic->i", shares)
        means = np.einsum("ic,ic->i", shares, scores) / totals
        variances = np.einsum("ic,ic->i", shares, squares) / totals - means**2
        pull = tau * weights @ (means - truth)
        slope = pull + log_tau - _USUAL_LOG_TAU
        low, high = (low, log_tau) if slope > 0 else (log_tau, high)
        # Newton's step in log τ, or a bisection where that would leave the bracket.
        step = -slope / (tau**2 * weights @ variances + max(pull, 0) + 1)
        step = step if low <= log_tau + step <= high else (low + high) / 2 - log_tau
        log_tau += step
        if abs(step) < 1e-4:
            break
    return float(np.exp(log_tau)), float(weights @ (np.log(totals) - tau * truth) + pull * step)
