"""Conditions a learned kernel on the training samples, for a fit and for an update alike.

It solves for the posterior, holds out a panel of the samples, and makes the model from both.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from lmkl_dask.arrays import Array, Rows, dense
from lmkl_dask.data.blocks import stored_width
from lmkl_dask.errors import NumericalWarning
from lmkl_dask.execution.graph import Graph
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.ids import Ids
from lmkl_dask.gp.kernel.covariance import Covariance, Points
from lmkl_dask.gp.kernel.localized import LocalizedKernel
from lmkl_dask.gp.kernel.torch_device import device_named
from lmkl_dask.gp.learning.probes import Probes
from lmkl_dask.gp.learning.summary import Summary
from lmkl_dask.gp.model import GivenRows, Labels, Model, RawRows
from lmkl_dask.gp.plan import Plan, ProblemSize, held_out_count
from lmkl_dask.gp.planning.planner import finishing_seconds, revised_plan, solvers_for
from lmkl_dask.gp.planning.speed import TIMED_SAMPLES, working_speed
from lmkl_dask.gp.pool.term import Pool, make_soft_labels
from lmkl_dask.gp.problem import Problem
from lmkl_dask.gp.record import Panel, Record, assess
from lmkl_dask.gp.selection.cross_fit import CrossFit
from lmkl_dask.gp.settings import Settings
from lmkl_dask.gp.solvers.base import SolveOptions, Targets
from lmkl_dask.gp.solvers.noise_levels import solve_by_noise
from lmkl_dask.gp.solvers.nystrom import LandmarkPosterior
from lmkl_dask.gp.solvers.posterior import Posterior
from lmkl_dask.gp.solvers.regions.posterior import RegionPosterior
from lmkl_dask.gp.training_set import TrainingSet
from lmkl_dask.storage.paths import resolve_path

_FLOAT32_NOISE = 1e-4
"""Below this share of the diagonal as noise, float32 is not worth trying."""
_LARGEST_GROUP = 64
"""A larger group is not held out of a large model, since each member costs a column."""


class Learned(NamedTuple):
    """What learning leaves, which an update keeps as it is."""

    kernel: LocalizedKernel
    summary: Summary
    cross_fit: CrossFit | None

    @classmethod
    def of(cls, model: Model) -> "Learned":
        return cls(model.kernel, model.summary, model.cross_fit)


class PanelChoice(NamedTuple):
    """The entries to hold out, and whether probes can leave them out of a larger model."""

    entries: Array
    probed: bool


def choose_panel(problem: Problem, cross_fit: CrossFit | None = None) -> PanelChoice:
    """Choose the samples to hold out: all of a few, and of many a part that probes hold out.

    Where probes cannot serve, a model of the panel alone stands in: with the probit, with large
    groups, and after an update while the scalings have seen most samples, as `cross_fit` tells.
    """
    data, most = problem.data, problem.plan.expert_samples
    if len(data) <= most:
        return PanelChoice(data.draw(len(data)), False)
    mostly_seen = cross_fit is not None and np.mean(cross_fit.folds_of(data.hashes) >= 0) > 0.5
    count = most if mostly_seen else held_out_count(len(data), most)
    entries = data.draw_by_content(count, _LARGEST_GROUP)
    if len(entries) < count:
        return PanelChoice(np.argsort(data.shuffle_keys)[-count:], False)
    is_gaussian = problem.likelihood.gaussian() is problem.likelihood
    return PanelChoice(entries, is_gaussian and not mostly_seen)


def condition(
    problem: Problem,
    learned: Learned,
    panel: PanelChoice,
    raw: RawRows,
    given: GivenRows | None,
    points: Points | None = None,
    warm: Model | None = None,
) -> Model:
    """The model of the problem's samples, whose `points` are made from their views unless given.

    `raw` has the rows of the panel that are known. The solve starts from that of a `warm` model.
    """
    session, settings, data = problem.session, problem.settings, problem.data
    kernel, likelihood, entries = learned.kernel, problem.likelihood, panel.entries
    check_device(session, settings, kernel)
    columns = data.targets.shape[1]
    y: Targets = _Encoded(data.targets, likelihood.solver_targets)
    factors = kernel.weights.calibration.factors(columns)
    problem = _planned_again(problem, kernel, factors, points)
    covariance = Covariance(session, kernel, data, problem.plan.tile_size, likelihood.unit, points)
    observed = problem.observed(entries)
    probes = None
    if panel.probed:
        rounds = likelihood.rounds(observed)
        y = probes = Probes.of(y, len(data), entries, observed.groups, rounds, factors)
        factors = probes.noise_factors
    posterior = _solve(problem, learned, covariance, y, factors, warm)
    plan = _as_solved(problem.plan, posterior)

    graph = Graph()
    (panel_points,) = session.keep(
        graph, [covariance.gathered(graph, entries, posterior.precision)]
    )
    in_full_model = None
    if probes:
        in_full_model = probes.hold_out(covariance, posterior, panel_points)
        posterior.keep_columns(columns)
    shared = covariance.shared_kernel
    del covariance
    session.release_memory()

    soft_labels = None
    if drawn := problem.pool and problem.pool.take(slice(plan.soft_labels)):
        wide = settings.precision == "float64"
        soft_labels = make_soft_labels(
            session, shared, likelihood, observed, panel_points, drawn, wide
        )

    has_rows = len(raw.hashes) == len(entries)
    cross_fit = learned.cross_fit if has_rows and not probes else None
    to_hold_out = Panel(
        observed,
        data.hashes[entries],
        len(data),
        settings.failure_rate,
        settings.adapt_to_missing,
        is_unseen=has_rows,
        in_full_model=in_full_model,
        pool_weight=settings.unlabelled_weight,
    )
    calibration, fusion, record, weight = assess(
        session, kernel, likelihood, to_hold_out, panel_points, cross_fit, raw.views, soft_labels
    )
    pool = Pool(problem.pool_size) if problem.pool_size else None
    if soft_labels:
        term = soft_labels.term(session, shared, panel_points, weight) if weight else None
        pool = Pool(problem.pool_size, drawn, weight, term)
    model = Model(
        kernel,
        likelihood,
        posterior,
        learned.summary,
        plan,
        calibration,
        _with_ids(record, given, entries),
        fusion,
        cross_fit,
        raw,
        pool=pool,
    )
    if isinstance(posterior, LandmarkPosterior):
        ids = Ids(given.ids.values[given.firsts[posterior.chosen]]) if given else None
        return replace(model, landmark_ids=ids)
    labels = Labels(data.targets, data.weights, data.named_groups, data.hashes, given)
    return replace(model, labels=labels)


def check_device(session: Session, settings: Settings, kernel: LocalizedKernel | None) -> None:
    device_named(settings.device).check(session, kernel)


def _known_shape(problem: Problem, kernel: LocalizedKernel, factors: Array) -> ProblemSize:
    widths = [stored_width(view) for view in problem.inputs.samples.views.values()]
    of_layers = np.take(widths, [layer.position for layer in kernel.layers])
    return problem.inputs.shape._replace(
        samples=len(problem.data),
        features=float(of_layers.sum()),
        layers=len(of_layers),
        rounded=float(of_layers[list(kernel.rounded)].sum()),
        solves=len(np.unique(factors)),
    )


def _planned_again(
    problem: Problem, kernel: LocalizedKernel, factors: Array, points: Points | None
) -> Problem:
    """Plan the solve again for the learned kernel, and give it its deadline."""
    session, settings, speed = problem.session, problem.settings, None
    if settings.time_budget is not None:
        covariance = Covariance(session, kernel, problem.data, TIMED_SAMPLES, points=points)
        graph = Graph()
        first = np.arange(min(TIMED_SAMPLES, len(problem.data)))
        (some,) = session.keep(graph, [covariance.gathered(graph, first, problem.plan.precision)])
        speed = working_speed(session, covariance.shared_kernel, some)
    shape = _known_shape(problem, kernel, factors)
    left = problem.deadline.seconds_left
    plan = revised_plan(shape, settings, session, problem.plan, speed, left)
    if plan != problem.plan:
        session.progress.say(f"new plan: {plan}")
    deadline = problem.deadline.before(finishing_seconds(shape, settings, session, plan))
    return replace(problem, plan=plan, deadline=deadline)


def _as_solved(plan: Plan, posterior: Posterior) -> Plan:
    """The plan as it was carried out. It warns of an inexact model that the user did not choose."""
    if isinstance(posterior, RegionPosterior) and plan.solver != "regions":
        plan = replace(plan, solver="regions", kept_tiles=1.0, limit="time")
    if plan.limit:
        model = f"{plan.n_landmarks:,} landmarks" if plan.n_landmarks else "landmarks and regions"
        remedy = "Raise time_budget" if plan.limit == "time" else "Add memory or workers"
        text = f"For lack of {plan.limit}, {model} stand in for the exact solve."
        text = f'{text} {remedy}, or accept that with solver="{plan.solver}".'
        warnings.warn(text, NumericalWarning, stacklevel=2)
    return replace(plan, precision=posterior.precision)


def _with_ids(record: Record, given: GivenRows | None, entries: Array) -> Record:
    if given is None:
        return record
    places = pd.Index(entries).get_indexer(given.entries)
    ids = Ids(given.ids.values[places >= 0])
    return replace(record, answers=replace(record.answers, ids=ids, rows=places[places >= 0]))


@dataclass(frozen=True)
class _Encoded:
    """Targets that are encoded a block at a time."""

    values: Rows
    encode: Callable[[Array], Array]

    def __getitem__(self, rows: Array | slice) -> Array:
        return self.encode(dense(self.values[rows]))


@dataclass(frozen=True)
class _Guess:
    """Earlier coefficients at `places`. New samples, where that is -1, and probes get 0."""

    coefficients: Array
    places: Array
    columns: int

    def __getitem__(self, rows: Array | slice) -> Array:
        known = self.coefficients[self.places[rows]] * (self.places[rows, None] >= 0)
        return np.pad(known, [(0, 0), (0, self.columns - known.shape[1])])


def _guess(warm: Model | None, data: TrainingSet, columns: int) -> _Guess | None:
    if not (warm and warm.labels and isinstance(warm.posterior.coefficients, np.ndarray)):
        return None
    hashes, order = warm.labels.hashes, warm.posterior.order
    known = pd.Index(hashes if order is None else hashes[order])
    return _Guess(warm.posterior.coefficients, known.get_indexer(data.hashes), columns)


def _solve(
    problem: Problem,
    learned: Learned,
    covariance: Covariance,
    y: Targets,
    factors: Array,
    warm: Model | None,
) -> Posterior:
    settings, plan = problem.settings, problem.plan
    gram = resolve_path(settings.store) if settings.store else None
    options = SolveOptions(
        _precisions(problem, learned, factors.min()),
        plan.n_landmarks,
        problem.inputs.seed,
        problem.checkpoints,
        settings.keep_factor,
        factor_store=gram and gram.with_name(f"{gram.stem}.factor.zarr"),
        warm_start=warm.posterior if warm else None,
        guess=_guess(warm, problem.data, len(factors)),
        device=device_named(settings.device),
        region_size=plan.region_size,
        panel_size=plan.panel_size,
        kept_tiles=plan.kept_tiles,
        planned_precision=plan.precision,
        tolerance=plan.tolerance,
        deadline=problem.deadline,
    )
    (solver,) = solvers_for(plan.solver, settings.likelihood)
    problem.session.release_memory()
    return solve_by_noise(solver, covariance, y, options, factors)


def _precisions(problem: Problem, learned: Learned, noise_factor: float) -> tuple[str, ...]:
    """The precisions for the solve to try in turn."""
    plan, kernel = problem.plan, learned.kernel
    may_widen = problem.settings.precision in ("auto", "int8")
    if not (plan.precision == "float32" and plan.float64_fits and may_widen):
        return (plan.precision,)
    sizes = [layer.factor * layer.diagonal_mean for layer in kernel.layers]
    sizes += [1.0] * bool(kernel.weights.structure.joint)
    signal = (sizes @ learned.summary.cluster_trust).max()
    quiet = np.exp(kernel.weights.levels.log_noise) * noise_factor < _FLOAT32_NOISE * signal
    return ("float64",) if quiet else ("float32", "float64")
