"""`lmkl convert`, `lmkl inspect DATA`, and the flags of every command that reads data."""

import argparse
from dataclasses import fields
from typing import Any

from lmkl_dask.catalogue import convert, drop_views, read, relabel, remove_samples
from lmkl_dask.data.readers import ReadOptions, read_ids
from lmkl_dask.data.readers.options import KINDS
from lmkl_dask.data.reading import reading_lines, some
from lmkl_dask.data.summary import summarize
from lmkl_dask.data.versions import VERSION
from lmkl_dask.errors import InputError

Output = tuple[str, dict[str, Any]]

_LISTS = ("ignore", *KINDS)
_SWITCH = {"action": argparse.BooleanOptionalAction}
_FLAGS: dict[str, dict[str, Any]] = {
    "views": {"action": "append", "metavar": "NAME=COLUMNS"},
    **{name: {"action": "append", "metavar": "COLUMNS"} for name in _LISTS},
    "features": {"metavar": "NAME,..."},
    "text_model": {"metavar": "NAME"},
    "shards": _SWITCH,
    "samples_in": {"choices": ("rows", "columns")},
    "missing_value": {"type": float, "metavar": "NUMBER"},
    "skip_rows": {"type": int, "metavar": "LINES"},
    "precomputed": _SWITCH,
    "impute": _SWITCH,
    "header": _SWITCH,
    "tags": _SWITCH,
    "keep_na": _SWITCH,
}
_ODD_ROWS = {
    "missing": "missing",
    "all_zero": "all zero (if an extractor failed, set --missing-value 0)",
    "some_nan": "with some NaN cells (refused without --impute)",
    "infinite": "with infinity (refused)",
}


def add_read_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading data")
    for option in fields(ReadOptions):
        flag = "--" + option.name.replace("_", "-")
        group.add_argument(flag, help=option.metadata["help"], **_FLAGS.get(option.name, {}))


def read_options(args: argparse.Namespace) -> dict[str, Any]:
    """The flags that were given, as keywords of `read`."""
    values = {option.name: getattr(args, option.name) for option in fields(ReadOptions)}
    given = {name: value for name, value in values.items() if value is not None}
    for name in given.keys() & _LISTS:
        given[name] = _items(",".join(given[name]))
    if "views" in given:
        given["views"] = _views(given["views"])
    return given


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def _views(flags: list[str]) -> dict[str, list[str]]:
    views: dict[str, list[str]] = {}
    for flag in flags:
        name, equals, columns = flag.partition("=")
        if not (name and equals and columns):
            raise InputError(f"--views takes NAME=COLUMNS once for each view, not {flag!r}.")
        views.setdefault(name, []).extend(_items(columns))
    return views


def add_convert(subparsers: Any) -> argparse.ArgumentParser:
    text = "write data to a Zarr store, or change the samples, labels or views of one"
    parser = subparsers.add_parser("convert", description=text)
    parser.add_argument("path", metavar="DATA", nargs="?", help="a file, a folder or a URL")
    parser.add_argument("--out", required=True, metavar="DATA.zarr", help="the store")
    modes = parser.add_mutually_exclusive_group()
    for mode, meaning in {
        "overwrite": "replace the store",
        "append": "add samples, and refuse ids that the store has",
        "update": "add samples, and replace those whose ids the store has",
        "remove": "take out the samples whose ids DATA lists, one a line",
        "labels": "set labels from DATA, a table of ids and labels; classes may be new",
        "relabel": "take the corrected labels from DATA, a reviewed file of lmkl audit",
        "add_views": "add the views of DATA to the store's samples, by id",
        "replace_views": "put the views of DATA in place of those of their names, by id",
    }.items():
        flag = "--" + mode.replace("_", "-")
        modes.add_argument(flag, dest="mode", action="store_const", const=mode, help=meaning)
    meaning = "take these views out of the store; needs no DATA"
    modes.add_argument("--drop-views", nargs="?", const="", metavar="NAME,...", help=meaning)
    add_read_flags(parser)
    parser.set_defaults(run=_convert, mode="create")
    return parser


def _convert(args: argparse.Namespace) -> Output:
    options = read_options(args)
    if args.drop_views is not None:
        _require_none(options, "--drop-views")
        change = drop_views(args.out, _names_to_drop(args))
    elif args.path is None:
        raise InputError("Give the DATA to convert: a file, a folder or a URL.")
    elif args.mode == "remove":
        change = remove_samples(args.out, read_ids(args.path, **options))
    elif args.mode == "relabel":
        _require_none(options, "--relabel")
        change = relabel(args.out, args.path)
    else:
        change = convert(args.path, args.out, args.mode, verbose=True, **options)
    return "\n".join(_changes(args.out, change) + _unused(change)), change


def _names_to_drop(args: argparse.Namespace) -> list[str]:
    """They may also stand where the other modes have their data."""
    if bool(args.drop_views) == bool(args.path):
        raise InputError("Name the views once, and no data: --out DATA.zarr --drop-views hog,lbp")
    return _items(args.drop_views or args.path)


def _require_none(options: dict[str, Any], flag: str) -> None:
    for name in options:
        raise InputError(f"The option {name} does not apply to {flag}.")


def _changes(store: str, change: dict[str, Any]) -> list[str]:
    words = ("added", "replaced", "removed")
    counts = [f"{change[word]} {word}" for word in words if change[word]]
    counts += [f"{change['labelled']} got a label"] * bool(change["labelled"])
    views = [
        f"Views {word}: {some(change[f'views_{word}'], 20)}"
        for word in ("added", "replaced", "dropped")
        if change[f"views_{word}"]
    ]
    said = f": {', '.join(counts) or 'none changed'}" if counts or not views else ""
    lines = [f"{store} has {change['samples']} samples{said}.", *views]
    if change["lacking"]:
        lines.append(f"Not in the data, and so without these views: {change['lacking']}")
    if change["new_classes"]:
        lines.append(f"New classes: {some(change['new_classes'], 20)}")
    if change["unlabelled"]:
        lines.append(f"Without a label: {change['unlabelled']}")
    return lines


def inspect_data(args: argparse.Namespace) -> Output:
    dataset = read(args.path, **read_options(args))
    summary = summarize(dataset)
    for name, view in summary["views"].items():
        view |= {VERSION: dataset[name].attrs[VERSION]} if VERSION in dataset[name].attrs else {}
    lines = [f"Samples: {summary['samples']}", *_labels(summary)]
    if summary["groups"] is not None:
        lines.append(f"Groups: {summary['groups']}")
    width = max(map(len, summary["views"]))
    lines.append("Views:")
    lines += [f"  {name:{width}}  {_view(view)}" for name, view in summary["views"].items()]
    origins = reading_lines(summary["reading"] | {"unused": []})
    lines += ["Read as:", *(f"  {line}" for line in origins)]
    return "\n".join(lines + _unused(summary)), summary


def _labels(summary: dict[str, Any]) -> list[str]:
    sizes = summary["class_sizes"]
    if tags := summary.get("tags"):
        lines = [f"Tags: {len(tags)}: {', '.join(tags[:12])}{', ...' if len(tags) > 12 else ''}"]
    elif summary["targets"]:
        hint = " (or tags, with --task multilabel)" if summary.get("may_be_tags") else ""
        lines = [f"Regression targets: {summary['targets']}{hint}"]
    elif sizes:
        first = ", ".join(f"{name} ({size})" for name, size in list(sizes.items())[:12])
        lines = [f"Classes: {len(sizes)}: {first}{', ...' if len(sizes) > 12 else ''}"]
    else:
        return ["Labels: none"]
    return lines + ([f"Without a label: {summary['unlabelled']}"] if summary["unlabelled"] else [])


def _view(view: dict[str, Any]) -> str:
    count = view["features"]
    kind = f"{count} feature{'s' if count > 1 else ''}"
    parts = ["precomputed kernel" if view["kernel"] == "precomputed" else kind]
    parts += ["sparse"] if view["sparse"] else []
    parts += [f"{view[key]} {words}" for key, words in _ODD_ROWS.items() if view[key]]
    parts += [f"version {view[VERSION]}"] if VERSION in view else []
    return ", ".join(parts)


def _unused(result: dict[str, Any]) -> list[str]:
    return ["Unused:", *(f"  {line}" for line in result["unused"])] if result["unused"] else []
