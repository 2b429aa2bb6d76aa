"""A whole fit, stage by stage: check, plan, describe, learn, solve."""

import shutil
import tempfile
import warnings
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
from upath import UPath

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.data.blocks import stored_width
from lmkl_dask.data.checks import Scan, require_finite, scan
from lmkl_dask.data.labels import group_codes
from lmkl_dask.data.samples import Samples
from lmkl_dask.errors import NumericalWarning
from lmkl_dask.execution.graph import Graph
from lmkl_dask.execution.recovery import retrying
from lmkl_dask.execution.session import Session
from lmkl_dask.execution.threads import one_blas_thread
from lmkl_dask.gp.absence import FEWEST_MISSING, Absence
from lmkl_dask.gp.costs import Shape
from lmkl_dask.gp.describing import choose_layers, make_describer, reference_rows
from lmkl_dask.gp.exact import solve_exact
from lmkl_dask.gp.landmarks import solve_landmarks
from lmkl_dask.gp.learning import learn, learning_gram
from lmkl_dask.gp.localized_kernel import LocalizedKernel
from lmkl_dask.gp.model import Model
from lmkl_dask.gp.plan import Plan, make_plan
from lmkl_dask.gp.posterior import Posterior
from lmkl_dask.gp.probit import solve_probit
from lmkl_dask.gp.problem import Problem
from lmkl_dask.gp.refit import MOST_SAMPLES
from lmkl_dask.gp.settings import Settings
from lmkl_dask.gp.summary import Summary
from lmkl_dask.gp.targets import Targets
from lmkl_dask.gp.training_set import training_set
from lmkl_dask.kernels import Kernel, Precomputed
from lmkl_dask.storage.paths import resolve_path
from lmkl_dask.storage.snapshots import remembered

_FLOAT32_NOISE = 1e-4
"""Below this share of the diagonal as noise, float32 is not worth trying."""

Kernels = Mapping[str, tuple[str, Kernel]]


@dataclass(frozen=True)
class Task:
    """What to learn. For classes, `values` is one-hot. `clusters` is -1 where none is given.

    `cells` spares a pass over the data to a caller who has already made it.
    """

    samples: Samples
    kernels: Kernels
    values: Array
    classification: bool
    weights: Array
    clusters: Array
    unlabelled: Samples | None
    seed: int
    cells: Scan | None = None


@dataclass(frozen=True)
class History:
    """What an unattended fit builds on.

    `checkpoints` is a folder for the optimizer's steps and the factor's tiles, and `plan` the one
    recorded there. The weights start from those of `earlier`, or with `hold` stay as they are; the
    factor at `earlier_factor` is then extended where samples were only added.
    """

    checkpoints: UPath | None = None
    plan: Plan | None = None
    earlier: Model | None = None
    hold: bool = False
    earlier_factor: UPath | None = None


def shape_of(task: Task) -> Shape:
    views = task.samples.views
    features = sum(stored_width(views[view]) for view, _ in task.kernels.values())
    held = sum(
        stored_width(view) * view.shape[0] * view.dtype.itemsize
        for view in views.values()
        if not isinstance(view, da.Array)
    )
    return Shape(len(task.samples), features, len(task.kernels), task.values.shape[1], held)


def fit_model(session: Session, settings: Settings, task: Task, history: History) -> Model:
    # One plan for all attempts, whichever workers are left.
    history = replace(history, plan=history.plan or make_plan(shape_of(task), settings, session))
    # BLAS threads that the driver woke would spin on the tasks' cores.
    with one_blas_thread():
        return retrying(session, lambda: _fit_once(session, settings, task, history))


def _fit_once(session: Session, settings: Settings, task: Task, history: History) -> Model:
    problem = _pose(session, settings, task, history)
    if history.earlier and history.hold:
        earlier = history.earlier
        problem = replace(problem, targets=earlier.targets)
        kernel, summary, absence = earlier.kernel, earlier.summary, earlier.absence
    elif problem.checkpoints:
        # The folder belongs to one job on one state of the data, but the plan may change.
        path = problem.checkpoints / f"learned-{problem.plan.learn_samples}.npz"
        kernel, summary, absence = remembered(path, lambda: _learn(problem, task, history))
    else:
        kernel, summary, absence = _learn(problem, task, history)
    posterior = _solve(problem, kernel, float(summary.cluster_trust.sum(axis=0).max()), history)
    probit, remake = settings.likelihood == "probit", settings.keep_factor is not False
    plan = replace(problem.plan, precision=posterior.precision)
    refits = settings.adapt_to_missing and not probit and len(problem.data) <= MOST_SAMPLES
    observed = problem.targets.observed(problem.data, slice(None)) if refits else None
    return Model(posterior, problem.targets, summary, plan, absence, observed, probit, remake)


def _learn(
    problem: Problem, task: Task, history: History
) -> tuple[LocalizedKernel, Summary, Absence | None]:
    entries, rows = reference_rows(problem)
    layers = choose_layers(problem, task.kernels, entries, rows)
    describer = make_describer(problem, layers, entries, rows)
    unlabelled = task.unlabelled.views if task.unlabelled else None
    start = history.earlier.kernel if history.earlier else None
    kernel, summary = learn(problem, describer, unlabelled, start)
    return kernel, summary, _absence(problem, kernel, entries, rows)


def store_gram(session: Session, settings: Settings, task: Task, everything: bool) -> None:
    """Only the Gram tensor that a fit with these arguments would write, or that of all samples."""
    problem = _pose(session, settings, task, History())
    count = len(problem.data) if everything else problem.plan.learn_samples
    problem = replace(problem, plan=replace(problem.plan, keep_gram=False))
    layers = choose_layers(problem, task.kernels, *reference_rows(problem))
    with learning_gram(problem, layers, problem.data.draw_groups(count), stored=True):
        pass


def _pose(session: Session, settings: Settings, task: Task, history: History) -> Problem:
    samples = task.samples
    if len(samples.views) == 1:
        # There is no other view to agree with, or to trust instead.
        settings = replace(settings, reliability=False)
    # A job that cannot fit is refused before its data is read.
    plan = history.plan or make_plan(shape_of(task), settings, session)
    # The last column of a precomputed row is its place, which would make copies differ.
    placed = {view for view, kernel in task.kernels.values() if isinstance(kernel, Precomputed)}
    views = {name: view[:, :-1] if name in placed else view for name, view in samples.views.items()}
    found = scan(session, views) if placed or task.cells is None else task.cells
    require_finite(found.states, list(samples.views))
    none = np.full(len(samples), -1)
    strata = task.values.argmax(axis=1) if task.classification else np.zeros_like(none)
    groups = none if samples.groups is None else group_codes(samples.groups)
    data = training_set(found, task.values, strata, task.weights, groups, task.clusters, task.seed)
    # Copies have been merged, and samples without a view or a weight left out.
    plan = replace(plan, learn_samples=min(plan.learn_samples, len(data)))
    plan = replace(plan, n_landmarks=min(plan.n_landmarks, len(data)))
    session.progress.say(f"plan: {plan}")
    session.progress.expect(plan.seconds)
    relative = settings.noise == "learned"
    targets = Targets(data, task.classification, settings.center_targets, relative)
    parts = (samples.views, samples.ids, data, targets, task.seed, history.checkpoints)
    return Problem(session, settings, plan, *parts)


def _absence(
    problem: Problem, kernel: LocalizedKernel, entries: Array, rows: list[Rows]
) -> Absence | None:
    data, positions = problem.data, [layer.position for layer in kernel.layers]
    unseen = (~data.present).sum(axis=0)[positions] < FEWEST_MISSING
    wanted = problem.settings.adapt_to_missing and problem.settings.likelihood != "probit"
    if len(set(positions)) < 2 or not unseen.any() or not wanted:
        return None
    hints = np.column_stack([data.groups[entries], data.clusters[entries]])
    inputs = [kernel, (*rows, hints), problem.targets.observed(data, entries)]
    graph = Graph()
    task = graph.add(Absence, *problem.session.share(inputs), unseen)
    return problem.session.compute(graph, [task])[0]


def _solve(problem: Problem, kernel: LocalizedKernel, signal: float, history: History) -> Posterior:
    settings, plan = problem.settings, problem.plan
    if settings.likelihood == "probit":
        return solve_probit(problem, kernel)
    precisions = [plan.precision]
    if plan.precision == "float32" and plan.float64_fits and settings.precision == "auto":
        quiet = np.exp(kernel.weights.values["log_noise"]) < _FLOAT32_NOISE * signal
        precisions = ["float64"] if quiet else ["float32", "float64"]
    if plan.solver == "nystrom":
        return solve_landmarks(problem, kernel, precisions[0])
    store, scratch = _factor_store(problem)
    posterior = solve_exact(problem, kernel, precisions, store, history.earlier_factor)
    if settings.keep_factor:
        posterior.factor_path = str(store)
    if scratch:
        weakref.finalize(posterior, shutil.rmtree, scratch, ignore_errors=True)
    if posterior.jitter:
        text = f"K needed a jitter of {posterior.jitter:g} of its diagonal to factorize."
        warnings.warn(text, NumericalWarning, stacklevel=2)
    return posterior


def _factor_store(problem: Problem) -> tuple[UPath | None, Any]:
    """Where the factor is written, if at all, and a temporary folder that goes with the model."""
    settings = problem.settings
    if problem.checkpoints:
        return problem.checkpoints / "factor.zarr", None
    if not settings.keep_factor:
        return None, None
    if settings.store:
        gram = resolve_path(settings.store)
        return gram.with_name(f"{gram.stem}.factor.zarr"), None
    scratch = tempfile.mkdtemp(prefix="lmkl-")
    return resolve_path(scratch) / "factor.zarr", scratch
