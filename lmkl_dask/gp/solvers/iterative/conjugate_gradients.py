"""Preconditioned conjugate gradients on blocks that are cut into panels and stay on the workers.

Up to `SHARED_COLUMNS` columns share their search directions; more go each by itself. Every step
minimizes the error along its direction outright, so a rounded preconditioner costs only time.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import getitem
from typing import NamedTuple

import numpy as np
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.kernel.devices import Device, Held, on_device
from lmkl_dask.gp.solvers.iterative.passes import Passes
from lmkl_dask.gp.solvers.regions.preconditioner import Preconditioner
from lmkl_dask.storage.checkpoints import Checkpoint
from lmkl_dask.tiles.layout import add_up

SHARED_COLUMNS = 64
_DEPENDENT = {4: 1e-5, 8: 1e-12}
"""By the bytes of a number, the eigenvalue below which a direction only repeats the others."""


class _Blocks(NamedTuple):
    """The solution, its residual, the last direction, and K times that: one ref for each panel."""

    solution: Sequence[Ref]
    residual: Sequence[Ref]
    direction: Sequence[Ref] = ()
    product: Sequence[Ref] = ()


@dataclass(frozen=True)
class Iterate:
    """`sizes` are the squared norms of the columns of Y, and `errors` those of the residual's."""

    blocks: _Blocks
    sizes: Array
    errors: Array
    passes: int = 0

    @property
    def residual(self) -> float:
        """|Y - K a| / |Y|"""
        return float(np.sqrt(self.errors.sum() / max(self.sizes.sum(), 1e-300)))

    def without_direction(self) -> "Iterate":
        return replace(self, blocks=_Blocks(*self.blocks[:2]))


def first_iterate(session: Session, device: Device, y: Sequence[Ref]) -> Iterate:
    graph = Graph()
    zeros = session.keep(graph, [graph.add(np.zeros_like, part) for part in y])
    sizes = _squares(session, device, y)
    return Iterate(_Blocks(zeros, y), sizes, sizes)


@dataclass(frozen=True)
class ConjugateGradients:
    session: Session
    passes: Passes
    preconditioner: Preconditioner
    panel_bytes: int

    @property
    def _device(self) -> Device:
        return self.preconditioner.device

    def step(self, now: Iterate, guess: Sequence[Ref] = ()) -> Iterate:
        """One pass. A `guess` of the solution is taken as the direction, so it can only help."""
        direction = guess or self._direction(now.blocks)
        product = self.passes.multiply(direction, self.panel_bytes)
        graph = Graph()
        solution, residual = now.blocks[:2]
        length = self._ratio(graph, direction, residual, direction, product)
        moved = self._moved(graph, solution, direction, length, 1)
        moved = self.session.keep(graph, moved + self._moved(graph, residual, product, length, -1))
        solution, residual = moved[: len(product)], moved[len(product) :]
        blocks = _Blocks(solution, residual, *(() if guess else (direction, product)))
        errors = _squares(self.session, self._device, residual)
        return Iterate(blocks, now.sizes, errors, now.passes + 1)

    def _direction(self, blocks: _Blocks) -> list[Ref]:
        graph = Graph()
        direction = self.preconditioner.apply(graph, blocks.residual)
        if blocks.direction:
            overlap = self._ratio(
                graph, blocks.product, direction, blocks.direction, blocks.product
            )
            direction = self._moved(graph, direction, blocks.direction, overlap, -1)
        return self.session.keep(graph, direction)

    def _ratio(self, graph: Graph, *blocks: Sequence[Ref]) -> Ref:
        """(cᵀ d)⁻¹ aᵀ b, for the blocks a, b, c and d."""
        device = self._device
        above, below = (
            add_up(graph, [graph.add(_inner, device, *pair) for pair in zip(*two, strict=True)])
            for two in (blocks[:2], blocks[2:])
        )
        return graph.add(_divide, above, below, graph.add(_itemsize, device, blocks[0][0]))

    def _moved(
        self, graph: Graph, block: Sequence[Ref], along: Sequence[Ref], by: Ref, sign: int
    ) -> list[Ref]:
        pairs = zip(block, along, strict=True)
        return [graph.add(_move, self._device, *pair, by, sign) for pair in pairs]


@dataclass(frozen=True)
class SavedIterate:
    """The state after a pass, which the workers write. Passes take turns at two sets of files."""

    session: Session
    folder: UPath
    fingerprint: str

    def save(self, now: Iterate) -> None:
        graph = Graph()
        panels = zip(*filter(None, now.blocks), strict=True)
        files = self._files(now.passes, len(now.blocks.solution))
        tasks = [graph.add(_save, f, list(p)) for f, p in zip(files, panels, strict=True)]
        self.session.compute(graph, tasks)
        self._head.save([now.passes, now.errors, len(list(filter(None, now.blocks)))])

    def restore(self, start: Iterate) -> Iterate:
        """`start`, unless a whole later state is there."""
        if not (head := self._head.load()):
            return start
        (passes, errors, count) = head
        graph = Graph()
        files = self._files(passes, len(start.blocks.solution))
        read = self.session.keep(graph, [graph.add(Checkpoint.load, f) for f in files])
        graph = Graph()
        if set(self.session.compute(graph, [graph.add(len, one) for one in read])) != {count}:
            return start
        blocks = []
        for at in range(count):
            graph = Graph()
            blocks.append(self.session.keep(graph, [graph.add(getitem, one, at) for one in read]))
        self.session.progress.say(f"{passes} passes are already made")
        return replace(start, blocks=_Blocks(*blocks), errors=errors, passes=passes)

    @property
    def _head(self) -> Checkpoint:
        return Checkpoint(self.folder / "passes.zip", self.fingerprint)

    def _files(self, passes: int, count: int) -> list[Checkpoint]:
        paths = [self.folder / f"pass{passes % 2}-{at}.zip" for at in range(count)]
        return [Checkpoint(path, f"{self.fingerprint} {passes}") for path in paths]


def _squares(session: Session, device: Device, block: Sequence[Ref]) -> Array:
    graph = Graph()
    parts = [graph.add(_column_squares, device, part) for part in block]
    return session.compute(graph, [add_up(graph, parts)])[0]


def _save(file: Checkpoint, parts: list[Held]) -> None:
    file.save([np.asarray(part) for part in parts])


@on_device
def _column_squares(device: Device, block: Held) -> Array:
    there = device.put(block)
    return device.column_products(there, there)


@on_device
def _inner(device: Device, left: Held, right: Held) -> Array:
    left, right = device.put(left), device.put(right)
    if left.shape[1] > SHARED_COLUMNS:
        return device.column_products(left, right)
    return device.get(device.cast(left, "float64").T @ device.cast(right, "float64"))


def _divide(above: Array, below: Array, itemsize: int) -> Array:
    squares = below if below.ndim == 1 else np.diagonal(below)
    inverse = np.divide(1, squares, out=np.zeros_like(squares), where=squares > 0)
    if below.ndim == 1:
        return above * inverse
    scale = np.sqrt(inverse)[:, None]
    scaled = scale * (below + below.T) / 2 * scale.T
    return scale * (np.linalg.pinv(scaled, _DEPENDENT[itemsize], hermitian=True) @ (scale * above))


@on_device
def _move(device: Device, block: Held, along: Held, by: Array, sign: int) -> Held:
    block = device.put(block)
    along = device.put(along)
    by = sign * device.put(by)
    if by.ndim == 1:
        return device.hold(block + along * device.cast(by, block.dtype))
    return device.hold(device.cast(block + device.cast(along, by.dtype) @ by, block.dtype))


@on_device
def _itemsize(device: Device, block: Held) -> int:
    return device.put(block).itemsize
