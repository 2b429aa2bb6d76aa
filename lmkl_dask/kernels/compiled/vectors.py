"""A small language of vectors, arrays and loops. Python code that uses it writes a function."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

Index: TypeAlias = "Value | int"
Signature: TypeAlias = Sequence[tuple[str, int]]
"""The type and the number of axes of each array that a function takes."""

_INDEX = ir.IntType(64)


def _type(dtype: str, lanes: int) -> ir.Type:
    element = ir.FloatType() if dtype == "float32" else ir.IntType(8 * np.dtype(dtype).itemsize)
    return element if lanes == 1 else ir.VectorType(element, lanes)


class Value:
    """A number, or a vector of several `lanes`. A Python number beside it fills all lanes."""

    def __init__(self, builder: ir.IRBuilder, node: ir.Value, dtype: str, lanes: int = 1) -> None:
        self.builder, self.node, self.dtype, self.lanes = builder, node, dtype, lanes

    def __add__(self, other: "Value | float") -> "Value":
        return self._arithmetic("add", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self._arithmetic("sub", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self._arithmetic("mul", other)

    def __mod__(self, other: int) -> "Value":
        return self._arithmetic("urem", other)

    def __lshift__(self, other: int) -> "Value":
        return self._arithmetic("shl", other)

    def times_plus(self, factor: "Value | float", term: "Value | float") -> "Value":
        return self.call(f"llvm.fmuladd.{self._suffix}", self._beside(factor), self._beside(term))

    def at_least(self, least: float) -> "Value":
        """NaN stays NaN."""
        bound = self._beside(least).node
        is_below = self.builder.fcmp_ordered("<", self.node, bound)
        return self._like(self.builder.select(is_below, bound, self.node))

    def sqrt(self) -> "Value":
        return self.call(f"llvm.sqrt.{self._suffix}")

    def sum(self) -> "Value":
        """Of the lanes of an integer vector."""
        name = f"llvm.vector.reduce.add.{self._suffix}"
        return Value(self.builder, self._called(name, _type(self.dtype, 1), []), self.dtype)

    def astype(self, dtype: str) -> "Value":
        """Of an integer, as a wider one or a float."""
        convert = self.builder.sitofp if dtype == "float32" else self.builder.sext
        return Value(self.builder, convert(self.node, _type(dtype, self.lanes)), dtype, self.lanes)

    def view(self, dtype: str) -> "Value":
        """The same bits as another type."""
        lanes = self.lanes * np.dtype(self.dtype).itemsize // np.dtype(dtype).itemsize
        node = self.builder.bitcast(self.node, _type(dtype, lanes))
        return Value(self.builder, node, dtype, lanes)

    def spread(self, lanes: int) -> "Value":
        """This number in each lane."""
        if lanes == self.lanes:
            return self
        empty = _type(self.dtype, lanes)(ir.Undefined)
        first = self.builder.insert_element(empty, self.node, _INDEX(0))
        node = self.builder.shuffle_vector(first, empty, _type("int32", lanes)(None))
        return Value(self.builder, node, self.dtype, lanes)

    def call(self, intrinsic: str, *others: "Value", like: "Value | None" = None) -> "Value":
        """One of LLVM's functions of this and `others`. Its result is of this type, or `like`."""
        result = like or self
        return result._like(self._called(intrinsic, result.node.type, others))

    def constant(self, number: float, dtype: str, lanes: int) -> "Value":
        element = _type(dtype, 1)(np.dtype(dtype).type(number).item())
        node = element if lanes == 1 else _type(dtype, lanes)([element] * lanes)
        return Value(self.builder, node, dtype, lanes)

    @property
    def _suffix(self) -> str:
        element = f"{self.dtype[0]}{8 * np.dtype(self.dtype).itemsize}"
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def _called(self, name: str, result: ir.Type, others: Sequence["Value"]) -> ir.Value:
        nodes = [self.node, *(one.node for one in others)]
        module = self.builder.module
        if name not in module.globals:
            ir.Function(module, ir.FunctionType(result, [one.type for one in nodes]), name)
        return self.builder.call(module.globals[name], nodes)

    def _like(self, node: ir.Value) -> "Value":
        return Value(self.builder, node, self.dtype, self.lanes)

    def _beside(self, other: "Value | float") -> "Value":
        if isinstance(other, Value):
            return other.spread(self.lanes)
        return self.constant(other, self.dtype, self.lanes)

    def _arithmetic(self, name: str, other: "Value | float") -> "Value":
        operation = getattr(self.builder, f"f{name}" if self.dtype == "float32" else name)
        return self._like(operation(self.node, self._beside(other).node))


class Argument:
    """An array whose last axis is contiguous. No index is checked."""

    def __init__(self, dtype: str, address: Value, shape: list[Value], strides: list[Value]):
        self.dtype, self.shape = dtype, shape
        self._address, self._strides = address, strides

    def load(self, *index: Index, lanes: int = 1) -> Value:
        """`lanes` numbers along the last axis."""
        builder = self._address.builder
        return Value(builder, builder.load(self._pointer(index, lanes), align=1), self.dtype, lanes)

    def store(self, *index: Index, value: Value) -> None:
        value.builder.store(value.node, self._pointer(index, value.lanes), align=1)

    def _pointer(self, index: Sequence[Index], lanes: int) -> ir.Value:
        address = self._address
        step = address.constant(np.dtype(self.dtype).itemsize, "int64", 1)
        for stride, at in zip([*self._strides[:-1], step], index, strict=True):
            address += stride * at
        return address.builder.inttoptr(address.node, _type(self.dtype, lanes).as_pointer())


def loop(
    start: Index, stop: Value, step: int, body: Callable[..., Any], state: Sequence[Value] = ()
) -> list[Value]:
    """`for at in range(start, stop, step): state = body(at, *state)`, and then the state."""
    builder, before = stop.builder, stop.builder.block
    test, inside, after = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    firsts = [stop._beside(start), *state]
    at, *carried = (first._like(builder.phi(first.node.type)) for first in firsts)
    builder.cbranch(builder.icmp_signed("<", at.node, stop.node), inside, after)

    builder.position_at_end(inside)
    changed = body(at, *carried) or ()
    for value, first, following in zip([at, *carried], firsts, [at + step, *changed], strict=True):
        value.node.add_incoming(first.node, before)
        value.node.add_incoming(following.node, builder.block)
    builder.branch(test)
    builder.position_at_end(after)
    return carried


def function(write: Callable[..., None], signature: Signature) -> ir.Module:
    """A module with the function `run`, whose body `write` makes from its arguments.

    It takes a table of 64-bit integers: each array's address, shape and strides.
    """
    module = ir.Module()
    run = ir.Function(module, ir.FunctionType(ir.VoidType(), [_INDEX]), "run")
    builder = ir.IRBuilder(run.append_basic_block())
    start = Value(builder, run.args[0], "int64")
    table = Argument("int64", start, [], [])
    arguments = []
    first = 0
    for dtype, axes in signature:
        address, *sizes = (table.load(first + at) for at in range(1 + 2 * axes))
        arguments.append(Argument(dtype, address, sizes[:axes], sizes[axes:]))
        first += 1 + 2 * axes
    write(*arguments)
    builder.ret_void()
    return module
