"""The stages of a fit, in order: check the data, choose layers, learn the weights, condition."""

from dataclasses import replace

import numpy as np
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.data.blocks import gather_rows
from lmkl_dask.data.checks import require_finite, scan
from lmkl_dask.execution.recovery import retrying
from lmkl_dask.execution.session import Session
from lmkl_dask.execution.threads import one_blas_thread
from lmkl_dask.gp.condition import Learned, check_device, choose_panel, condition
from lmkl_dask.gp.deadline import Deadline
from lmkl_dask.gp.ids import Ids
from lmkl_dask.gp.learning.clustering import fit_reference
from lmkl_dask.gp.learning.learn import learn, write_gram
from lmkl_dask.gp.model import GivenRows, Model, RawRows
from lmkl_dask.gp.plan import Plan
from lmkl_dask.gp.planning.planner import seconds_after_learning
from lmkl_dask.gp.pool.drawing import draw_pool
from lmkl_dask.gp.problem import FitInputs, Problem
from lmkl_dask.gp.rounding import with_rounding
from lmkl_dask.gp.selection.cross_fit import cross_fit
from lmkl_dask.gp.selection.layers import choose_layers
from lmkl_dask.gp.selection.sampling import draw_rows
from lmkl_dask.gp.settings import Settings
from lmkl_dask.gp.training_set import TrainingSet, training_set
from lmkl_dask.storage.checkpoints import Checkpoint

_LEAST_POOL = 2000
"""Unlabelled samples for the clusters and the reference set, if fewer get soft labels."""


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
    deadline = Deadline.of_budget(settings.time_budget)

    def attempt() -> Model:
        problem = replace(pose(session, settings, inputs, plan, checkpoints), deadline=deadline)
        data = problem.data
        panel = choose_panel(problem, earlier.cross_fit if earlier and hold else None)
        if earlier and hold:
            learned = Learned.of(earlier)
            problem = replace(problem, likelihood=problem.likelihood.held_from(earlier.likelihood))
        else:
            # The folder belongs to one job on one state of the data, but the plan may change.
            path = checkpoints and checkpoints / "kernel.zip"
            saved = Checkpoint(path, f"{problem.plan.learn_samples} {len(panel.entries)}")
            learned = Learned(*saved.load_or_make(lambda: _learn(problem, panel.entries, earlier)))
        raw = raw_rows(session, inputs, data.rows[panel.entries], data.hashes[panel.entries])
        kernel = with_rounding(problem, learned.kernel, learned.summary, raw.views)
        learned, given = learned._replace(kernel=kernel), given_rows(inputs, data)
        return condition(problem, learned, panel, raw, given, warm=earlier if hold else None)

    # BLAS threads that the driver woke would spin on the tasks' cores.
    with one_blas_thread():
        return retrying(session, attempt)


def announce(session: Session, plan: Plan, count: int) -> Plan:
    """Tell the plan for the `count` samples that are left once copies are merged."""
    plan = replace(plan, learn_samples=min(plan.learn_samples, count))
    plan = replace(plan, n_landmarks=min(plan.n_landmarks, count))
    session.progress.say(f"plan: {plan}")
    session.progress.expect(plan.seconds)
    return plan


def pose(
    session: Session,
    settings: Settings,
    inputs: FitInputs,
    plan: Plan,
    checkpoints: UPath | None = None,
) -> Problem:
    """Check every cell, merge copies, and encode the targets."""
    data = checked_training_set(session, inputs)
    plan = announce(session, plan, len(data))
    check_device(session, settings, None)
    likelihood = inputs.likelihood(data, settings.center_targets, settings.noise == "learned")
    # Targets gain nothing from a pool. The published recipe puts it into the clusters all the same.
    pools = inputs.pools if likelihood.has_classes or settings.unlabelled_weight == 0 else []
    pool = draw_pool(session, pools, data, max(plan.soft_labels, _LEAST_POOL))
    problem = Problem(session, settings, plan, inputs, data, likelihood, checkpoints)
    return replace(problem, pool=pool, pool_size=sum(map(len, inputs.pools)))


def checked_training_set(session: Session, inputs: FitInputs) -> TrainingSet:
    """Check every cell, and merge copies."""
    samples = inputs.samples
    # The last column of a precomputed row is its place, which would make copies differ.
    placed = inputs.precomputed
    views = {name: view[:, :-1] if name in placed else view for name, view in samples.views.items()}
    cells = scan(session, views) if placed or inputs.cells is None else inputs.cells
    require_finite(cells.states, list(samples.views))
    return training_set(
        samples.views,
        cells,
        inputs.values,
        weights=inputs.weights,
        groups=inputs.groups,
        clusters=inputs.clusters,
        seed=inputs.seed,
    )


def store_gram(problem: Problem, everything: bool) -> None:
    """Write only the Gram tensor that this fit would write, or that of all its samples."""
    plan = replace(problem.plan, keep_gram=False)
    plan = replace(plan, learn_samples=len(problem.data)) if everything else plan
    problem = replace(problem, plan=plan)
    outside = _outside(problem, choose_panel(problem).entries)
    learning = _for_learning(problem, outside)
    layers = choose_layers(outside, draw_rows(outside)).layers
    write_gram(learning, layers)


def given_rows(inputs: FitInputs, data: TrainingSet) -> GivenRows:
    ids = Ids(inputs.samples.ids)
    named = np.full(len(inputs.samples), inputs.samples.has_ids)
    return GivenRows(ids, data.entries, inputs.values.copy(), inputs.weights, named)


def raw_rows(session: Session, inputs: FitInputs, rows: Array, hashes: Array) -> RawRows:
    views, placed = inputs.samples.views, inputs.precomputed
    wanted = {name: view for name, view in views.items() if name not in placed}
    if not len(rows):
        return RawRows(hashes, [])
    found = dict(zip(wanted, gather_rows(session, wanted, rows), strict=True))
    return RawRows(hashes, [found.get(name) for name in views])


def _outside(problem: Problem, panel: Array) -> Problem:
    """Without the panel's samples, unless there are no others."""
    if len(panel) == len(problem.data):
        return problem
    return replace(problem, data=problem.data.without(panel))


def _for_learning(problem: Problem, outside: Problem) -> Problem:
    """The samples `outside` the panel, unless the settings ask to learn on more than these."""
    wanted = problem.plan.learn_samples
    is_asked = problem.settings.learn_samples != "auto" or wanted == len(problem.data)
    return problem if is_asked and wanted > len(outside.data) else outside


def _learn(problem: Problem, panel: Array, earlier: Model | None) -> Learned:
    later = seconds_after_learning(
        problem.inputs.shape, problem.settings, problem.session, problem.plan
    )
    problem = replace(problem, deadline=problem.deadline.before(later))
    outside = _outside(problem, panel)
    sampled = draw_rows(outside)
    selection = choose_layers(outside, sampled)
    sees_panel = len(panel) == len(problem.data)
    by_fold = cross_fit(problem, selection.layers, sampled) if sees_panel else None
    reference, inputs = fit_reference(outside, selection.layers, sampled)
    del sampled
    start = earlier.kernel if earlier else None
    learning = _for_learning(problem, outside)
    return Learned(*learn(learning, selection, reference, inputs, start), by_fold)
