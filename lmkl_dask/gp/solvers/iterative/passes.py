"""A pass over the kernel: (K + noise) times a block. Each lower tile serves both triangles."""

from collections.abc import Sequence
from itertools import product
from operator import getitem

from lmkl_dask.arrays import Array, spans
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.kernel.covariance import PointKernel, Points
from lmkl_dask.gp.kernel.devices import Device, Held, on_device
from lmkl_dask.tiles.layout import add_up

TASKS_PER_CORE = 6
WAVE_BYTES = 2**26
"""The partial products of a wave may take this much, or more to keep the cores busy."""

Pair = tuple[int, int]


class Passes:
    """One task takes a pair of panels. It keeps a `share` of its tiles, and remakes the rest."""

    def __init__(
        self, session: Session, kernel: Ref, device: Device, panels: Sequence[Ref], tile_size: int
    ) -> None:
        self._session, self._panels, self._size = session, panels, tile_size
        self._how = (kernel, device)
        count = len(panels)
        # By diagonals, so that each wave spreads over all panels, and the small tasks come last.
        self._pairs = [(j + d, j) for d in reversed(range(count)) for j in range(count - d)]
        self._kept: dict[Pair, Ref] = {}

    def keep(self, share: float) -> None:
        graph = Graph()
        tasks = [graph.add(_some_tiles, *self._operands(pair), share) for pair in self._pairs]
        self._kept = dict(zip(self._pairs, self._session.keep(graph, tasks, "tiles"), strict=True))

    def multiply(self, vectors: Sequence[Ref], panel_bytes: int) -> list[Ref]:
        """The block and its product are cut into panels, each of at most `panel_bytes`."""
        totals: list[list[Ref]] = [[] for _ in vectors]
        width = max(TASKS_PER_CORE * self._session.resources().cores, WAVE_BYTES // panel_bytes)
        for wave in spans(len(self._pairs), width):
            graph = Graph()
            for i, j in self._pairs[wave]:
                given = (self._kept.get((i, j)), vectors[i], vectors[j])
                halves = graph.add(_multiply, *self._operands((i, j)), *given)
                for side, panel in enumerate(dict.fromkeys((i, j))):
                    totals[panel].append(graph.add(getitem, halves, side))
            begun = [at for at, parts in enumerate(totals) if parts]
            sums = self._session.keep(graph, [add_up(graph, totals[at]) for at in begun])
            for at, total in zip(begun, sums, strict=True):
                totals[at] = [total]
        return [total for (total,) in totals]

    def _operands(self, pair: Pair) -> tuple:
        i, j = pair
        return *self._how, self._panels[i], None if i == j else self._panels[j], self._size


def _places(rows: Points, cols: Points | None, size: int) -> list[tuple[slice, slice]]:
    places = product(spans(len(rows.noise), size), spans(len((cols or rows).noise), size))
    return [(down, across) for down, across in places if cols or across.start <= down.start]


@on_device
def _some_tiles(
    kernel: PointKernel, device: Device, rows: Points, cols: Points | None, size: int, share: float
) -> list[Array]:
    places = _places(rows, cols, size)
    left, right = device.put_points(rows), device.put_points(cols or rows)
    return [
        device.get(device.tile(kernel, left.take(down), right.take(across)))
        for down, across in places[: int(share * len(places))]
    ]


@on_device
def _multiply(
    kernel: PointKernel,
    device: Device,
    rows: Points,
    cols: Points | None,
    size: int,
    kept: list[Array] | None,
    of_rows: Held,
    of_cols: Held,
) -> tuple[Held, Held]:
    """What a block of K and its mirror image add to the product. No `cols` means the diagonal."""
    left = device.put_points(rows)
    u = device.put(of_rows)
    right, v = (device.put_points(cols), device.put(of_cols)) if cols else (left, u)
    if cols:
        to_rows, to_cols = device.zeros(u.shape, u.dtype), device.zeros(v.shape, v.dtype)
    else:
        to_rows = to_cols = u * device.cast(device.put(rows.noise), u.dtype)[:, None]
    for number, (down, across) in enumerate(_places(rows, cols, size)):
        if kept and number < len(kept):
            tile = device.put(kept[number])
        else:
            tile = device.tile(kernel, left.take(down), right.take(across))
        to_rows[down] += tile @ v[across]
        if cols or down != across:
            to_cols[across] += tile.T @ u[down]
    return device.hold(to_rows), device.hold(to_cols)
