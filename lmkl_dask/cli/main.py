"""The `lmkl` command: parses, opens the cluster, calls, prints, and picks the exit status."""

import argparse
import json
import os
import signal
import sys
import textwrap
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from importlib import metadata
from typing import Any

import psutil

from lmkl_dask.cli import model_commands, operating_commands
from lmkl_dask.cli.arguments import add_cluster_flags, cluster_options, listing
from lmkl_dask.cli.audit_command import add_audit
from lmkl_dask.cli.compare_command import add_compare
from lmkl_dask.cli.data_commands import add_convert
from lmkl_dask.cli.demo_command import add_demo
from lmkl_dask.cli.features_command import add_features
from lmkl_dask.cli.monitor_command import add_monitor
from lmkl_dask.cli.outputs import require_inputs_kept
from lmkl_dask.cli.report_command import add_report
from lmkl_dask.cli.suggest_command import add_suggest
from lmkl_dask.errors import ClusterError, InputError
from lmkl_dask.execution.connect import connect
from lmkl_dask.runs.stalls import StallError
from lmkl_dask.storage.faults import is_lasting

FAILED, BAD_INPUT = 1, 2
_BY_OUTCOME = {"rejected": 3, "faulty": 4}

_COMMANDS = {
    "Gather the data": (add_features, add_convert, model_commands.add_inspect),
    "Label and train": (add_suggest, model_commands.add_train, operating_commands.add_retrain),
    "Use and check a model": (
        model_commands.add_predict,
        add_report,
        add_monitor,
        model_commands.add_evaluate,
        add_audit,
        operating_commands.add_versions,
    ),
    "Run long jobs": (
        model_commands.add_plan,
        operating_commands.add_submit,
        operating_commands.add_status,
        operating_commands.add_cancel,
    ),
    "Try and compare methods": (add_demo, add_compare, model_commands.add_gram),
}
"""In the order in which a user needs them."""
_WITHOUT_CLUSTER = (
    operating_commands.add_status,
    operating_commands.add_cancel,
    operating_commands.add_versions,
)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lmkl",
        usage="lmkl COMMAND [options]",
        epilog="lmkl COMMAND --help explains a command.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=metadata.version("lmkl-dask"))
    subparsers = parser.add_subparsers(
        prog="lmkl", metavar="COMMAND", required=True, help=argparse.SUPPRESS
    )
    sections = ["Train a Gaussian process that learns where to trust each view of your samples."]
    for title, adders in _COMMANDS.items():
        commands = [_add_to(subparsers, add, title) for add in adders]
        meanings = {one.prog.removeprefix("lmkl "): one.description for one in commands}
        sections.append(f"{title}:\n{textwrap.indent(listing(meanings, 10), '  ')}")
    parser.description = "\n\n".join(sections)
    return parser


def _add_to(subparsers: Any, add: Callable[[Any], Any], section: str) -> Any:
    """Add a command, with what all have in common."""
    command = add(subparsers)
    command.set_defaults(section=section)
    # An abbreviation that works today would break when a later flag shares its start.
    command.allow_abbrev = False
    if add not in _WITHOUT_CLUSTER and not command.get_default("takes_job"):
        add_cluster_flags(command)
    command.add_argument("--json", action="store_true", help="print one JSON object")
    command.formatter_class = _CommandHelp
    return command


class _CommandHelp(argparse.RawDescriptionHelpFormatter):
    """The usage line names only what is needed, since the list below it has all the flags."""

    def add_usage(self, usage: Any, actions: Any, groups: Any, prefix: Any = None) -> None:
        needed = [one.metavar for one in actions if not one.option_strings]
        flags = [one for one in actions if one.option_strings and one.required]
        needed += [f"{one.option_strings[0]} {one.metavar}" for one in flags]
        super().add_usage(" ".join(["%(prog)s", *needed, "[options]"]), actions, groups, prefix)


def main(arguments: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(arguments)
    args.start_up_seconds = time.time() - psutil.Process().create_time() if arguments is None else 0
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = partial(_show_once, set())
            require_inputs_kept(args)
            with connect(**_cluster(args)):
                text, result = args.run(args)
    except StallError as error:
        _fail(args, str(error), FAILED)
        if arguments is None:
            # Python would wait for the thread that hangs.
            sys.stdout.flush()
            os._exit(FAILED)
        return FAILED
    except (InputError, ClusterError, OSError) as error:
        return _fail(args, str(error), BAD_INPUT if is_lasting(error) else FAILED)
    except KeyboardInterrupt:
        return _fail(args, "Interrupted. The same command continues a run.", FAILED)
    finally:
        signal.signal(signal.SIGTERM, earlier)
    print(json.dumps(result) if args.json else text)
    return _BY_OUTCOME.get(result.get("outcome", ""), 0)


def _cluster(args: argparse.Namespace) -> dict[str, Any]:
    """A job opens its own, since its file has a say."""
    options = {} if getattr(args, "takes_job", False) else cluster_options(args)
    unsaid = options.get("workers") is None and options.get("scheduler") is None
    return options | {"workers": getattr(args, "default_workers", None)} if unsaid else options


def _fail(args: argparse.Namespace, message: str, status: int) -> int:
    print(f"lmkl: {message}", file=sys.stderr)
    if args.json:
        print(json.dumps({"outcome": "failed", "error": message}))
    return status


def _show_once(shown: set[str], message: Any, *_: Any, **__: Any) -> None:
    """A job looks at its data to plan and again to fit, and Python forgets what it has shown."""
    if str(message) not in shown:
        shown.add(str(message))
        print(f"warning: {message}", file=sys.stderr)
