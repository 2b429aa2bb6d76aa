"""Flags that several commands share."""

import argparse
import os
import textwrap
import tomllib
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from lmkl_dask.cli.data_commands import Output, add_read_flags, read_options
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.parameter_docs import GAUSSIAN_PROCESS, MAIN_SETTINGS
from lmkl_dask.execution.connect import TLS_KEYS
from lmkl_dask.runs.job import TASKS, Job, make_job

_HELP_WIDTH = 79


def listing(meanings: Mapping[str, str], indent: int) -> str:
    """Names with their meanings beside them, for a help text."""
    return "\n".join(
        textwrap.fill(f"{name:{indent}}{meaning}", _HELP_WIDTH - 2, subsequent_indent=" " * indent)
        for name, meaning in meanings.items()
    )


def add_command(
    subparsers: Any, name: str, text: str, run: Callable[[argparse.Namespace], Output]
) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(name, description=text)
    parser.set_defaults(run=run)
    return parser


def add_job_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="DATA|JOB.toml", help="a file, a folder, a URL or a job")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a setting, as class_weight=balanced; kernels.hog=chi2 sets one view's",
    )
    parser.add_argument("--task", choices=TASKS, help="what the labels are; by default auto")
    main = {name: GAUSSIAN_PROCESS[name].replace("`", "") for name in MAIN_SETTINGS}
    others = (
        "docs/reference.md has the other settings, the model as published\n"
        "(recipe=paper) and the classical methods (method=svm and others)."
    )
    parser.add_argument_group("main settings, for --set", f"{listing(main, 22)}\n\n{others}")
    add_cluster_flags(parser)
    add_read_flags(parser)
    parser.set_defaults(takes_job=True)


def add_training_command(
    subparsers: Any, name: str, text: str, run: Callable[[argparse.Namespace], Output]
) -> argparse.ArgumentParser:
    """One that takes a job, and the folder to keep it in."""
    parser = add_command(subparsers, name, text, run)
    add_job_flags(parser)
    parser.add_argument("--out", metavar="RUN", help="the job's folder; by default the job file's")
    return parser


def add_cluster_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where to run")
    meaning = "start N local worker processes; with --scheduler, wait for N of its workers"
    group.add_argument("--workers", type=int, metavar="N", help=meaning)
    group.add_argument("--scheduler", metavar="ADDRESS", help="use a running Dask cluster")
    meanings = ("the authority's certificate", "this client's certificate", "its private key")
    for name, meaning in zip(TLS_KEYS, meanings, strict=True):
        flag = "--" + name.replace("_", "-")
        group.add_argument(flag, type=os.path.abspath, metavar="FILE", help=f"for TLS: {meaning}")


def cluster_options(args: argparse.Namespace) -> dict[str, Any]:
    """As keys of [cluster]."""
    return {name: getattr(args, name, None) for name in ("workers", "scheduler", *TLS_KEYS)}


def job_from(args: argparse.Namespace, retrain_keys: Collection[str] = ()) -> Job:
    job = make_job(args.path, read_options(args)).placed(cluster_options(args))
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
    return make_job(replace(job, is_command=True), None, settings, retrain_keys)


def _value(text: str) -> Any:
    """A TOML value, or else the text itself, so that words need no quotes."""
    if text in ("True", "False", "None"):
        return {"True": True, "False": False}.get(text)
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
