"""Kernels that pass the samples through a function."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Self

import numpy as np

from lmkl_dask.arrays import Array, Rows, dense, squared_norms
from lmkl_dask.errors import InputError, unknown_name
from lmkl_dask.kernels import settings
from lmkl_dask.kernels.algebra import Wrapper
from lmkl_dask.kernels.base import Kernel, accepted
from lmkl_dask.kernels.definiteness import inverse_roots

Function = Callable[[Array], Any]

_MAPS: dict[str, Function] = {
    "abs": np.abs,
    "log1p": lambda rows: np.copysign(np.log1p(np.abs(rows)), rows),
    "sqrt": lambda rows: np.copysign(np.sqrt(np.abs(rows)), rows),
    "square": np.square,
    "tanh": np.tanh,
    "unit_length": lambda rows: rows * inverse_roots(squared_norms(rows))[:, None],
}

_FACTORS: dict[str, Function] = {
    "gaussian": lambda rows: np.exp(-squared_norms(rows)),
    "inverse_norm": lambda rows: inverse_roots(squared_norms(rows)),
    "norm": lambda rows: np.sqrt(squared_norms(rows)),
}


class Mapped(Wrapper, kind="mapped"):
    """k(f(x), f(z)). `function` is a name, or takes rows and returns one row for each.

    To save a function of your own with the model, subclass this and write `features`.
    """

    euclidean = False

    def __init__(self, kernel: Kernel, function: str | Function | None = None) -> None:
        self.kernel = kernel
        self.function = function

    def features(self, rows: Array) -> Array:
        return _resolved(self, _MAPS)(rows)

    def fit(self, reference: Rows) -> Self:
        return super().fit(_applied(self, self.features, reference, dimensions=2))

    def prepare(self, rows: Rows) -> Rows:
        return super().prepare(_applied(self, self.features, rows, dimensions=2))


class Rescaled(Wrapper, kind="rescaled"):
    """f(x) k(x, z) f(z). `function` is a name, or takes rows and returns one number for each.

    To save a function of your own with the model, subclass this and write `factors`.
    """

    euclidean = False

    def __init__(self, kernel: Kernel, function: str | Function | None = None) -> None:
        self.kernel = kernel
        self.function = function

    def factors(self, rows: Array) -> Array:
        return _resolved(self, _FACTORS)(rows)

    def fit(self, reference: Rows) -> Self:
        self._factors(reference)
        return super().fit(reference)

    def prepare(self, rows: Rows) -> Rows:
        return rows

    def tile(self, rows: Rows, cols: Rows) -> Array:
        tile = self.kernel_(rows, cols)
        tile *= self._factors(rows)[:, None]
        tile *= self._factors(cols)
        return tile

    def diagonal(self, rows: Rows) -> Array:
        prepared = self.kernel_.prepare(accepted(self.kernel_, rows))
        return self.kernel_.diagonal(prepared) * self._factors(rows) ** 2

    def _factors(self, rows: Rows) -> Array:
        return _applied(self, self.factors, rows, dimensions=1)


class OnColumns(Wrapper, kind="on_columns"):
    """k(x[columns], z[columns]), with columns counted from 0."""

    columns_: Annotated[Array, "columns(column)"]

    euclidean = False

    def __init__(self, kernel: Kernel, columns: Sequence[int]) -> None:
        self.kernel = kernel
        self.columns = columns

    def fit(self, reference: Rows) -> Self:
        given, features = settings.numbers(self, "columns"), reference.shape[1]
        if given.ndim != 1 or not len(given) or not np.isin(given, np.arange(features)).all():
            raise settings.refusal(self, "columns", f"a list of numbers from 0 to {features - 1}")
        self.columns_ = given.astype(np.int64)
        return super().fit(reference[:, self.columns_])

    def prepare(self, rows: Rows) -> Rows:
        return super().prepare(rows[:, self.columns_])


def _resolved(kernel: Mapped | Rescaled, named: Mapping[str, Function]) -> Function:
    if callable(kernel.function):
        return kernel.function
    if not isinstance(kernel.function, str) or kernel.function not in named:
        raise unknown_name(f"function of {type(kernel).__name__}", kernel.function, named)
    return named[kernel.function]


def _applied(kernel: Kernel, function: Function, rows: Rows, dimensions: int) -> Array:
    # A copy, since a user's function may write into what tasks share.
    values = np.asarray(function(np.array(dense(rows))), rows.dtype)
    name = type(kernel).__name__
    if values.ndim != dimensions or len(values) != rows.shape[0]:
        wanted = "row" if dimensions == 2 else "number"
        raise InputError(
            f"{name}: the function turned rows of shape {rows.shape} into shape {values.shape}; "
            f"expected one {wanted} for each row."
        )
    if not np.isfinite(values).all():
        raise InputError(f"{name}: the function returned NaN or infinity.")
    return values
