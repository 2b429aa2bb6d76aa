"""Checks of single settings, each with its message."""

from collections.abc import Collection
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from dask.utils import parse_bytes

from lmkl_dask.errors import InputError, unknown_name


def require_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise unknown_name(name, value, choices)


def require_flag(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be true or false, not {value!r}.")


def require_number(
    name: str, value: Any, kind: Any, least: float, words: tuple[Any, ...] = ()
) -> None:
    if value in words:
        return
    if isinstance(value, bool) or not isinstance(value, kind) or not least <= value < np.inf:
        wanted = f"a {'whole ' * (kind is Integral)}number of {least} or more"
        others = "".join(f", or {word!r}" for word in words if word)
        raise InputError(f"{name} must be {wanted}{others}, not {value!r}.")


def require_between(name: str, value: Any, low: float, high: float = np.inf) -> None:
    """Both ends are excluded."""
    if isinstance(value, bool) or not isinstance(value, Real) or not low < float(value) < high:
        below = f" and below {high}" if high < np.inf else ""
        raise InputError(f"{name} must be a number above {low}{below}, not {value!r}.")


def parse_size(name: str, value: Any) -> int:
    """The bytes in a number, or in text such as "8 GiB"."""
    with suppress(ValueError, AttributeError, OverflowError):
        if (size := parse_bytes(value)) > 0:
            return size
    raise InputError(f'{name} must be bytes or a size such as "8 GiB", not {value!r}.')


def parse_duration(name: str, value: Any) -> float:
    """The seconds in a number, or in text such as "10 min"."""
    if isinstance(value, Real) and not isinstance(value, bool) and float(value) > 0:
        return float(value)
    with suppress(ValueError, OverflowError):
        # Text without a unit is read as nanoseconds, and so refused.
        if isinstance(value, str) and (seconds := pd.Timedelta(value).total_seconds()) >= 0.1:
            return seconds
    raise InputError(f'{name} must be seconds or a time such as "10 min", not {value!r}.')
