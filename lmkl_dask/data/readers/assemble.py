"""From the tables of a file or folder to the Dataset."""

import copy
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from scipy import sparse

from lmkl_dask.arrays import Array
from lmkl_dask.data import leaks
from lmkl_dask.data.dataset import make_dataset, sample_coordinates
from lmkl_dask.data.gaps import take_rows, treat_gaps
from lmkl_dask.data.readers import account, orientation, roles, side_tables
from lmkl_dask.data.readers.columns import ColumnTable
from lmkl_dask.data.readers.expected import Expected
from lmkl_dask.data.readers.join import Alignment, align, check_by_row
from lmkl_dask.data.readers.labelling import Labelling
from lmkl_dask.data.readers.options import ReadOptions, UnsettledError
from lmkl_dask.data.readers.selection import Sheet, not_found
from lmkl_dask.data.readers.side_tables import SELF_SIMILARITY
from lmkl_dask.data.readers.tables import Contents, Matrix, Table
from lmkl_dask.data.readers.views import MismatchError, Share, Views, group_views
from lmkl_dask.data.reading import (
    ABSENT_LABELS,
    OWN_IDS,
    PENDING,
    READING,
    RECORD,
    UNUSED,
    raw_name,
    warn,
)
from lmkl_dask.data.vocabulary import is_label_name
from lmkl_dask.errors import InputError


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
    with_raw = {sheet.table.name for sheet in sheets if sheet.raw_columns()}
    if not (groups or with_raw):
        raise InputError(
            "The data has no columns of numbers to use as features. Name other columns under "
            "photos, text or categorical."
        )
    if expected:
        _require_same_widths(groups, expected)
        targets = expected.targets or expected.classes
        # A tag from a list may have the name of a feature.
        if all(set(targets).isdisjoint(names) for names in expected.columns.values()):
            _order_targets(sheets + side_sheets, targets)

    carriers = {share.sheet.table.name for shares in groups.values() for share in shares}
    carriers |= with_raw
    used = [
        sheet
        for sheet in sheets + side_sheets
        if sheet.table.name in carriers or sheet.side or {"label", "group"} & set(sheet.roles)
    ]
    alignment = align(used, carriers, contents.unused, options)
    check_by_row(used, alignment, options, bool(expected and expected.inherits_id))
    labelling = Labelling(used, alignment, options, expected)
    labels = labelling.labels()
    related = labelling.groups()
    if not expected and related is not None and options.group is None:
        related = _usable_groups(used, related, labels)
    if labels is not None and not expected:
        tags = np.array(labelling.found.get("targets", []), object)
        leaks.check_text_labels(labels if labels.ndim == 1 else tags)
        if _drop_label_copies(used, alignment, labels, options):
            groups = group_views(sheets, options, expected)
        _check_categories(sheets, alignment, labels, options)
    views = {name: _values(shares, alignment) for name, shares in groups.items()}
    if labels is not None and not expected:
        _require_no_leak(views, groups, labels, options)
    elif options.label is None and not expected and not options.views:
        roles.require_no_hidden_labels(sheets)

    fills = treat_gaps(
        views, options.missing_value, options.impute, getattr(expected, "fills", None)
    )
    count = len(next(iter(alignment.rows.values())))
    dataset = make_dataset(views) if views else xr.Dataset()
    dataset = dataset.assign_coords(sample_coordinates(count, labels, alignment.ids, related))
    _describe_views(dataset, groups, options, expected)
    if target_names := labelling.found.get("targets"):
        dataset.coords["target"] = np.array(target_names, object)
    elif labels is None and expected:
        titles = {title for sheet in sheets + side_sheets for title in sheet.table.header or []}
        if titles & set(expected.targets) and (absent := set(expected.targets) - titles):
            dataset.attrs[ABSENT_LABELS] = sorted(absent)
    if not (expected or options.views):
        leaks.warn_of_suspect_features(dataset)
    _add_self_similarity(dataset, sides[SELF_SIMILARITY])
    _add_raw_columns(dataset, sheets, alignment)
    dataset.attrs[UNUSED] = contents.unused + account.unused_columns(sheets + side_sheets, groups)
    dataset.attrs[OWN_IDS] = alignment.ids is not None
    dataset.attrs[RECORD] = account.record(dataset, sheets, labelling, fills)
    dataset.attrs[READING] = account.origins(used, groups, alignment.told)
    return dataset


def _usable_groups(sheets: list[Sheet], groups: Array, labels: Array | None) -> Array | None:
    if leaks.usable_groups(groups, labels, account.origin_of(sheets, "group") or ""):
        return groups
    for sheet in sheets:
        sheet.dropped += sheet.roles.pop("group", [])
    return None


def _drop_label_copies(
    sheets: list[Sheet], alignment: Alignment, labels: Array, options: ReadOptions
) -> bool:
    """A column that is named like labels, and repeats them, is no feature."""
    copies = [
        (sheet, int(at))
        for sheet in sheets
        for at in (sheet.free() if sheet.table.header and sheet.table.ids is None else ())
        if is_label_name(title := sheet.table.title(at)) and title not in options.names
        if at not in sheet.table.text_columns()
        if leaks.is_copy(alignment.column(sheet, at).to_numpy(), labels)
    ]
    for sheet, at in copies:
        sheet.dropped.append(at)
    return bool(copies)


def _check_categories(
    sheets: list[Sheet], alignment: Alignment, labels: Array, options: ReadOptions
) -> None:
    """Categories that repeat the labels are treated as numbers that do."""
    for sheet, at in [(one, at) for one in sheets for at in one.roles.get("categorical", [])]:
        if not leaks.names_the_classes(alignment.column(sheet, at, True).to_numpy(), labels):
            continue
        title = sheet.table.title(at)
        finding = f"Column {title!r} of {sheet.table.file} repeats the labels."
        if any(at in sheet.find(pattern) for pattern in options.categorical or []):
            warn(f"{finding} It is a view of categories.")
        elif is_label_name(title):
            sheet.roles["categorical"].remove(at)
            sheet.dropped.append(at)
        else:
            raise UnsettledError(finding, "ignore", f"to {title}, or keep it under categorical")


def _order_targets(sheets: list[Sheet], targets: list[str]) -> None:
    for sheet in (sheet for sheet in sheets if targets and sheet.table.header):
        places = {name: at for at, name in enumerate(sheet.table.header or [])}
        if places.keys() >= set(targets):
            sheet.roles["label"] = [places[name] for name in targets]


def _add_raw_columns(dataset: xr.Dataset, sheets: list[Sheet], alignment: Alignment) -> None:
    for sheet, kind, at in [(one, *raw) for one in sheets for raw in one.raw_columns()]:
        if raw_name(title := sheet.table.title(at)) in dataset.variables:
            raise InputError(f"{title!r} is named twice under photos, text and categorical.")
        dataset.coords[raw_name(title)] = ("sample", alignment.column(sheet, at, True).to_numpy())
        dataset.attrs.setdefault(PENDING, {})[title] = kind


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
    orientation.orient(contents, options, expected, count, settled, sides["label"])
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
            warn(f"{finding} It is a feature of view {name!r}.")
            continue
        place = "last" if at == table.shape[1] - 1 else table.title(at)
        raise UnsettledError(
            finding,
            "ignore",
            f"to {table.name}/{place} (or {place} for all views), or keep it by listing views",
        )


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
