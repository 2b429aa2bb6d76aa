"""Plans a fit of some shape on some resources, or says why it cannot run.

Choices depend on shape, cores and memory, so a fit is repeatable. Only a `time_budget` brings in
the measured speed.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from dask.utils import format_time

from lmkl_dask.errors import InputError
from lmkl_dask.execution.session import Session
from lmkl_dask.gp import solvers
from lmkl_dask.gp.discovery import implementations
from lmkl_dask.gp.plan import (
    EXPERT_SAMPLES,
    FEWEST_AUTO,
    SOFT_LABELS,
    TIGHTEST,
    Cost,
    Plan,
    ProblemSize,
    held_out_count,
    shrinking,
)
from lmkl_dask.gp.planning.memory import Memory
from lmkl_dask.gp.planning.speed import Speed
from lmkl_dask.gp.planning.timing import FUSING_SHARE, LEARNING_SHARE, Timing
from lmkl_dask.gp.planning.workload import FLOAT64_UP_TO, Workload
from lmkl_dask.gp.settings import Settings
from lmkl_dask.gp.solvers.base import Solver
from lmkl_dask.gp.solvers.posterior import EXACT_UP_TO
from lmkl_dask.gp.training_set import PER_CLASS
from lmkl_dask.validation import require_choice

SOLVERS: list[Solver] = [cls() for cls in implementations(Solver, solvers)]

_TOLERANCES = {True: 0.02, False: 0.002}
"""Of an iterative solve in float32, by whether it is for classes."""
_NOTABLY_MORE = 1.25
_EXTENDABLE_TILE = 1280
_EXPERT_COEFFICIENTS = 8e6


def solvers_for(name: str, likelihood: str) -> list[Solver]:
    """The solvers that the parameter `solver` allows, from the most preferred on."""
    require_choice("solver", name, {"auto", *(solver.name for solver in SOLVERS)})
    able = [solver for solver in SOLVERS if solver.likelihood == likelihood]
    found = [one for one in able if one.name == name or (name == "auto" and one.preference)]
    if not found:
        needed = " or ".join(one.name for one in able)
        raise InputError(
            f'The {likelihood} likelihood needs the {needed} solver. Use likelihood="gaussian".'
        )
    return sorted(found, key=lambda solver: -solver.preference)


def make_plan(shape: ProblemSize, settings: Settings, session: Session) -> Plan:
    """Plan a whole fit, or refuse one that cannot keep to the memory or the time budget."""
    planner = _Planner(_expected(shape, settings), settings, session)
    plan = planner.with_soft_labels(planner.learning())
    plan = planner.with_estimates(*planner.solving(plan))
    if plan.seconds > planner.timing.given_seconds:
        ways = "" if settings.solver == "auto" else ', or use solver="auto"'
        raise InputError(
            f"This fit takes about {format_time(plan.seconds)} at the least, and the time_budget "
            f"is {format_time(planner.timing.given_seconds)}. Raise it{ways}."
        )
    return plan


def revised_plan(
    shape: ProblemSize,
    settings: Settings,
    session: Session,
    plan: Plan,
    speed: Speed | None,
    seconds_left: float,
) -> Plan:
    """Plan the solve again after learning, if it has a deadline or no longer fits the memory.

    The `shape` is by now known and not guessed. With a deadline, the `speed` has been measured.
    """
    shape = shape._replace(measured_cell_flops=speed.cell_flops) if speed else shape
    planner = _Planner(shape, settings, session, speed, seconds_left)
    (solver,) = solvers_for(plan.solver, settings.likelihood)
    cost = planner.cost(solver, plan)
    fits = plan.spills or planner.memory.fits(cost)
    known = planner.memory.with_estimates(plan, cost)
    plan = known if known.peak_memory > _NOTABLY_MORE * plan.peak_memory else plan
    if fits and speed is None:
        return plan
    unsolved = replace(plan, n_landmarks=0, region_size=0, kept_tiles=0.0, limit="", spills=False)
    revised = planner.with_estimates(*planner.solving(unsolved))

    def choices(one: Plan) -> tuple[str, int, int]:
        regions = math.ceil(shape.samples / (one.region_size or shape.samples))
        return one.solver, one.n_landmarks, regions

    # The same tiles keep a run's checkpoints valid.
    if fits and choices(revised) == choices(plan):
        return plan
    return replace(revised, seconds=plan.seconds)


def finishing_seconds(
    shape: ProblemSize, settings: Settings, session: Session, plan: Plan
) -> float:
    """What the solve must leave of a time budget."""
    timing = Timing(shape, settings, session)
    (solver,) = solvers_for(plan.solver, settings.likelihood)
    return timing.finishing_seconds(plan, timing.cost(solver, plan))


def seconds_after_learning(
    shape: ProblemSize, settings: Settings, session: Session, plan: Plan
) -> float:
    """What learning must leave of a time budget."""
    timing = Timing(_expected(shape, settings), settings, session)
    (solver,) = solvers_for(plan.solver, settings.likelihood)
    cost = timing.cost(solver, plan)
    rest = timing.solving_seconds(solver, plan, cost) + timing.finishing_seconds(plan, cost)
    return min(2 * rest, (1 - LEARNING_SHARE) * timing.given_seconds)


def continued_plan(shape: ProblemSize, settings: Settings, session: Session, plan: Plan) -> Plan:
    """Fit the `plan` of an unfinished run to today's workers.

    What decides the model stays. Tiles stay too where they fit, and with them checkpoints.
    """
    settings = replace(
        settings,
        solver=plan.solver,
        learn_samples=plan.learn_samples,
        n_landmarks=plan.n_landmarks or settings.n_landmarks,
        time_budget=None,
    )
    with suppress(InputError):
        largest = max(plan.tile_size, plan.learn_tile_size)
        now = make_plan(shape, replace(settings, tile_size=largest), session)
        if now.region_size >= plan.region_size:
            keep = plan.keep_gram and now.keep_gram
            return replace(plan, keep_gram=keep, spills=now.spills, kept_tiles=now.kept_tiles)
    try:
        return make_plan(shape, settings, session)
    except InputError as error:
        raise InputError(
            f"The plan of this run does not fit now. {error} Another memory_budget plans anew."
        ) from None


def has_room_for_linear_terms(
    shape: ProblemSize, settings: Settings, session: Session, plan: Plan
) -> bool:
    """Whether the memory holds a second copy of the features and layers beside the `plan`."""
    more = 3 * plan.itemsize * shape.features * (plan.n_landmarks or shape.samples)
    more += 8 * shape.layers * plan.learn_samples**2 * plan.keep_gram
    return more + plan.worker_memory <= Memory(shape, settings, session).room()


def extendable_plan(plan: Plan, settings: Settings, earlier: Plan | None) -> Plan:
    """Choose tiles for a factor that will grow. Its last row is then remade, so they are smallish.

    They are those of the `earlier` factor, unless the data has outgrown them.
    """
    if plan.solver != "exact" or settings.tile_size not in ("auto", None):
        return plan
    size = min(plan.tile_size, _EXTENDABLE_TILE)
    if earlier and earlier.solver == "exact" and 0.7 <= earlier.tile_size / size <= 1.4:
        size = earlier.tile_size
    return replace(plan, tile_size=size)


def _expected(shape: ProblemSize, settings: Settings) -> ProblemSize:
    """The shape with guesses at the rounding and the levels of noise, which learning settles."""
    rounds = settings.may_round(shape.samples > FLOAT64_UP_TO)
    has_levels = not shape.classes and shape.columns > 1 and settings.noise == "learned"
    return shape._replace(rounded=shape.rounded * rounds, solves=1 + has_levels)


@dataclass(frozen=True)
class _Planner(Workload):
    speed: Speed | None = None
    seconds_left: float = math.inf

    @cached_property
    def memory(self) -> Memory:
        return Memory(self.shape, self.settings, self.session)

    @cached_property
    def timing(self) -> Timing:
        return Timing(self.shape, self.settings, self.session, self.speed, self.seconds_left)

    def with_estimates(self, plan: Plan, cost: Cost) -> Plan:
        (solver,) = solvers_for(plan.solver, self.settings.likelihood)
        seconds = self.timing.seconds(solver, plan, cost)
        return replace(self.memory.with_estimates(plan, cost), seconds=round(seconds, 2))

    def learning(self) -> Plan:
        """Plan the learning: on a few thousand samples, or more if the solve dwarfs their cost."""
        shape, given = self.shape, self.settings.learn_samples
        usual = max(
            2000, min(max(PER_CLASS * shape.columns * shape.classes, shape.samples // 15), 4000)
        )
        wanted = min({"auto": usual, "all": shape.samples}.get(given, given), shape.samples)
        most = self._expert_samples()
        if given == "auto" and shape.samples > most:
            wanted = min(wanted, shape.samples - held_out_count(shape.samples, most))
        seconds = LEARNING_SHARE * self.timing.given_seconds
        found = None
        for count in shrinking(wanted, given == "auto"):
            size = self.memory.tile_size(count, 8)
            for keep in (True, False):
                plan = Plan("", "float64", size, 0, count, size, keep, expert_samples=most)
                need = self.memory.learning(plan)
                on_driver = self.memory.learning_driver(plan)
                if need <= self.memory.room(on_driver):
                    if self.timing.learning_seconds(plan) <= seconds:
                        return plan
                    found = plan
                    break
        if found:
            return found
        what = f"Learning on {count:,} samples"
        raise self.memory.refusal(what, need, "lower learn_samples", on_driver)

    def with_soft_labels(self, plan: Plan) -> Plan:
        """Add as many soft labels as fit. Only a model that holds out all its labels gets any."""
        shape = self.shape
        if self.settings.unlabelled_weight == 0 or shape.samples > plan.expert_samples:
            return plan
        for count in shrinking(min(shape.pool, SOFT_LABELS), True):
            tried = replace(plan, soft_labels=count)
            seconds = self.timing.soft_label_seconds(tried, self.timing.rate)
            is_in_time = seconds <= FUSING_SHARE * self.timing.given_seconds
            if is_in_time and self.memory.soft_labelling(tried) <= self.memory.room():
                return tried
        return plan

    def solving(self, plan: Plan) -> tuple[Plan, Cost]:
        """Take the fastest of the most preferred solvers that fit the memory and the time."""
        shape, settings, precision = self.shape, self.settings, self.settings.precision
        if precision == "auto":
            precision = "float32" if shape.samples > FLOAT64_UP_TO else "float64"
        precision = "float32" if precision == "int8" else precision
        tolerance = _TOLERANCES[shape.classes] if precision == "float32" else TIGHTEST
        plan = replace(plan, precision=precision, tolerance=tolerance)
        solvers = solvers_for(settings.solver, settings.likelihood)
        options = [(solver, *self._best_of(solver, plan)) for solver in solvers]
        fitting = [one for one in options if self.memory.fits(one[2])]
        if not fitting:
            solver, plan, cost = options[-1]
            if cost.on_gpu:
                self.gpus.require(cost.on_gpu, solver.remedy)
            disk = self.session.spill_space() * (solver.spills and settings.memory_budget is None)
            if cost.memory <= 0.8 * disk:
                return replace(plan, spills=True), cost
            count = plan.n_landmarks
            what = f"with {count:,} landmarks" if count else f"of {shape.samples:,} samples"
            raise self.memory.refusal(
                f"The {solver.name} solve {what}", cost.memory, solver.remedy, cost.driver
            )

        def rank(option: tuple[Solver, Plan, Cost]) -> tuple:
            solver, plan, cost = option
            seconds = self.timing.solving_seconds(solver, plan, cost)
            late = not self.timing.is_in_time(solver, plan, cost)
            # A factor gives exact variances, which a small model makes again in seconds.
            factor = settings.keep_factor or (
                shape.samples <= EXACT_UP_TO and settings.device == "cpu"
            )
            wanted = solver.has_factor if factor else settings.device != "cpu" and solver.on_devices
            return late * seconds, -solver.preference, not wanted, seconds

        solver, plan, cost = min(fitting, key=rank)
        best = solvers[0].preference
        if solver.preference < best:
            limit = "time" if any(one.preference == best for one, *_ in fitting) else "memory"
            plan = replace(plan, limit=limit)
        return plan, cost

    def _best_of(self, solver: Solver, start: Plan) -> tuple[Plan, Cost]:
        """The solver's first plan that fits the memory and the time, or else its smallest."""
        shape = self.probed_shape(start)
        for plan in solver.plans(shape, self.settings, start, self.resources.cores):
            size = self.memory.tile_size(plan.n_landmarks or shape.samples, plan.itemsize)
            plan = replace(plan, solver=solver.name, tile_size=size)
            # A second try in float64 keeps no tiles.
            wide = self.cost(solver, replace(plan, precision="float64", kept_tiles=0))
            plan = replace(plan, float64_fits=self.memory.fits(wide))
            cost = self.cost(solver, plan)
            in_time = self.timing.is_in_time(solver, plan, cost)
            # Passes only get slower as their plans shrink.
            if self.memory.fits(cost) and (in_time or cost.passes):
                break
        return plan, cost

    def _expert_samples(self) -> int:
        """The most samples that the memory and the time allow to be held out."""
        shape = self.shape
        fitting = math.sqrt(max(self.memory.room(), 0) / 8 / self.memory.panel_matrices() / 2)
        small = _EXPERT_COEFFICIENTS / shape.layers / shape.columns
        for most in shrinking(int(np.clip(min(fitting, small), FEWEST_AUTO, EXPERT_SAMPLES)), True):
            seconds = self.timing.fusing_seconds(most, self.timing.rate)
            if seconds <= FUSING_SHARE * self.timing.given_seconds:
                break
        return most
