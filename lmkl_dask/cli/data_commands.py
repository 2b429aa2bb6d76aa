"""`lmkl convert`, `lmkl inspect DATA`, and the flags of every command that reads data."""

import argparse
from dataclasses import fields
from typing import Any

from lmkl_dask.catalogue import convert, read
from lmkl_dask.data.convert import relabel, remove_samples
from lmkl_dask.data.readers import ReadOptions, read_ids
from lmkl_dask.data.readers.options import KINDS
from lmkl_dask.data.reading import reading_lines
from lmkl_dask.data.summary import summarize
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
    text = "write data to a Zarr store, or change the samples of one"
    parser = subparsers.add_parser("convert", help=text, description=text)
    parser.add_argument("path", metavar="DATA", help="a file, a folder or a URL")
    parser.add_argument("--out", required=True, metavar="DATA.zarr", help="the store")
    modes = parser.add_mutually_exclusive_group()
    for mode, meaning in {
        "overwrite": "replace the store",
        "append": "add samples, and refuse ids that the store has",
        "update": "add samples, and replace those whose ids the store has",
        "remove": "take out the samples whose ids DATA lists, one a line",
        "relabel": "take the corrected labels from DATA, a reviewed file of lmkl audit",
    }.items():
        modes.add_argument(f"--{mode}", dest="mode", action="store_const", const=mode, help=meaning)
    add_read_flags(parser)
    parser.set_defaults(run=_convert, mode="create")
    return parser


def _convert(args: argparse.Namespace) -> Output:
    if args.mode == "remove":
        change = remove_samples(args.out, read_ids(args.path, **read_options(args)))
    elif args.mode == "relabel":
        for name in read_options(args):
            raise InputError(f"The option {name} does not apply to --relabel.")
        change = relabel(args.out, args.path)
    else:
        change = convert(args.path, args.out, args.mode, verbose=True, **read_options(args))
    counts = [f"{change[word]} {word}" for word in ("added", "replaced", "removed") if change[word]]
    lines = [f"{args.out} has {change['samples']} samples: {', '.join(counts) or 'none changed'}."]
    return "\n".join(lines + _unused(change)), change


def inspect_data(args: argparse.Namespace) -> Output:
    summary = summarize(read(args.path, **read_options(args)))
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
    if summary["targets"]:
        hint = " (or tags, with --task multilabel)" if summary.get("may_be_tags") else ""
        lines = [f"Regression targets: {summary['targets']}{hint}"]
    elif sizes:
        some = ", ".join(f"{name} ({size})" for name, size in list(sizes.items())[:12])
        lines = [f"Classes: {len(sizes)}: {some}{', ...' if len(sizes) > 12 else ''}"]
    else:
        return ["Labels: none"]
    return lines + ([f"Without a label: {summary['unlabelled']}"] if summary["unlabelled"] else [])


def _view(view: dict[str, Any]) -> str:
    count = view["features"]
    kind = f"{count} feature{'s' if count > 1 else ''}"
    parts = ["precomputed kernel" if view["kernel"] == "precomputed" else kind]
    parts += ["sparse"] if view["sparse"] else []
    parts += [f"{view[key]} {words}" for key, words in _ODD_ROWS.items() if view[key]]
    return ", ".join(parts)


def _unused(result: dict[str, Any]) -> list[str]:
    return ["Unused:", *(f"  {line}" for line in result["unused"])] if result["unused"] else []
