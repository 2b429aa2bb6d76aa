"""One Bayesian mixture over "all views of the sample are sound" and "view v has failed".

Let p be the prediction from all views, p_v that from view v alone, and p_-v that from the others.
A view that has failed says nothing, so by Bayes' rule

    w_v        = odds · surprise_v / agreement_v,   odds = rate / (1 - rate) / views
    prediction ∝ p + Σ_v w_v p_-v
    health_v   = 1 - w_v / (1 + Σ_u w_u)

`experts.py` gives p_v and p_-v, `looks.py` the surprise, and `likelihoods/agreement.py` the
agreement. The same rule gives p as the product p_v p_-v / p(y). So p is the joint model's
prediction, mixed with these products as far as held-out samples favour them.

The code holds the surprise and the agreement as logarithms, and predictions as *scores*: log
probabilities of classes, logits of tags, or targets. A mixture of targets is their mean, which a
little doubt would already move, so there the prediction takes w_v to the power `decisiveness`.
Last, the scores are multiplied by `sharpness`, which calibrates the mixture.

A missing view is a failure that is known: p_-v then takes the place of p.
"""

from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy.optimize import minimize_scalar

from lmkl_dask.arrays import Array, softmax, spans
from lmkl_dask.gp.fusion.experts import Experts
from lmkl_dask.gp.fusion.looks import Looks
from lmkl_dask.gp.kernel.covariance import Points
from lmkl_dask.gp.kernel.localized import LocalizedKernel
from lmkl_dask.gp.likelihoods import Calibration, Likelihood, Observed, Outputs
from lmkl_dask.gp.likelihoods.agreement import Agreement
from lmkl_dask.gp.settings import USUAL_FAILURE_RATE
from lmkl_dask.storage.schema import Stored

_STRIP_CELLS = 2**22
"""Of the experts' tiles, (expert, sample, basis)."""


class Evidence(NamedTuple):
    """What the views say of some samples. `present` and the log `surprise` are (sample, view)."""

    present: Array
    surprise: Array
    scores: Array
    """(sample, expert, column)"""


class Belief(NamedTuple):
    """`health` is (sample, view), and NaN where a view is missing."""

    health: Array
    weights: Array
    """(sample, part): the share of p in the prediction, and then that of each expert."""
    products: Array
    """(sample,): the share of the products in p."""
    sharpness: Array
    """(sample, 1). With a single view there is no doubt to make up for."""


@dataclass(frozen=True)
class Fusion(Stored, kind="view_mixture"):
    experts: Annotated[Experts, "experts"]
    looks: Annotated[Looks, "looks"]
    agreement: Annotated[Agreement, "agreement"]
    usual: Annotated[Array, "usual(view, output)"]
    """p(y) as each view alone predicts it on average, in scores."""
    squared_errors: Annotated[Array, "squared_errors(expert, target)"]
    odds: Annotated[float, "odds"]
    decisiveness: Annotated[float, "decisiveness"]
    expects_failures: Annotated[bool, "expects_failures"]
    """Otherwise the health is told, and changes no prediction."""
    adapts_to_missing: Annotated[bool, "adapts_to_missing"]
    product_share: Annotated[float, "product_share"] = 0.0
    sharpness: Annotated[float, "sharpness"] = 1.0
    """A factor on the mixture's scores. Its doubts would make it too modest about sound samples."""

    @classmethod
    def fit(
        cls,
        likelihood: Likelihood,
        experts: Experts,
        looks: Looks,
        held: Evidence,
        joint: Array,
        observed: Observed,
        failure_rate: float,
        adapts_to_missing: bool,
        own_share: float,
    ) -> Self:
        """From held-out samples: their evidence, and the `joint` model's scores.

        The experts have seen `own_share` of that model's samples, and their products get no more.
        """
        alone = held.scores[:, experts.kernels.alone]
        shares = (held.present + 1e-12) / (held.present + 1e-12).sum(axis=0)
        usual = likelihood.mix(alone.transpose(1, 0, 2), shares.T)
        usable = held.present & (held.present.sum(axis=1, keepdims=True) > 1)
        lift = (likelihood.normalized(alone) - usual) * held.present[..., None]
        errors = [
            likelihood.squared_errors(one, observed) for one in held.scores.transpose(1, 0, 2)
        ]
        rate = failure_rate or USUAL_FAILURE_RATE
        views = len(usual)
        fusion = cls(
            experts,
            looks,
            likelihood.agreement(lift, usual, usable, observed),
            usual,
            np.array(errors),
            odds=rate / (1 - rate) / views,
            decisiveness=likelihood.decisiveness,
            expects_failures=failure_rate > 0 and views > 1,
            adapts_to_missing=adapts_to_missing,
        )
        if not fusion.expects_failures:
            return fusion
        best = fusion._best_share(likelihood, held, joint, observed)
        fusion = replace(fusion, product_share=min(best, own_share))
        scores, _ = fusion._mixture(likelihood, joint, held, fusion.believe(likelihood, held))
        return replace(fusion, sharpness=likelihood.sharpness(scores, observed))

    def acts_on(self, present: Array) -> bool:
        """Whether it has a say in the prediction of any of these samples."""
        return self.expects_failures or (self.adapts_to_missing and not present.all())

    def evidence(self, kernel: LocalizedKernel, points: Points, terms: Array) -> Evidence:
        """`terms` are those of the joint model's mean, as (sample, term, column)."""
        basis = self.experts.basis
        scores = []
        looks = []
        for strip in self.strips(len(terms)):
            rows = points.take(strip)
            gram = kernel.gram(rows, basis)
            tiles = self.experts.tiles(kernel, gram, rows.gates).of(slice(None))
            scores.append(self.experts.scores(tiles, terms[strip], rows.gates))
            looks.append(self.looks.measure(kernel, gram, rows, basis))
        surprise = self.looks.surprise(np.concatenate(looks))
        return Evidence(kernel.present(points), surprise, np.concatenate(scores))

    def strips(self, count: int) -> list[slice]:
        experts, basis, _ = self.experts.coefficients.shape
        return spans(count, max(_STRIP_CELLS // experts // basis, 16))

    def believe(self, likelihood: Likelihood, evidence: Evidence) -> Belief:
        """The formula."""
        present, log_surprise, scores = evidence
        kernels = self.experts.kernels
        samples = np.arange(len(present))[:, None]
        count = present.sum(axis=1, keepdims=True)
        rest = self._rest(present)
        lift = (likelihood.normalized(scores[:, kernels.alone]) - self.usual) * present[..., None]
        log_agreement = self.agreement(lift) * (count > 1)
        log_odds = np.where(present, np.log(self.odds) + log_surprise - log_agreement, -np.inf)
        health = np.where(present, 1 - _chances(log_odds)[:, 1:], np.nan)

        # A sample's last view has none to stand in for it.
        heeded = (count > 1) & self.expects_failures
        chances = _chances(np.where(heeded, self.decisiveness * log_odds, -np.inf))
        weights = np.zeros((len(present), 1 + len(kernels.members)))
        np.add.at(weights, (samples, 1 + rest), chances[:, 1:])
        complete = present.all(axis=1)
        lacking = ~complete & (count[:, 0] > 0) & self.adapts_to_missing
        weights[:, 0] = chances[:, 0] * ~lacking
        if lacking.any():
            weights[lacking, 1:] += chances[lacking, :1] * self._stand_ins(present[lacking])
        products = np.where(complete, self.product_share, 0.0)
        return Belief(health, weights, products, np.where(count > 1, self.sharpness, 1.0))

    def predict(
        self,
        likelihood: Likelihood,
        calibration: Calibration,
        joint: Outputs,
        evidence: Evidence,
        belief: Belief,
    ) -> Outputs:
        """The mixture, from the `joint` model's outputs. Doubt widens the variance of a target."""
        scores, parts = self._mixture(likelihood, likelihood.scores(joint), evidence, belief)
        fused = likelihood.with_scores(joint, scores, calibration)
        if not (joint.variance.size and self.squared_errors.size):
            return fused
        own = np.maximum(self.squared_errors - joint.noise[:, None], joint.variance[:, None])
        variances = np.concatenate([joint.variance[:, None], own], axis=1)
        spread = variances + (parts - scores[:, None]) ** 2
        return fused._replace(variance=np.einsum("ip,ipc->ic", belief.weights, spread))

    def shares(self, belief: Belief) -> Array:
        """(sample, part): how far the scores follow the joint model's, and then each expert's."""
        kernels = self.experts.kernels
        shares = belief.weights.copy()
        factors = np.bincount([*kernels.alone, *kernels.without]) / len(kernels.alone)
        shares[:, 1:] += (shares[:, 0] * belief.products)[:, None] * factors
        shares[:, 0] *= 1 - belief.products
        return belief.sharpness * shares

    def _mixture(
        self, likelihood: Likelihood, joint: Array, evidence: Evidence, belief: Belief
    ) -> tuple[Array, Array]:
        """Its scores, and those of its parts, as (sample, part, column)."""
        both = np.stack([joint, self._product(likelihood, evidence.scores)], axis=1)
        sound = likelihood.mix(both, np.column_stack([1 - belief.products, belief.products]))
        parts = np.concatenate([sound[:, None], evidence.scores], axis=1)
        return belief.sharpness * likelihood.mix(parts, belief.weights), parts

    def _best_share(
        self, likelihood: Likelihood, held: Evidence, joint: Array, observed: Observed
    ) -> float:
        """Of the products in p, by the loss on complete samples."""
        rows = held.present.all(axis=1) & ~observed.lone
        if not rows.any():
            return 0.0
        both = np.stack([joint, self._product(likelihood, held.scores)], axis=1)[rows]
        known = observed.take(rows)

        def loss(share: float) -> float:
            scores = likelihood.mix(both, np.tile([1 - share, share], (len(both), 1)))
            # The prior leaves a tie to the joint model.
            return len(both) * likelihood.mean_loss(scores, known) - 2 * np.log1p(-share)

        return float(minimize_scalar(loss, bounds=(0, 1), options={"xatol": 1e-7}).x)

    def _product(self, likelihood: Likelihood, scores: Array) -> Array:
        """p_v p_-v / p(y), averaged over the views. Scores add where probabilities multiply."""
        kernels = self.experts.kernels
        products = scores[:, kernels.alone] + scores[:, kernels.without] - self.usual
        return likelihood.mix(products, np.full(products.shape[:2], 1 / len(self.usual)))

    def _rest(self, present: Array) -> Array:
        """(sample, view): the expert for the other views. Of two views, that is the other's own."""
        kernels = self.experts.kernels
        views = np.arange(present.shape[1])
        other = ((present @ views)[:, None] - views).clip(0, len(views) - 1)
        return np.where(present.sum(1, keepdims=True) == 2, kernels.alone[other], kernels.without)

    def _stand_ins(self, present: Array) -> Array:
        """(sample, expert): who answers for the views that are left.

        With several views lost and several left, no expert fits. Those without one of the lost
        views then share the answer, and see the others with their gates at 0.
        """
        kernels = self.experts.kernels
        experts = np.eye(len(kernels.members))
        shares = ~present @ experts[kernels.without] / (~present).sum(axis=1, keepdims=True)
        return np.where(
            present.sum(1, keepdims=True) == 1, present @ experts[kernels.alone], shares
        )


def _chances(log_odds: Array) -> Array:
    """That all views are sound, and then that each has failed."""
    return softmax(np.column_stack([np.zeros(len(log_odds)), log_odds]))
