"""Kernels by name, as Python arguments, job files and a view's attributes give them."""

from collections.abc import Mapping
from functools import reduce
from inspect import Parameter, signature
from typing import Any

from sklearn.base import clone

from lmkl_dask.errors import InputError, unknown_name
from lmkl_dask.kernels.base import Kernel, kernel_classes


def make_kernel(spec: Any) -> Kernel:
    """A fresh kernel from a kernel, a name, or a table such as `{kind = "rbf", width = 2}`.

    Tables nest: `{kind = "exp", kernel = "linear"}`, `{kind = "sum", kernels = ["rbf", "chi2"]}`.
    """
    if isinstance(spec, Kernel):
        return clone(spec)
    settings = dict(spec) if isinstance(spec, Mapping) else {"kind": spec}
    if "kind" not in settings:
        raise InputError(f'The kernel {settings} has no kind. Add one, such as kind = "rbf".')
    kind, classes = settings.pop("kind"), kernel_classes()
    if not isinstance(kind, str) or kind not in classes:
        raise unknown_name("kernel", kind, classes)
    if kind in ("sum", "product"):
        parts = settings.pop("kernels", None)
        if settings or not isinstance(parts, list | tuple) or not parts:
            raise InputError(f"A {kind} takes one setting, kernels, which is a list of kernels.")
        return reduce(classes[kind], map(make_kernel, parts))
    known = signature(classes[kind]).parameters
    for key in settings.keys() - known.keys():
        if not known:
            raise InputError(f"Kernel {kind!r} has no settings, but got {key!r}.")
        raise unknown_name(f"setting of kernel {kind!r}", key, known)
    for key, parameter in known.items():
        if parameter.default is Parameter.empty and key not in settings:
            raise InputError(f"Kernel {kind!r} needs the setting {key!r}.")
    if "kernel" in settings:
        settings["kernel"] = make_kernel(settings["kernel"])
    return classes[kind](**settings)


def assign_kernels(spec: Any, defaults: Mapping[str, Any]) -> dict[str, tuple[str, Kernel]]:
    """Map the name under which each kernel is weighted to its view and the unfitted kernel.

    `defaults` maps every view to the kernel that its data asks for, or None. `spec` is None, one
    kernel for all views, or a map from view to kernel. A list puts several kernels on a view.
    """
    chosen = _by_view(spec, defaults)
    for view in chosen.keys() - defaults.keys():
        raise unknown_name("view in kernels", view, defaults)
    assigned = {}
    for view, default in defaults.items():
        wanted = next(one for one in (chosen.get(view), default, "rbf") if one is not None)
        if not isinstance(wanted, list | tuple):
            assigned[view] = (view, make_kernel(wanted))
            continue
        if not wanted:
            raise InputError(f"The list of kernels for view {view!r} is empty.")
        for number, one in enumerate(wanted):
            assigned[f"{view}:{number}"] = (view, make_kernel(one))
    return assigned


def unnamed_views(spec: Any, defaults: Mapping[str, Any]) -> frozenset[str]:
    """The views for which neither `spec` nor the data asks for a kernel."""
    chosen = _by_view(spec, defaults)
    return frozenset(v for v in defaults if chosen.get(v) is None and defaults[v] is None)


def _by_view(spec: Any, defaults: Mapping[str, Any]) -> dict[str, Any]:
    per_view = isinstance(spec, Mapping) and ("kind" not in spec or "kind" in defaults)
    return dict(spec) if per_view else dict.fromkeys(defaults, spec)
