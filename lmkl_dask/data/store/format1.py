"""Reads the layout of a store of format 1. The arrays of both formats are alike."""

from typing import Any

from lmkl_dask.data.reading import kind_of_cells, raw_name
from lmkl_dask.data.versions import OLDEST, OLDEST_SERIES, VERSION


def upgraded_layout(layout: dict[str, Any]) -> dict[str, Any]:
    """Its views get a version. Those of words and categories give way to their stored cells."""
    if "versions" in layout:
        return layout
    views = []
    cells = {}
    coordinates = list(layout["coordinates"])
    for view in layout["views"]:
        kind = kind_of_cells(view["attributes"])
        column = view["attributes"]["column"]["name"] if kind else ""
        if kind and raw_name(column) in coordinates:
            cells[column] = kind
            coordinates = [name for name in coordinates if name != f"{view['name']}_feature"]
        else:
            views.append(view | {"attributes": view["attributes"] | {VERSION: OLDEST}})
    versions = {view["name"]: {"series": OLDEST_SERIES, "digests": [None]} for view in views}
    changed = {"views": views, "cells": cells, "coordinates": coordinates, "versions": versions}
    return layout | changed | {"begun": {}, "widened": {}}
