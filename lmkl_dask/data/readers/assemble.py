"""From the tables of a file or folder to the Dataset."""

import copy
import warnings
from dataclasses import asdict
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from scipy import sparse

from lmkl_dask.arrays import Array
from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.data.readers import gaps, leaks, orientation, roles, side_tables
from lmkl_dask.data.readers.columns import ColumnTable
from lmkl_dask.data.readers.expected import Expected
from lmkl_dask.data.readers.join import Alignment, align, merge_role, take_rows
from lmkl_dask.data.readers.options import ReadOptions, UnsettledError
from lmkl_dask.data.readers.selection import Sheet, not_found
from lmkl_dask.data.readers.side_tables import SELF_SIMILARITY
from lmkl_dask.data.readers.tables import Contents, Matrix, Table
from lmkl_dask.data.readers.views import MismatchError, Share, Views, group_views
from lmkl_dask.errors import DataWarning, InputError

RECORD, UNUSED, OWN_IDS = "read_options", "unused", "own_ids"
"""Attributes of the Dataset."""


def assemble(
    loaded: Contents,
    options: ReadOptions,
    expected: Expected | None = None,
    *,
    label_absent: bool = False,
    trim: bool = True,
) -> xr.Dataset:
    """`loaded` is left as it is, so that it can be tried in another way."""
    contents = Contents([copy.copy(table) for table in loaded.tables], list(loaded.unused))
    for table in contents.tables:
        if trim and isinstance(table, ColumnTable):
            table.trim_margins()
    sides = _arrange(contents, options, expected)
    sheets = [Sheet(table) for table in contents.tables]
    if label_absent:
        for sheet in sheets:
            sheet.absent = sheet.width if options.label == "last" else int(options.label or 0) - 1
    side_sheets = roles.assign_roles(sheets, sides, options, expected)
    if not expected:
        _require_ignored_exist(loaded, sheets, options)
    groups = group_views(sheets, options, expected)
    if not groups:
        raise InputError("The data has no columns of numbers to use as features.")
    if expected:
        _require_same_widths(groups, expected)

    carriers = {share.sheet.table.name for shares in groups.values() for share in shares}
    used = [
        sheet
        for sheet in sheets + side_sheets
        if sheet.table.name in carriers or sheet in side_sheets or set(sheet.roles) - {"id"}
    ]
    alignment = align(used, carriers, contents.unused)
    labels = merge_role(used, "label", alignment)
    views = {name: _values(shares, alignment) for name, shares in groups.items()}
    if labels is not None and not expected:
        _require_no_leak(views, groups, labels, options)
        leaks.warn_of_near_labels(labels)
    elif options.label is None and not expected and not options.views:
        roles.require_no_hidden_labels(sheets)

    fills = treat_gaps(views, options, expected)
    dataset = make_dataset(
        views, labels, ids=alignment.ids, groups=merge_role(used, "group", alignment)
    )
    _describe_views(dataset, groups, options, expected)
    if not (expected or options.views):
        leaks.warn_of_id_columns(dataset)
    _add_self_similarity(dataset, sides[SELF_SIMILARITY])
    dataset.attrs[UNUSED] = contents.unused + _unused_columns(sheets + side_sheets, groups)
    dataset.attrs[OWN_IDS] = alignment.ids is not None
    dataset.attrs[RECORD] = _record(dataset, sheets, options, fills)
    return dataset


def _arrange(
    contents: Contents, options: ReadOptions, expected: Expected | None
) -> dict[str, list[Table]]:
    """Leave in `contents` only tables with samples in rows, and return the side tables."""
    for table in list(contents.tables):
        if len(contents.tables) > 1 and any(map(table.answers_to, options.ignore or [])):
            contents.leave(table, "ignored")
    settled = side_tables.attach_companions(contents, options)
    sides = side_tables.take_side_tables(contents, options, expected)
    lists = [table for role in ("label", "id", "group") for table in sides[role]]
    count = next((table.shape[0] for table in lists if table.is_vector), None)
    orientation.split_tensors(contents, options, expected, count)
    orientation.choose_carriers(contents, options, expected, count)
    if count is None and lists:
        fits = [size for size in lists[0].shape if all(size in t.shape for t in contents.tables)]
        count = fits[0] if fits else None
    orientation.orient(contents, options, expected, count, settled)
    rows = contents.tables[0].shape[0]
    sides["label"] = [
        table.transposed()
        if isinstance(table, Matrix) and table.shape[0] != rows == table.shape[1]
        else table
        for table in sides["label"]
    ]
    return sides


def _require_ignored_exist(loaded: Contents, sheets: list[Sheet], options: ReadOptions) -> None:
    """A misspelt name would leave the column in."""
    skipped = [
        Matrix(line.partition(":")[0].split(", ")[-1], np.empty(0)) for line in loaded.unused
    ]
    for table in skipped:
        table.base = table.name.rpartition(".")[0]
    for pattern in options.ignore or []:
        whole = any(table.answers_to(pattern) for table in loaded.tables + skipped)
        if not whole and not any(sheet.find(pattern) for sheet in sheets):
            raise not_found("ignore", pattern, loaded.tables)


def _require_same_widths(groups: Views, expected: Expected) -> None:
    """Columns that are known by number alone must lie where they lay in training."""
    for share in (share for shares in groups.values() for share in shares):
        sheet, name = share.sheet, share.sheet.table.name
        whole = sheet.absent is None and len(share.columns) == len(sheet.free())
        if (
            not (whole or sheet.table.header)
            and expected.widths.get(name, sheet.width) != sheet.width
        ):
            raise MismatchError(
                f"{sheet.table.file} has {sheet.table.shape[1]} columns, but the training data "
                f"had {expected.widths[name]}."
            )


def _values(shares: list[Share], alignment: Alignment) -> Any:
    parts = [
        take_rows(share.sheet.table.numbers(share.columns), alignment.rows[share.sheet.table.name])
        for share in shares
    ]
    if len(parts) == 1:
        return parts[0]
    if any(map(sparse.issparse, parts)):
        return sparse.hstack([p if sparse.issparse(p) else np.asarray(p) for p in parts], "csr")
    lazy = any(isinstance(part, da.Array) for part in parts)
    return da.hstack(parts).rechunk({1: -1}) if lazy else np.hstack(parts)


def _require_no_leak(
    views: dict[str, Any], groups: Views, labels: Array, options: ReadOptions
) -> None:
    for name, view in views.items():
        if not options.views and leaks.is_one_hot(view, labels):
            raise UnsettledError(
                f"View {name!r} repeats the labels, with a column for each class.",
                "ignore",
                "to its table or columns, or keep it by listing views",
            )
        square = view.shape[0] == view.shape[1]
        if square or (column := leaks.find_leak(view, labels)) is None:
            continue
        table, at = [(s.sheet.table, at) for s in groups[name] for at in s.columns][column]
        finding = f"Column {table.title(at)!r} of {table.name} repeats the labels."
        if options.views:
            warnings.warn(f"{finding} It is a feature of view {name!r}.", DataWarning, stacklevel=2)
            continue
        place = "last" if at == table.shape[1] - 1 else table.title(at)
        raise UnsettledError(
            finding,
            "ignore",
            f"to {table.name}/{place} (or {place} for all views), or keep it by listing views",
        )


def treat_gaps(
    views: dict[str, Any], options: ReadOptions, expected: Expected | None
) -> dict[str, list[float]]:
    """New data is filled with the training means, so that no row depends on its batch."""
    fills = {}
    for name, view in views.items():
        if options.missing_value is not None:
            view = gaps.mark_missing(view, options.missing_value)
        if options.impute and (not expected or name in expected.fills):
            means = np.array(expected.fills[name]) if expected else gaps.column_means(view)
            view, fills[name] = gaps.fill_cells(view, means), means.tolist()
        views[name] = view
    return fills


def _describe_views(
    dataset: xr.Dataset, groups: Views, options: ReadOptions, expected: Expected | None
) -> None:
    some_square = any(view.shape[0] == view.shape[1] for view in dataset.data_vars.values())
    for name, shares in groups.items():
        values = getattr(dataset[name].data, "matrix", dataset[name].data)
        table = shares[0].sheet.table
        if orientation.is_kernel(table, values, options, expected, some_square):
            dataset[name].attrs["kernel"] = "precomputed"
        titles = [title for share in shares for title in share.names or []]
        if len(set(titles)) == values.shape[1]:
            dataset.coords[f"{name}_feature"] = np.array(titles, object)


def _add_self_similarity(dataset: xr.Dataset, tables: list[Table]) -> None:
    """`self_similarity` is (sample, kernel); `<view>_self_similarity` is one kernel's."""
    kernels = [str(name) for name, view in dataset.data_vars.items() if "kernel" in view.attrs]
    for table in tables:
        views = kernels if table.name == SELF_SIMILARITY else [table.name.rsplit("_", 2)[0]]
        shape = (dataset.sizes["sample"], len(views))
        table = table.transposed() if table.shape == shape[::-1] != shape else table
        if table.shape != shape:
            raise InputError(f"{table.name} has shape {table.shape}; expected {shape}.")
        for column, view in enumerate(views):
            own = table.values(column).astype(np.float64)
            dataset.coords[f"{view}_{SELF_SIMILARITY}"] = ("sample", own)


def _unused_columns(sheets: list[Sheet], groups: Views) -> list[str]:
    lines = []
    for sheet in sheets:
        used = [s.columns for shares in groups.values() for s in shares if s.sheet is sheet]
        left = np.setdiff1d([*sheet.free(), *sheet.dropped], np.concatenate([[], *used]))
        if len(left) == sheet.table.shape[1]:
            lines.append(f"{sheet.table.name}: is in no view")
        elif len(left):
            titles = ", ".join(sheet.table.title(int(column)) for column in left[:10])
            more = f" and {len(left) - 10} more" if len(left) > 10 else ""
            lines.append(f"{sheet.table.name}: column {titles}{more}")
    return lines


def _record(
    dataset: xr.Dataset, sheets: list[Sheet], options: ReadOptions, fills: dict[str, list[float]]
) -> dict[str, Any]:
    """The options, with what was found out, in the form that `read_like` takes."""
    record = {name: value for name, value in asdict(options).items() if value is not None}
    for role in ("label", "id", "group"):
        found = [(sheet.table, sheet.roles[role]) for sheet in sheets if role in sheet.roles]
        titles = {table.title(columns[0]) for table, columns in found}
        single = all(len(columns) == 1 for _, columns in found)
        # A name that looks like a number would be taken for a place in the next file.
        named = all(table.header for table, _ in found) and not any(
            title.replace(".", "").isdecimal() or not title for title in titles
        )
        bare = len(sheets) == 1 and not sheets[0].table.header and role not in record
        if len(titles) == 1 and single and (bare or (named and "/" not in record.get(role, ""))):
            record[role] = titles.pop()
    columns = {
        str(name): dataset[f"{name}_feature"].to_numpy().tolist()
        for name in dataset.data_vars
        if f"{name}_feature" in dataset.coords
    }
    widths = {sheet.table.name: sheet.width for sheet in sheets}
    return record | {"found": {"columns": columns, "fills": fills, "widths": widths}}
