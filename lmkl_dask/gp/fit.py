"""The stages of a fit, in order: check the data, choose layers, learn the weights, solve, fuse."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from upath import UPath

from lmkl_dask.arrays import Array, Rows, dense, spans
from lmkl_dask.data.blocks import block_size
from lmkl_dask.data.checks import require_finite, scan
from lmkl_dask.data.labels import group_codes
from lmkl_dask.errors import NumericalWarning
from lmkl_dask.execution.graph import Graph
from lmkl_dask.execution.recovery import retrying
from lmkl_dask.execution.session import Session
from lmkl_dask.execution.threads import one_blas_thread
from lmkl_dask.gp.covariance import Covariance, Points, join_points
from lmkl_dask.gp.fusion.fit import FusionInputs, fit_fusion
from lmkl_dask.gp.fusion.model import Fusion
from lmkl_dask.gp.ids import Ids
from lmkl_dask.gp.kernel import LocalizedKernel
from lmkl_dask.gp.learning.layers import choose_layers
from lmkl_dask.gp.learning.learn import learn, learning_gram
from lmkl_dask.gp.learning.reference import draw_rows, fit_reference
from lmkl_dask.gp.learning.summary import Summary
from lmkl_dask.gp.model import GivenRows, Labels, Model
from lmkl_dask.gp.plan import Plan
from lmkl_dask.gp.planner import solvers_for
from lmkl_dask.gp.problem import FitInputs, Problem
from lmkl_dask.gp.settings import Settings, with_global_gates
from lmkl_dask.gp.solvers.base import SolveOptions
from lmkl_dask.gp.solvers.noise_levels import solve_by_noise
from lmkl_dask.gp.solvers.nystrom import LandmarkPosterior
from lmkl_dask.gp.solvers.posterior import Posterior
from lmkl_dask.gp.torch_device import device_named
from lmkl_dask.gp.training_set import TrainingSet, training_set
from lmkl_dask.kernels import Precomputed
from lmkl_dask.storage.checkpoints import Checkpoint
from lmkl_dask.storage.paths import resolve_path

_FLOAT32_NOISE = 1e-4
"""Below this share of the diagonal as noise, float32 is not worth trying."""


def fit_model(
    session: Session,
    settings: Settings,
    inputs: FitInputs,
    plan: Plan,
    checkpoints: UPath | None = None,
    earlier: Model | None = None,
    hold: bool = False,
) -> Model:
    """Fit by one `plan`, whichever workers are lost on the way.

    The weights start from those of `earlier`, or with `hold` stay as they are.
    """

    def attempt() -> Model:
        problem = pose(session, settings, inputs, plan, checkpoints)
        if earlier and hold:
            return held_model(problem, earlier, _given(problem))
        # The folder belongs to one job on one state of the data, but the plan may change.
        path = checkpoints and checkpoints / "learned.zip"
        saved = Checkpoint(path, str(problem.plan.learn_samples))
        kernel, summary = saved.load_or_make(lambda: _learn(problem, earlier))
        covariance = _covariance(problem, kernel)
        posterior = _solve(problem, covariance, kernel, summary, None)
        fusion = _fuse(problem, covariance, kernel, posterior, draw_rows(problem).rows)
        return _model(problem, kernel, posterior, summary, fusion, _given(problem))

    # BLAS threads that the driver woke would spin on the tasks' cores.
    with one_blas_thread():
        return retrying(session, attempt)


def held_model(
    problem: Problem,
    held: Model,
    given: GivenRows | None,
    kind: type[Covariance] = Covariance,
    has_raw_rows: bool = True,
) -> Model:
    """Solve with the weights of the `held` model. Its fusion stays, unless it can be bettered."""
    problem = replace(problem, likelihood=problem.likelihood.held_from(held.likelihood))
    covariance, fusion = _covariance(problem, held.kernel, kind), held.fusion
    posterior = _solve(problem, covariance, held.kernel, held.summary, held)
    if has_raw_rows:
        fusion = _fuse(problem, covariance, held.kernel, posterior, draw_rows(problem).rows)
    elif fusion and not (
        problem.likelihood is held.likelihood
        and problem.plan.expert_samples == held.plan.expert_samples
    ):
        moments, fusion = (
            fusion.baseline.moments,
            _fuse(problem, covariance, held.kernel, posterior, []),
        )
        fusion = fusion and replace(fusion, baseline=replace(fusion.baseline, moments=moments))
    return _model(problem, held.kernel, posterior, held.summary, fusion, given)


def announce(session: Session, plan: Plan, count: int) -> Plan:
    """Tell the plan for the `count` samples that are left once copies are merged."""
    plan = replace(plan, learn_samples=min(plan.learn_samples, count))
    plan = replace(plan, n_landmarks=min(plan.n_landmarks, count))
    session.progress.say(f"plan: {plan}")
    session.progress.expect(plan.seconds)
    if plan.limit and plan.n_landmarks:
        remedy = "Raise time_budget" if plan.limit == "time" else "Add memory or workers"
        text = f"For lack of {plan.limit}, {plan.n_landmarks:,} landmarks stand in for the exact"
        text = f'{text} solve. {remedy}, or accept that with solver="nystrom".'
        warnings.warn(text, NumericalWarning, stacklevel=2)
    return plan


def pose(
    session: Session,
    settings: Settings,
    inputs: FitInputs,
    plan: Plan,
    checkpoints: UPath | None = None,
) -> Problem:
    """Check every cell, merge copies, and encode the targets."""
    if len(inputs.samples.views) == 1:
        # There is no other view to agree with, or to trust instead.
        settings = replace(settings, reliability=False)
    data = checked_training_set(session, inputs)
    plan = announce(session, plan, len(data))
    _check_device(session, settings, None)
    likelihood = inputs.likelihood(data, settings.center_targets, settings.noise == "learned")
    return Problem(session, settings, plan, inputs, data, likelihood, checkpoints)


def checked_training_set(session: Session, inputs: FitInputs) -> TrainingSet:
    """Check every cell, and merge copies."""
    samples, kernels = inputs.samples, inputs.kernels.values()
    # The last column of a precomputed row is its place, which would make copies differ.
    placed = {view for view, kernel in kernels if isinstance(kernel, Precomputed)}
    views = {name: view[:, :-1] if name in placed else view for name, view in samples.views.items()}
    cells = scan(session, views) if placed or inputs.cells is None else inputs.cells
    require_finite(cells.states, list(samples.views))
    return training_set(
        samples.views,
        cells,
        inputs.values,
        weights=inputs.weights,
        groups=None if samples.groups is None else group_codes(samples.groups),
        clusters=inputs.clusters,
        seed=inputs.seed,
    )


def store_gram(problem: Problem, everything: bool) -> None:
    """Write only the Gram tensor that this fit would write, or that of all its samples."""
    count = len(problem.data) if everything else problem.plan.learn_samples
    problem = replace(problem, plan=replace(problem.plan, keep_gram=False))
    layers = choose_layers(problem, draw_rows(problem, to_screen=True)).layers
    with learning_gram(problem, layers, problem.data.draw_to_learn(count), stored=True):
        pass


def _covariance(
    problem: Problem, kernel: LocalizedKernel, kind: type[Covariance] = Covariance
) -> Covariance:
    _check_device(problem.session, problem.settings, kernel)
    size, unit = problem.plan.tile_size, problem.likelihood.unit
    return kind(problem.session, kernel, problem.data, size, unit)


def _check_device(session: Session, settings: Settings, kernel: LocalizedKernel | None) -> None:
    if settings.device != "cpu":
        graph, shared = Graph(), session.share([kernel])[0] if kernel else None
        session.compute(graph, [graph.add(device_named(settings.device).check, shared)])


def _given(problem: Problem) -> GivenRows:
    inputs = problem.inputs
    return GivenRows(Ids(inputs.samples.ids), problem.data.entries, inputs.values.copy())


def _model(
    problem: Problem,
    kernel: LocalizedKernel,
    posterior: Posterior,
    summary: Summary,
    fusion: Fusion | None,
    given: GivenRows | None,
) -> Model:
    data, plan = problem.data, replace(problem.plan, precision=posterior.precision)
    model = Model(kernel, problem.likelihood, posterior, summary, plan, fusion)
    if isinstance(posterior, LandmarkPosterior):
        ids = Ids(given.ids.values[given.firsts[posterior.chosen]]) if given else None
        return replace(model, landmark_ids=ids)
    labels = Labels(data.targets, data.weights, data.groups, data.hashes, given)
    return replace(model, labels=labels)


def _learn(problem: Problem, earlier: Model | None) -> tuple[LocalizedKernel, Summary]:
    drawn = draw_rows(problem, to_screen=True)
    chosen = choose_layers(problem, drawn)
    if chosen.steep:
        problem = replace(problem, settings=with_global_gates(problem.settings))
    reference, inputs = fit_reference(problem, chosen.layers, *drawn.reference())
    del drawn
    return learn(problem, chosen, reference, inputs, earlier.kernel if earlier else None)


@dataclass(frozen=True)
class _Encoded:
    """Targets that are encoded a block at a time."""

    values: Rows
    encode: Callable[[Array], Array]

    def __getitem__(self, rows: Array | slice) -> Array:
        return self.encode(dense(self.values[rows]))


@dataclass(frozen=True)
class _Guess:
    """Earlier coefficients at `places`, and 0 for new samples, where that is -1."""

    coefficients: Array
    places: Array

    def __getitem__(self, rows: Array | slice) -> Array:
        return self.coefficients[self.places[rows]] * (self.places[rows, None] >= 0)


def _guess(held: Model | None, data: TrainingSet) -> _Guess | None:
    if not (held and held.labels and isinstance(held.posterior.coefficients, np.ndarray)):
        return None
    hashes, order = held.labels.hashes, held.posterior.order
    known = pd.Index(hashes if order is None else hashes[order])
    return _Guess(held.posterior.coefficients, known.get_indexer(data.hashes))


def _solve(
    problem: Problem,
    covariance: Covariance,
    kernel: LocalizedKernel,
    summary: Summary,
    held: Model | None,
) -> Posterior:
    settings, plan, data, likelihood = (
        problem.settings,
        problem.plan,
        problem.data,
        problem.likelihood,
    )
    factors = kernel.weights.calibration.noise_factors
    precisions: tuple[str, ...] = (plan.precision,)
    if plan.precision == "float32" and plan.float64_fits and settings.precision == "auto":
        sizes = [layer.factor * layer.diagonal_mean for layer in kernel.layers]
        sizes += [1.0] * bool(kernel.weights.structure.joint)
        signal = (sizes @ summary.cluster_trust).max()
        noise = np.exp(kernel.weights.levels.log_noise) * (1 if factors is None else factors.min())
        quiet = noise < _FLOAT32_NOISE * signal
        precisions = ("float64",) if quiet else ("float32", "float64")
    gram = resolve_path(settings.store) if settings.store else None
    options = SolveOptions(
        precisions,
        plan.n_landmarks,
        problem.inputs.seed,
        problem.checkpoints,
        settings.keep_factor,
        factor_store=gram and gram.with_name(f"{gram.stem}.factor.zarr"),
        warm_start=held.posterior if held else None,
        guess=_guess(held, data),
        device=device_named(settings.device),
        region_size=plan.region_size,
        panel_size=plan.panel_size,
        kept_tiles=plan.kept_tiles,
        planned_precision=plan.precision,
        tolerance=plan.tolerance,
        most_passes=plan.most_passes,
    )
    (solver,) = solvers_for(plan.solver, settings.likelihood)
    problem.session.release_memory()
    y = _Encoded(data.targets, likelihood.solver_targets)
    return solve_by_noise(solver, covariance, y, options, factors)


def _fuse(
    problem: Problem,
    covariance: Covariance,
    kernel: LocalizedKernel,
    posterior: Posterior,
    raw: list[Rows],
) -> Fusion | None:
    settings, data, session, graph = problem.settings, problem.data, problem.session, Graph()
    if not (settings.failure_rate or settings.adapt_to_missing):
        return None
    session.release_memory()
    entries, size = (
        data.draw_reference(problem.plan.expert_samples),
        min(block_size(data.views), 512),
    )
    embed = covariance.embedder(size, posterior.precision, np.sort(entries))
    blocks = [embed(graph, at) for at in range(len(spans(len(entries), size)))]
    points = graph.add(_in_order, blocks, entries.argsort().argsort())
    choices = (settings.failure_rate, settings.adapt_to_missing, problem.inputs.seed)
    inputs = FusionInputs(problem.likelihood, problem.observed(entries), len(data), *choices)
    return fit_fusion(session, graph, kernel, posterior, points, session.share(raw), inputs)


def _in_order(blocks: list[Points], order: Array) -> Points:
    return join_points(blocks).take(order)
