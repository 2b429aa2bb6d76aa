"""Kernels made of the values of other kernels. Each rule keeps positive semidefiniteness."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from sklearn.base import clone

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.errors import InputError
from lmkl_dask.kernels import settings
from lmkl_dask.kernels.base import ExponentialKernel, Kernel, accepted
from lmkl_dask.kernels.definiteness import inverse_roots
from lmkl_dask.kernels.euclidean import whole_power
from lmkl_dask.kernels.precomputed import Precomputed


def fitted_part(whole: Kernel, setting: str, reference: Rows) -> Kernel:
    """A fitted copy, so that one kernel object can serve in several places."""
    part = getattr(whole, setting)
    if not isinstance(part, Kernel):
        raise settings.refusal(whole, setting, "a kernel")
    if isinstance(part, Precomputed):
        raise InputError(
            f"{type(whole).__name__} cannot hold a precomputed kernel. Transform the matrix "
            "yourself, or use the settings normalize and repair of Precomputed."
        )
    return clone(part).fit(accepted(part, reference))


class _Pair(Kernel):
    parts_: Annotated[list[Kernel], "parts"]

    accepts_sparse = True
    _combine: ClassVar[np.ufunc]

    def __init__(self, first: Kernel, second: Kernel) -> None:
        self.first = first
        self.second = second

    @property
    def euclidean(self) -> bool:
        return all(getattr(part, "euclidean", False) for part in (self.first, self.second))

    def fit(self, reference: Rows) -> Self:
        self.parts_ = [fitted_part(self, setting, reference) for setting in ("first", "second")]
        return self

    def tile(self, rows: Rows, cols: Rows) -> Array:
        # The parts want rows of different forms, so each prepares its own for every tile.
        first, second = (part(rows, cols) for part in self.parts_)
        return self._combine(first, second, out=first)

    def diagonal(self, rows: Rows) -> Array:
        return self._combine(
            *(part.diagonal(part.prepare(accepted(part, rows))) for part in self.parts_)
        )


class Sum(_Pair, kind="sum"):
    """first(x, z) + second(x, z), also written `first + second`."""

    _combine = np.add


class Product(_Pair, kind="product"):
    """first(x, z) second(x, z), also written `first * second`."""

    _combine = np.multiply


class Wrapper(Kernel):
    """Holds one kernel, and by default behaves as it does."""

    kernel_: Annotated[Kernel, "kernel"]

    accepts_sparse = True

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    @property
    def euclidean(self) -> bool:
        return getattr(self.kernel, "euclidean", False)

    def fit(self, reference: Rows) -> Self:
        self.kernel_ = fitted_part(self, "kernel", reference)
        return self

    def prepare(self, rows: Rows) -> Rows:
        return self.kernel_.prepare(accepted(self.kernel_, rows))

    def tile(self, rows: Rows, cols: Rows) -> Array:
        return self._transformed(self.kernel_.tile(rows, cols))

    def diagonal(self, rows: Rows) -> Array:
        return self._transformed(self.kernel_.diagonal(rows))

    def _transformed(self, values: Array) -> Array:
        return values


class Multiple(Wrapper, kind="multiple"):
    """factor k(x, z) for a positive factor, also written `factor * kernel`."""

    def __init__(self, kernel: Kernel, factor: float = 1.0) -> None:
        self.kernel = kernel
        self.factor = factor

    def fit(self, reference: Rows) -> Self:
        settings.positive(self, "factor")
        return super().fit(reference)

    def _transformed(self, values: Array) -> Array:
        return values * float(self.factor)


class Power(Wrapper, kind="power"):
    """k(x, z) ^ exponent, also written `kernel ** exponent`.

    The exponent is whole, except for an exponential kernel, which takes any positive one.
    """

    def __init__(self, kernel: Kernel, exponent: float = 2) -> None:
        self.kernel = kernel
        self.exponent = exponent

    def fit(self, reference: Rows) -> Self:
        if settings.positive(self, "exponent") % 1 and not isinstance(
            self.kernel, ExponentialKernel
        ):
            wanted = f"a whole number for a power of {type(self.kernel).__name__} to be a kernel"
            raise settings.refusal(self, "exponent", wanted)
        return super().fit(reference)

    def tile(self, rows: Rows, cols: Rows) -> Array:
        if not isinstance(self.kernel_, ExponentialKernel):
            return super().tile(rows, cols)
        # A root of values that have underflowed would be wrong.
        return np.exp(self.kernel_.log_tile(rows, cols) * float(self.exponent))

    def _transformed(self, values: Array) -> Array:
        if self.exponent % 1:
            return values ** float(self.exponent)
        return whole_power(values, int(self.exponent))


class Exp(Wrapper, kind="exp"):
    """exp(k(x, z))"""

    def _transformed(self, values: Array) -> Array:
        largest = values.max(initial=0)
        if largest >= np.log(np.finfo(values.dtype).max):
            raise InputError(
                f"Exp overflows: its kernel reaches {largest:.3g}. Multiply that kernel by a "
                "small factor first."
            )
        return np.exp(values)


class PolynomialOf(Wrapper, kind="polynomial_of"):
    """Σ coefficients[n] k(x, z)ⁿ, from n = 0, with no negative coefficient."""

    def __init__(self, kernel: Kernel, coefficients: Sequence[float] = (0.0, 1.0)) -> None:
        self.kernel = kernel
        self.coefficients = coefficients

    def fit(self, reference: Rows) -> Self:
        given = settings.numbers(self, "coefficients")
        if given.ndim != 1 or (given < 0).any() or not given.any():
            raise settings.refusal(self, "coefficients", "a list, none negative and not all zero")
        return super().fit(reference)

    def _transformed(self, values: Array) -> Array:
        coefficients: Any = np.asarray(self.coefficients, values.dtype)
        return np.polynomial.polynomial.polyval(values, coefficients)


class Normalized(Wrapper, kind="normalized"):
    """k(x, z) / √(k(x, x) k(z, z)), and 0 for a sample whose own similarity is 0."""

    def tile(self, rows: Rows, cols: Rows) -> Array:
        tile = self.kernel_.tile(rows, cols)
        tile *= inverse_roots(self.kernel_.diagonal(rows))[:, None]
        tile *= inverse_roots(self.kernel_.diagonal(cols))
        return tile

    def diagonal(self, rows: Rows) -> Array:
        own = self.kernel_.diagonal(rows)
        return (own > 0).astype(own.dtype)
