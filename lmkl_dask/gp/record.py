"""The one record of held-out predictions, and all that is fitted to them.

In order: the joint model's calibration, the experts', the looks, and the fusion. The record then
holds what the model as served predicts for each sample of the panel, had it not seen that sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.fusion.experts import ExpertKernels, Experts, expert_members
from lmkl_dask.gp.fusion.formula import Evidence, Fusion
from lmkl_dask.gp.fusion.looks import Looks
from lmkl_dask.gp.ids import Ids
from lmkl_dask.gp.kernel.covariance import Points
from lmkl_dask.gp.kernel.localized import LocalizedKernel
from lmkl_dask.gp.learning.held_out import (
    PanelExperts,
    PanelKernel,
    PanelPredictions,
    Rounds,
    hold_out,
)
from lmkl_dask.gp.learning.leave_one_out import HeldOut
from lmkl_dask.gp.learning.probes import HeldOutTerms
from lmkl_dask.gp.likelihoods import Calibration, Likelihood, Observed, Outputs
from lmkl_dask.gp.pool.term import SoftLabels, best_weight
from lmkl_dask.gp.selection.cross_fit import CrossFit
from lmkl_dask.storage.schema import Stored

Figures = dict[str, dict[str, float]]


@dataclass(frozen=True)
class HeldOutAnswers(Stored, kind="held_out_answers"):
    """Each held-out sample's labels and predictions. What is unknown has no columns."""

    truth: Annotated[Array, "truth(sample, output)"]
    values: Annotated[Array, "values(sample, output)"]
    probability: Annotated[Array, "probability(sample, column)"]
    deviation: Annotated[Array, "deviation(sample, target)"]
    lone: Annotated[Array, "lone(sample)"]
    """Samples of a class that no other group has. No figure counts them."""
    ids: Annotated[Ids | None, "ids"] = None
    rows: Annotated[Array | None, "rows(id)"] = None
    """The sample that each of the `ids` is, or is a copy of."""


@dataclass(frozen=True)
class ViewRecord(Stored, kind="held_out_views"):
    """What each view alone said of the panel, and its `figures` alone and when it is left out."""

    present: Annotated[Array, "present(sample, view)"]
    surprise: Annotated[Array, "surprise(sample, view)"]
    opinions: Annotated[Array, "opinions(sample, view, output)"]
    """As `Likelihood.expected` gives them."""
    figures: Annotated[Array, "figures(view, case)"]
    """The first figure of merit: of the view alone, without it, and with all views."""


@dataclass(frozen=True)
class Record(Stored, kind="held_out"):
    """What a model predicts for held-out samples, and its `figures` beside simpler models'."""

    answers: Annotated[HeldOutAnswers, "answers"]
    figures: Annotated[Figures, "figures"]
    hashes: Annotated[Array, "hashes(sample)"]
    joint: Annotated[Array, "joint(sample, output)"]
    """The joint model's predictions of Y."""
    views: Annotated[ViewRecord | None, "views"]
    full_size: Annotated[bool, "full_size"]
    """False if a model of the panel alone has stood in for the larger one."""


class Panel(NamedTuple):
    """The samples to hold out, of `total`, and what is to be made of them."""

    observed: Observed
    hashes: Array
    total: int
    failure_rate: float
    adapts_to_missing: bool
    is_unseen: bool
    """Whether the scalings can be kept from having seen them."""
    in_full_model: HeldOutTerms | None = None
    """The whole model's held-out predictions, if it has more samples than these."""
    pool_weight: float | str = "learned"


class Assessment(NamedTuple):
    calibration: Calibration
    fusion: Fusion | None
    record: Record
    pool_weight: float


def assess(
    session: Session,
    kernel: LocalizedKernel,
    likelihood: Likelihood,
    panel: Panel,
    points: Ref,
    cross_fit: CrossFit | None = None,
    raw: Sequence[object] = (),
    soft_labels: SoftLabels | None = None,
) -> Assessment:
    """Hold out the panel, whose `points` are on the workers. A `cross_fit` needs its `raw` rows."""
    graph = Graph()
    kernels = None
    n_experts = 0
    shared, gaussian, observed = session.share([kernel, likelihood.gaussian(), panel.observed])
    if panel.failure_rate or panel.adapts_to_missing:
        kernels = graph.add(ExpertKernels.fit, shared, points, gaussian, observed)
        n_experts = len(expert_members(kernel)[0])
    rounds = graph.add(Rounds, gaussian, observed)
    (raw_rows,) = session.share([tuple(raw)]) if cross_fit else [()]
    # Unless the whole model has held the panel out, the panel's own joint model makes the record.
    stands_in = panel.in_full_model is None

    def without_fold(fold: int) -> tuple[Ref, Ref, Ref]:
        """The layers made without a fold (-1 for the served ones), their panel and its experts."""
        layers = cross_fit.layers[fold] if cross_fit and fold >= 0 else [None] * len(kernel.layers)
        (own,) = session.share([tuple(layers)])
        seen = graph.add(PanelKernel.of, shared, points, own, raw_rows, stands_in)
        return own, seen, graph.add(PanelExperts.of, seen, kernels) if n_experts else None

    folds = cross_fit.folds_of(panel.hashes) if cross_fit else np.full(len(panel.hashes), -1)
    parts, coefficients = {}, {}
    for fold in np.unique(folds):
        (rows,) = session.share([np.flatnonzero(folds == fold)])
        layers, seen, experts = without_fold(fold)
        of_pool = soft_labels and soft_labels.held_out(graph, seen, layers, rows)
        found = hold_out(graph, seen, experts, n_experts, rounds, rows, of_pool, by_term=stands_in)
        parts[fold], coefficients[fold] = found
    if n_experts and -1 not in coefficients:
        _, _, served_experts = without_fold(-1)
        solving = (PanelExperts.coefficients, served_experts, rounds)
        coefficients[-1] = [graph.add(*solving, at) for at in range(n_experts)]
    experts = graph.add(Experts.of, kernels, points, coefficients[-1]) if n_experts else None
    given = [shared, *session.share([likelihood, panel]), points, experts, list(parts.values())]
    task = graph.add(_conclude, *given, soft_labels.coverage if soft_labels else 0.0)
    return session.compute(graph, [task], "fuse")[0]


def _conclude(
    kernel: LocalizedKernel,
    served: Likelihood,
    panel: Panel,
    points: Points,
    experts: Experts | None,
    parts: list[PanelPredictions],
    coverage: float,
) -> Assessment:
    """Fit the pool's weight, the calibration and the fusion to the held-out `parts`."""
    likelihood = served.gaussian()
    observed = panel.observed
    found = PanelPredictions.join(parts)
    terms, variance = panel.in_full_model or (found.terms, found.variance)
    weight = 0.0
    if found.of_pool.size:
        means = terms.sum(axis=1), found.of_pool.sum(axis=1)
        if isinstance(panel.pool_weight, str):
            weight = best_weight(likelihood, observed, *means, coverage)
        else:
            weight = panel.pool_weight
        terms = terms + weight * found.of_pool
    mean = terms.sum(axis=1)
    calibration, outputs = _calibrate(kernel, likelihood, observed, points, mean, variance)

    fusion, evidence = None, None
    if experts:
        own_share = len(mean) / panel.total
        if served is not likelihood:
            # The probit's own terms were not held out, so its experts cannot lean on them.
            own_share = 1.0
            terms = np.zeros_like(terms)
        experts, scores = experts.calibrated(
            likelihood, observed, found.experts, terms, points.gates, own_share
        )
        looks, surprise = Looks().fitted(found.looks, _blur(panel))
        evidence = Evidence(kernel.present(points), surprise, scores)
        fusion = Fusion.fit(
            likelihood,
            experts,
            looks,
            evidence,
            likelihood.scores(outputs),
            observed,
            panel.failure_rate,
            panel.adapts_to_missing,
            own_share,
        )
        belief = fusion.believe(likelihood, evidence)
        outputs = fusion.predict(likelihood, calibration, outputs, evidence, belief)

    scores = likelihood.scores(outputs)
    figures = {}
    figures["learned"] = _figures(likelihood, scores, observed)
    if panel.in_full_model:
        figures["learned on as few"] = _rival_figures(likelihood, found.terms.sum(axis=1), observed)
    figures["plain average"] = _rival_figures(likelihood, found.plain, observed)
    views = None
    if fusion and evidence:
        views = _view_record(likelihood, fusion, evidence, scores, observed)
    nothing = mean[:, :0]
    answers = HeldOutAnswers(
        observed.values,
        outputs.mean,
        outputs.probability if served is likelihood else nothing,
        nothing if outputs.probability.size else np.sqrt(outputs.variance + outputs.noise),
        observed.lone,
    )
    full_size = bool(panel.in_full_model) or len(mean) == panel.total
    record = Record(answers, figures, panel.hashes, mean, views, full_size)
    return Assessment(calibration, fusion, record, weight)


def _calibrate(
    kernel: LocalizedKernel,
    likelihood: Likelihood,
    observed: Observed,
    points: Points,
    mean: Array,
    variance: Array,
) -> tuple[Calibration, Outputs]:
    """The joint model's calibration, and its outputs under that."""
    start = kernel.weights.calibration
    factors = start.factors(mean.shape[1])
    latent = (variance - np.outer(points.noise, factors)).clip(0)
    # A new sample has no weight, while merged copies have the mean of several observations.
    noise = (points.noise * observed.weights / observed.replicates)[:, None]
    held = HeldOut(observed.y - mean, latent + noise * factors + 1e-300, [])
    calibration = likelihood.calibrated(held, observed, start)
    blind = np.zeros(len(mean), bool)
    outputs = likelihood.outputs(Outputs(mean, latent, noise, mean[:, :0]), blind, calibration)
    return calibration, outputs


def _blur(panel: Panel) -> float:
    """How far held-out looks may be from those of new samples, which meet other layers.

    That falls quickly with the number of samples, and slowly if the layers have seen them.
    """
    count = len(panel.hashes)
    return 0.01 + (2 / count if panel.is_unseen else count**-0.5)


def _figures(likelihood: Likelihood, scores: Array, observed: Observed) -> dict[str, float]:
    """The figures of merit without the lone samples, or NaN if all are lone."""
    if observed.lone.all():
        return dict.fromkeys(likelihood.figures(scores, observed), np.nan)
    return likelihood.figures(scores[~observed.lone], observed.take(~observed.lone))


def _rival_figures(likelihood: Likelihood, mean: Array, observed: Observed) -> dict[str, float]:
    """The figures of another model's held-out predictions of Y, at their best calibration."""
    held = HeldOut(observed.y - mean, np.ones(len(mean)), [])
    slope, offset = likelihood.line(
        likelihood.calibrated(held, observed, likelihood.starting_calibration())
    )
    return _figures(likelihood, slope * mean + offset, observed)


def _view_record(
    likelihood: Likelihood, fusion: Fusion, evidence: Evidence, served: Array, observed: Observed
) -> ViewRecord:
    kernels = fusion.experts.kernels
    alone, without = evidence.scores[:, kernels.alone], evidence.scores[:, kernels.without]
    # With no view left all scores tie, and their rounding errors know the held-out label.
    without = without.round(6)
    figures = np.full((len(kernels.alone), 3), np.nan)
    for view, rows in enumerate(evidence.present.T):
        if not rows.any():
            continue
        for case, scores in enumerate([alone[:, view], without[:, view], served]):
            found = _figures(likelihood, scores[rows], observed.take(rows))
            figures[view, case] = next(iter(found.values()))
    opinions = likelihood.expected(alone).astype(np.float32)
    return ViewRecord(evidence.present, evidence.surprise, opinions, figures)
