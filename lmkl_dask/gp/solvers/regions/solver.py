"""Solves the model of landmarks and regions, in two sweeps over the samples.

The first sums GᵀG and Gᵀ C⁻¹ Y, which give u = Fᵀ a. The second fits each region to what the
landmarks leave: a_k = D_k⁻¹ (Y_k - F_k u). Factors that the memory cannot keep are made twice.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lmkl_dask.arrays import Array, spans, squared_norms
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.gp.kernel.covariance import Covariance, PointKernel, Points
from lmkl_dask.gp.kernel.devices import Device, Held, Tensor, on_device
from lmkl_dask.gp.plan import Cost, Plan, ProblemSize, shrinking
from lmkl_dask.gp.settings import Settings
from lmkl_dask.gp.solvers.base import SolveOptions, Solver, Targets
from lmkl_dask.gp.solvers.posterior import collect, collect_rows
from lmkl_dask.gp.solvers.regions.order import ANCHORS
from lmkl_dask.gp.solvers.regions.partition import Partition, region_sizes
from lmkl_dask.gp.solvers.regions.posterior import RegionPosterior
from lmkl_dask.gp.solvers.regions.preconditioner import (
    Landmarks,
    Region,
    factor_flops,
    factorize,
    invert_inner,
    regions_of,
    root_landmarks,
    solve_inner,
)
from lmkl_dask.storage.checkpoints import Checkpoint, Occasionally
from lmkl_dask.storage.schema import digest
from lmkl_dask.tiles.layout import add_up

_LANDMARKS = 1024
_ROWS_PER_LANDMARK = 4
"""Of a region. For their cost, larger regions earn more than further landmarks."""
_NEAREST = 6
_LEAST_MASS = 1e-3
"""A sample far from all regions weighs them alike."""
_PANELS_PER_CORE = 2
"""How many are worked on at a time."""
_MOST_KEPT_BYTES = 2**31
"""Of factors, for each core. More would save too small a share of the time for their memory."""


class RegionSolver(Solver):
    """Landmarks and regions. Its checkpoints are the sums, and then each panel's coefficients."""

    name, preference, on_devices = "regions", 2, True
    remedy = 'use solver="nystrom", whose memory does not grow with the samples'

    def plans(
        self, shape: ProblemSize, settings: Settings, plan: Plan, cores: int
    ) -> Iterator[Plan]:
        """Factors are kept if they fit. Then the regions shrink."""
        free = settings.n_landmarks == "auto"
        landmarks = _LANDMARKS if free else settings.n_landmarks
        for wanted in shrinking(_ROWS_PER_LANDMARK * landmarks, free):
            size, panel = region_sizes(shape, plan.itemsize, wanted, 8 * cores)
            sized = replace(plan, region_size=size, panel_size=panel)
            factors = plan.itemsize * shape.samples * (size + size / _ROWS_PER_LANDMARK)
            if factors <= _MOST_KEPT_BYTES * cores:
                yield replace(sized, kept_tiles=1.0)
            yield sized

    def cost(self, shape: ProblemSize, plan: Plan, cores: int) -> Cost:
        count, size, columns = shape.samples, plan.region_size, shape.columns
        rank = size / _ROWS_PER_LANDMARK
        factors = plan.kept_tiles * count * (size + rank) + cores * size * (3 * size + 3 * rank)
        features = count * shape.row_bytes(plan.itemsize)
        # While the points are dealt out, they are held twice, and some of them three times.
        memory = features + max(1.5 * features, plan.itemsize * factors)
        memory += 5 * plan.itemsize * count * columns
        flops = (2 - plan.kept_tiles) * count * factor_flops(shape, size, rank)
        flops += count * (rank**2 + 6 * (size + rank) * columns + ANCHORS * shape.cell_flops)
        met = 2 * rank + min(_NEAREST, count / size) * (size + rank)
        return Cost(memory, flops, plan.itemsize * count * columns, basis_met=met)

    def solve(self, covariance: Covariance, y: Targets, options: SolveOptions) -> RegionPosterior:
        partition = Partition(covariance, options, options.precisions[0], 1 / _ROWS_PER_LANDMARK)
        graph = Graph()
        how = covariance.shared_kernel, options.device
        rooted = graph.add(root_landmarks, *how, partition.landmark_points())
        (landmarks,) = covariance.session.keep(graph, [rooted])
        return solve_regions(partition, y, options, landmarks)


def solve_regions(
    partition: Partition,
    y: Targets,
    options: SolveOptions,
    landmarks: Ref,
    factors: Sequence[Ref] = (),
) -> RegionPosterior:
    """Make both sweeps. `factors` has the regions of each panel, if they are already made."""
    sweeps = _Sweeps(partition, y, options, landmarks, dict(enumerate(factors)))
    session, count = partition.covariance.session, len(partition.order)
    graph = Graph()
    (solved,) = session.keep(graph, [graph.add(_solve_landmarks, sweeps.sums())])
    parts = sweeps.solutions(solved)
    del sweeps
    session.release_memory()

    def field(name: str) -> list[Ref]:
        graph = Graph()
        return session.keep(graph, [graph.add(getattr, part, name) for part in parts])

    def joined(name: str) -> Array:
        return np.concatenate([session.fetch([block])[0] for block in field(name)])

    posterior = RegionPosterior(
        *collect(session, partition.panels, field("coefficients"), count),
        partition.covariance.tile_size,
    )
    graph = Graph()
    centres = joined("centres")
    blocks = solved, *session.share([centres.T])
    whole, directions = session.keep(
        graph, [graph.add(_unwhitened, options.device, landmarks, block) for block in blocks]
    )
    rows = (1 + len(centres)) * len(partition.landmarks)
    posterior.projections = collect_rows(session, [whole, *field("projections")], rows)
    (posterior.directions,) = session.fetch([directions])
    posterior.offsets = -squared_norms(centres) / 2
    posterior.masses = joined("masses")
    posterior.mass_projections = joined("mass_projections")
    posterior.nearest = _NEAREST
    posterior.least_mass = _LEAST_MASS
    posterior.order = partition.order
    posterior.landmarks = partition.landmarks
    posterior.region_size = partition.region_size
    return posterior


class _Sweeps:
    def __init__(
        self,
        partition: Partition,
        y: Targets,
        options: SolveOptions,
        landmarks: Ref,
        factors: dict[int, Ref],
    ) -> None:
        self._session = partition.covariance.session
        self._partition = partition
        self._options = options
        self._landmarks = landmarks
        self._factors = factors
        self._y = partition.dealt(y)
        self._fingerprint = digest([partition.fingerprint, y[:1]]) if options.checkpoints else ""
        self._width = _PANELS_PER_CORE * self._session.resources().cores

    def sums(self) -> Ref:
        """GᵀG beside Gᵀ C⁻¹ Y, in float64."""
        session, count = self._session, len(self._y)
        checkpoint = self._checkpoint("region-sums")
        done, *total = checkpoint.load() or [0]
        total = session.share(total)
        occasionally = Occasionally()
        if done:
            session.progress.say(f"{done} parts of the sums are already made")
        with session.progress.stage("summarize", count) as advance:
            advance(done)
            for wave in spans(count - done, self._width):
                numbers = range(done, count)[wave]
                graph = Graph()
                if self._options.kept_tiles:
                    lacking = [at for at in numbers if at not in self._factors]
                    tasks = [graph.add(factorize, *self._operands(at)) for at in lacking]
                    self._factors |= zip(lacking, session.keep(graph, tasks), strict=True)
                graph = Graph()
                parts = [
                    graph.add(_sums, self._factors.get(at), self._y[at], *self._operands(at))
                    for at in numbers
                ]
                total = session.keep(graph, [add_up(graph, total + parts)])
                if checkpoint.path and occasionally.is_due():
                    with occasionally.writing():
                        checkpoint.save([numbers.stop, *session.fetch(total)])
                advance(len(numbers))
        return total[0]

    def solutions(self, solved: Ref) -> list[Ref]:
        """A `_Solution` for each panel."""
        graph = Graph()
        tasks = [
            graph.add(
                _solve_panel,
                self._checkpoint(f"region-{at}"),
                self._factors.get(at),
                y,
                solved,
                *self._operands(at),
            )
            for at, y in enumerate(self._y)
        ]
        return self._session.keep(graph, tasks, "regions")

    def _operands(self, at: int) -> tuple:
        partition = self._partition
        how = partition.covariance.shared_kernel, self._options.device
        return *how, partition.panels[at], self._landmarks, partition.region_size

    def _checkpoint(self, name: str) -> Checkpoint:
        folder = self._options.checkpoints
        return Checkpoint(folder and folder / f"{name}.zip", self._fingerprint)


class _Solution(NamedTuple):
    """Of one panel, with its regions one below the other."""

    coefficients: Array
    projections: Array
    masses: Array
    mass_projections: Array
    centres: Array


@on_device
def _sums(
    regions: list[Region] | None,
    y: Held,
    kernel: PointKernel,
    device: Device,
    panel: Points,
    landmarks: Landmarks,
    size: int,
) -> Array:
    there = device.put(y)
    rank = len(landmarks.points.noise)
    total = np.zeros((rank, rank + there.shape[1]))
    for one in regions or regions_of(kernel, device, panel, landmarks, size):
        whitened = device.put(one.whitened)
        total[:, :rank] += device.get(whitened.T @ whitened)
        targets = device.solve_lower(device.put(one.root), there[one.rows])
        total[:, rank:] += device.get(whitened.T @ targets)
    return total


def _solve_landmarks(sums: Array) -> Array:
    """u = (I + GᵀG)⁻¹ Gᵀ C⁻¹ Y"""
    squares, projected = np.split(sums, [len(sums)], axis=1)
    return solve_inner(Device(), invert_inner(Device(), squares.copy()), projected.copy())


@on_device
def _solve_panel(
    checkpoint: Checkpoint,
    regions: list[Region] | None,
    y: Held,
    solved: Array,
    kernel: PointKernel,
    device: Device,
    panel: Points,
    landmarks: Landmarks,
    size: int,
) -> _Solution:
    def solve_region(region: Region) -> _Solution:
        root, whitened = device.put(region.root), device.put(region.whitened)
        own = device.put(y)[region.rows]

        def solutions(rest: Tensor) -> tuple[Array, Array]:
            projected = device.put(landmarks.inverse).T @ (whitened.T @ rest)
            return device.get(device.solve_lower(root, rest, transpose=True)), device.get(projected)

        explained = whitened @ device.cast(device.put(solved), own.dtype)
        coefficients, projection = solutions(device.solve_lower(root, own) - explained)
        ones = device.zeros((len(own), 1), own.dtype) + 1
        masses, mass_projection = solutions(device.solve_lower(root, ones))
        return _Solution(
            coefficients, projection, masses[:, 0], mass_projection.T, region.centre[None]
        )

    def solve() -> list[Array]:
        each = map(solve_region, regions or regions_of(kernel, device, panel, landmarks, size))
        return [np.concatenate(field) for field in zip(*each, strict=True)]

    return _Solution(*checkpoint.load_or_make(solve))


@on_device
def _unwhitened(device: Device, landmarks: Landmarks, block: Array) -> Array:
    """L⁻ᵀ block: the same functions, with coefficients of the landmarks."""
    inverse = device.put(landmarks.inverse)
    return device.get(inverse.T @ device.cast(device.put(block), inverse.dtype))
