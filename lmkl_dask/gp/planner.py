"""Plans a fit of some shape on some resources, or says why it cannot run.

Choices depend on shape, cores and memory, so a fit is repeatable. Only a `time_budget` brings in
the measured speed.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter

import numpy as np
from dask.utils import format_bytes, format_time

from lmkl_dask.errors import InputError
from lmkl_dask.execution.session import Resources, Session
from lmkl_dask.gp import solvers
from lmkl_dask.gp.discovery import implementations
from lmkl_dask.gp.gpu_plan import TORCH_BYTES, Gpus
from lmkl_dask.gp.plan import (
    CELL_FLOPS,
    EXPERT_SAMPLES,
    FEWEST_AUTO,
    FOLDS,
    REFERENCE_SAMPLES,
    TIGHTEST,
    Cost,
    Plan,
    ProblemSize,
    panel_size,
    probe_count,
    shrinking,
    triangle,
)
from lmkl_dask.gp.settings import Settings
from lmkl_dask.gp.solvers.base import Solver
from lmkl_dask.gp.solvers.posterior import EXACT_UP_TO
from lmkl_dask.gp.speed import Speed, float32_rate
from lmkl_dask.gp.training_set import PER_CLASS
from lmkl_dask.validation import parse_duration, parse_size, require_choice

SOLVERS: list[Solver] = [cls() for cls in implementations(Solver, solvers)]

FLOAT64_UP_TO = 4096
USUAL_SECONDS = 3600
"""The time that solver="auto" allows itself without a `time_budget`."""
_USUAL_RATE = 6e10
"""The operations per second of a core that it then counts on, so that the choice is repeatable."""
_GPU_RATE = 1e13
_TOLERANCES = {True: 0.02, False: 0.002}
"""Of an iterative solve in float32, by whether it is for classes."""
_LEARNING_SHARE, _FUSING_SHARE = 0.4, 0.2
"""Of a time budget."""
_SOLVING_SHARE = 0.9
"""Of the time that is left for it. The rest is for what the estimate misses."""
_SAVING_RATE = 2e8
"""Bytes per second."""
_STAGED_FROM = {True: 1200, False: 8001}
"""Learning samples, by whether there are priors. Without them, few samples lead far astray."""
_FIRST_STAGE = 2000
_EVALUATIONS, _LAST_EVALUATIONS = 21, 8
"""From the priors' means, and after a first stage."""
_EXTENDABLE_TILE = 1280
_EXPERT_COEFFICIENTS = 8e6
_TILES_PER_TASK = 10
_PROCESS_BYTES = 340e6
"""Python with this package's libraries."""
_SAMPLE_BYTES = 250
"""What the driver holds for each sample."""
_LEARNING_BLOCKS = 14
"""The (sample, column) arrays that the driver holds while it learns."""
_COLUMN_FLOPS = 4000
"""The driver's work on one of their cells, in one evaluation."""
_CHECKING_FLOPS, _FEATURE_FLOPS = 1000, 1500
"""What it is worth in operations to read one feature of one sample, and to check or to scale it."""
_SCALING_SECONDS = 0.3
_TASK_SECONDS = {False: 5e-4, True: 4e-3}
"""By whether there is a scheduler."""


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
    planner = _Planner.expecting(shape, settings, session)
    plan = planner.with_estimates(*planner.solving(planner.learning()))
    if plan.seconds > planner.given_seconds:
        ways = "" if settings.solver == "auto" else ', or use solver="auto"'
        raise InputError(
            f"This fit takes about {format_time(plan.seconds)} at the least, and the time_budget "
            f"is {format_time(planner.given_seconds)}. Raise it{ways}."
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
    planner = _Planner(shape, settings, session, session.resources(), speed, seconds_left)
    (solver,) = solvers_for(plan.solver, settings.likelihood)
    fits = plan.spills or planner.fits(planner.cost(solver, plan))
    if fits and speed is None:
        return plan
    unsolved = replace(plan, n_landmarks=0, region_size=0, kept_tiles=0.0, limit="", spills=False)
    revised = planner.with_estimates(*planner.solving(unsolved))
    choices = attrgetter("solver", "n_landmarks", "region_size")
    # The same tiles keep a run's checkpoints valid.
    if fits and choices(revised) == choices(plan):
        return plan
    return replace(revised, seconds=plan.seconds)


def finishing_seconds(
    shape: ProblemSize, settings: Settings, session: Session, plan: Plan
) -> float:
    """What the solve must leave of a time budget."""
    planner = _Planner(shape, settings, session, session.resources())
    (solver,) = solvers_for(plan.solver, settings.likelihood)
    return planner.finishing_seconds(plan, planner.cost(solver, plan))


def seconds_after_learning(
    shape: ProblemSize, settings: Settings, session: Session, plan: Plan
) -> float:
    """What learning must leave of a time budget."""
    planner = _Planner.expecting(shape, settings, session)
    (solver,) = solvers_for(plan.solver, settings.likelihood)
    cost = planner.cost(solver, plan)
    rest = planner.solving_seconds(solver, plan, cost) + planner.finishing_seconds(plan, cost)
    return min(2 * rest, (1 - _LEARNING_SHARE) * planner.given_seconds)


def continued_plan(shape: ProblemSize, settings: Settings, session: Session, plan: Plan) -> Plan:
    """Fit the `plan` of an unfinished run to today's workers.

    What decides the model stays. Tiles stay too where they fit, and with them checkpoints.
    """
    sizes = {
        "learn_samples": plan.learn_samples,
        "n_landmarks": plan.n_landmarks or settings.n_landmarks,
    }
    settings = replace(settings, solver=plan.solver, time_budget=None, **sizes)  # type: ignore[arg-type]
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
    planner = _Planner(shape, settings, session, session.resources())
    return more + plan.worker_memory <= planner._room()


def first_stage_size(count: int, settings: Settings) -> int:
    """The samples on which learning on `count` of them starts, or 0 if it has a single stage."""
    is_large = count >= _STAGED_FROM[settings.shrinkage]
    if not (is_large and settings.max_iter) or settings.clustering == "sample":
        return 0
    return min(count // 3, _FIRST_STAGE)


def choosing_seconds(shape: ProblemSize, cores: int) -> float:
    """What the trials of scalings and shapes take."""
    rounds = math.ceil(shape.layers / cores) + shape.layers / 4
    size = min(shape.samples / REFERENCE_SAMPLES, 1) ** 2
    return _SCALING_SECONDS * rounds * size * (1 + shape.columns / 400)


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


@dataclass(frozen=True)
class _Planner:
    shape: ProblemSize
    settings: Settings
    session: Session
    resources: Resources
    speed: Speed | None = None
    seconds_left: float = math.inf
    """This and the `speed` are known once the weights are learned."""

    @classmethod
    def expecting(cls, shape: ProblemSize, settings: Settings, session: Session) -> "_Planner":
        """Before learning, which settles the rounding and the levels of noise."""
        is_large = shape.samples > FLOAT64_UP_TO and settings.device == "cpu"
        rounds = settings.precision == "int8" or (settings.precision == "auto" and is_large)
        has_levels = not shape.classes and shape.columns > 1 and settings.noise == "learned"
        shape = shape._replace(rounded=shape.rounded * rounds, solves=1 + has_levels)
        return cls(shape, settings, session, session.resources())

    def learning(self) -> Plan:
        """A few thousand samples fix the weights; more, where the final solve dwarfs their cost."""
        shape, given = self.shape, self.settings.learn_samples
        usual = max(
            2000, min(max(PER_CLASS * shape.columns * shape.classes, shape.samples // 15), 4000)
        )
        wanted = min({"auto": usual, "all": shape.samples}.get(given, given), shape.samples)
        most = self._expert_samples()
        if given == "auto" and shape.samples > most:
            wanted = min(wanted, shape.samples - panel_size(shape.samples, most))
        found = None
        for count in shrinking(wanted, given == "auto"):
            size = self._tile_size(count, 8)
            for keep in (True, False):
                plan = Plan("", "float64", size, 0, count, size, keep, expert_samples=most)
                if (need := self._learning_memory(plan)) <= self._room(self._learning_driver(plan)):
                    found = plan
                    if self._learning_seconds(plan) <= _LEARNING_SHARE * self.given_seconds:
                        return plan
                    break
        if found:
            return found
        what = f"Learning on {count:,} samples"
        raise self._refusal(what, need, "lower learn_samples", self._learning_driver(plan))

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
        fitting = [one for one in options if self.fits(one[2])]
        if not fitting:
            solver, plan, cost = options[-1]
            if cost.on_gpu:
                self._gpus.require(cost.on_gpu, solver.remedy)
            disk = self.session.spill_space() * (solver.spills and settings.memory_budget is None)
            if cost.memory <= 0.8 * disk:
                return replace(plan, spills=True), cost
            count = plan.n_landmarks
            what = f"with {count:,} landmarks" if count else f"of {shape.samples:,} samples"
            raise self._refusal(
                f"The {solver.name} solve {what}", cost.memory, solver.remedy, cost.driver
            )

        def rank(option: tuple[Solver, Plan, Cost]) -> tuple:
            solver, plan, cost = option
            seconds = self.solving_seconds(solver, plan, cost)
            late = seconds > self.solving_time(plan, cost)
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

    def with_estimates(self, plan: Plan, cost: Cost) -> Plan:
        shape, resources, rate = self.shape, self.resources, float32_rate()
        basis = shape.row_bytes(plan.itemsize)
        basis += (plan.itemsize if plan.region_size else 8) * shape.columns
        # The driver's and the workers' arrays in learning, solving and fusing.
        stages = (
            (self._learning_driver(plan), self._learning_memory(plan)),
            (cost.driver, min(cost.memory, resources.memory) if plan.spills else cost.memory),
            (cost.driver, basis * (plan.n_landmarks or shape.samples) + self._fusing_memory(plan)),
        )
        driver = _PROCESS_BYTES + self._driver(max(own for own, _ in stages))
        workers = self._worker_processes + max(work for _, work in stages)
        peak = max(self._driver(own) + work for own, work in stages)
        peak += _PROCESS_BYTES + self._worker_processes
        (solver,) = solvers_for(plan.solver, self.settings.likelihood)
        seconds = self._seconds_until_solve(plan, rate) + self.finishing_seconds(plan, cost, rate)
        seconds += self.solving_seconds(solver, plan, cost, rate)
        size = self._model_bytes(plan, cost)
        plan = replace(plan, driver_memory=int(driver), worker_memory=int(workers))
        return replace(plan, seconds=round(seconds, 2), peak_memory=int(peak), model_size=int(size))

    def cost(self, solver: Solver, plan: Plan) -> Cost:
        probes = probe_count(self.shape.samples, self._panel(plan))
        shape = self.shape._replace(columns=self.shape.columns + probes)
        cost = solver.cost(shape, plan, self.resources.cores)
        return self._gpus.costed(shape, plan, cost) if self._uses_gpus(solver) else cost

    def _best_of(self, solver: Solver, start: Plan) -> tuple[Plan, Cost]:
        """The solver's first plan that fits the memory and the time, or else its smallest."""
        probes = probe_count(self.shape.samples, self._panel(start))
        shape = self.shape._replace(columns=self.shape.columns + probes)
        for plan in solver.plans(shape, self.settings, start, self.resources.cores):
            size = self._tile_size(plan.n_landmarks or shape.samples, plan.itemsize)
            plan = replace(plan, solver=solver.name, tile_size=size)
            # A second try in float64 keeps no tiles.
            wide = self.cost(solver, replace(plan, precision="float64", kept_tiles=0))
            plan = replace(plan, float64_fits=self.fits(wide))
            cost = self.cost(solver, plan)
            in_time = self.solving_seconds(solver, plan, cost) <= self.solving_time(plan, cost)
            # Passes only get slower as their plans shrink.
            if self.fits(cost) and (in_time or cost.passes):
                break
        return plan, cost

    def _expert_samples(self) -> int:
        """As many as the memory and the time allow. A task holds square matrices of them."""
        shape = self.shape
        fitting = math.sqrt(max(self._room(), 0) / 8 / self._panel_matrices() / 2)
        small = _EXPERT_COEFFICIENTS / shape.layers / shape.columns
        for most in shrinking(int(np.clip(min(fitting, small), FEWEST_AUTO, EXPERT_SAMPLES)), True):
            if self._fusing_seconds(most, self._rate) <= _FUSING_SHARE * self.given_seconds:
                break
        return most

    def _model_bytes(self, plan: Plan, cost: Cost) -> float:
        shape = self.shape
        size = shape.row_bytes(plan.itemsize)
        size += (plan.itemsize if plan.region_size else 8) * shape.columns
        size *= plan.n_landmarks or shape.samples
        size += 8 * min(REFERENCE_SAMPLES, shape.samples) * shape.features
        size += cost.stored * bool(plan.solver != "exact" or self.settings.keep_factor)
        held_out = (plan.itemsize + 8) * shape.features + (
            32 + 10 * self._experts()
        ) * shape.columns
        return size + self._panel(plan) * held_out

    def _panel(self, plan: Plan) -> int:
        return panel_size(self.shape.samples, plan.expert_samples)

    def _experts(self) -> int:
        fused = self.settings.failure_rate or self.settings.adapt_to_missing
        return 2 * self.shape.layers * bool(fused)

    def _panel_matrices(self) -> int:
        return min(self.resources.cores, FOLDS + 1) * (3 * self.shape.layers + 5)

    # Memory

    @property
    def _worker_processes(self) -> float:
        torch = TORCH_BYTES * (self.settings.device != "cpu")
        return self.resources.workers * (self.resources.remote * _PROCESS_BYTES + torch)

    @cached_property
    def _gpus(self) -> Gpus:
        return Gpus.of(self.session)

    def _uses_gpus(self, solver: Solver) -> bool:
        return solver.on_devices and self.settings.device == "cuda"

    def _driver(self, stage: float) -> float:
        """The driver's arrays, of which the running stage has some."""
        shape = self.shape
        targets = 0 if shape.classes else 16 * shape.columns
        return shape.held + shape.samples * (_SAMPLE_BYTES + targets) + stage

    def _room(self, stage: float = 0.0) -> float:
        """What the workers' arrays may take. Workers start to spill at 60% of their limit."""
        resources, budget, driver = self.resources, self.settings.memory_budget, self._driver(stage)
        room = 0.6 * resources.memory if resources.remote else 0.85 * resources.memory - driver
        room -= TORCH_BYTES * resources.workers * (self.settings.device != "cpu")
        if budget is None:
            return room
        budget, processes = (
            parse_size("memory_budget", budget),
            _PROCESS_BYTES + self._worker_processes,
        )
        # A budget below what Python itself takes can only be meant for the arrays.
        return min(room, budget - processes - driver if budget > processes else budget)

    def fits(self, cost: Cost) -> bool:
        if cost.on_gpu and cost.on_gpu > self._gpus.room:
            return False
        return cost.memory <= self._room(cost.driver)

    def _learning_memory(self, plan: Plan) -> float:
        shape, count = self.shape, plan.learn_samples
        size, matrices = min(plan.learn_tile_size, count), shape.layers * plan.keep_gram + 2
        tasks = self.resources.cores * size**2 * (4 + shape.layers * (not plan.keep_gram))
        thin = count * (shape.features + 5 * shape.columns)
        return 8 * (matrices * triangle(count, size) + tasks + thin)

    def _fusing_memory(self, plan: Plan) -> float:
        shape, count = self.shape, self._panel(plan)
        thin = 3 * shape.features + 8 * (self._experts() + shape.layers) * shape.columns
        return 8 * count * (self._panel_matrices() * count + thin)

    def _learning_driver(self, plan: Plan) -> float:
        return 8 * _LEARNING_BLOCKS * plan.learn_samples * self.shape.columns

    # Time, from counts of operations and the `rate` of one core in float32

    @property
    def given_seconds(self) -> float:
        given = self.settings.time_budget
        return math.inf if given is None else parse_duration("time_budget", given)

    @property
    def _rate(self) -> float:
        if self.speed:
            return self.speed.rate
        return _USUAL_RATE if self.settings.time_budget is None else float32_rate()

    def solving_time(self, plan: Plan, cost: Cost) -> float:
        """The seconds that the solve may take."""
        if self.settings.time_budget is None:
            return USUAL_SECONDS if self.settings.solver == "auto" else math.inf
        left = self.seconds_left
        if self.speed is None:
            left = self.given_seconds - self._seconds_until_solve(plan, self._rate)
        return _SOLVING_SHARE * (left - self.finishing_seconds(plan, cost))

    def _speed(self, solver: Solver, rate: float) -> float:
        on_gpu = self._uses_gpus(solver)
        return _GPU_RATE * self._gpus.number if on_gpu else rate * self.resources.cores

    def solving_seconds(
        self, solver: Solver, plan: Plan, cost: Cost, rate: float | None = None
    ) -> float:
        """With reading the samples, and comparing each with the reference."""
        shape, rate = self.shape, rate or self._rate
        reading = _FEATURE_FLOPS * shape.features + _COLUMN_FLOPS / 4 * shape.columns
        reading += REFERENCE_SAMPLES * (2 * shape.features + 2 * CELL_FLOPS * shape.layers)
        seconds = shape.samples * reading / (rate * self.resources.cores)
        seconds += (cost.flops + cost.passes * cost.pass_flops) / self._speed(solver, rate)
        return shape.solves * seconds * plan.itemsize / 4

    def finishing_seconds(self, plan: Plan, cost: Cost, rate: float | None = None) -> float:
        """Holding out the panel, fitting the fusion, and saving the model."""
        shape, panel, rate = self.shape, self._panel(plan), rate or self._rate
        probed = panel * min(cost.basis_met, shape.samples) * (panel < shape.samples)
        flops = probed * (shape.cell_flops + 2 * (shape.layers + 1) * shape.columns)
        seconds = flops * plan.itemsize / 4 / (rate * self.resources.cores)
        seconds += self._fusing_seconds(plan.expert_samples, rate)
        return seconds + self._model_bytes(plan, cost) / _SAVING_RATE

    def _seconds_until_solve(self, plan: Plan, rate: float) -> float:
        """Learning stops at its share of a time budget, after a few evaluations at the least."""
        shape, cores = self.shape, self.resources.cores
        learning = self._learning_seconds(plan, rate) + choosing_seconds(shape, cores)
        learning = min(learning, max(_LEARNING_SHARE * self.given_seconds, learning / 5))
        return 0.2 + learning + shape.samples * shape.features * _CHECKING_FLOPS / (rate * cores)

    def _learning_seconds(self, plan: Plan, rate: float | None = None) -> float:
        settings, count, rate = self.settings, plan.learn_samples, rate or self._rate
        first = first_stage_size(count, settings)
        if not (first and settings.shrinkage):
            return self._learning_stage_seconds(plan, count, _EVALUATIONS, rate / 2)
        is_small = settings.precision == "auto" and self.shape.samples <= FLOAT64_UP_TO
        rate /= 2 if is_small or settings.precision == "float64" else 1
        stages = [(first, _EVALUATIONS), (count, _LAST_EVALUATIONS)]
        return sum(self._learning_stage_seconds(plan, *stage, rate) for stage in stages)

    def _learning_stage_seconds(self, plan: Plan, count: int, usual: int, rate: float) -> float:
        """On `count` samples in the `usual` evaluations, at the `rate` of its precision."""
        shape, cell = self.shape, self.shape.cell_flops
        evaluations = min(self.settings.max_iter + 1, usual)
        each = (2.4 if self.settings.objective == "loo" else 1.3) * count**3
        each += count**2 * (shape.layers * CELL_FLOPS + 10 * shape.columns)
        flops = (
            count**2 * cell / 2 * (1 if plan.keep_gram else 2 * evaluations) + evaluations * each
        )
        on_driver = evaluations * count * shape.columns * _COLUMN_FLOPS
        tasks = evaluations * (count / plan.learn_tile_size + 2) ** 3 / 2
        working = (flops / self.resources.cores + on_driver) / rate
        return tasks * _TASK_SECONDS[self.resources.remote] + working

    def _fusing_seconds(self, most: int, rate: float) -> float:
        shape, panel = self.shape, panel_size(self.shape.samples, most)
        rounds = FOLDS + 1 if panel == shape.samples else 2
        each = 2 * shape.features + (panel + 4 * shape.columns) * (self._experts() + 3)
        return 2 * rounds * panel**2 * each / (rate * self.resources.cores)

    def _tile_size(self, count: int, itemsize: int) -> int:
        """Large enough to hide a task's overhead, small enough to keep every core busy and fit."""
        given, cores = self.settings.tile_size, self.resources.cores
        per_cell = itemsize * (self.shape.layers + _TILES_PER_TASK)
        if isinstance(given, str | None):
            ideal = max(12 * math.sqrt(count) * (2 / max(cores, 2)) ** 0.25, 256)
            fitting = math.sqrt(max(self._room(), 0) / 3 / cores / per_cell)
            most = max(min(max(ideal, 672 * self.resources.remote), 2048, fitting), 64)
            return 16 * math.ceil(count / math.ceil(count / most) / 16)
        if (need := min(given, count) ** 2 * per_cell * cores) > self._room():
            raise self._refusal(f"Work on tiles of {given:,}", need, "lower tile_size")
        return int(given)

    def _refusal(self, what: str, need: float, way_out: str, stage: float = 0) -> InputError:
        room = max(self._room(stage), 0)
        return InputError(
            f"{what} needs {format_bytes(int(need))} of memory, and {format_bytes(int(room))} "
            f"is left beside the driver. Add memory or raise memory_budget, or {way_out}."
        )
