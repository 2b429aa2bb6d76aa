"""Flags that several commands share."""

import argparse
import tomllib
from collections.abc import Callable
from typing import Any

from lmkl_dask.cli.data_commands import Output, add_read_flags, read_options
from lmkl_dask.errors import InputError
from lmkl_dask.runs.job import TASKS, Job, make_job


def add_command(
    subparsers: Any, name: str, text: str, run: Callable[[argparse.Namespace], Output]
) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(name, help=text, description=text)
    parser.set_defaults(run=run)
    return parser


def add_job_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="DATA|JOB.toml", help="a file, a folder, a URL or a job")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="method, or a parameter of that method; kernels.hog=chi2 sets one view's",
    )
    parser.add_argument("--task", choices=TASKS, help="what the labels are; by default auto")
    add_read_flags(parser)


def add_cluster_flags(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--workers", type=int, metavar="N", help="start N local worker processes")
    where.add_argument("--scheduler", metavar="ADDRESS", help="use a running Dask cluster")


def job_from(args: argparse.Namespace) -> Job:
    job = make_job(args.path, read_options(args))
    settings: dict[str, Any] = {"task": args.task} if args.task else {}
    for assignment in args.set:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not {assignment!r}.")
        name, dot, entry = key.partition(".")
        table = settings.get(name, job.model.get(name, {}))
        if dot and not isinstance(table, dict):
            raise InputError(f"{name} is already {table!r}, so {key} cannot be set as well.")
        settings[name] = table | {entry: _value(text)} if dot else _value(text)
    return make_job(job, settings=settings)


def _value(text: str) -> Any:
    """A TOML value, or else the text itself, so that words need no quotes."""
    if text in ("True", "False", "None"):
        return {"True": True, "False": False}.get(text)
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
