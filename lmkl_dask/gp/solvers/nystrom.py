"""The Nyström solve on landmarks: one pass over the samples, in memory that does not grow."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Self

import numpy as np

from lmkl_dask.arrays import Array, spans
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.kernel.covariance import Covariance, fetch_points
from lmkl_dask.gp.kernel.devices import Device
from lmkl_dask.gp.plan import (
    REFERENCE_SAMPLES,
    Cost,
    Plan,
    ProblemSize,
    shrinking,
    task_memory,
    triangle,
)
from lmkl_dask.gp.settings import Settings
from lmkl_dask.gp.solvers.base import SolveOptions, Solver, Targets
from lmkl_dask.gp.solvers.landmark_choice import CANDIDATES_PER_LANDMARK, choose_landmarks
from lmkl_dask.gp.solvers.posterior import Posterior
from lmkl_dask.gp.solvers.projection import LEAST_JITTER, Wave, landmark_root, summarize
from lmkl_dask.gp.solvers.variances import Variances, factor_bytes, share_points
from lmkl_dask.storage.checkpoints import Checkpoint
from lmkl_dask.storage.schema import digest
from lmkl_dask.tiles.solve import solve, solve_upper

BLOCKS_PER_CORE = 2
"""Blocks of samples that are in flight."""
_LANDMARKS = 8192


class LandmarkPosterior(Posterior, kind="landmark_posterior"):
    """The basis is the landmarks. `factor` holds the lower tiles of the factor of I + ΦᵀΦ."""

    factor: Annotated[dict[tuple[int, int], Array], "factor(row, column)"]
    other_factors: Annotated[dict | None, "other_factors(row, column)"] = None
    """The same for each noise factor but 1."""
    chosen: Array
    """The landmarks' entries in the training set, while it is solved."""

    def sample_coefficients(self, entries: Array, misfit: Array) -> Array:
        return misfit

    def absorb(self, other: Self, factor: float) -> None:
        super().absorb(other, factor)
        self.other_factors = (self.other_factors or {}) | {factor: other.factor}

    def at_noise(self, factor: float) -> Self:
        part = super().at_noise(factor)
        part.factor = (self.other_factors or {}).get(factor, self.factor)
        return part

    def variances(self, session: Session, kernel: Ref, device: Device) -> Variances:
        landmarks = share_points(session, self.basis, self.tile_size)
        root, _ = landmark_root(session, kernel, landmarks, self.jitter, self.precision)
        inner = dict(zip(self.factor, session.share(list(self.factor.values())), strict=True))
        return Variances(kernel, landmarks, self.precision, lambda _: [root], inner)

    def variance_bytes(self) -> int:
        return factor_bytes(len(self.gates), self.tile_size)


class NystromSolver(Solver):
    name, preference, remedy = "nystrom", 1, "lower n_landmarks"

    def plans(
        self, shape: ProblemSize, settings: Settings, plan: Plan, cores: int
    ) -> Iterator[Plan]:
        free = settings.n_landmarks == "auto"
        wanted = min(_LANDMARKS if free else settings.n_landmarks, shape.samples)
        return (replace(plan, n_landmarks=count) for count in shrinking(wanted, free))

    def cost(self, shape: ProblemSize, plan: Plan, cores: int) -> Cost:
        count = plan.n_landmarks
        cell = shape.cell_flops
        size = min(plan.tile_size, shape.samples)
        rows = min(BLOCKS_PER_CORE * cores * size, shape.samples)
        cells = triangle(count, size)
        memory = task_memory(shape, plan, cores) + (16 + plan.itemsize) * cells
        memory += plan.itemsize * (rows * (count + shape.features) + 2 * count * shape.features)
        flops = shape.samples * count * (2.8 * count + 1.5 * cell) + 1.5 * count**3
        flops += 2 * CANDIDATES_PER_LANDMARK * count * (2 * REFERENCE_SAMPLES + count / 6) * cell
        memory += 8 * shape.columns * (rows + 4 * count)
        flops += (
            2 * shape.columns * count * (shape.samples + CANDIDATES_PER_LANDMARK * 2048 + 2 * count)
        )
        driver = plan.itemsize * (cells + count * shape.features) + 16 * shape.columns * (
            count + size
        )
        return Cost(memory, flops, plan.itemsize * cells, driver, basis_met=count)

    def solve(self, covariance: Covariance, y: Targets, options: SolveOptions) -> Posterior:
        session, kernel, size = covariance.session, covariance.shared_kernel, covariance.tile_size
        if isinstance(options.same_basis, LandmarkPosterior):
            chosen = options.same_basis.chosen
        else:
            chosen = choose_landmarks(covariance, y, options.n_landmarks, options.seed)
        graph = Graph()
        precision = options.precisions[0]
        embed = covariance.embedder(size, precision, chosen)
        tasks = [embed(graph, at) for at in range(len(spans(len(chosen), size)))]
        landmarks = session.keep(graph, tasks, "landmarks")
        root, jitter = landmark_root(session, kernel, landmarks, LEAST_JITTER[precision], precision)
        checkpoint = None
        if options.checkpoints:
            # The folder belongs to one job on one state of the data, but the cores may change.
            depends = [covariance.kernel, precision, jitter, size, session.resources().cores]
            checkpoint = Checkpoint(
                options.checkpoints / "sums.zip", digest([depends, chosen, y[:1]])
            )
        waves = list(_waves(covariance, y, precision))
        factor, sums = summarize(session, kernel, landmarks, root, waves, checkpoint)
        graph = Graph()
        basis = fetch_points(session, landmarks)
        solved = session.compute(graph, solve_upper(graph, root, solve(graph, factor, sums)))
        posterior = LandmarkPosterior(basis, np.concatenate(solved, dtype=float), size, jitter)
        posterior.factor = {at: session.fetch([factor[at]])[0].astype(precision) for at in factor}
        posterior.chosen = chosen
        return posterior


def _waves(covariance: Covariance, y: Targets, precision: str) -> Iterator[Wave]:
    session = covariance.session
    size = max(covariance.tile_size, 1024)
    embed = covariance.embedder(size, precision)
    cuts = spans(len(covariance), size)

    def wave(numbers: range) -> Wave:
        return lambda graph: [(embed(graph, at), *session.share([y[cuts[at]]])) for at in numbers]

    for span in spans(len(cuts), BLOCKS_PER_CORE * session.resources().cores):
        yield wave(range(span.start, span.stop))
