"""The bytes that a fit takes in the driver and on the workers, and the room for them."""

import math
from dataclasses import replace

from dask.utils import format_bytes

from lmkl_dask.errors import InputError
from lmkl_dask.gp.plan import FOLDS, Cost, Plan, triangle
from lmkl_dask.gp.planning.gpus import TORCH_BYTES
from lmkl_dask.gp.planning.workload import Workload
from lmkl_dask.validation import parse_size

_TILES_PER_TASK = 10
_PROCESS_BYTES = 340e6
"""Python with this package's libraries."""
_COMPILER_BYTES = 250e6
"""LLVM, and the strips of the compiled loops."""
_SAMPLE_BYTES = 250
"""What the driver holds for each sample."""
_LEARNING_BLOCKS = 14
"""The (sample, column) arrays that the driver holds while it learns."""


class Memory(Workload):
    """Estimates the bytes of each stage of a fit."""

    def with_estimates(self, plan: Plan, cost: Cost) -> Plan:
        shape, resources = self.shape, self.resources
        basis = shape.row_bytes(plan.itemsize)
        basis += (plan.itemsize if plan.region_size else 8) * shape.columns
        # The driver's and the workers' arrays in learning, solving and fusing.
        stages = (
            (self.learning_driver(plan), self.learning(plan)),
            (cost.driver, min(cost.memory, resources.memory) if plan.spills else cost.memory),
            (cost.driver, self.soft_labelling(plan)),
            (cost.driver, basis * (plan.n_landmarks or shape.samples) + self._fusing(plan)),
        )
        driver = _PROCESS_BYTES + self._driver(max(own for own, _ in stages))
        workers = self._worker_processes + max(work for _, work in stages)
        peak = max(self._driver(own) + work for own, work in stages)
        peak += _PROCESS_BYTES + self._worker_processes
        plan = replace(plan, driver_memory=int(driver), worker_memory=int(workers))
        return replace(plan, peak_memory=int(peak), model_size=int(self.model_bytes(plan, cost)))

    def panel_matrices(self) -> int:
        """How many square matrices of the held-out samples exist at once."""
        return min(self.resources.cores, FOLDS + 1) * (3 * self.shape.layers + 5)

    @property
    def _worker_processes(self) -> float:
        torch = TORCH_BYTES * (self.settings.device != "cpu")
        own = self.resources.remote * _PROCESS_BYTES + torch
        return self.resources.workers * (own + _COMPILER_BYTES * bool(self.shape.rounded))

    def _driver(self, stage: float) -> float:
        """The driver's arrays, of which the running stage has some."""
        shape = self.shape
        targets = 0 if shape.classes else 16 * shape.columns
        return shape.held + shape.samples * (_SAMPLE_BYTES + targets) + stage

    def room(self, stage: float = 0.0) -> float:
        """What the workers' arrays may take. Workers start to spill at 60% of their limit."""
        resources = self.resources
        budget = self.settings.memory_budget
        driver = self._driver(stage)
        room = 0.6 * resources.memory if resources.remote else 0.85 * resources.memory - driver
        room -= TORCH_BYTES * resources.workers * (self.settings.device != "cpu")
        if budget is None:
            return room
        budget = parse_size("memory_budget", budget)
        processes = _PROCESS_BYTES + self._worker_processes
        # A budget below what Python itself takes can only be meant for the arrays.
        return min(room, budget - processes - driver if budget > processes else budget)

    def fits(self, cost: Cost) -> bool:
        if cost.on_gpu and cost.on_gpu > self.gpus.room:
            return False
        return cost.memory <= self.room(cost.driver)

    def learning(self, plan: Plan) -> float:
        shape, count = self.shape, plan.learn_samples
        size = min(plan.learn_tile_size, count)
        matrices = shape.layers * plan.keep_gram + 2
        tasks = self.resources.cores * size**2 * (4 + shape.layers * (not plan.keep_gram))
        thin = count * (shape.features + 5 * shape.columns)
        return 8 * (matrices * triangle(count, size) + tasks + thin)

    def _fusing(self, plan: Plan) -> float:
        shape = self.shape
        count = self.panel(plan)
        thin = 3 * shape.features + 8 * (self.experts() + shape.layers) * shape.columns
        return 8 * count * (self.panel_matrices() * count + thin)

    def soft_labelling(self, plan: Plan) -> float:
        """The kernel among labelled samples and the pool, its inverse, and a copy on the way."""
        shape = self.shape
        count = self.shape.samples + plan.soft_labels
        itemsize = 8 if self.settings.precision == "float64" else 4
        thin = 4 * shape.features + 12 * self.resources.cores * shape.columns
        return itemsize * count * (3 * count + thin) * bool(plan.soft_labels)

    def learning_driver(self, plan: Plan) -> float:
        return 8 * _LEARNING_BLOCKS * plan.learn_samples * self.shape.columns

    def tile_size(self, count: int, itemsize: int) -> int:
        """Large enough to hide a task's overhead, small enough to keep every core busy and fit."""
        given, cores = self.settings.tile_size, self.resources.cores
        per_cell = itemsize * (self.shape.layers + _TILES_PER_TASK)
        if isinstance(given, str | None):
            ideal = max(12 * math.sqrt(count) * (2 / max(cores, 2)) ** 0.25, 256)
            fitting = math.sqrt(max(self.room(), 0) / 3 / cores / per_cell)
            most = max(min(max(ideal, 672 * self.resources.remote), 2048, fitting), 64)
            return 16 * math.ceil(count / math.ceil(count / most) / 16)
        if (need := min(given, count) ** 2 * per_cell * cores) > self.room():
            raise self.refusal(f"Work on tiles of {given:,}", need, "lower tile_size")
        return int(given)

    def refusal(self, what: str, need: float, way_out: str, stage: float = 0) -> InputError:
        room = max(self.room(stage), 0)
        return InputError(
            f"{what} needs {format_bytes(int(need))} of memory, and {format_bytes(int(room))} "
            f"is left beside the driver. Add memory or raise memory_budget, or {way_out}."
        )
