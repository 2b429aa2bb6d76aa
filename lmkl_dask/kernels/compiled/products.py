"""Inner products of rounded rows, on the processor's integer instructions.

An instruction multiplies the codes in each 32-bit word of two vectors, and adds them to that lane's
32-bit sum. None of those used here saturates, so every processor finds the same exact sums.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np

from lmkl_dask.arrays import Array, RoundedRows
from lmkl_dask.errors import NumericalWarning
from lmkl_dask.kernels.compiled.machine import Processor, run, this_processor
from lmkl_dask.kernels.compiled.vectors import Argument, Signature, Value, loop

FEW_ROWS = 16
"""So few rows are done sooner than the columns are laid out in panels."""
_HEIGHT = 6
"""Rows whose sums are in the registers together."""
_SIGN_BITS = -0x7F7F7F80
"""A word of four bytes of 128."""


@dataclass(frozen=True)
class Panels:
    """The loop over panels of columns, each `vectors` registers of `lanes` wide."""

    lanes: int
    vectors: int

    code: ClassVar[str] = "int8"
    """The type that the instruction multiplies."""
    unsigned_rows: ClassVar[bool] = False
    signature: ClassVar[Signature] = (
        *(("int32", 2), ("float32", 1)),
        *(("int32", 3), ("float32", 1)),
        ("float32", 2),
    )

    def add_products(self, sums: Value, row: Value, cols: Value) -> Value:
        raise NotImplementedError

    def words(self, rows: RoundedRows, multiple: int) -> tuple[Array, Array]:
        """The codes as words, and the scales, with rows of zeros up to a `multiple`."""
        count, width = rows.shape
        padded = _padded(count, multiple), _padded(width, 4 // np.dtype(self.code).itemsize)
        codes = np.empty(padded, self.code)
        scales = np.zeros(padded[0], np.float32)
        codes[:count, :width], scales[:count] = rows.codes, rows.scales
        codes[count:] = codes[:, width:] = 0
        return codes.view(np.int32), scales

    def multiplier(self, cols: RoundedRows) -> Callable[[RoundedRows, Array], None]:
        width = self.lanes * self.vectors
        words, scales = self.words(cols, width)
        panels = _aligned((len(words) // width, words.shape[1], width))
        panels[...] = words.reshape(len(panels), width, -1).transpose(0, 2, 1)

        def multiply(rows: RoundedRows, out: Array) -> None:
            own, own_scales = self.words(rows, _HEIGHT)
            if self.unsigned_rows:
                own ^= _SIGN_BITS
            run(self, own, own_scales, panels, scales, out)

        return multiply

    def write(
        self, rows: Argument, scales: Argument, panels: Argument, others: Argument, out: Argument
    ) -> None:
        lanes, length = self.lanes, rows.shape[1]
        starts = range(0, lanes * self.vectors, lanes)
        zero = length.constant(0, "int32", lanes)

        def one_panel(panel: Value) -> None:
            def sums_of(words: Callable[[Value], list[Value]], first: list[Value]) -> list[Value]:
                def one_word(at: Value, *sums: Value) -> list[Value]:
                    cols = [panels.load(panel, at, start, lanes=lanes) for start in starts]
                    pairs = [(word, col) for word in words(at) for col in cols]
                    each = zip(sums, pairs, strict=True)
                    return [self.add_products(total, *pair) for total, pair in each]

                return loop(0, length, 1, one_word, first)

            def some_rows(top: Value) -> None:
                own = [top + down for down in range(_HEIGHT)]
                sums = sums_of(
                    lambda at: [rows.load(row, at).spread(lanes) for row in own], offsets * _HEIGHT
                )
                cols = [panel * starts.stop + start for start in starts]
                cells = [(row, col) for row in own for col in cols]
                for total, (row, col) in zip(sums, cells, strict=True):
                    scale = others.load(col, lanes=lanes) * scales.load(row)
                    out.store(row, col, value=total.astype("float32") * scale)

            offsets = [zero] * self.vectors
            if self.unsigned_rows:
                # Such rows hold each code plus 128, so the sums start lower by what that adds.
                offsets = [
                    zero - added for added in sums_of(lambda _: [zero + _SIGN_BITS], offsets)
                ]
            loop(0, rows.shape[0], _HEIGHT, some_rows)

        loop(0, panels.shape[0], 1, one_panel)


class Pairs(Panels):
    """AVX2 and AVX-512 without VNNI. Their product of bytes saturates, so codes take 16 bits."""

    code = "int16"

    def add_products(self, sums: Value, row: Value, cols: Value) -> Value:
        name = "llvm.x86.avx2.pmadd.wd" if self.lanes == 8 else "llvm.x86.avx512.pmaddw.d.512"
        return sums + row.view("int16").call(name, cols.view("int16"), like=sums)


class Vnni(Panels):
    unsigned_rows = True

    def add_products(self, sums: Value, row: Value, cols: Value) -> Value:
        return sums.call(f"llvm.x86.avx512.vpdpbusd.{32 * self.lanes}", row, cols)


class ArmDot(Panels):
    def add_products(self, sums: Value, row: Value, cols: Value) -> Value:
        return sums.call("llvm.aarch64.neon.sdot.v4i32.v16i8", row.view("int8"), cols.view("int8"))


@dataclass(frozen=True)
class RowByRow:
    """The loop for a few rows, which reads the columns as they are stored."""

    lanes: int
    signature: ClassVar[Signature] = (*(("int8", 2), ("float32", 1)) * 2, ("float32", 2))

    def write(
        self, rows: Argument, scales: Argument, cols: Argument, others: Argument, out: Argument
    ) -> None:
        length = rows.shape[1]
        whole = length - length % self.lanes

        def one_cell(row: Value, col: Value) -> None:
            def add(at: Value, total: Value) -> list[Value]:
                left, right = (
                    side.load(own, at, lanes=total.lanes).astype("int32")
                    for side, own in ((rows, row), (cols, col))
                )
                return [total + left * right]

            (sums,) = loop(0, whole, self.lanes, add, [length.constant(0, "int32", self.lanes)])
            (total,) = loop(whole, length, 1, add, [sums.sum()])
            scale = others.load(col) * scales.load(row)
            out.store(row, col, value=total.astype("float32") * scale)

        loop(0, cols.shape[0], 1, lambda at: loop(0, rows.shape[0], 1, lambda i: one_cell(i, at)))


def panels_for(processor: Processor) -> Panels | None:
    """The loop for this processor, or None where BLAS is as fast, as on Apple's."""
    features = processor.features
    if "+avx512bw" in features:
        return Vnni(16, 4) if "+avx512vnni" in features else Pairs(16, 4)
    if "+avx2" in features:
        return Vnni(8, 2) if "+avxvnni" in features else Pairs(8, 2)
    is_arm = processor.triple.startswith("aarch64") and "apple" not in processor.triple
    return ArmDot(4, 4) if is_arm and "+dotprod" in features else None


def room_for(*shape: int) -> Array:
    """An array for products, whose last two axes go on to where any of the loops may write."""
    *first, rows, cols = shape
    return _aligned((*first, _padded(rows, _HEIGHT), _padded(cols, 64))).view(np.float32)


def multiplier(cols: RoundedRows, count: int) -> Callable[[RoundedRows, Array], None]:
    """What puts `rows @ cols.T` into the corner of a `room_for` it, for `count` rows in all."""
    if count <= FEW_ROWS:
        few = RowByRow(2 * this_processor().lanes)
        return lambda rows, out: run(few, *_parts(rows), *_parts(cols), out)
    if panels := _checked_panels():
        return panels.multiplier(cols)
    floats = cols.codes.astype(np.float32)

    def multiply(rows: RoundedRows, out: Array) -> None:
        sums = rows.codes.astype(np.float32) @ floats.T
        np.multiply(sums, np.outer(rows.scales, cols.scales), out=out[: len(rows), : len(cols)])

    return multiply


@cache
def _checked_panels() -> Panels | None:
    """This processor's loop, if it passes a check. No test can run on every kind of processor."""
    if not (panels := panels_for(this_processor())):
        return None
    codes = np.random.default_rng(0).integers(-127, 128, (70, 37), np.int8)
    codes[:2] = [[127], [-127]]
    rows = RoundedRows.of_codes(codes, np.ones(70, np.float32))
    out = room_for(70, 70)
    panels.multiplier(rows)(rows, out)
    if np.array_equal(out[:70, :70], codes.astype(int) @ codes.T):
        return panels
    text = f"Integer products are wrong on this processor ({panels}), so BLAS takes their place."
    warnings.warn(text, NumericalWarning, stacklevel=2)
    return None


def _parts(rows: RoundedRows) -> tuple[Array, Array]:
    return np.ascontiguousarray(rows.codes), np.ascontiguousarray(rows.scales)


def _padded(count: int, multiple: int) -> int:
    return count + -count % multiple


def _aligned(shape: tuple[int, ...]) -> Array:
    """Empty words that start on a cache line, so that no vector lies across two."""
    words = np.empty(int(np.prod(shape)) + 16, np.int32)
    return words[-words.ctypes.data % 64 // 4 :][: len(words) - 16].reshape(shape)
