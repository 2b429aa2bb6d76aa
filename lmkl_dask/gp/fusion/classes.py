"""Weighs the views of a sample whose label is a class.

With r_v(y) = p(y | view v alone) / p(y), and o_v the odds that view v has failed and says nothing,

    late(y) ∝ p(y) Π_v (r_v(y) + o_v)

sums over all choices of sound views. That gives each view's health. The prediction is a weighted
sum of logits: the joint model's while all is well, and otherwise three others. These are the sound
views' parts of the joint model, `late`, and the sum of the sound experts' logits. Each has one
weight for a failure that is only suspected, one for a view that is known to be lost, and one for
many such. The weights are fitted on held-out samples whose views the fit swaps and drops.
"""

from typing import Annotated, NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import bdtr

from lmkl_dask.arrays import Array, log_softmax, row_means, softmax
from lmkl_dask.gp.fusion.evidence import (
    Evidence,
    HeldOutSamples,
    Joint,
    Rule,
    one_view_each,
    take_from,
)
from lmkl_dask.gp.likelihoods import Outputs

_SHARPNESS = 1.1
"""Experts that are a little too sure tell a swapped view better than calibrated ones."""
_SURPRISE_OF_A_DRIFT = 1.5
_USUAL = np.array([0.0, 0.0, 0.0, 0.4, 0.4, 0.4, 0.4, 0.4, 0.4, 0.2, 0.2, 0.2])
"""The prior means of `blend`, in the order of `_terms`."""
_PULL = np.array([30.0, 5.0, 5.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0])
_BY_CHANCE = 0.01
_LATE = [0, 6, 7, 8, 9, 10, 11]


class _Belief(NamedTuple):
    late: Array
    health: Array
    sound: Array
    """(sample,): the probability that all views present are sound."""


class ClassRule(Rule, kind="class_rule"):
    """`temperatures` say how sure experts are. `blend` allows for views that repeat each other."""

    prior: Annotated[Array, "prior(output)"]
    temperatures: Annotated[Array, "temperatures(view)"]
    score_sizes: Annotated[Array, "score_sizes(view)"]
    """The mean length of each expert's held-out scores."""
    joint_temperature: Annotated[float, "joint_temperature"]
    blend: Annotated[Array, "blend(term)"]

    def __init__(
        self,
        held: HeldOutSamples,
        prior: Array,
        joint_temperature: float,
        odds: float,
        basis_share: float,
        random: np.random.Generator,
    ) -> None:
        """`basis_share` is the share of the training samples that the experts have seen."""
        self.prior, self.joint_temperature = np.maximum(prior, 1e-12), joint_temperature
        self.temperatures = np.array(
            [self._temperature(held, view) for view in range(held.evidence.present.shape[1])]
        )
        sizes, present = np.linalg.norm(held.evidence.scores, axis=2), held.evidence.present
        self.score_sizes = sizes.sum(axis=0) / present.sum(axis=0).clip(1)
        made = _with_failures(held, odds, random)
        design = self._terms(made.evidence, made.joint, odds, adapt=True)
        self.blend = _fit_blend(*design, made, _USUAL, _PULL)
        if self._spoils_sound_samples(held, odds):
            self._temper(made, odds)
            design = self._terms(made.evidence, made.joint, odds, adapt=True)
            self.blend = _fit_blend(*design, made, _USUAL, _PULL)
        if basis_share < 1:
            # The joint model has seen more samples than its stand-in here, and earns more say.
            usual, pull = _USUAL.copy(), _PULL.copy()
            usual[_LATE], pull[_LATE] = self.blend[_LATE] * np.sqrt(basis_share), 1e9
            self.blend = _fit_blend(*design, made, usual, pull)

    def health(self, evidence: Evidence, odds: float) -> Array:
        return self._belief(evidence, odds).health

    def classes(self, values: Array) -> Array:
        return values.argmax(axis=1)

    def posterior(self, evidence: Evidence, odds: float) -> Array:
        return np.exp(self._belief(evidence, odds).late)

    def agreement(self, evidence: Evidence, view: int) -> Array:
        others = evidence.keeping(np.arange(len(self.temperatures)) != view)
        ratios = self._ratios(evidence)[:, view]
        return np.log((self.posterior(others, 0.05) * ratios).sum(axis=1) + 1e-30)

    def combine(self, evidence: Evidence, joint: Joint, odds: float, adapt: bool) -> Outputs:
        base, terms = self._terms(evidence, joint, odds, adapt)
        logits, own = base + terms @ self.blend, _logits(joint.outputs)
        change = (logits - own - row_means(logits - own)[:, None]) / self.joint_temperature
        mean = joint.outputs.mean + change
        return joint.outputs._replace(mean=mean, probability=softmax(logits))

    def _temperature(self, held: HeldOutSamples, view: int) -> float:
        scores, weights = (
            held.evidence.scores[:, view],
            held.weights * held.evidence.present[:, view],
        )

        def loss(log_tau: float) -> float:
            logs = log_softmax(np.log(self.prior) + np.exp(log_tau) * scores)
            return -weights @ (held.values * logs).sum(axis=1) + (log_tau - 0.5) ** 2 / 2

        found = minimize_scalar(loss, bounds=(-4, 4), method="bounded", options={"xatol": 0.02})
        return float(np.exp(found.x))

    def _spoils_sound_samples(self, held: HeldOutSamples, odds: float) -> bool:
        """Whether the rule turns more right answers wrong than the reverse, by a sign test."""
        fused = self.combine(held.evidence, held.joint, odds, adapt=True)
        before, after = (
            self.classes(one.probability) == self.classes(held.values)
            for one in (held.joint.outputs, fused)
        )
        mended, changed = int((after & ~before).sum()), int((after != before).sum())
        return bool(bdtr(mended, changed, 0.5) < _BY_CHANCE)

    def _temper(self, made: HeldOutSamples, odds: float) -> None:
        """Make the experts less sure, as far as that improves `late`.

        `late` takes them for independent, so weak ones that err alike would outvote a strong one.
        """
        calibrated, evidence, weights = self.temperatures, made.evidence, made.weights[:, None]
        failed = (odds * np.exp(evidence.surprise) * evidence.present)[..., None]

        def loss(logs: Array) -> tuple[float, Array]:
            self.temperatures = calibrated * np.exp(logs)
            late, ratios = self._belief(evidence, odds).late, self._ratios(evidence)
            centred = evidence.scores - ((evidence.scores * ratios) @ self.prior)[..., None]
            misses = weights * (np.exp(late) - made.values)
            slopes = np.einsum("ic,ivc->v", misses, centred * ratios / (ratios + failed))
            value = logs @ logs / 2 - np.vdot(weights * made.values, late)
            return float(value), logs + slopes * _SHARPNESS * self.temperatures

        start = np.zeros(len(calibrated))
        found = minimize(loss, start, jac=True, bounds=[(-3, 0)] * len(start), tol=1e-6)
        self.temperatures = calibrated * np.exp(found.x)

    def _ratios(self, evidence: Evidence) -> Array:
        """r as (sample, view, class)."""
        logits = evidence.scores * (_SHARPNESS * self.temperatures)[:, None]
        ratios = np.exp(logits - logits.max(axis=2, keepdims=True))
        return ratios / (ratios @ self.prior)[..., None] + 1e-30

    def _belief(self, evidence: Evidence, odds: float) -> _Belief:
        ratios = self._ratios(evidence)
        either = ratios + (odds * np.exp(evidence.surprise) * evidence.present)[..., None]
        late = log_softmax(np.log(self.prior) + np.log(either).sum(axis=1))
        shares, chances = np.divide(ratios, either, out=ratios), np.exp(late)
        health = np.einsum("ivc,ic->iv", shares, chances).clip(0, 1) * evidence.present
        return _Belief(late, health, (shares.prod(axis=1) * chances).sum(axis=1))

    def _allowing_drift(self, evidence: Evidence) -> Evidence:
        """Bounds the surprise of a view whose expert gives scores of the usual size.

        A view can look new and still tell the class, so agreement must be able to save it.
        """
        sizes = np.linalg.norm(evidence.scores, axis=2)
        change = np.abs(np.log((sizes + 1e-12) / (self.score_sizes + 1e-12)))
        bound = _SURPRISE_OF_A_DRIFT + 2 * change
        return evidence._replace(surprise=np.minimum(evidence.surprise, bound))

    def _terms(
        self, evidence: Evidence, joint: Joint, odds: float, adapt: bool
    ) -> tuple[Array, Array]:
        """The logits are base + terms @ blend."""
        evidence = self._allowing_drift(evidence)
        belief, prior = self._belief(evidence, odds), np.log(self.prior)
        whole = (belief.sound * (evidence.present.all(axis=1) | (not adapt)))[:, None]
        heard = evidence if joint.heard is True else evidence.keeping(joint.heard)
        late = (belief if heard is evidence else self._belief(heard, odds)).late - prior
        own = _logits(joint.outputs) - prior
        parts = self.joint_temperature * np.einsum("iv,ivc->ic", belief.health, joint.parts)
        votes = np.einsum("iv,ivc->ic", belief.health * self.temperatures, heard.scores)
        familiar = (belief.sound * joint.familiar * adapt)[:, None]
        # A loss is known where a view is missing or looks wrong, and else only suspected.
        count, sound = evidence.present.shape[1], belief.sound[:, None]
        looks = (1 + odds) / (1 + odds * np.exp(evidence.surprise.clip(0))) * evidence.present
        fine = np.where(evidence.present, looks, 1).prod(axis=1, keepdims=True)
        known = sound - whole + (1 - sound) * (1 - fine)
        # From 0 with one view lost, to 1 with one view left.
        lost = ((count - 1 - looks.sum(axis=1, keepdims=True)) / max(count - 2, 1)).clip(0, 1)
        cases = [(1 - sound) * fine, known * (1 - lost), known * lost]
        terms = [
            whole * (late - own) * (odds > 0),
            familiar * (own - parts),
            familiar * (own - late),
        ]
        terms += [case * source for source in (parts, late, votes) for case in cases]
        return prior + whole * own, np.stack(terms, axis=2)


def _logits(outputs: Outputs) -> Array:
    return np.log(outputs.probability + 1e-300)


def _with_failures(
    held: HeldOutSamples, odds: float, random: np.random.Generator
) -> HeldOutSamples:
    """The samples as they are, with one view swapped, and with one or more views dropped."""
    evidence, joint = held.evidence, held.joint
    count, views = evidence.present.shape
    failed, donors = one_view_each(evidence.present, random), random.permutation(count)
    failed &= evidence.present[donors]
    parts = take_from(joint.parts, failed, donors)
    # The joint model would have taken the donor's part for the sample's own.
    moved = _logits(joint.outputs) + _slope(joint) * (parts - joint.parts).sum(axis=1)
    chances = np.where(random.random((count, 1)) < 0.5, 1.0, random.random((count, 1)))
    kept = (random.random((count, views)) < chances) & ~one_view_each(evidence.present, random)
    kept[~(kept & evidence.present).any(axis=1)] = True
    dropped = (evidence.present & ~kept).any(axis=1)
    rate = 1 - (1 + odds) ** -views
    probability = [joint.outputs.probability, softmax(moved), joint.outputs.probability]
    return HeldOutSamples(
        Evidence.join([evidence, evidence.swapped(failed, donors), evidence.keeping(kept)]),
        Joint(
            joint.outputs._replace(probability=np.concatenate(probability)),
            np.concatenate([joint.parts, parts, joint.parts]),
            np.concatenate([joint.familiar, joint.familiar, joint.familiar & ~dropped]),
        ),
        np.tile(held.values, (3, 1)),
        np.outer([1 - rate, rate, 0.5], held.weights).ravel(),
    )


def _slope(joint: Joint) -> float:
    """How the joint logits follow the sum of the parts, which leave out the joint view."""
    logits, parts = _logits(joint.outputs), joint.parts.sum(axis=1)
    parts = parts - parts.mean(axis=1, keepdims=True)
    return float(np.vdot(logits - logits.mean(axis=0), parts) / (np.vdot(parts, parts) + 1e-12))


def _fit_blend(base: Array, terms: Array, made: HeldOutSamples, usual: Array, pull: Array) -> Array:
    """Logistic regression under a normal prior, by Newton's method with halved steps."""
    flat, weights = terms.reshape(-1, terms.shape[2]), made.weights[:, None]

    def evaluate(blend: Array) -> tuple[float, Array]:
        logs = log_softmax(base + terms @ blend)
        return pull @ (blend - usual) ** 2 / 2 - np.vdot(weights * made.values, logs), np.exp(logs)

    blend, (loss, chances) = usual, evaluate(usual)
    for _ in range(20):
        slope = (weights * (chances - made.values)).ravel() @ flat + pull * (blend - usual)
        means = np.einsum("ic,ict->it", chances, terms)
        curvature = (flat.T * (weights * chances).ravel()) @ flat - (weights * means).T @ means
        step = np.linalg.solve(curvature + np.diag(pull), slope)
        if step @ slope < 1e-6:
            break
        while (tried := evaluate(blend - step))[0] > loss and np.abs(step).max() > 1e-9:
            step = step / 2
        blend, (loss, chances) = blend - step, tried
    return blend
