"""Plans and runs the iterative solve."""

import math
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import numpy as np

from lmkl_dask.arrays import Array, spans
from lmkl_dask.errors import NumericalWarning
from lmkl_dask.execution.graph import Graph
from lmkl_dask.gp.kernel.covariance import Covariance, PointKernel, Points
from lmkl_dask.gp.kernel.devices import Held
from lmkl_dask.gp.kernel.torch_device import TorchDevice
from lmkl_dask.gp.plan import PASS_TILE, Cost, Plan, ProblemSize
from lmkl_dask.gp.settings import Settings
from lmkl_dask.gp.solvers.base import SolveOptions, Solver, Targets
from lmkl_dask.gp.solvers.iterative.conjugate_gradients import (
    ConjugateGradients,
    Iterate,
    SavedIterate,
    first_iterate,
)
from lmkl_dask.gp.solvers.iterative.passes import TASKS_PER_CORE, WAVE_BYTES, Passes
from lmkl_dask.gp.solvers.posterior import Posterior, collect
from lmkl_dask.gp.solvers.regions.order import gather
from lmkl_dask.gp.solvers.regions.partition import Partition, region_sizes
from lmkl_dask.gp.solvers.regions.posterior import PartitionedPosterior
from lmkl_dask.gp.solvers.regions.preconditioner import (
    Preconditioner,
    factor_flops,
    make_preconditioner,
)
from lmkl_dask.gp.solvers.regions.solver import solve_regions
from lmkl_dask.storage.schema import digest

_LARGEST_REGION, _SMALLEST_REGION = 8192, 256
_MOST_PASSES = 200
_KEPT_CELL_FLOPS = 110
"""Reading one kept entry twice costs as much as this many operations of a product."""
_CHECKED_ROWS = 128
_DIVERGED = 1e3
"""A relative residual beyond this, or a step of 0, shows that float32 has made K indefinite."""
_WORSE_THAN_REGIONS = 0.15
"""Passes that end above this residual predict worse than their preconditioner does as a model."""


class IterativePosterior(PartitionedPosterior, kind="iterative_posterior"):
    """`residual` is |Y - K a| / |Y| after the last of the `passes`."""

    passes: Annotated[int, "passes"]


class IterativeSolver(Solver):
    """The state after each pass is the checkpoint. A guess at the coefficients is a warm start."""

    name, preference, on_devices = "iterative", 3, True
    remedy = 'use solver="regions"'

    def plans(
        self, shape: ProblemSize, settings: Settings, plan: Plan, cores: int
    ) -> Iterator[Plan]:
        """Fewer tiles are kept, and only then do the regions shrink."""
        wanted = min(8 * math.sqrt(shape.samples), _LARGEST_REGION)
        shares = np.linspace(1, 0, 21).round(2).tolist()
        least = 1
        if settings.device != "cpu":  # a GPU wants large tiles, and makes them anew at little cost
            shares = [0.0]
            least = TorchDevice.tile_size
        panels = math.sqrt(2 * TASKS_PER_CORE * cores)
        while True:
            size, panel = region_sizes(shape, plan.itemsize, wanted, panels)
            panel = max(panel, size * math.ceil(least / size))
            for share in shares:
                yield replace(plan, region_size=size, panel_size=panel, kept_tiles=share)
            if wanted <= _SMALLEST_REGION:
                return
            wanted = 0.75 * wanted
            shares = [0.0]

    def cost(self, shape: ProblemSize, plan: Plan, cores: int) -> Cost:
        count, size, columns = shape.samples, plan.region_size, shape.columns
        tile = min(plan.tile_size, PASS_TILE)
        cells = count * (count + tile) / 2
        kept = plan.kept_tiles
        features = shape.row_bytes(plan.itemsize) / plan.itemsize
        held = count * (features + 2 * size + 7 * columns) + 2 * size**2 + kept * cells
        partial = 2 * max(TASKS_PER_CORE * cores * plan.panel_size * columns, WAVE_BYTES / 4)
        setting_up = (2 * cores + 4) * size**2 - kept * cells - 5 * count * columns
        tasks = cores * tile * (tile * (shape.layers + 2) + 2 * shape.features)
        memory = held + tasks + max(min(partial, count**2 / plan.panel_size * columns), setting_up)
        flops = count * (factor_flops(shape, size, size) + size**2) + 3 * size**3
        each = cells * ((1 - kept) * shape.cell_flops + kept * _KEPT_CELL_FLOPS + 4 * columns)
        each += count * size * (10 * columns + 2.5 * _KEPT_CELL_FLOPS)
        passes = round(2 + 2.6 * math.log(1 / plan.tolerance))
        flops += kept * cells * shape.cell_flops
        return Cost(plan.itemsize * memory, flops, pass_flops=each, passes=passes)

    def solve(self, covariance: Covariance, y: Targets, options: SolveOptions) -> Posterior:
        for precision in options.precisions:
            start = time.monotonic()
            posterior, rounded = _Attempt(covariance, y, options, precision).solve()
            if not rounded or options.deadline.seconds_left < time.monotonic() - start:
                break
            covariance.session.progress.say(f"{precision} is too coarse for this matrix")
        if isinstance(posterior, IterativePosterior) and (
            (posterior.residual or 0) > 2 * options.tolerance
        ):
            remedy = "Raise noise, or use float64." if rounded else "Raise time_budget or noise."
            text = f"The solve has a relative residual of {posterior.residual:.1e} after"
            text = f"{text} {posterior.passes} passes, not {options.tolerance:.0e}. {remedy}"
            warnings.warn(text, NumericalWarning, stacklevel=2)
        return posterior


class _Attempt:
    """A solve in one precision."""

    def __init__(
        self, covariance: Covariance, y: Targets, options: SolveOptions, precision: str
    ) -> None:
        self._covariance, self._y, self._options = covariance, y, options
        self._session, self._precision = covariance.session, precision
        self._partition = Partition(covariance, options, precision, landmarks_per_row=1)
        self._preconditioner: Preconditioner | None = None
        self._is_late = False

    def solve(self) -> tuple[Posterior, bool]:
        """Also whether rounding kept the residual above the tolerance."""
        session, partition = self._session, self._partition
        last, diverged = self._iterate()
        if self._is_late and last.residual > _WORSE_THAN_REGIONS and self._preconditioner:
            made = self._preconditioner.landmarks, self._preconditioner.factors
            return solve_regions(partition, self._y, self._options, *made), False
        self._preconditioner = None
        solution, residual, passes = last.blocks.solution, last.residual, last.passes
        drift = self._drift(last) if self._precision == "float32" else 0.0
        del last
        session.release_memory()
        posterior = IterativePosterior(
            *collect(session, partition.panels, solution, len(partition.order)),
            self._covariance.tile_size,
        )
        posterior.order, posterior.landmarks = partition.order, partition.landmarks
        posterior.region_size, posterior.passes = partition.region_size, passes
        posterior.residual = math.hypot(residual, drift)
        return posterior, diverged or drift > self._options.tolerance

    def _iterate(self) -> tuple[Iterate, bool]:
        """The last state; or if the passes diverge the best one, and True."""
        session, options, dealt = self._session, self._options, self._partition.dealt
        now = first_iterate(session, options.device, dealt(self._y))
        saved = None
        if options.checkpoints:
            fingerprint = digest([self._partition.fingerprint, now.sizes])
            saved = SavedIterate(session, options.checkpoints, fingerprint)
            now = saved.restore(now)
            if now.passes and now.residual <= options.tolerance:
                return now, False
        method = self._method()
        best = now.without_direction()
        seconds = 0.0
        with session.progress.stage("passes") as advance:
            while now.residual > options.tolerance and now.passes < _MOST_PASSES:
                if options.deadline.seconds_left < seconds:
                    self._is_late = True
                    break
                start = time.monotonic()
                before = now.residual
                guess = dealt(options.guess) if options.guess and not now.passes else ()
                now = method.step(now, guess)
                stuck = now.residual == before and not guess
                if self._precision == "float32" and (stuck or not now.residual < _DIVERGED):
                    return best, True
                if self._precision != "float32" or now.residual < best.residual:
                    best = now.without_direction()
                if saved:
                    saved.save(now)
                seconds = time.monotonic() - start
                advance(note=f"residual {now.residual:.2g}")
        return now, False

    def _method(self) -> ConjugateGradients:
        """Its preconditioner and kept tiles are too large for a checkpoint."""
        session, options, partition = self._session, self._options, self._partition
        how = (session, self._covariance.shared_kernel, options.device, partition.panels)
        landmarks = partition.landmark_points()
        session.release_memory()
        self._preconditioner = make_preconditioner(*how, landmarks, partition.region_size)
        session.release_memory()
        in_cache = min(self._covariance.tile_size, PASS_TILE)
        on_torch = isinstance(options.device, TorchDevice)
        passes = Passes(*how, options.device.tile_size if on_torch else in_cache)
        # In float64 where float32 was planned, the tiles have no room.
        fits = options.kept_tiles and self._precision == options.planned_precision
        if fits and options.deadline.seconds_left > 0:
            passes.keep(options.kept_tiles)
        panel_bytes = partition.cuts[0].stop * self._y[:1].astype(self._precision).nbytes
        return ConjugateGradients(session, passes, self._preconditioner, panel_bytes)

    def _drift(self, last: Iterate) -> float:
        """How far the running residual is from the true one, on some rows of K in float64."""
        partition = self._partition
        graph = Graph()
        count, kernel = len(partition.order), self._covariance.shared_kernel
        rows = np.unique(np.linspace(0, count - 1, _CHECKED_ROWS).astype(int))
        chosen = gather(graph, partition.panels, partition.cuts, rows)
        parts = [
            graph.add(_share_of_y, kernel, chosen, rows - cut.start, *own)
            for cut, *own in zip(partition.cuts, partition.panels, *last.blocks[:2], strict=True)
        ]
        error = self._y[partition.order[rows]] - sum(self._session.compute(graph, parts))
        return float(np.sqrt((error**2).sum() * count / len(rows) / max(last.sizes.sum(), 1e-300)))


def _share_of_y(
    kernel: PointKernel, chosen: Points, rows: Array, panel: Points, solution: Held, rest: Held
) -> Array:
    """One panel's part of K a + residual, at these `rows`, which count from the panel's first."""
    solution, rest = np.asarray(solution), np.asarray(rest)
    wide = chosen.astype(np.float64)
    own = (rows >= 0) & (rows < len(solution))
    out = np.zeros((len(rows), solution.shape[1]))
    for span in spans(len(solution), PASS_TILE):
        out += kernel.tile(wide, panel.take(span).astype(np.float64)) @ solution[span]
    out[own] += panel.noise[rows[own], None] * solution[rows[own]] + rest[rows[own]]
    return out
