"""Rounded rows, and their products on each kind of processor against NumPy's exact integers."""

import shutil
import subprocess

import numpy as np
import pytest
from dask.sizeof import sizeof
from llvmlite import binding

from lmkl_dask.arrays import RoundedRows, dense, squared_norms, stack_rows
from lmkl_dask.errors import NumericalWarning
from lmkl_dask.kernels.compiled import products, vectors
from lmkl_dask.kernels.compiled.machine import Processor, parsed, this_processor

INTEL = "x86_64-unknown-linux-gnu"
ARM = Processor("aarch64-unknown-linux-gnu", "neoverse-n1", ("+neon", "+dotprod"))
SHAPES = [(1, 1, 1), (3, 70, 33), (17, 5, 16), (37, 131, 785)]


def extreme(count, width, seed):
    """With rows on which a product of bytes in 16 bits would saturate."""
    random = np.random.default_rng(seed)
    codes = random.integers(-127, 128, (count, width), np.int8)
    codes[::3], codes[1::7] = 127, -127
    return RoundedRows.of_codes(codes, random.uniform(0.5, 2, count).astype(np.float32))


def assert_exact(multiplier, shapes=SHAPES):
    for count, others, width in shapes:
        rows, cols = extreme(count, width, 0), extreme(others, width, 1)
        out = products.room_for(count, others)
        multiplier(cols)(rows, out)
        sums = (rows.codes.astype(int) @ cols.codes.T).astype(np.float32)
        np.testing.assert_array_equal(
            out[:count, :others], sums * np.outer(rows.scales, cols.scales)
        )


def test_rounding_moves_a_cell_by_half_a_step_at_most():
    rows = np.random.default_rng(0).normal(size=(50, 40)) * np.geomspace(1e-12, 1e12, 50)[:, None]
    rows[0], rows[1] = 0, 1e-43
    rounded = RoundedRows.of(rows)
    assert (abs(dense(rounded) - rows) <= abs(rows).max(axis=1)[:, None] / 253.9 + 1e-40).all()
    np.testing.assert_allclose(squared_norms(rounded), (dense(rounded) ** 2).sum(axis=1))
    narrow = RoundedRows.of(rows.astype(np.float32))
    np.testing.assert_array_equal(dense(narrow.astype(np.float64)), dense(rounded))
    np.testing.assert_array_equal(stack_rows([narrow[:9], narrow[9:]]).codes, narrow.codes)
    assert 50 * 40 < sizeof(narrow) < 50 * 40 * 4 / 3


@pytest.mark.parametrize("count", [1, 1000], ids=["row by row", "in panels"])
def test_products_are_exact_on_this_processor(count):
    assert_exact(lambda cols: products.multiplier(cols, count))


@pytest.mark.parametrize("count", [1, 1000], ids=["row by row", "in panels"])
def test_the_widest_rows_do_not_overflow(count):
    if not products.panels_for(this_processor()):
        pytest.skip("BLAS rounds such sums")
    assert_exact(lambda cols: products.multiplier(cols, count), [(2, 2, RoundedRows.WIDEST)])


def test_blas_takes_the_place_of_a_loop_that_is_wrong(monkeypatch):
    class Wrong(products.Panels):
        def add_products(self, sums, row, cols):
            return sums + row * cols

    monkeypatch.setattr(products, "panels_for", lambda _: Wrong(4, 1))
    monkeypatch.setattr(products, "_checked_panels", products._checked_panels.__wrapped__)
    with pytest.warns(NumericalWarning, match="BLAS takes their place"):
        assert_exact(lambda cols: products.multiplier(cols, 1000))


def part(word, bits, at, signed):
    """One of the numbers in each 32-bit lane."""
    shift = word.builder.ashr if signed else word.builder.lshr
    moved = word << 32 - bits * (at + 1)
    return word._like(shift(moved.node, word._beside(32 - bits).node))


def by_the_manual(first, name, *others, like=None):
    """What Intel says that its two instructions do, in operations that every processor has."""
    if "vpdpbusd" in name:
        unsigned, signed = others
        return sum(
            (part(unsigned, 8, at, False) * part(signed, 8, at, True) for at in range(4)), first
        )
    left, right = first.view("int32"), others[0].view("int32")
    low, high = (part(left, 16, at, True) * part(right, 16, at, True) for at in range(2))
    return low + high


@pytest.mark.parametrize(
    ("name", "features", "instruction"),
    [
        ("haswell", ("+avx2",), "vpmaddwd\t%ymm"),
        ("skylake-avx512", ("+avx512bw",), "vpmaddwd\t%zmm"),
        ("alderlake", ("+avx2", "+avxvnni"), "vpdpbusd\t%ymm"),
        ("cascadelake", ("+avx512bw", "+avx512vnni"), "vpdpbusd\t%zmm"),
    ],
)
def test_other_x86_processors_get_their_instruction(monkeypatch, name, features, instruction):
    """Their loops are compiled for them, and run here with a stand-in for that instruction."""
    this_processor(), binding.initialize_all_targets(), binding.initialize_all_asmprinters()
    processor = Processor(INTEL, name, features)
    panels = products.panels_for(processor)
    assert instruction in processor.target().emit_assembly(parsed(panels, processor))
    monkeypatch.setattr(vectors.Value, "call", by_the_manual)
    stand_in = type("StandIn", (type(panels),), {})(panels.lanes, panels.vectors)
    assert_exact(stand_in.multiplier)


START = """
.data
image: .incbin "image"
end:
.text
.globl _start
_start:
    ldr x0, =image
    bl run
    mov x0, #1
    ldr x1, =image
    ldr x2, =end - image
    mov x8, #64  // write
    svc #0
    mov x0, #0
    mov x8, #93  // exit
    svc #0
"""


@pytest.fixture
def run_on_arm(tmp_path):
    """As `machine.run`, in QEMU. The program holds the arrays, and prints them at its end."""
    tools = [shutil.which(name) for name in ("aarch64-linux-gnu-as", "qemu-aarch64")]
    if not all(tools):
        pytest.skip("needs Debian's binutils-aarch64-linux-gnu and qemu-user")
    binding.initialize_all_targets(), binding.initialize_all_asmprinters()
    base, head = 0x10000000, 1024

    def run(loop, *arrays):
        table, cells = [], b""
        for array in map(np.ascontiguousarray, arrays):
            table += base + head + len(cells), *array.shape, *array.strides
            cells += array.tobytes()
        (tmp_path / "image").write_bytes(np.array(table).tobytes().ljust(head, b"\0") + cells)
        (tmp_path / "loop.o").write_bytes(ARM.target().emit_object(parsed(loop, ARM)))
        (tmp_path / "start.s").write_text(START)
        for command in (
            "aarch64-linux-gnu-as start.s -o start.o",
            f"aarch64-linux-gnu-ld -Tdata={base:#x} start.o loop.o -o program",
            "qemu-aarch64 -cpu neoverse-n1 program",
        ):
            done = subprocess.run(command.split(), cwd=tmp_path, check=True, stdout=subprocess.PIPE)
        out = arrays[-1]
        out[...] = np.frombuffer(done.stdout[-out.nbytes :], out.dtype).reshape(out.shape)

    return run


@pytest.mark.slow
def test_products_and_tiles_on_arm(monkeypatch, run_on_arm):
    from lmkl_dask.gp.kernel import fused
    from tests.gp.test_fused_tiles import assert_tiles_equal_the_formula

    panels = products.panels_for(ARM)
    assert isinstance(panels, products.ArmDot)
    monkeypatch.setattr(products, "_checked_panels", lambda: panels)
    for module in (products, fused):
        monkeypatch.setattr(module, "run", run_on_arm)
        monkeypatch.setattr(module, "this_processor", lambda: ARM)
    for count in (1, 1000):
        assert_exact(lambda cols, count=count: products.multiplier(cols, count))
    assert_tiles_equal_the_formula(rounded=(0, 1, 2), rank=2, counts=(23, 37))
