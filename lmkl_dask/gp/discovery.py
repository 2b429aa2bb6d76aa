"""Finds the implementations of an interface, so that a new one is only a new file."""

from collections.abc import Iterator
from importlib import import_module
from pkgutil import iter_modules
from types import ModuleType
from typing import Any


def implementations(interface: type, package: ModuleType) -> list[Any]:
    """The subclasses of `interface` that the files of `package` define, in the files' order."""
    names = sorted(f"{package.__name__}.{one.name}" for one in iter_modules(package.__path__))
    return [cls for name in names for cls in _subclasses(interface, import_module(name))]


def _subclasses(interface: type, module: ModuleType) -> Iterator[type]:
    for cls in vars(module).values():
        defined_here = isinstance(cls, type) and f"{cls.__module__}.".startswith(
            f"{module.__name__}."
        )
        if defined_here and issubclass(cls, interface) and cls is not interface:
            yield cls
