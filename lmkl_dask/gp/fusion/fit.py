"""Fits the fusion on a bounded set of training samples, each held out in turn."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lmkl_dask.arrays import Array, Rows, spans
from lmkl_dask.data.checks import MISSING, row_states
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.covariance import Points
from lmkl_dask.gp.fusion.baseline import Baseline, Moments, repeated_share
from lmkl_dask.gp.fusion.classes import ClassRule
from lmkl_dask.gp.fusion.evidence import Evidence, HeldOutSamples, Joint, Rule, failure_odds
from lmkl_dask.gp.fusion.experts import Expert, Opinion, fit_expert
from lmkl_dask.gp.fusion.model import Fusion, Parts, is_familiar
from lmkl_dask.gp.fusion.regression import RegressionRule
from lmkl_dask.gp.fusion.shift import Shift
from lmkl_dask.gp.fusion.tags import TagRule
from lmkl_dask.gp.kernel import LocalizedKernel
from lmkl_dask.gp.learning.leave_one_out import Folds
from lmkl_dask.gp.likelihoods import Classes, Likelihood, Observed, Outputs, Regression, Tags
from lmkl_dask.gp.plan import judged_samples
from lmkl_dask.gp.settings import USUAL_FAILURE_RATE
from lmkl_dask.gp.solvers.posterior import Posterior
from lmkl_dask.tiles import blas
from lmkl_dask.tiles.jitter import add_to_diagonal, with_jitter

_CENTRED_ON = 384
_FEWEST_MISSING = 10
"""A view that is missing in fewer training samples has taught the model nothing of its absence."""
_STRIP = 256


class FusionInputs(NamedTuple):
    """`observed` belongs to the experts' samples, which are drawn at random from `total`."""

    likelihood: Likelihood
    observed: Observed
    total: int
    failure_rate: float
    adapt_to_missing: bool
    seed: int


def fit_fusion(
    session: Session,
    graph: Graph,
    kernel: LocalizedKernel,
    posterior: Posterior,
    points: Ref,
    raw: Sequence[Ref],
    inputs: FusionInputs,
) -> Fusion:
    """`points` and the `raw` rows of each view, if there are any, are tasks of `graph`."""
    views = [layer.position for layer in kernel.layers]
    members = np.unique(views)[:, None] == views
    count, columns = inputs.observed.y.shape
    judged = judged_samples(count, len(members), columns)
    shared, given, likelihood, observed = session.share([kernel, inputs, *inputs[:2]])
    experts = [
        graph.add(
            fit_expert, shared, np.flatnonzero(own).tolist(), points, likelihood, observed, judged
        )
        for own in members
    ]
    held = graph.add(_held_out_by_noise, shared, points, observed, judged)
    final = posterior.means(session, shared)(graph, graph.add(_first, points), True)
    moments = [graph.add(_moments, raw[at]) if raw else None for at in np.unique(views)]
    task = graph.add(_assemble, shared, points, given, members, experts, held, final, moments)
    return session.compute(graph, [task], "fuse")[0]


def _first(points: Points) -> Points:
    return points.take(slice(_CENTRED_ON))


def _moments(rows: Rows) -> Moments | None:
    present = row_states(rows) < MISSING
    return Moments.of(rows[present]) if present.any() else None


def _held_out_by_noise(
    kernel: LocalizedKernel, points: Points, observed: Observed, judged: int
) -> Array:
    if (factors := kernel.weights.calibration.noise_factors) is None:
        return _held_out_terms(kernel, points, observed, judged)
    terms = np.empty((judged, points.gates.shape[1] + 1, len(factors)))
    for factor in np.unique(factors):
        noisy, own = points._replace(noise=points.noise * factor), factors == factor
        some = observed._replace(y=observed.y[:, own])
        terms[..., own] = _held_out_terms(kernel, noisy, some, judged)
    return terms


def _held_out_terms(
    kernel: LocalizedKernel, points: Points, observed: Observed, judged: int
) -> Array:
    """Each layer's term of the joint mean, as (sample, term, column), with the sample held out.

    Leaving a group G out turns the coefficients a = K⁻¹ Y into a - K⁻¹[:, G] residual[G].
    """
    points, count = points.astype(np.float64), len(observed.y)
    matrix = np.zeros((count, count))
    for strip in spans(count, _STRIP):
        matrix[strip, : strip.stop] = kernel.tile(
            points.take(strip), points.take(slice(strip.stop))
        )

    def invert(jitter: float) -> Array:
        root = add_to_diagonal(matrix.copy(), points.noise, jitter)
        blas.factorize(root)
        blas.invert_triangular(root)
        return root.T @ root

    inverse, folds = with_jitter(invert, 1e-10)[0], Folds(observed.groups)
    solved = inverse @ observed.y
    residual = folds.hold_out(inverse[folds.rows, folds.cols], solved).residual
    parts = []
    for strip in spans(judged, _STRIP):
        pairs = (folds.rows >= strip.start) & (folds.rows < strip.stop)
        rows, cols = folds.rows[pairs] - strip.start, folds.cols[pairs]
        related, places = np.unique(cols, return_inverse=True)
        same = np.zeros((strip.stop - strip.start, len(related)))
        same[rows, places] = 1
        both = kernel.terms(points.take(strip), points, np.hstack([solved, inverse[related].T]))
        whole, pulls = np.split(both, [solved.shape[1]], axis=2)
        parts.append(whole - (pulls * same[:, None]) @ residual[related])
    return np.concatenate(parts)


def _assemble(
    kernel: LocalizedKernel,
    points: Points,
    inputs: FusionInputs,
    members: Array,
    fitted: list[tuple[Expert, Opinion]],
    terms: Array,
    final: Array,
    moments: list[Moments | None],
) -> Fusion:
    likelihood, calibration, judged = inputs.likelihood, kernel.weights.calibration, len(terms)
    experts, opinions = zip(*fitted, strict=True)
    everywhere = points.gates[:, : members.shape[1]].any(axis=2) @ members.T
    present, gates = everywhere[:judged], points.gates[:judged]
    evidence = Evidence(present, *(np.stack(one, axis=1) for one in zip(*opinions, strict=True)))
    often_missing = (~everywhere).sum(axis=0) >= _FEWEST_MISSING
    values, weights = inputs.observed.values[:judged], inputs.observed.weights[:judged]

    nothing = np.zeros((judged, 0))
    latent = Outputs(terms.sum(axis=1), nothing, points.noise[:judged, None], nothing)
    # The stand-in for the joint model is Gaussian under any likelihood.
    decode = Classes.outputs if isinstance(likelihood, Classes) else type(likelihood).outputs
    outputs = decode(likelihood, latent, np.zeros(judged, bool), calibration)  # type: ignore[arg-type]
    parts = Parts.of(members, terms, gates)(terms, gates)
    joint = Joint(outputs, parts, is_familiar(present, often_missing))
    held = HeldOutSamples(evidence, joint, values, weights / weights.mean())

    odds = failure_odds(inputs.failure_rate or USUAL_FAILURE_RATE, len(members))
    random = np.random.default_rng(inputs.seed)
    if isinstance(likelihood, Regression):
        rule: Rule = RegressionRule(held, likelihood, odds, random)
    elif isinstance(likelihood, Tags):
        rule = TagRule(held, likelihood, calibration, odds, random)
    else:
        tau, share = float(np.exp(calibration.log_temperature)), len(everywhere) / inputs.total
        rule = ClassRule(held, likelihood.prior, tau, odds, share, random)

    # The probit's latent function has a scale of its own.
    spreads = inputs.observed.y[: len(final)].std(), final.sum(axis=1).std() + 1e-12
    gain = float(spreads[0] / spreads[1]) if likelihood.needs_variance else 1.0
    repeated = np.array([repeated_share(expert.features[0]) for expert in experts])
    scores = evidence.scores.astype(np.float32)
    fusion = Fusion(
        list(experts),
        Parts.of(members, final, points.gates[: len(final)], gain),
        rule,
        often_missing,
        # A lone view has none to stand in for it.
        inputs.failure_rate if len(members) > 1 else 0.0,
        inputs.adapt_to_missing,
        Baseline(present, scores, evidence.surprise, rule.classes(values), repeated, moments),
    )
    if not (likelihood.has_classes and fusion.acts_on(np.abs(gates).sum(axis=2) > 0).any()):
        return fusion
    fused = rule.combine(evidence, joint, odds * bool(fusion.failure_rate), inputs.adapt_to_missing)
    return replace(fusion, shift=Shift.between(outputs.probability, fused.probability))
