"""The planner: how a fit of this shape will run on these resources, or why it cannot.

Choices depend on shape and memory, never on measured speed, so a fit is repeatable.
"""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

from dask.utils import format_bytes, format_time, parse_bytes

from lmkl_dask.errors import InputError
from lmkl_dask.execution.session import Resources, Session
from lmkl_dask.gp import costs
from lmkl_dask.gp.costs import Shape
from lmkl_dask.gp.settings import Settings
from lmkl_dask.storage.state import Stored

FLOAT64_UP_TO = 4096
PROBIT_UP_TO = 3000
_LANDMARKS = 8192
_FEWEST_AUTO = 256
"""The planner shrinks the learning set and the landmarks to fit the memory, but not below this."""


@dataclass(frozen=True)
class Plan(Stored):
    """The choices, then the estimates. Memory is that of all workers together, in bytes."""

    solver: str
    precision: str
    tile_size: int
    n_landmarks: int
    learn_samples: int
    learn_tile_size: int
    keep_gram: bool
    spills: bool = False
    float64_fits: bool = True
    seconds: float = 0.0
    peak_memory: int = 0
    model_size: int = 0

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        solver = "exact" if self.solver == "exact" else f"{self.n_landmarks:,} landmarks"
        return (
            f"learn on {self.learn_samples:,} samples (Gram tiles "
            f"{'kept' if self.keep_gram else 'remade'}); solve {solver} in {self.precision}, tiles "
            f"of {self.tile_size:,}{', spilling to disk' * self.spills}; about "
            f"{format_time(self.seconds)}, {format_bytes(self.peak_memory)} of memory, and a "
            f"model of {format_bytes(self.model_size)}"
        )


def auto_learn_samples(shape: Shape) -> int:
    """A few thousand samples fix the weights; more, where the final solve dwarfs their cost."""
    wanted = max(2000, 10 * shape.columns, min(shape.samples // 15, 4000))
    return min(shape.samples, wanted)


def make_plan(shape: Shape, settings: Settings, session: Session) -> Plan:
    resources = session.resources()
    room = _room(settings, resources)
    if settings.likelihood == "probit" and (
        shape.samples > PROBIT_UP_TO or settings.solver == "nystrom"
    ):
        raise InputError(
            f"The probit likelihood needs the exact solver and at most {PROBIT_UP_TO:,} samples; "
            f'there are {shape.samples:,}. Use likelihood="gaussian".'
        )
    plan = _plan_solver(_plan_learning(shape, settings, resources, room), shape, settings, session)
    return replace(
        plan,
        seconds=round(costs.seconds(shape, plan, settings, resources), 2),
        peak_memory=int(min(costs.peak_memory(shape, plan, resources), resources.memory)),
        model_size=int(costs.model_size(shape, plan, bool(settings.keep_factor))),
    )


def _room(settings: Settings, resources: Resources) -> float:
    """What tiles and features may take. Workers start to spill at 60% of their limit."""
    room = resources.memory * (0.6 if resources.remote else 0.85)
    if settings.memory_budget is None:
        return room
    try:
        return min(room, parse_bytes(settings.memory_budget))
    except (ValueError, AttributeError):
        raise InputError(
            f'memory_budget must be a size such as "8 GiB", not {settings.memory_budget!r}.'
        ) from None


def _plan_learning(shape: Shape, settings: Settings, resources: Resources, room: float) -> Plan:
    wanted = {"auto": auto_learn_samples(shape), "all": shape.samples}
    count = min(wanted.get(settings.learn_samples, settings.learn_samples), shape.samples)
    while True:
        size = _tile_size(count, 8, shape, settings, resources, room)
        for keep in (True, False):
            plan = Plan("exact", "float64", size, 0, count, size, keep)
            if (need := costs.learning_memory(shape, plan, resources)) <= room:
                return plan
        if settings.learn_samples != "auto" or count <= _FEWEST_AUTO:
            raise _refusal(f"Learning on {count:,} samples", need, room, "lower learn_samples")
        count = max(count * 3 // 4, _FEWEST_AUTO)


def _plan_solver(plan: Plan, shape: Shape, settings: Settings, session: Session) -> Plan:
    resources = session.resources()
    room = _room(settings, resources)
    precision = settings.precision
    if precision == "auto":
        precision = "float32" if shape.samples > FLOAT64_UP_TO else "float64"
    width = 4 if precision == "float32" else 8

    def sized(solver: str, count: int) -> tuple[Plan, float]:
        size = _tile_size(count, width, shape, settings, resources, room)
        landmarks = count if solver == "nystrom" else 0
        made = replace(
            plan, solver=solver, precision=precision, tile_size=size, n_landmarks=landmarks
        )
        wide = costs.solving_memory(shape, replace(made, precision="float64"), resources)
        return replace(made, float64_fits=wide <= room), costs.solving_memory(
            shape, made, resources
        )

    if settings.solver != "nystrom":
        exact, need = sized("exact", shape.samples)
        if need <= room:
            return exact
        if settings.solver == "exact" or settings.likelihood == "probit":
            if settings.memory_budget is None and need <= 0.8 * session.spill_space():
                return replace(exact, spills=True)
            way = 'use solver="nystrom", or run on workers, which can spill to disk'
            raise _refusal(f"An exact solve of {shape.samples:,} samples", need, room, way)
    auto = settings.n_landmarks == "auto"
    count = min(_LANDMARKS if auto else settings.n_landmarks, shape.samples)
    while True:
        landmarks, need = sized("nystrom", count)
        if need <= room:
            return landmarks
        if not auto or count <= _FEWEST_AUTO:
            raise _refusal(f"A solve with {count:,} landmarks", need, room, "lower n_landmarks")
        count = max(count * 3 // 4, _FEWEST_AUTO)


def _tile_size(
    count: int, width: int, shape: Shape, settings: Settings, resources: Resources, room: float
) -> int:
    """Large enough to hide a task's overhead, small enough to keep every core busy and fit."""
    per_cell = width * (shape.layers + costs.TILES_PER_TASK)
    if isinstance(settings.tile_size, str | None):
        ideal = max(12 * math.sqrt(count) * (2 / max(resources.cores, 2)) ** 0.25, 256)
        fitting = math.sqrt(room / 3 / resources.cores / per_cell)
        most = max(min(max(ideal, 672 * resources.remote), 2048, fitting), 64)
        return 16 * math.ceil(count / math.ceil(count / most) / 16)
    need = min(settings.tile_size, count) ** 2 * per_cell * resources.cores
    if need > room:
        raise _refusal(f"Work on tiles of {settings.tile_size:,}", need, room, "lower tile_size")
    return int(settings.tile_size)


def _refusal(what: str, need: float, room: float, way_out: str) -> InputError:
    return InputError(
        f"{what} needs {format_bytes(int(need))} of memory, and {format_bytes(int(room))} may be "
        f"used. Add memory or raise memory_budget, or {way_out}."
    )
