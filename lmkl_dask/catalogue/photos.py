"""Columns of photo paths as the views of the image extractors."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lmkl_dask.arrays import Array
from lmkl_dask.data.gaps import take_rows
from lmkl_dask.data.reading import some, warn
from lmkl_dask.errors import InputError
from lmkl_dask.images import extract
from lmkl_dask.images.folder import is_image
from lmkl_dask.storage.paths import Location, is_local, is_location, resolve_path

_LOOKED_AT = 1000


def located(column: str, cells: Array, source: Any, training: bool) -> Array:
    """Absolute paths. In a file they count from its folder, and in a frame from the current one."""
    names = [name for name in pd.unique(cells) if name]
    if is_location(source) and not is_local(resolve_path(source)):
        if relative := [name for name in names if not Path(name).is_absolute()]:
            raise InputError(
                f"The column {column!r} of {source} has the path {relative[0]!r}. Photos must be "
                "on a mounted file system, so a table in object storage needs absolute paths."
            )
        return cells
    table = Path(resolve_path(source).path) if is_location(source) else Path.cwd() / "frame"
    # A folder may hold the table and the photos, or be the table's shards.
    roots = [table, table.parent] if table.is_dir() else [table.parent]
    tried = names[:: max(len(names) // _LOOKED_AT, 1)]
    finder = _Finder()
    found = [root for root in roots if any(finder.find(root, name) for name in tried)][:1]
    if not (found or any("/" in name for name in tried)):
        found = _subfolders(roots[0], table.stem, tried, finder)
    if training and not found:
        raise InputError(
            f"None of the photos in column {column!r} exists, such as {_below(roots[0], names[0])}."
            " Paths count from the table's folder, and URLs are not fetched."
        )
    paths = {}
    for name in names:
        files = [file for root in found for file in finder.find(root, name)]
        if len(files) > 1:
            raise InputError(
                f"In column {column!r}, {name!r} may be {files[0]} or {files[1]}. Give its path "
                "with the folder and the extension."
            )
        paths[name] = files[0] if files else _below((found or roots)[0], name)
    return np.array([paths.get(cell, "") for cell in cells], object)


class _Finder:
    """Finds a photo by its path, with or without the extension. Each folder is listed once."""

    def __init__(self) -> None:
        self._stems: dict[Path, dict[str, list[str]]] = {}

    def find(self, root: Path, name: str) -> list[str]:
        path = Path(_below(root, name))
        if _exists(str(path)) and not path.is_dir():
            return [str(path)]
        if path.parent not in self._stems:
            stems = self._stems[path.parent] = {}
            for file in filter(is_image, _entries(path.parent)):
                stems.setdefault(file.stem, []).append(str(file))
        return self._stems[path.parent].get(path.name, [])


def _subfolders(root: Path, table: str, names: list[str], finder: _Finder) -> list[Path]:
    """The subfolders with photos of these names. Of several, train.csv takes train_images."""
    folders = (one for one in _entries(root) if one.is_dir() and not one.name.startswith("."))
    found = [one for one in folders if any(finder.find(one, name) for name in names)]
    found = [one for one in found if one.name.startswith(table)] or found
    if found:
        warn(f"The photos are taken from {some([one.name for one in found])} in {root}.")
    return found


def _entries(folder: Path) -> list[Path]:
    readable = _exists(str(folder)) and folder.is_dir() and os.access(folder, os.R_OK)
    return sorted(folder.iterdir()) if readable else []


def _exists(path: str) -> bool:
    return "\0" not in path and os.access(path, os.F_OK)


def _below(root: Path, name: str) -> str:
    """A table from Windows has backslashes."""
    path = os.path.normpath(root / name)
    return path if "\\" not in name or _exists(path) else _below(root, name.replace("\\", "/"))


def photo_views(
    columns: dict[str, Array], store: Location | None, **extractors: Any
) -> dict[str, dict[str, xr.Variable]]:
    """Each column's views, by the extractors' names for them. Each photo is read once."""
    paths = pd.Index(np.concatenate(list(columns.values()))).unique().drop("", errors="ignore")
    # Without any photo, the extractors still give the widths of the missing views.
    found = extract(paths.tolist() or [None], store, **extractors)
    return {
        column: {
            str(name): xr.Variable(
                view.dims, take_rows(view.data, paths.get_indexer(cells)), view.attrs
            )
            for name, view in found.data_vars.items()
        }
        for column, cells in columns.items()
    }
