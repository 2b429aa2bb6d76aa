"""What is to be planned: a problem of some size, its settings, and the workers."""

from dataclasses import dataclass
from functools import cached_property

from lmkl_dask.execution.session import Resources, Session
from lmkl_dask.gp.plan import (
    REFERENCE_SAMPLES,
    Cost,
    Plan,
    ProblemSize,
    held_out_count,
    probe_count,
)
from lmkl_dask.gp.planning.gpus import Gpus
from lmkl_dask.gp.settings import Settings
from lmkl_dask.gp.solvers.base import Solver

FLOAT64_UP_TO = 4096


@dataclass(frozen=True)
class Workload:
    shape: ProblemSize
    settings: Settings
    session: Session

    @cached_property
    def resources(self) -> Resources:
        return self.session.resources()

    @cached_property
    def gpus(self) -> Gpus:
        return Gpus.of(self.session)

    def uses_gpus(self, solver: Solver) -> bool:
        return solver.on_devices and self.settings.device == "cuda"

    def panel(self, plan: Plan) -> int:
        return held_out_count(self.shape.samples, plan.expert_samples)

    def experts(self) -> int:
        fused = self.settings.failure_rate or self.settings.adapt_to_missing
        return 2 * self.shape.layers * bool(fused)

    def probed_shape(self, plan: Plan) -> ProblemSize:
        """With the columns that hold out the panel."""
        probes = probe_count(self.shape.samples, self.panel(plan))
        return self.shape._replace(columns=self.shape.columns + probes)

    def cost(self, solver: Solver, plan: Plan) -> Cost:
        shape = self.probed_shape(plan)
        cost = solver.cost(shape, plan, self.resources.cores)
        return self.gpus.costed(shape, plan, cost) if self.uses_gpus(solver) else cost

    def model_bytes(self, plan: Plan, cost: Cost) -> float:
        shape = self.shape
        size = shape.row_bytes(plan.itemsize)
        size += (plan.itemsize if plan.region_size else 8) * shape.columns
        size *= plan.n_landmarks or shape.samples
        size += 8 * min(REFERENCE_SAMPLES, shape.samples) * shape.features
        size += cost.stored * bool(plan.solver != "exact" or self.settings.keep_factor)
        size += (plan.soft_labels + shape.samples / 2) * 8 * shape.features * bool(plan.soft_labels)
        held_out = (plan.itemsize + 8) * shape.features
        held_out += (32 + 10 * self.experts()) * shape.columns
        return size + self.panel(plan) * held_out
