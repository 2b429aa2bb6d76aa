"""What a likelihood is, and what it takes and gives."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np

from lmkl_dask.arrays import Array, Rows, dense
from lmkl_dask.gp.kernel.parameters import Context, Gradient, ParameterGroup, Prior
from lmkl_dask.gp.learning.leave_one_out import HeldOut
from lmkl_dask.gp.likelihoods.agreement import Agreement, CorrelationAgreement
from lmkl_dask.gp.training_set import TrainingSet
from lmkl_dask.storage.schema import Stored


class Observed(NamedTuple):
    """What a loss needs of some samples. For classes, `values` holds each class's share.

    A `lone` sample has a class that no other group has, so nothing could predict it.
    """

    y: Array
    values: Array
    weights: Array
    replicates: Array
    scatter: Array
    groups: Array
    lone: Array

    def take(self, rows: Array | slice) -> "Observed":
        return Observed(*(part[rows] for part in self))


class Outputs(NamedTuple):
    """Predictions for some samples. What a likelihood lacks, or was not asked for, has no columns.

    For classes, `mean` is the latent mean, whose largest wins; `Likelihood.scores` are calibrated.
    For regression all is in the targets' units. `variance` is the latent function's, and `noise`
    that of one observation.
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

    # What `TargetCalibration` learns.
    log_spread: ClassVar[Any] = 0.0
    noise_factors: ClassVar[Any] = None

    def factors(self, columns: int) -> Array:
        """What the noise of each column is multiplied by."""
        return np.ones(columns) if self.noise_factors is None else self.noise_factors

    def with_columns(self, spread: Rows) -> Self:
        """Move its columns by a matrix (old column, new column) of 0 and 1."""
        return replace(self, bias=self.bias @ spread)

    def priors(self, context: Context) -> dict[str, Prior]:
        if not context.classes or context.settings.objective != "loo":
            return {}
        bias = {"bias": Prior(0.6 / context.classes)} if context.settings.center_targets else {}
        return bias | {"log_temperature": Prior(1.0, 0.3)}

    def carried_to(self, start: Self) -> Self:
        """The classes may have changed, so their biases start anew."""
        return replace(self, bias=start.bias)


class Likelihood(Stored):
    """Encodes targets as Y = (values - centre) / scale, and judges and decodes predictions of Y.

    *Scores* are calibrated predictions: logits of classes or tags, or values of targets.
    """

    starting_noise: ClassVar[float]
    has_classes: ClassVar[bool] = False
    """Whether the columns are classes or tags, whose values are shares."""
    picks_one: ClassVar[bool] = False
    """Whether a sample has just one of the columns."""
    takes_soft_labels: ClassVar[bool] = False
    decisiveness: ClassVar[float] = 1.0
    """The power that the odds of a failed view are raised to, before predictions are mixed."""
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

    def starting_calibration(self) -> Calibration:
        return Calibration(np.zeros(len(self.prior)))

    def held_from(self, earlier: Self) -> Self:
        """With the encoding that weights were learned under. `earlier` may have fewer columns."""
        held = copy(self)
        held.unit = earlier.unit
        if len(self.prior) == len(earlier.prior):
            held.centre, held.scale = earlier.centre, earlier.scale
        else:
            held.scale = np.full_like(self.scale, earlier.scale[0])
        return held

    def gaussian(self) -> "Likelihood":
        """The likelihood under which samples are held out."""
        return self

    def encode(self, values: Array) -> Array:
        return (values - self.centre) / self.scale

    def solver_targets(self, values: Array) -> Array:
        """What the final solve fits."""
        return self.encode(values)

    def observed(self, data: TrainingSet, entries: Array | slice) -> Observed:
        values = dense(data.targets[entries])
        return Observed(
            self.encode(values),
            values,
            data.weights[entries] / self.unit,
            data.replicates[entries],
            data.scatter[entries] @ self.scale**-2 / self.unit,
            data.groups[entries],
            np.zeros(len(values), bool),
        )

    def rounds(self, observed: Observed) -> Array:
        """Codes of the samples that are held out together, or -1 if each is alone."""
        return observed.groups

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
        """`start`, made to suit these held-out predictions."""
        raise NotImplementedError

    def sharpness(self, scores: Array, observed: Observed) -> float:
        """The factor on these held-out scores that makes them as sure as they should be."""
        return 1.0

    def line(self, calibration: Calibration) -> tuple[Array, Array]:
        """Each column's slope and offset from a prediction of Y to its score."""
        raise NotImplementedError

    def decode(self, mean: Array, calibration: Calibration) -> Array:
        """From predictions of Y to `Outputs.mean`."""
        slope, offset = self.line(calibration)
        return slope * mean + offset

    def scores(self, outputs: Outputs) -> Array:
        return outputs.mean

    def with_scores(self, outputs: Outputs, scores: Array, calibration: Calibration) -> Outputs:
        """`outputs`, moved to these scores."""
        raise NotImplementedError

    def normalized(self, scores: Array) -> Array:
        """Without what does not change the prediction."""
        return scores

    def expected(self, scores: Array) -> Array:
        """The probabilities, or the targets in units of their deviation."""
        raise NotImplementedError

    def mix(self, scores: Array, weights: Array) -> Array:
        """The scores of a mixture, from `scores` (sample, part, column) and (sample, part)."""
        raise NotImplementedError

    def agreement(self, lift: Array, usual: Array, usable: Array, observed: Observed) -> Agreement:
        """Fitted to held-out scores, as `Agreement` takes them."""
        return CorrelationAgreement.fit(lift, usable, observed.y, np.ones_like(self.scale))

    def squared_errors(self, scores: Array, observed: Observed) -> Array:
        """Of each target, which widen its intervals. Classes and tags have none."""
        return np.zeros(0)

    def mean_loss(self, scores: Array, observed: Observed) -> float:
        """In nats for each sample, up to a constant."""
        raise NotImplementedError

    def figures(self, scores: Array, observed: Observed) -> dict[str, float]:
        """Named figures of merit, the most telling first."""
        raise NotImplementedError

    def outputs(self, latent: Outputs, blind: Array, calibration: Calibration) -> Outputs:
        """From `latent`, in the units of Y. The `blind` samples have no view, and get the prior."""
        raise NotImplementedError

    def decision(self, mean: Array, probability: Array) -> Array:
        """Scores that rank the classes as their probabilities do."""
        return mean
