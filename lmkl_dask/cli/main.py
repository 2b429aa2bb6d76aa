"""The `lmkl` command: parses, opens the cluster, calls, prints, and picks the exit status."""

import argparse
import json
import os
import signal
import sys
import time
import warnings
from collections.abc import Sequence
from functools import partial
from importlib import metadata
from typing import Any

import psutil

from lmkl_dask.cli import model_commands, operating_commands
from lmkl_dask.cli.arguments import add_cluster_flags, cluster_options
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

_COMMANDS = (
    add_demo,
    model_commands.add_inspect,
    add_convert,
    add_features,
    model_commands.add_plan,
    model_commands.add_gram,
    model_commands.add_train,
    model_commands.add_predict,
    model_commands.add_evaluate,
    add_suggest,
    add_audit,
    add_monitor,
    add_compare,
    add_report,
    operating_commands.add_submit,
    operating_commands.add_retrain,
)
_WITHOUT_CLUSTER = (
    operating_commands.add_status,
    operating_commands.add_cancel,
    operating_commands.add_versions,
)


def make_parser() -> argparse.ArgumentParser:
    text = "Train a Gaussian process that learns where to trust each view of your samples."
    parser = argparse.ArgumentParser(prog="lmkl", description=text, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=metadata.version("lmkl-dask"))
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for add in (*_COMMANDS, *_WITHOUT_CLUSTER):
        command = add(subparsers)
        # An abbreviation that works today would break when a later flag shares its start.
        command.allow_abbrev = False
        if add in _COMMANDS and not command.get_default("takes_job"):
            add_cluster_flags(command)
        command.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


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
