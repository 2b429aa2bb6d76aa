"""Plans a fit of some shape on some resources, or says why it cannot run.

Choices depend on shape and memory, never on measured speed, so a fit is repeatable.
"""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from dask.utils import format_bytes

from lmkl_dask.errors import InputError
from lmkl_dask.execution.session import Resources, Session
from lmkl_dask.execution.threads import one_blas_thread
from lmkl_dask.gp import solvers
from lmkl_dask.gp.discovery import implementations
from lmkl_dask.gp.plan import (
    CELL_FLOPS,
    EXPERT_SAMPLES,
    REFERENCE_SAMPLES,
    Cost,
    Plan,
    Shape,
    triangle,
)
from lmkl_dask.gp.settings import Settings
from lmkl_dask.gp.solvers.base import Solver
from lmkl_dask.validation import parse_size, require_choice

SOLVERS: list[Solver] = [cls() for cls in implementations(Solver, solvers)]

FLOAT64_UP_TO = 4096
_FEWEST_AUTO = 256
"""The planner shrinks the learning set and the landmarks to fit the memory, but not below this."""
_EXTENDABLE_TILE = 1280
_EXPERT_COEFFICIENTS = 3e7
_TILES_PER_TASK = 10
_PROCESS_BYTES = 340e6
"""Python with this package's libraries."""
_FEATURE_FLOPS = 2500
"""Reading, checking and scaling one feature of one sample costs as much as this many operations."""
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


def make_plan(shape: Shape, settings: Settings, session: Session) -> Plan:
    planner = _Planner(shape, settings, session, session.resources())
    return planner.with_estimates(*planner.solving(planner.learning()))


def continued_plan(shape: Shape, settings: Settings, session: Session, plan: Plan) -> Plan:
    """Fit the `plan` of an unfinished run to today's workers.

    What decides the model stays. Tiles stay too where they fit, and with them checkpoints.
    """
    sizes = {"learn_samples": plan.learn_samples, "n_landmarks": plan.n_landmarks or "auto"}
    settings = replace(settings, solver=plan.solver, **sizes)  # type: ignore[arg-type]
    with suppress(InputError):
        largest = max(plan.tile_size, plan.learn_tile_size)
        now = make_plan(shape, replace(settings, tile_size=largest), session)
        return replace(plan, keep_gram=plan.keep_gram and now.keep_gram, spills=now.spills)
    try:
        return make_plan(shape, settings, session)
    except InputError as error:
        raise InputError(
            f"The plan of this run does not fit now. {error} Another memory_budget plans anew."
        ) from None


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
    shape: Shape
    settings: Settings
    session: Session
    resources: Resources

    @property
    def room(self) -> float:
        """What tiles and features may take. Workers start to spill at 60% of their limit."""
        room = self.resources.memory * (0.6 if self.resources.remote else 0.85)
        budget = self.settings.memory_budget
        return room if budget is None else min(room, parse_size("memory_budget", budget))

    def learning(self) -> Plan:
        """A few thousand samples fix the weights; more, where the final solve dwarfs their cost."""
        shape, given = self.shape, self.settings.learn_samples
        usual = max(2000, 10 * shape.columns, min(shape.samples // 15, 4000))
        wanted = min({"auto": usual, "all": shape.samples}.get(given, given), shape.samples)
        for count in _shrinking(wanted, given == "auto"):
            size = self._tile_size(count, 8)
            for keep in (True, False):
                plan = Plan("", "float64", size, 0, count, size, keep)
                if (need := self._learning_memory(plan)) <= self.room:
                    return plan
        raise self._refusal(f"Learning on {count:,} samples", need, "lower learn_samples")

    def solving(self, plan: Plan) -> tuple[Plan, Cost]:
        """Take the most preferred solver that fits. The last one may shrink, or spill to disk."""
        shape, settings, precision = self.shape, self.settings, self.settings.precision
        if precision == "auto":
            precision = "float32" if shape.samples > FLOAT64_UP_TO else "float64"
        plan, cores = replace(plan, precision=precision), self.resources.cores
        for solver in solvers_for(settings.solver, settings.likelihood):
            wanted = solver.landmarks(shape, settings)
            for count in _shrinking(wanted, settings.n_landmarks == "auto"):
                size = self._tile_size(count or shape.samples, plan.itemsize)
                plan = replace(plan, solver=solver.name, tile_size=size, n_landmarks=count)
                wide = solver.cost(shape, replace(plan, precision="float64"), cores)
                plan = replace(plan, float64_fits=wide.memory <= self.room)
                if (cost := solver.cost(shape, plan, cores)).memory <= self.room:
                    return plan, cost
        disk = self.session.spill_space() * (solver.spills and settings.memory_budget is None)
        if cost.memory <= 0.8 * disk:
            return replace(plan, spills=True), cost
        what = f"with {count:,} landmarks" if count else f"of {shape.samples:,} samples"
        raise self._refusal(f"The {solver.name} solve {what}", cost.memory, solver.remedy)

    def with_estimates(self, plan: Plan, cost: Cost) -> Plan:
        shape, resources = self.shape, self.resources
        processes = (resources.workers + resources.remote) * _PROCESS_BYTES
        driver = shape.held + shape.samples * (40 * shape.columns + 150)
        peak = processes + driver + max(self._learning_memory(plan), cost.memory)
        basis = plan.itemsize * shape.features + 8 * shape.columns
        size = basis * (plan.n_landmarks or shape.samples)
        size += 8 * min(REFERENCE_SAMPLES, shape.samples) * shape.features
        size += cost.stored * bool(plan.n_landmarks or self.settings.keep_factor)
        experts = self._expert_samples()
        size += experts * (plan.itemsize * shape.features + 12 * shape.layers * shape.columns)
        plan = replace(plan, expert_samples=experts)
        seconds, peak = round(self._seconds(plan, cost), 2), min(peak, resources.memory)
        return replace(plan, seconds=seconds, peak_memory=int(peak), model_size=int(size))

    def _expert_samples(self) -> int:
        """All of a small set. Of a large one fewer, since the joint model then outweighs them."""
        shape = self.shape
        wanted = shape.samples if shape.samples <= EXPERT_SAMPLES else max(1200, 5 * shape.columns)
        fitting = math.sqrt(self.room / 2 / 32 / min(self.resources.cores, shape.layers + 1))
        small = _EXPERT_COEFFICIENTS / shape.layers / shape.columns
        return int(min(max(min(fitting, small), _FEWEST_AUTO), wanted, EXPERT_SAMPLES))

    def _learning_memory(self, plan: Plan) -> float:
        shape, count = self.shape, plan.learn_samples
        size, matrices = min(plan.learn_tile_size, count), shape.layers * plan.keep_gram + 2
        tasks = self.resources.cores * size**2 * (4 + shape.layers * (not plan.keep_gram))
        return 8 * (matrices * triangle(count, size) + tasks + count * shape.features)

    def _seconds(self, plan: Plan, cost: Cost) -> float:
        """From operation counts and this core's speed, which all cores are taken to have."""
        shape, count, cell = self.shape, plan.learn_samples, self.shape.cell_flops
        evaluations = min(self.settings.max_iter, 20) + 1
        each = (2.4 if self.settings.objective == "loo" else 1.3) * count**3
        learning = count**2 * cell / 2 * (1 if plan.keep_gram else 2 * evaluations)
        learning += evaluations * (each + count**2 * shape.layers * CELL_FLOPS)
        reading = shape.samples * (_FEATURE_FLOPS * shape.features + 2 * REFERENCE_SAMPLES * cell)
        experts = plan.expert_samples * (self.settings.failure_rate > 0)
        fusing = experts**2 * (2 * cell + experts * (shape.layers + 2))
        flops = 2 * (learning + fusing) + (reading + cost.flops) * plan.itemsize / 4
        choosing = _SCALING_SECONDS * shape.layers * min(shape.samples / REFERENCE_SAMPLES, 1) ** 2
        tasks = evaluations * (count / plan.learn_tile_size + 2) ** 3 / 2
        waiting = tasks * _TASK_SECONDS[self.resources.remote]
        return 0.2 + choosing + waiting + flops / (float32_rate() * self.resources.cores)

    def _tile_size(self, count: int, itemsize: int) -> int:
        """Large enough to hide a task's overhead, small enough to keep every core busy and fit."""
        given, cores = self.settings.tile_size, self.resources.cores
        per_cell = itemsize * (self.shape.layers + _TILES_PER_TASK)
        if isinstance(given, str | None):
            ideal = max(12 * math.sqrt(count) * (2 / max(cores, 2)) ** 0.25, 256)
            fitting = math.sqrt(self.room / 3 / cores / per_cell)
            most = max(min(max(ideal, 672 * self.resources.remote), 2048, fitting), 64)
            return 16 * math.ceil(count / math.ceil(count / most) / 16)
        if (need := min(given, count) ** 2 * per_cell * cores) > self.room:
            raise self._refusal(f"Work on tiles of {given:,}", need, "lower tile_size")
        return int(given)

    def _refusal(self, what: str, need: float, way_out: str) -> InputError:
        return InputError(
            f"{what} needs {format_bytes(int(need))} of memory, and {format_bytes(int(self.room))} "
            f"may be used. Add memory or raise memory_budget, or {way_out}."
        )


def _shrinking(count: int, allowed: bool) -> Iterator[int]:
    yield count
    while allowed and count > _FEWEST_AUTO:
        yield (count := max(count * 3 // 4, _FEWEST_AUTO))


@cache
def float32_rate() -> float:
    """Operations per second of a matrix product on one core."""
    matrix, times = np.ones((448, 448), np.float32), []
    with one_blas_thread():
        for _ in range(8):
            start = time.perf_counter()
            matrix @ matrix
            times.append(time.perf_counter() - start)
    return 2 * len(matrix) ** 3 / min(times)
