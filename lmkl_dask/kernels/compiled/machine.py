"""Turns a loop into machine code for this processor, and calls it without the GIL."""

import ctypes
import threading
from collections.abc import Callable, Hashable
from functools import cache
from typing import NamedTuple, Protocol

from llvmlite import binding

from lmkl_dask.arrays import Array
from lmkl_dask.kernels.compiled.vectors import Signature, function

_lock = threading.Lock()


class Processor(NamedTuple):
    """A processor as LLVM names it. Each of the `features` starts with + or -."""

    triple: str
    name: str
    features: tuple[str, ...]

    @property
    def lanes(self) -> int:
        """The 32-bit numbers in a vector register."""
        return 16 if "+avx512bw" in self.features else 8 if "+avx" in self.features else 4

    def target(self) -> binding.TargetMachine:
        target = binding.Target.from_triple(self.triple)
        return target.create_target_machine(self.name, ",".join(self.features), jit=True)


@cache
def this_processor() -> Processor:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    try:
        features = tuple(binding.get_host_cpu_features().flatten().split(","))
    except RuntimeError:  # the system does not tell
        return Processor(binding.get_process_triple(), "generic", ())
    return Processor(binding.get_process_triple(), binding.get_host_cpu_name(), features)


class Loop(Hashable, Protocol):
    """What can `write` a function of this `signature`. Equal loops share their machine code."""

    @property
    def signature(self) -> Signature: ...

    @property
    def write(self) -> Callable[..., None]: ...


def run(loop: Loop, *arrays: Array) -> None:
    """Call the loop on these arrays. It checks their types, and the caller their shapes."""
    table: list[int] = []
    for array, (dtype, axes) in zip(arrays, loop.signature, strict=True):
        is_contiguous = array.strides[-1] == array.itemsize or array.shape[-1] == 1
        if array.dtype != dtype or array.ndim != axes or (array.size and not is_contiguous):
            raise TypeError(f"{type(loop).__name__} takes contiguous {dtype} with {axes} axes.")
        table += array.ctypes.data, *array.shape, *array.strides
    with _lock:
        call, _ = _compiled(loop)
    call((ctypes.c_int64 * len(table))(*table))


def parsed(loop: Loop, processor: Processor) -> binding.ModuleRef:
    module = function(loop.write, loop.signature)
    module.triple = processor.triple
    made = binding.parse_assembly(str(module), binding.create_context())
    made.verify()
    return made


@cache
def _compiled(loop: Loop) -> tuple[Callable[..., None], binding.ExecutionEngine]:
    """The loop as a function, and the engine that keeps its code alive."""
    processor = this_processor()
    engine = binding.create_mcjit_compiler(parsed(loop, processor), processor.target())
    engine.finalize_object()
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("run")), engine
