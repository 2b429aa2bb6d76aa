"""How labels become the process's targets Y, their loss, and how scores become predictions."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import log_ndtr, log_softmax, ndtri, softmax

from lmkl_dask.arrays import Array, dense
from lmkl_dask.gp.learning.leave_one_out import HeldOut
from lmkl_dask.gp.parameters import Context, Gradient, ParameterGroup, Prior
from lmkl_dask.gp.training_set import TrainingSet
from lmkl_dask.storage.schema import Stored


class Observed(NamedTuple):
    """What a loss needs of some samples. For classes, `values` holds each class's share."""

    y: Array
    values: Array
    weights: Array
    replicates: Array
    scatter: Array
    groups: Array


class Outputs(NamedTuple):
    """Predictions for some samples. What a likelihood lacks, or was not asked for, has no columns.

    For classes, `mean` holds the scores whose largest wins; for regression all is in the targets'
    units. `variance` is the latent function's, and `noise` that of one observation.
    """

    mean: Array
    variance: Array
    noise: Array
    probability: Array


@dataclass(frozen=True)
class Calibration(ParameterGroup, kind="calibration"):
    """Turns the scores of classes into probabilities: softmax(temperature · (scores + bias))."""

    bias: Annotated[Array, "bias(output)"]
    log_temperature: Annotated[float, "log_temperature"] = float(np.log(2.0))

    def priors(self, context: Context) -> dict[str, Prior]:
        if not context.classes or context.settings.objective != "loo":
            return {}
        bias = {"bias": Prior(0.6 / context.classes)} if context.settings.center_targets else {}
        return bias | {"log_temperature": Prior(1.0, 0.3)}

    def carried_to(self, start: Self) -> Self:
        """The classes may have changed, so their biases start anew."""
        return replace(self, bias=start.bias)


class Likelihood(Stored):
    """Encodes targets as Y = (values - centre) / scale, and judges and decodes predictions of Y."""

    starting_noise: ClassVar[float]
    has_classes: ClassVar[bool] = False
    needs_variance: ClassVar[bool] = False
    """Whether even the predicted means and probabilities depend on the latent variance."""

    prior: Annotated[Array, "mean(output)"]
    prior_variance: Annotated[Array, "variance(output)"]
    centre: Annotated[Array, "centre(output)"]
    scale: Annotated[Array, "scale(output)"]
    unit: Annotated[float, "weight_unit"]

    def __init__(self, data: TrainingSet, centred: bool, relative_weights: bool) -> None:
        # Where the noise is learned, only the weights' ratios can matter.
        self.unit = float(data.weights.sum() / data.replicates.sum()) if relative_weights else 1.0
        self.prior = data.weights @ data.targets / data.weights.sum()
        if self.has_classes:
            self.prior_variance = (self.prior * (1 - self.prior)).clip(0)
        else:
            squares = data.weights @ (data.targets - self.prior) ** 2 + data.scatter.sum(axis=0)
            self.prior_variance = squares / data.weights.sum()
        centre, deviation = self._encoding(centred)
        self.centre = np.zeros_like(self.prior) + centre
        self.scale = np.where(deviation > 1e-12 * np.abs(self.centre), deviation, 1.0)

    def _encoding(self, centred: bool) -> tuple[Array | float, Array | float]:
        """The centre and the scale."""
        raise NotImplementedError

    def held_from(self, earlier: Self) -> Self:
        """The likelihood for weights learned under `earlier`, which may have fewer classes."""
        if len(self.prior) == len(earlier.prior):
            return earlier
        held = copy(self)
        held.scale, held.unit = np.full_like(self.scale, earlier.scale[0]), earlier.unit
        return held

    def encode(self, values: Array) -> Array:
        return (values - self.centre) / self.scale

    def solver_targets(self, values: Array) -> Array:
        """What the final solve fits."""
        return self.encode(values)

    def observed(self, data: TrainingSet, entries: Array | slice) -> Observed:
        values, weights = dense(data.targets[entries]), data.weights[entries] / self.unit
        scatter = data.scatter[entries] @ self.scale**-2 / self.unit
        replicates, groups = data.replicates[entries], data.groups[entries]
        return Observed(self.encode(values), values, weights, replicates, scatter, groups)

    def loss(
        self, held: HeldOut, observed: Observed, calibration: Calibration
    ) -> tuple[float, Array, Array, Gradient]:
        """The leave-one-out loss, and its gradient by the means, variances and calibration."""
        raise NotImplementedError

    def noise_loss(self, observed: Observed, noise: Array) -> tuple[float, Array | float]:
        """What different targets at the same features say of the noise, and the gradient."""
        return 0.0, 0.0

    def screening_loss(self, residual: Array, observed: Observed) -> float:
        """A loss in nats that compares kernels whose scale and noise were not learned."""
        raise NotImplementedError

    def calibrated(self, held: HeldOut, observed: Observed, start: Calibration) -> Calibration:
        """`start`, with the temperature that suits these predictions."""
        return start

    def decode(self, mean: Array, calibration: Calibration) -> Array:
        """From predictions of Y to the scores of classes, or to the targets' units."""
        raise NotImplementedError

    def scores(self, decoded: Array, observed: Observed, calibration: Calibration) -> dict:
        """Named figures of merit. The last is a loss."""
        raise NotImplementedError

    def outputs(self, latent: Outputs, blind: Array, calibration: Calibration) -> Outputs:
        """From `latent`, in the units of Y. The `blind` samples have no view, and get the prior."""
        raise NotImplementedError

    def decision(self, mean: Array, probability: Array) -> Array:
        """Scores that rank the classes as their probabilities do."""
        return mean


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
