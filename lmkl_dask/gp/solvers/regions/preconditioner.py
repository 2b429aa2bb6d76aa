"""M = F Fᵀ + D, which is close to K + noise and cheap to invert.

With L Lᵀ the kernel among the landmarks, F = K_nr L⁻ᵀ. D holds each region's block of K - F Fᵀ,
with the noise, as C Cᵀ. With G = C⁻¹ F and I + GᵀG = S Sᵀ, Woodbury's identity gives

    M⁻¹ = C⁻ᵀ (I - G S⁻ᵀ S⁻¹ Gᵀ) C⁻¹

M also stands in for K where its inverse is needed, in variances.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lmkl_dask.arrays import Array, spans, squared_norms
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.kernel.covariance import PointKernel, Points
from lmkl_dask.gp.kernel.devices import Device, Held, Tensor, on_device
from lmkl_dask.gp.plan import ProblemSize
from lmkl_dask.gp.solvers.projection import LEAST_JITTER
from lmkl_dask.tiles.jitter import with_jitter
from lmkl_dask.tiles.layout import add_up


class Landmarks(NamedTuple):
    points: Points
    inverse: Held
    """L⁻¹"""


class Region(NamedTuple):
    rows: slice
    root: Held
    """C"""
    whitened: Held
    """G"""
    centre: Array
    """The mean row of F."""


@dataclass(frozen=True)
class Preconditioner:
    """Applies M⁻¹. `factors` has the regions of each of the `panels`, and `inner` is S⁻¹."""

    kernel: Ref
    device: Device
    panels: Sequence[Ref]
    landmarks: Ref
    factors: Sequence[Ref]
    inner: Ref

    source = "regions"

    def apply(self, graph: Graph, vectors: Sequence[Ref]) -> list[Ref]:
        """M⁻¹ times a block that is cut into panels."""
        pairs = list(zip(self.factors, vectors, strict=True))
        projected = add_up(graph, [graph.add(_project, self.device, *pair) for pair in pairs])
        solved = graph.add(solve_inner, self.device, self.inner, projected)
        return [graph.add(_correct, self.device, *pair, solved) for pair in pairs]

    def of_function(self, graph: Graph, points: Ref) -> Ref:
        """The latent variances, as (sample, 1), with each sample put into its nearest region."""
        how = self.kernel, self.device
        features = graph.add(_features_of, *how, points, self.landmarks)
        nearest = [graph.add(_nearest, self.device, features, factor) for factor in self.factors]
        choice = graph.add(_choose, nearest)
        parts = [
            graph.add(_variances, *how, points, features, choice, at, *pair, self.inner)
            for at, pair in enumerate(zip(self.panels, self.factors, strict=True))
        ]
        return add_up(graph, parts)


def factor_flops(shape: ProblemSize, size: int, landmarks: float) -> float:
    """The operations that `factorize` takes for one sample."""
    cells = landmarks + (size + min(size, Device.tile_size)) / 2
    return cells * shape.cell_flops + landmarks**2 + 2.4 * size * landmarks + 0.6 * size**2


def make_preconditioner(
    session: Session,
    kernel: Ref,
    device: Device,
    panels: Sequence[Ref],
    landmarks: Ref,
    region_size: int,
) -> Preconditioner:
    graph = Graph()
    (rooted,) = session.keep(graph, [graph.add(root_landmarks, kernel, device, landmarks)])
    graph = Graph()
    tasks = [graph.add(factorize, kernel, device, one, rooted, region_size) for one in panels]
    factors = session.keep(graph, tasks, "precondition")
    total = list[Ref]()
    # Each panel's sum is as large as S, so only a few are made at a time.
    for wave in spans(len(factors), 2 * session.resources().cores):
        graph = Graph()
        parts = [graph.add(_squares, device, factor) for factor in factors[wave]]
        total = session.keep(graph, [add_up(graph, total + parts)])
    graph = Graph()
    (inner,) = session.keep(graph, [graph.add(invert_inner, device, *total)])
    return Preconditioner(kernel, device, panels, rooted, factors, inner)


def _tile(kernel: PointKernel, device: Device, rows: Points, cols: Points, lower: bool) -> Tensor:
    """The kernel between points on the device, made in parts. With `lower`, only that triangle."""
    out = device.zeros((len(rows.noise), len(cols.noise)), dtype_of(cols))
    for strip in spans(len(out), device.tile_size):
        for span in spans(strip.stop if lower else out.shape[1], device.tile_size):
            out[strip, span] = device.tile(kernel, rows.take(strip), cols.take(span))
    return out


def dtype_of(points: Points) -> np.dtype:
    return points.features[0].dtype


@on_device
def root_landmarks(kernel: PointKernel, device: Device, points: Points) -> Landmarks:
    wide = points.astype(np.float64)
    dtype = dtype_of(points)
    there = device.put_points(wide)
    diagonal = kernel.diagonal(wide)
    matrix = _tile(kernel, device, there, there, True)
    inverse, _ = with_jitter(
        lambda jitter: device.inverse_root(matrix, jitter * diagonal), LEAST_JITTER[str(dtype)]
    )
    return Landmarks(points, device.hold(device.cast(inverse, dtype)))


def _features(kernel: PointKernel, device: Device, points: Points, landmarks: Landmarks) -> Tensor:
    across = _tile(kernel, device, points, device.put_points(landmarks.points), False)
    return device.times_upper(across, device.put(landmarks.inverse))


@on_device
def factorize(
    kernel: PointKernel, device: Device, panel: Points, landmarks: Landmarks, size: int
) -> list[Region]:
    return list(regions_of(kernel, device, panel, landmarks, size))


def regions_of(
    kernel: PointKernel, device: Device, panel: Points, landmarks: Landmarks, size: int
) -> Iterator[Region]:
    """Factorize a panel's regions one at a time, within a task that is on the device."""
    there = device.put_points(panel)

    def region(rows: slice) -> Region:
        points = there.take(rows)
        diagonal = kernel.diagonal(panel.take(rows))
        features = _features(kernel, device, points, landmarks)
        rest = _tile(kernel, device, points, points, True)
        centre = device.get(features.mean(0))
        device.subtract_square(rest, features)
        root, _ = with_jitter(
            lambda jitter: device.root(rest, points.noise + 10 * jitter * diagonal)
        )
        whitened = device.solve_lower(root, features)
        return Region(rows, device.hold(root), device.hold(whitened), centre)

    return map(region, spans(len(panel.noise), size))


@on_device
def _squares(device: Device, regions: list[Region]) -> Held:
    total = 0
    for region in regions:
        whitened = device.put(region.whitened)
        total += whitened.T @ whitened
    return device.hold(total)


@on_device
def invert_inner(device: Device, squares: Held) -> Held:
    squares = device.put(squares)
    matrix = device.cast(squares, "float64")
    diagonal = device.get(squares.diagonal())
    inverse, _ = with_jitter(lambda jitter: device.inverse_root(matrix, 1 + jitter * diagonal))
    return device.hold(device.cast(inverse, squares.dtype))


@on_device
def _project(device: Device, regions: list[Region], vector: Held) -> Held:
    there = device.put(vector)
    total = 0
    for one in regions:
        total += device.put(one.whitened).T @ device.solve_lower(
            device.put(one.root), there[one.rows]
        )
    return device.hold(total)


@on_device
def solve_inner(device: Device, inner: Held, projected: Held) -> Held:
    inverse = device.put(inner)
    return device.hold(inverse.T @ (inverse @ device.put(projected)))


@on_device
def _correct(device: Device, regions: list[Region], vector: Held, solved: Held) -> Held:
    there, solved = device.put(vector), device.put(solved)
    out = device.zeros(there.shape, there.dtype)
    for one in regions:
        root = device.put(one.root)
        rest = device.solve_lower(root, there[one.rows]) - device.put(one.whitened) @ solved
        out[one.rows] = device.solve_lower(root, rest, transpose=True)
    return device.hold(out)


@on_device
def _features_of(kernel: PointKernel, device: Device, points: Points, landmarks: Landmarks) -> Held:
    there = device.put_points(points.astype(dtype_of(landmarks.points)))
    return device.hold(_features(kernel, device, there, landmarks))


@on_device
def _nearest(device: Device, features: Held, regions: list[Region]) -> Array:
    """(sample, 2): how close the panel's nearest region is, and its number."""
    centres = np.array([region.centre for region in regions])
    products = device.get(device.put(features) @ device.put(centres).T)
    closeness = products - squared_norms(centres) / 2
    return np.column_stack([closeness.max(axis=1), closeness.argmax(axis=1)])


def _choose(nearest: list[Array]) -> Array:
    """(sample, 2): the panel, and the region in it."""
    each = np.stack(nearest, axis=1)
    panel = each[..., 0].argmax(axis=1)
    return np.column_stack([panel, each[np.arange(len(each)), panel, 1].astype(int)])


@on_device
def _variances(
    kernel: PointKernel,
    device: Device,
    points: Points,
    features: Held,
    choice: Array,
    number: int,
    panel: Points,
    regions: list[Region],
    inner: Held,
) -> Array:
    """Of the samples that chose this panel: k** - |f|² - |w|² + |S⁻¹ (f - Gᵀ w)|².

    Here f is a sample's row of F, and w = C⁻¹ (k* - F f) within its region.
    """
    out = np.zeros((len(choice), 1))
    for at, region in enumerate(regions):
        if len(rows := np.flatnonzero((choice == (number, at)).all(axis=1))):
            own = points.take(rows).astype(dtype_of(panel))
            f = device.put(features)[rows]
            members = device.put_points(panel).take(region.rows)
            whitened = device.put(region.whitened)
            across = device.tile(kernel, device.put_points(own), members)
            w = device.solve_lower(device.put(region.root), across.T).T - f @ whitened.T
            rest = (f - w @ whitened) @ device.put(inner).T
            explained = device.get((f * f).sum(1) + (w * w).sum(1))
            uncertain = device.get((rest * rest).sum(1))
            out[rows, 0] = np.maximum(kernel.diagonal(own) - explained, 0) + uncertain
    return out
