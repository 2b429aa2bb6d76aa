"""Kernels by name, as Python arguments, job files and a view's attributes give them."""

from collections.abc import Mapping
from typing import Any

from sklearn.base import clone

from lmkl_dask.errors import InputError, unknown_name
from lmkl_dask.kernels.base import Kernel
from lmkl_dask.kernels.euclidean import Gaussian, Linear
from lmkl_dask.kernels.precomputed import Precomputed

_BY_NAME: dict[str, type[Kernel]] = {"rbf": Gaussian, "linear": Linear, "precomputed": Precomputed}


def make_kernel(spec: Any) -> Kernel:
    """A fresh kernel from a kernel, a name, or a table such as `{kind = "rbf", width = 2}`."""
    if isinstance(spec, Kernel):
        return clone(spec)
    settings = dict(spec) if isinstance(spec, Mapping) else {"kind": spec}
    kind = settings.pop("kind", None)
    if not isinstance(kind, str) or kind not in _BY_NAME:
        raise unknown_name("kernel", kind, _BY_NAME)
    known = _BY_NAME[kind]().get_params(deep=False)
    for key in settings.keys() - known.keys():
        raise unknown_name(f"setting of kernel {kind!r}", key, known)
    return _BY_NAME[kind](**settings)


def assign_kernels(spec: Any, defaults: Mapping[str, Any]) -> dict[str, tuple[str, Kernel]]:
    """Map the name under which each kernel is weighted to its view and the unfitted kernel.

    `defaults` maps every view to the kernel that its data asks for, or None. `spec` is None, one
    kernel for all views, or a map from view to kernel. A list puts several kernels on a view.
    """
    per_view = isinstance(spec, Mapping) and ("kind" not in spec or "kind" in defaults)
    chosen = dict(spec) if per_view else dict.fromkeys(defaults, spec)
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
