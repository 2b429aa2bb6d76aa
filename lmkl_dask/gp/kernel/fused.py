"""Tiles in float32: each layer's inner products, and then one compiled loop for all that follows.

`Mixture` has the same formula in NumPy, which serves float64. Import this inside functions.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from math import ceil
from typing import ClassVar, Literal

import numpy as np

from lmkl_dask.arrays import Array, RoundedRows, Rows, spans, squared_norms, unrounded
from lmkl_dask.gp.kernel.covariance import Points
from lmkl_dask.gp.kernel.mixture import Mixture
from lmkl_dask.gram.layers import Layer
from lmkl_dask.kernels import Gaussian, HeavyTailed
from lmkl_dask.kernels.compiled.machine import run, this_processor
from lmkl_dask.kernels.compiled.products import multiplier, room_for
from lmkl_dask.kernels.compiled.vectors import Argument, Signature, Value, loop

_STRIP_BYTES = 2**23
"""The layers' products for a strip of rows stay in the cache until the loop reads them."""
_LEAST_EXPONENT = -80
"""Of 2. Smaller values would soon be subnormal, with which a processor is very slow."""
_ROUNDER = 1.5 * 2**23 + 127
"""Adding this leaves a float's nearest integer in its last bits, as the exponent of a float."""
_SERIES = np.polynomial.Chebyshev.interpolate(lambda x: (2**x - 1) / x, 5, [-0.5, 0.5])
_COEFFICIENTS = [1.0, *_SERIES.convert(kind=np.polynomial.Polynomial).coef]
"""Of a polynomial that is 2^x, from -1/2 to 1/2, to the digits of float32."""

Output = Literal["gram", "layers", "sum"]


def tile(layers: Sequence[Layer], mixture: Mixture, rows: Points, cols: Points) -> Array:
    return _whole(layers, mixture, rows, cols, "sum")[0]


def gram(layers: Sequence[Layer], mixture: Mixture, rows: Points, cols: Points) -> list[Array]:
    return list(_whole(layers, mixture, rows, cols, "gram"))


def gated(layers: Sequence[Layer], mixture: Mixture, rows: Points, cols: Points) -> Array:
    return _whole(layers, mixture, rows, cols, "layers")


def terms(
    layers: Sequence[Layer], mixture: Mixture, rows: Points, cols: Points, block: Array
) -> Array:
    count, width = len(mixture.powers), len(block)
    out = np.empty((len(rows.gates), count + 1, block.shape[1]))
    out[:, -1] = mixture.intercept * (np.ones(width) @ block)
    block = block.astype(np.float32, copy=False)
    for strip, finish in _strips(layers, mixture, rows, cols, "layers"):
        tiles = np.empty((count, strip.stop - strip.start, width), np.float32)
        finish(tiles)
        products = tiles.reshape(-1, width) @ block
        out[strip, :-1] = products.reshape(count, -1, block.shape[1]).transpose(1, 0, 2)
    return out


def _whole(
    layers: Sequence[Layer], mixture: Mixture, rows: Points, cols: Points, output: Output
) -> Array:
    count = {"gram": len(layers), "layers": len(mixture.powers), "sum": 1}[output]
    out = np.empty((count, len(rows.gates), len(cols.gates)), np.float32)
    for strip, finish in _strips(layers, mixture, rows, cols, output):
        finish(out[:, strip])
    return out


def _strips(
    layers: Sequence[Layer], mixture: Mixture, rows: Points, cols: Points, output: Output
) -> Iterator[tuple[slice, Callable[[Array], None]]]:
    """For each strip of rows, the function that writes its `output` into an array."""
    count, width = len(rows.gates), len(cols.gates)
    if not (count and width):
        return
    _require_matching(mixture, rows, cols)
    sources = [_Source(*each) for each in zip(layers, rows.features, cols.features, strict=True)]
    lanes = 2 * this_processor().lanes  # two registers, so that one works while the other waits
    mix = _Mix(
        tuple(source.shape for source in sources),
        tuple(mixture.exponential),
        tuple(mixture.joint),
        rows.gates.shape[2],
        output,
        lanes if width >= lanes else 1,
    )
    factors = [*(source.factor for source in sources), *[1.0] * bool(mixture.joint)]
    numbers = np.array([factors, mixture.powers / np.log(2), [mixture.intercept] * len(factors)])
    of_rows = _described(rows, [source.row_norms for source in sources])
    of_cols = _described(cols, [source.col_norms for source in sources])
    highest = max(_STRIP_BYTES // (4 * len(layers) * width), 48)
    cuts = spans(count, ceil(count / ceil(count / highest)))
    products = room_for(len(layers), cuts[0].stop, width)
    for strip in cuts:
        for source, room in zip(sources, products, strict=True):
            source.fill(strip, room)
        given = products, of_rows[..., strip], of_cols, numbers.astype(np.float32)
        yield strip, partial(run, mix, *given)


def _require_matching(mixture: Mixture, rows: Points, cols: Points) -> None:
    """The loops check no index, so a damaged model would crash the process."""
    gates = len(mixture.powers), rows.gates.shape[2]
    for points in (rows, cols):
        shapes = [part.shape for part in points.features]
        wanted = [(len(points.gates), part.shape[1]) for part in rows.features]
        if shapes != wanted or points.gates.shape[1:] != gates:
            raise ValueError(f"Features of {shapes} and gates of {points.gates.shape} do not fit.")


class _Source:
    """What the loop gets of a layer: inner products if its `shape` allows, or else its own tile."""

    def __init__(self, layer: Layer, rows: Rows, cols: Rows) -> None:
        self._rows, self._cols = rows, cols
        self.shape: type | None = None
        self.factor = 1.0
        self.row_norms = self.col_norms = np.zeros(1)
        self._multiply = None
        if not (layer.is_inner_product and all(map(_is_dense, (rows, cols)))):
            self._tile = layer.tile(rows, cols, log=True)
            return
        self.shape = type(layer.kernel)
        self.factor = layer.factor
        if isinstance(rows, RoundedRows) and isinstance(cols, RoundedRows):
            self._multiply = multiplier(cols, len(rows))
        else:
            self._rows, self._cols = unrounded(rows), unrounded(cols)
        if layer.exponential:
            self.row_norms, self.col_norms = squared_norms(rows), squared_norms(cols)

    def fill(self, strip: slice, room: Array) -> None:
        corner = room[: strip.stop - strip.start, : self._cols.shape[0]]
        if self._multiply:
            self._multiply(self._rows[strip], room)
        elif self.shape:
            np.matmul(self._rows[strip], self._cols.T, out=corner)
        else:
            corner[...] = self._tile[strip]


def _is_dense(rows: Rows) -> bool:
    return isinstance(rows, np.ndarray | RoundedRows)


def _described(points: Points, norms: Sequence[Array]) -> Array:
    """(layer, 1 + rank, sample): the squared norm, and then the gate."""
    count, layers, rank = points.gates.shape
    out = np.zeros((layers, 1 + rank, count), np.float32)
    out[:, 1:] = points.gates.transpose(1, 2, 0)
    for at, own in enumerate(norms):
        out[at, 0] = own
    return out


@dataclass(frozen=True)
class _Mix:
    """The loop from products to each layer's "gram" tile, the gated "layers", or their "sum".

    Its `numbers` are (3, layer): the factors, the powers to the base 2, and the intercept.
    """

    shapes: tuple[type | None, ...]
    exponential: tuple[bool, ...]
    joint: tuple[int, ...]
    rank: int
    output: Output
    lanes: int
    signature: ClassVar[Signature] = (*[("float32", 3)] * 3, ("float32", 2), ("float32", 3))

    def write(
        self, products: Argument, rows: Argument, cols: Argument, numbers: Argument, out: Argument
    ) -> None:
        lanes, (_, count, width) = self.lanes, out.shape

        def cells(row: Value, start: Value) -> None:
            # The last vector overlaps the one before it.
            col = start.call("llvm.smin.i64", width - lanes)

            def own_tile(layer: int) -> Value:
                value = products.load(layer, row, col, lanes=lanes)
                if self.shapes[layer] not in (Gaussian, HeavyTailed):
                    return value * numbers.load(0, layer) if self.shapes[layer] else value
                norms = cols.load(layer, 0, col, lanes=lanes) + rows.load(layer, 0, row)
                squares = value.times_plus(-2, norms).at_least(0)
                if self.shapes[layer] is Gaussian:
                    return squares * -1
                root = (squares + HeavyTailed.TIP).sqrt() - np.sqrt(np.float32(HeavyTailed.TIP))
                return root * -HeavyTailed.SLOPE

            def gated(layer: int, value: Value) -> Value:
                if layer == len(self.shapes) or self.exponential[layer]:
                    value = _exp2(value * numbers.load(1, layer))
                parts = range(1, 1 + self.rank)
                gates = [
                    cols.load(layer, m, col, lanes=lanes) * rows.load(layer, m, row) for m in parts
                ]
                return value * _total(gates)

            values = [own_tile(layer) for layer in range(len(self.shapes))]
            if self.output != "gram":
                if self.joint:
                    values.append(_total([values[at] for at in self.joint]) * (1 / len(self.joint)))
                values = [gated(layer, value) for layer, value in enumerate(values)]
            if self.output == "sum":
                values = [_total(values) + numbers.load(2, 0)]
            for layer, value in enumerate(values):
                out.store(layer, row, col, value=value)

        loop(0, count, 1, lambda row: loop(0, width, lanes, partial(cells, row)))


def _total(values: Sequence[Value]) -> Value:
    return reduce(Value.__add__, values)


def _exp2(exponent: Value) -> Value:
    exponent = exponent.at_least(_LEAST_EXPONENT)
    rounded = exponent + _ROUNDER
    rest = exponent - (rounded - _ROUNDER)
    series = rest.times_plus(_COEFFICIENTS[-1], _COEFFICIENTS[-2])
    for coefficient in reversed(_COEFFICIENTS[:-2]):
        series = series.times_plus(rest, coefficient)
    return series * (rounded.view("int32") << 23).view("float32")
