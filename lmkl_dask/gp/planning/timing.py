"""The seconds that a fit takes, from counts of operations and the rate of a core in float32."""

import math
from dataclasses import dataclass

from lmkl_dask.gp.plan import (
    CELL_FLOPS,
    FOLDS,
    REFERENCE_SAMPLES,
    Cost,
    Plan,
    ProblemSize,
    held_out_count,
)
from lmkl_dask.gp.planning.speed import Speed, float32_rate
from lmkl_dask.gp.planning.workload import FLOAT64_UP_TO, Workload
from lmkl_dask.gp.settings import Settings
from lmkl_dask.gp.solvers.base import Solver
from lmkl_dask.validation import parse_duration

USUAL_SECONDS = 3600
"""The time that solver="auto" allows itself without a `time_budget`."""
_USUAL_RATE = 6e10
"""The operations per second of a core that it then counts on, so that the choice is repeatable."""
_GPU_RATE = 1e13
LEARNING_SHARE, FUSING_SHARE = 0.4, 0.2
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
_COLUMN_FLOPS = 4000
"""The driver's work on one (sample, column), in one evaluation."""
_CHECKING_FLOPS, _FEATURE_FLOPS = 1000, 1500
"""What it is worth in operations to read one feature of one sample, and to check or to scale it."""
_SOFT_LABEL_FLOPS = 40
"""For one entry of the inverse and one class, in all rounds of soft labels."""
_SCALING_SECONDS = 0.3
_EXPERT_SECONDS = 0.05
_TASK_SECONDS = {False: 5e-4, True: 4e-3}
"""By whether there is a scheduler."""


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


@dataclass(frozen=True)
class Timing(Workload):
    """The `speed` and the `seconds_left` of a budget are known once the weights are learned."""

    speed: Speed | None = None
    seconds_left: float = math.inf

    def seconds(self, solver: Solver, plan: Plan, cost: Cost) -> float:
        """Of the whole fit on this machine."""
        rate = float32_rate()
        seconds = self._seconds_until_solve(plan, rate) + self.finishing_seconds(plan, cost, rate)
        return seconds + self.solving_seconds(solver, plan, cost, rate)

    def is_in_time(self, solver: Solver, plan: Plan, cost: Cost) -> bool:
        return self.solving_seconds(solver, plan, cost) <= self._solving_time(plan, cost)

    @property
    def given_seconds(self) -> float:
        given = self.settings.time_budget
        return math.inf if given is None else parse_duration("time_budget", given)

    @property
    def rate(self) -> float:
        if self.speed:
            return self.speed.rate
        return _USUAL_RATE if self.settings.time_budget is None else float32_rate()

    def _solving_time(self, plan: Plan, cost: Cost) -> float:
        """The seconds that the solve may take."""
        if self.settings.time_budget is None:
            return USUAL_SECONDS if self.settings.solver == "auto" else math.inf
        left = self.seconds_left
        if self.speed is None:
            left = self.given_seconds - self._seconds_until_solve(plan, self.rate)
        return _SOLVING_SHARE * (left - self.finishing_seconds(plan, cost))

    def _total_rate(self, solver: Solver, rate: float) -> float:
        on_gpu = self.uses_gpus(solver)
        return _GPU_RATE * self.gpus.number if on_gpu else rate * self.resources.cores

    def solving_seconds(
        self, solver: Solver, plan: Plan, cost: Cost, rate: float | None = None
    ) -> float:
        """With reading the samples, and comparing each with the reference."""
        shape = self.shape
        rate = rate or self.rate
        reading = _FEATURE_FLOPS * shape.features + _COLUMN_FLOPS / 4 * shape.columns
        reading += REFERENCE_SAMPLES * (2 * shape.features + 2 * CELL_FLOPS * shape.layers)
        seconds = shape.samples * reading / (rate * self.resources.cores)
        seconds += (cost.flops + cost.passes * cost.pass_flops) / self._total_rate(solver, rate)
        return shape.solves * seconds * plan.itemsize / 4

    def finishing_seconds(self, plan: Plan, cost: Cost, rate: float | None = None) -> float:
        """Holding out the panel, fitting the fusion, and saving the model."""
        shape = self.shape
        panel = self.panel(plan)
        rate = rate or self.rate
        probed = panel * min(cost.basis_met, shape.samples) * (panel < shape.samples)
        flops = probed * (shape.cell_flops + 2 * (shape.layers + 1) * shape.columns)
        seconds = flops * plan.itemsize / 4 / (rate * self.resources.cores)
        seconds += self.fusing_seconds(plan.expert_samples, rate)
        seconds += self.soft_label_seconds(plan, rate)
        return seconds + self.model_bytes(plan, cost) / _SAVING_RATE

    def _seconds_until_solve(self, plan: Plan, rate: float) -> float:
        """Learning stops at its share of a time budget, after a few evaluations at the least."""
        shape, cores = self.shape, self.resources.cores
        learning = self.learning_seconds(plan, rate) + choosing_seconds(shape, cores)
        learning = min(learning, max(LEARNING_SHARE * self.given_seconds, learning / 5))
        return 0.2 + learning + shape.samples * shape.features * _CHECKING_FLOPS / (rate * cores)

    def learning_seconds(self, plan: Plan, rate: float | None = None) -> float:
        settings = self.settings
        count = plan.learn_samples
        rate = rate or self.rate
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

    def soft_label_seconds(self, plan: Plan, rate: float) -> float:
        """One core makes the inverse, and then all folds make their soft labels."""
        shape = self.shape
        count = self.shape.samples + plan.soft_labels
        each: float = count**2 * _SOFT_LABEL_FLOPS * shape.columns
        each += count * (_FEATURE_FLOPS * shape.features + shape.samples * shape.cell_flops)
        folds = math.ceil((FOLDS + 1) / self.resources.cores) * each
        return (count**2 * (shape.cell_flops + count) + folds) / rate * bool(plan.soft_labels)

    def fusing_seconds(self, most: int, rate: float) -> float:
        shape = self.shape
        panel = held_out_count(self.shape.samples, most)
        # Each of few samples is held out in float64, behind the scalings of its fold.
        rounds = 2 * (FOLDS + 1) if panel == shape.samples else 2
        each = 2 * shape.features + (panel + 4 * shape.columns) * (self.experts() + 3)
        working = rounds * panel**2 * each / (rate * self.resources.cores)
        return working + _EXPERT_SECONDS * self.experts()
