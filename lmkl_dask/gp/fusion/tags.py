"""Weighs the views of a sample whose label is a set of tags.

Different tags may rest on different views, so the views are judged as for several targets. The
share that this predicts for a tag then goes through the tag's logistic curve.
"""

from typing import Annotated

import numpy as np
from scipy.special import softmax

from lmkl_dask.arrays import Array
from lmkl_dask.gp.fusion.evidence import Evidence, HeldOutSamples, Joint
from lmkl_dask.gp.fusion.regression import DOUBTS, RegressionRule
from lmkl_dask.gp.likelihoods import Calibration, Outputs, Tags
from lmkl_dask.gp.likelihoods.tags import chances, log_losses

_MOST_LOSS = 1.01
"""What sound training samples may pay, as a factor on the log loss."""
_MOST_SETS = 12


class TagRule(RegressionRule, kind="tag_rule"):
    """A tag's logit is `offsets` + `slopes` · its share. The commonest `sets` stand for classes."""

    offsets: Annotated[Array, "offsets(output)"]
    slopes: Annotated[Array, "slopes(output)"]
    sets: Annotated[Array, "sets(set, output)"]
    prior: Annotated[Array, "prior(set)"]
    set_slopes: Annotated[Array, "set_slopes(output, set)"]
    set_offsets: Annotated[Array, "set_offsets(set)"]

    def __init__(
        self,
        held: HeldOutSamples,
        likelihood: Tags,
        calibration: Calibration,
        odds: float,
        random: np.random.Generator,
    ) -> None:
        self.offsets = likelihood.decode(likelihood.encode(np.zeros(1)), calibration)
        self.slopes = np.exp(calibration.log_temperature) / likelihood.scale
        super().__init__(held, likelihood, odds, random)
        self._tell_sets_apart(held)

    def combine(self, evidence: Evidence, joint: Joint, odds: float, adapt: bool) -> Outputs:
        given = joint.outputs
        shares = given._replace(mean=self._values(given.mean), variance=given.variance[:, :0])
        fused = super().combine(evidence, joint._replace(outputs=shares), odds, adapt)
        logits = self.offsets + self.slopes * fused.mean
        return given._replace(mean=logits, probability=chances(logits))

    def _values(self, mean: Array) -> Array:
        return (mean - self.offsets) / self.slopes

    def _ignore_usual_doubts(self, held: HeldOutSamples, odds: float) -> None:
        def loss(odds: float) -> float:
            logits = self.combine(held.evidence, held.joint, odds, True).mean
            return float(held.weights @ log_losses(logits, held.values).sum(axis=1))

        most = _MOST_LOSS * loss(0.0)
        for doubt in DOUBTS[3:]:
            self.mean_doubt = doubt
            if loss(odds) <= most:
                break

    def classes(self, values: Array) -> Array:
        """The nearest of the `sets`."""
        return (self.sets.sum(axis=1) - 2 * (values > 0.5) @ self.sets.T).argmin(axis=1)

    def posterior(self, evidence: Evidence, odds: float) -> Array:
        return softmax(_mean_scores(evidence) @ self.set_slopes + self.set_offsets, axis=1)

    def _tell_sets_apart(self, held: HeldOutSamples) -> None:
        """By linear discriminants of the views' mean scores, within the span of the sets' means."""
        sets, sizes = np.unique(held.values > 0.5, axis=0, return_counts=True)
        self.sets = sets[np.argsort(-sizes, kind="stable")[:_MOST_SETS]].astype(float)
        classes, scores = self.classes(held.values), _mean_scores(held.evidence)
        members = np.eye(len(self.sets))[classes]
        self.prior, means = members.mean(axis=0), members.T @ scores / members.sum(0)[:, None]
        span = np.linalg.qr(means.T)[0]
        within = (scores - means[classes]) @ span
        spread = within.T @ within / len(within)
        spread += (0.01 * spread.diagonal().mean() + 1e-9) * np.eye(len(spread))
        self.set_slopes = span @ np.linalg.solve(spread, (means @ span).T)
        self.set_offsets = np.log(self.prior) - (means * self.set_slopes.T).sum(axis=1) / 2


def _mean_scores(evidence: Evidence) -> Array:
    return evidence.scores.sum(axis=1) / evidence.present.sum(axis=1, keepdims=True).clip(1)
