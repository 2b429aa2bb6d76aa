"""Tells how data was read: the Dataset's attributes for it, their text, and the warnings."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr

from lmkl_dask.arrays import Array
from lmkl_dask.errors import DataWarning

RECORD, READING, UNUSED, OWN_IDS = "read_options", "reading", "unused", "own_ids"
"""Attributes of the Dataset."""

ABSENT_LABELS = "absent_labels"
"""The attribute for the label columns that new data lacks, where it has some of the others."""

PENDING = "pending_columns"
"""The attribute for columns of photos, text or categories that are not yet views."""

WORDS = "words"
"""The kind of a pending column of text that is known to need no pretrained model."""

_TITLES = {"label": "Label", "id": "Ids", "group": "Groups"}
_MOST_VIEWS = 20


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=3)


def advice(option: str, choices: str) -> str:
    flag = option.replace("_", "-")
    return f"Set {option} (a keyword in Python, --{flag}, or under [data] in a job file) {choices}."


def some(values: Sequence[Any] | Array, most: int = 5) -> str:
    """The first few, quoted, and how many more there are."""
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(repr(str(value)) for value in values[:most]) + more


def raw_name(column: str) -> str:
    """The coordinate that keeps the cells of a column of photos, text or categories."""
    return f"{storable(column)}_raw"


def kind_of_cells(attributes: Mapping[str, Any]) -> str | None:
    """For a view whose features are a learned list of words or categories, which of the two."""
    column = attributes.get("column")
    if not isinstance(column, Mapping):
        return None
    return "categorical" if "categories" in column else WORDS if "vocabulary" in column else None


def storable(name: str) -> str:
    return name.replace("/", "_").replace("\\", "_").lstrip("_.") or "column"


def reading_of(dataset: xr.Dataset) -> dict[str, Any]:
    """Where the `label`, `id`, `group` and `views` came from, the `join`, and what is `unused`."""
    found = dataset.attrs.get(READING, {})
    held = {"label": "label", "id": "sample", "group": "group"}
    if not dataset.attrs.get(OWN_IDS, True):
        del held["id"]
    roles = {
        role: found.get(role) or f"the coordinate {key}"
        for role, key in held.items()
        if key in dataset.variables
    }
    views = {
        str(name): found.get("views", {}).get(name, "the variable of that name")
        for name in dataset.data_vars
        if name not in _TITLES
    }
    unused = list(dataset.attrs.get(UNUSED, []))
    told = dict.fromkeys(_TITLES) | roles
    return told | {"views": views, "join": found.get("join"), "unused": unused}


def reading_lines(reading: dict[str, Any]) -> list[str]:
    lines = [f"{title}: {reading[role] or 'none'}" for role, title in _TITLES.items()]
    views = [f"View {name}: {origin}" for name, origin in reading["views"].items()]
    more = len(views) - _MOST_VIEWS
    lines += views[:_MOST_VIEWS] + [f"And {more:,} more views"] * (more > 0)
    lines += [f"Joined: {reading['join']}"] if reading["join"] else []
    return lines + [f"Unused: {line}" for line in reading["unused"]]
