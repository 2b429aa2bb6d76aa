"""In-place BLAS and LAPACK on row-major tiles. No other module calls either directly.

SciPy's Python wrappers hold the GIL, which would serialise worker threads, so its C entry points
are called through ctypes. Fortran sees each tile transposed: our lower triangle is its upper one.
"""

import ctypes
import sys
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import cython_blas, cython_lapack

from lmkl_dask.arrays import Array

_INTEGER: Any = ctypes.c_int64 if sys.byteorder == "little" else ctypes.c_int
"""SciPy may be built with integers of 32 or of 64 bits. The low half comes first, so both read
these rightly."""


class NotPositiveDefiniteError(np.linalg.LinAlgError):
    """A Cholesky factorization met a pivot that is not positive."""


def aligned(tile: Array, dtype: Any = None) -> Array:
    """Tiles that crossed the network can be unaligned, and would miss the fast path."""
    return np.require(tile, dtype, ["C", "A"])


def add_product(
    out: Array, scale: float, a: Array, b: Array, transpose_a: bool, transpose_b: bool
) -> None:
    """out += scale · op(a) op(b)"""
    a, b = aligned(a, out.dtype), aligned(b, out.dtype)
    rows, cols = out.shape
    inner = a.shape[0 if transpose_a else 1]
    expected = (cols, inner) if transpose_b else (inner, cols)
    _require_shape(a, (inner, rows) if transpose_a else (rows, inner))
    _require_shape(b, expected)
    if rows == 1:  # gemm would first copy all of b
        _call(
            "gemv",
            out,
            _flag(transpose_b),
            *b.shape[::-1],
            float(scale),
            b,
            b.shape[1],
            a,
            1,
            1.0,
            out,
            1,
        )
        return
    flags = (_flag(transpose_b), _flag(transpose_a))
    operands = (b, b.shape[1], a, a.shape[1])
    _call("gemm", out, *flags, cols, rows, inner, float(scale), *operands, 1.0, out, cols)


def add_square(out: Array, scale: float, a: Array, transpose: bool) -> None:
    """The lower triangle of out += scale · op(a) op(a)ᵀ"""
    a = aligned(a, out.dtype)
    size, inner = a.shape[::-1] if transpose else a.shape
    _require_shape(out, (size, size))
    flag = _flag(not transpose)
    _call("syrk", out, b"U", flag, size, inner, float(scale), a, a.shape[1], 1.0, out, size)


def solve_triangular(out: Array, lower: Array, left: bool, transpose: bool) -> None:
    """out = op(lower)⁻¹ out on the left, or out op(lower)⁻¹ on the right."""
    _triangular("trsm", out, 1.0, lower, left, transpose)


def multiply_triangular(
    out: Array, scale: float, lower: Array, left: bool, transpose: bool
) -> None:
    """out = scale · op(lower) out on the left, or scale · out op(lower) on the right."""
    _triangular("trmm", out, float(scale), lower, left, transpose)


def factorize(out: Array) -> None:
    """Replace a symmetric tile, given by its lower triangle, by its Cholesky factor."""
    if _lapack("potrf", out) or not np.isfinite(np.diagonal(out)).all():
        raise NotPositiveDefiniteError("The matrix is not positive definite.")
    size = len(out)
    if size > 1:
        _call("laset", out, b"L", size - 1, size - 1, 0.0, 0.0, out.reshape(-1)[1:], size)


def invert_triangular(out: Array) -> None:
    _lapack("trtri", out, b"N")


def square_triangular(out: Array) -> None:
    """The lower triangle of out = outᵀ out"""
    _lapack("lauum", out)


def mirror(out: Array) -> None:
    """Copy the lower triangle onto the upper one, in strips that stay in the cache."""
    for start in range(0, len(out), 64):
        strip = slice(start, start + 64)
        corner = out[strip, strip]
        corner[...] = np.tril(corner) + np.tril(corner, -1).T
        out[:start, strip] = out[strip, :start].T


def _triangular(
    name: str, out: Array, scale: float, lower: Array, left: bool, transpose: bool
) -> None:
    lower = aligned(lower, out.dtype)
    rows, cols = out.shape
    _require_shape(lower, (rows, rows) if left else (cols, cols))
    if rows == 1 and not left and scale == 1:  # trsv or trmv, which do not copy the triangle
        _call(f"{name[:3]}v", out, b"U", _flag(transpose), b"N", cols, lower, cols, out, 1)
        return
    flags = (b"R" if left else b"L", b"U", _flag(transpose), b"N")
    _call(name, out, *flags, cols, rows, scale, lower, len(lower), out, cols)


def _lapack(name: str, out: Array, *flags: bytes) -> int:
    _require_shape(out, (len(out), len(out)))
    info = np.zeros(1, _INTEGER)
    _call(name, out, b"U", *flags, len(out), out, len(out), info)
    return int(info[0])


def _flag(transpose: bool) -> bytes:
    return b"T" if transpose else b"N"


def _require_shape(tile: Array, shape: tuple[int, int]) -> None:
    if tile.shape != shape:
        raise ValueError(f"Expected a tile of shape {shape}, got {tile.shape}.")


def _call(name: str, out: Array, *arguments: Any) -> None:
    if not out.flags.carray:
        raise ValueError("The tile to overwrite must be contiguous, aligned and writable.")
    prefix, real = {"d": ("d", ctypes.c_double), "f": ("s", ctypes.c_float)}[out.dtype.char]

    def pointer(argument: Any) -> Any:
        if isinstance(argument, np.ndarray):
            return ctypes.c_void_p(argument.ctypes.data)
        if isinstance(argument, bytes):
            return argument
        return ctypes.byref(real(argument) if type(argument) is float else _INTEGER(argument))

    _routine(prefix + name)(*map(pointer, arguments))


@cache
def _routine(name: str) -> Any:
    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name]
    label = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule_name = label(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return ctypes.CFUNCTYPE(None)(
        address(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, capsule_name)
    )
