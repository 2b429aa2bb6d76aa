"""Checks of a kernel's settings, which may come from a job file."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError


def refusal(kernel: object, setting: str, wanted: str) -> InputError:
    value = " ".join(repr(getattr(kernel, setting)).split())
    shown = value if len(value) <= 60 else f"{value[:60]}..."
    return InputError(f"{type(kernel).__name__}: {setting} must be {wanted}, not {shown}.")


def positive(kernel: object, setting: str, or_zero: bool = False) -> float:
    value: Any = getattr(kernel, setting)
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and (0 < value < np.inf or (or_zero and value == 0))):
        raise refusal(kernel, setting, "zero or more" if or_zero else "a positive number")
    return float(value)


def whole(kernel: object, setting: str, least: int = 1) -> int:
    value: Any = getattr(kernel, setting)
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise refusal(kernel, setting, f"a whole number from {least} up")
    return int(value)


def flag(kernel: object, setting: str) -> bool:
    value = getattr(kernel, setting)
    if not isinstance(value, bool | np.bool_):
        raise refusal(kernel, setting, "true or false")
    return bool(value)


def numbers(kernel: object, setting: str) -> Array:
    try:
        values = np.asarray(getattr(kernel, setting))
    except ValueError:
        raise refusal(kernel, setting, "numbers in rows of one length") from None
    if values.dtype.kind not in "fiu" or not np.isfinite(values).all():
        raise refusal(kernel, setting, "finite numbers")
    return values.astype(np.float64)


def spectrum(kernel: object, setting: str, features: int) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors of a symmetric matrix over the features."""
    matrix = numbers(kernel, setting)
    if matrix.shape != (features, features):
        raise InputError(
            f"{type(kernel).__name__}: {setting} has shape {matrix.shape}, but the view has "
            f"{features} features."
        )
    if np.abs(matrix - matrix.T).max() > 1e-6 * np.abs(matrix).max():
        raise refusal(kernel, setting, "symmetric")
    return np.linalg.eigh(matrix)
