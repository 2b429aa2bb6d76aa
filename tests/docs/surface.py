"""Lists the public surface, one item a line: python tests/docs/surface.py

A release adds its lines to released.txt. None is ever taken out.
"""

import inspect
from importlib import import_module

from lmkl_dask.cli.main import make_parser

MODULES = {
    "lmkl_dask": None,
    "lmkl_dask.images": None,
    "lmkl_dask.kernels": None,
    "lmkl_dask.mkl": None,
    "lmkl_dask.report": None,
    "lmkl_dask.errors": ["ClusterError", "DataWarning", "InputError", "NumericalWarning"],
    "lmkl_dask.data.convert": ["convert", "remove_samples"],
    "lmkl_dask.data.examples": ["digits", "four_gaussians", "spoil"],
}


def arguments(name, function):
    return [f"{name}({one})" for one in inspect.signature(function).parameters]


def members(name, cls):
    for member, value in inspect.getmembers(cls):
        function = value.fget if isinstance(value, property) else value
        ours = inspect.isfunction(function) and function.__module__.startswith("lmkl_dask")
        if ours and not member.startswith("_"):
            yield f"{name}.{member}"
            yield from (
                line for line in arguments(f"{name}.{member}", function) if "(self" not in line
            )


def surface():
    for path, names in MODULES.items():
        module = import_module(path)
        for short in names or module.__all__:
            yield (name := f"{path}.{short}")
            thing = getattr(module, short)
            if not (inspect.isclass(thing) and issubclass(thing, Exception)):
                yield from arguments(name, thing)
            if inspect.isclass(thing):
                yield from members(name, thing)
    (chooser,) = [one for one in make_parser()._actions if isinstance(one.choices, dict)]
    for command, parser in chooser.choices.items():
        for action in parser._actions:
            for flag in action.option_strings or [action.dest]:
                yield f"lmkl {command} {flag}"
                yield from (f"lmkl {command} {flag} {choice}" for choice in action.choices or ())


if __name__ == "__main__":
    print(*sorted(set(surface())), sep="\n")
