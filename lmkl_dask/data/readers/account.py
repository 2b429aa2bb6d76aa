"""Writes down what was read from where: for the user, and for reading new data alike."""

from dataclasses import asdict
from typing import Any

import numpy as np
import xarray as xr

from lmkl_dask.data.readers.labelling import Labelling
from lmkl_dask.data.readers.options import KINDS, ROLES
from lmkl_dask.data.readers.selection import Sheet
from lmkl_dask.data.readers.views import Views
from lmkl_dask.data.vocabulary import is_saved_index


def origin_of(sheets: list[Sheet], role: str) -> str | None:
    found = [sheet.origin(sheet.roles[role]) for sheet in sheets if sheet.roles.get(role)]
    listed = [sheet.table for sheet in sheets if role == "id" and sheet.table.ids is not None]
    found += [f"the sample names of {table.name}" for table in listed]
    return "; ".join(found[:4]) + f"; and {len(found) - 4} more" * (len(found) > 4) or None


def origins(sheets: list[Sheet], groups: Views, join: str | None) -> dict[str, Any]:
    views = {
        name: "; ".join(share.sheet.origin(share.columns) for share in shares)
        for name, shares in groups.items()
    }
    return {role: origin_of(sheets, role) for role in ROLES} | {"views": views, "join": join}


def unused_columns(sheets: list[Sheet], groups: Views) -> list[str]:
    lines = []
    for sheet in sheets:
        used = [s.columns for shares in groups.values() for s in shares if s.sheet is sheet]
        left = np.setdiff1d([*sheet.free(), *sheet.dropped], np.concatenate([[], *used]))
        if len(left) == sheet.table.shape[1]:
            lines.append(f"{sheet.table.name}: is in no view")
        elif len(left):
            titles = ", ".join(sheet.table.title(int(at)) or "without a name" for at in left[:10])
            more = f" and {len(left) - 10} more" if len(left) > 10 else ""
            lines.append(f"{sheet.table.name}: column {titles}{more}")
    return lines


def record(
    dataset: xr.Dataset, sheets: list[Sheet], labelling: Labelling, fills: dict[str, list[float]]
) -> dict[str, Any]:
    """The options, with what was found out, in the form that `read_like` takes."""
    options = asdict(labelling.options) | labelling.settled
    given = {name: value for name, value in options.items() if value not in (None, [])}
    for role in ROLES:
        found = [(sheet.table, sheet.roles[role]) for sheet in sheets if sheet.roles.get(role)]
        titles = {",".join(sorted(map(table.title, columns))) for table, columns in found}
        single = role == "id" or all(len(columns) == 1 for _, columns in found)
        # A name that looks like a number would be taken for a place in the next file.
        named = all(table.header for table, _ in found) and not any(
            title.replace(".", "").isdecimal() or is_saved_index(title) for title in titles
        )
        bare = len(sheets) == 1 and not sheets[0].table.header and role not in given
        if len(titles) == 1 and single and (bare or (named and "/" not in given.get(role, ""))):
            given[role] = titles.pop()
    for kind in KINDS:
        if columns := [s.table.title(at) for s in sheets for at in s.roles.get(kind, [])]:
            given[kind] = columns
    features = {
        str(name): dataset[f"{name}_feature"].to_numpy().tolist()
        for name in dataset.data_vars
        if f"{name}_feature" in dataset.coords
    }
    widths = {sheet.table.name: sheet.width for sheet in sheets}
    layout = {"columns": features, "fills": fills, "widths": widths}
    return given | {"found": layout | labelling.found}
