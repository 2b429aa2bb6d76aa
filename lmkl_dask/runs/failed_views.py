"""Leaves out failed views before a prediction, and warns of those that remain."""

import warnings
from collections.abc import Collection
from typing import Any

import numpy as np
import xarray as xr

from lmkl_dask.data.reading import raw_name
from lmkl_dask.errors import DataWarning, InputError, unknown_name
from lmkl_dask.estimators.localized_base import LocalizedGP
from lmkl_dask.estimators.monitoring import can_monitor, faults, monitor, views_to_drop
from lmkl_dask.images.records import COLUMN


def named_views(model: Any, choice: str | None) -> list[str] | None:
    """The views that `choice` names, as "a,b". None stands for "auto"."""
    known = list(model.layout_.widths)
    if choice is None:
        return []
    if choice in known:
        names = [choice]
    elif choice == "auto":
        return None
    else:
        names = list(dict.fromkeys(name.strip() for name in choice.split(",")))
    for name in set(names) - set(known):
        raise unknown_name("view", name, known)
    if set(names) == set(known):
        raise InputError("--drop-views names all views, and leaves none to predict from.")
    if not isinstance(model, LocalizedGP):
        raise InputError(f"{type(model).__name__} cannot do without a view.")
    return names


def faulty_views(model: Any, dataset: xr.Dataset) -> list[str]:
    """The views that tell nothing any more, each with a warning that says why."""
    found = monitor(model, dataset)
    for name in (names := views_to_drop(found)):
        text = f"View {name!r} is faulty. {found['views'][name]['reason']}"
        warnings.warn(text, DataWarning, stacklevel=2)
    return names


def without_views(
    model: Any, dataset: xr.Dataset, names: Collection[str], allow_absent: bool
) -> xr.Dataset:
    """The data less these views, which it need not have. It may lack others if `allow_absent`."""
    if not names:
        return dataset
    absent = [name for name in model.layout_.widths if name not in {*names, *dataset.variables}]
    if absent and not allow_absent:
        raise InputError(
            f"The data lacks the view {absent[0]!r}. Name it under --drop-views too, or give "
            "--allow-absent-views."
        )
    # A view of text, categories or photos would be made again from its column's cells.
    attributes = [model.view_attributes_[name] for name in names]
    cells = [raw_name(own[COLUMN]["name"]) for own in attributes if COLUMN in own]
    return dataset.drop_vars([*names, *cells], errors="ignore")


def warn_of_faults(model: Any, dataset: xr.Dataset) -> dict[str, str]:
    """One line for each faulty view of those that the data has. Returns their reasons."""
    if "problem" in dataset.coords:
        dataset = dataset.isel(
            sample=np.flatnonzero(dataset["problem"].to_series().fillna("") == "")
        )
    if not (can_monitor(model) and dataset.sizes["sample"]):
        return {}
    found = monitor(model, dataset)
    reasons = {name: view["reason"] for name, view in faults(found).items() if name in dataset}
    for name, reason in reasons.items():
        text = f"View {name!r} is faulty. {reason} {_remedy(found, name)}"
        warnings.warn(text, DataWarning, stacklevel=2)
    return reasons


def _remedy(found: dict[str, Any], name: str) -> str:
    """What `--drop-views auto` does with a faulty view, and why."""
    if name in views_to_drop(found):
        return "--drop-views auto leaves it out."
    if found["views"][name]["drop"] or len(found["views"]) == 1:
        return "--drop-views auto keeps it, since no view would be left."
    return (
        "--drop-views auto keeps it, since it may still tell something; "
        f"--drop-views {name} leaves it out."
    )
