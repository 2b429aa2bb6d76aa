"""The errors and warnings that a user may want to catch or filter."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The data, a setting or a file is at fault. The message names the cause."""


class ClusterError(RuntimeError):
    """The cluster cannot do the work. The message gives the remedy."""


class StorageError(ClusterError):
    """The storage failed, and may work again. Readers of files take an OSError for damage."""


class BusyError(InputError):
    """Another job is using a folder or store, which passes when that job ends."""


class DamageError(InputError):
    """The storage works, but what it holds is cut short, lost or corrupt."""


class DataWarning(UserWarning):
    """The data can be used, but something in it probably harms the result."""


class NumericalWarning(UserWarning):
    """A bounded numerical rescue was needed, such as jitter."""


def unknown_name(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, which suggests the nearest known one."""
    names = sorted(known)
    near = get_close_matches(str(name), names, n=1)
    hint = f"Did you mean {near[0]!r}?" if near else f"Choose from: {', '.join(names)}."
    return InputError(f"Unknown {kind} {name!r}. {hint}")
