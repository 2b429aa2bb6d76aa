"""The commands for unattended jobs."""

import argparse
from typing import Any

import pandas as pd

from lmkl_dask.cli.arguments import add_command, add_training_command, job_from
from lmkl_dask.cli.data_commands import Output
from lmkl_dask.errors import ClusterError
from lmkl_dask.runs.printing import figures, night_text, status_text
from lmkl_dask.runs.retraining.policy import KEYS
from lmkl_dask.runs.retraining.retrain import retrain
from lmkl_dask.runs.retraining.versions import prune_versions, removal_notice, use_version, versions
from lmkl_dask.runs.status import cancel, status
from lmkl_dask.runs.submitting import submit


def add_submit(subparsers: Any) -> argparse.ArgumentParser:
    text = "start train, or retrain for a job with [retrain], in the background"
    return add_training_command(subparsers, "submit", text, _submit)


def _submit(args: argparse.Namespace) -> Output:
    first = submit(job_from(args, KEYS), args.out)
    return f"Submitted to {first['folder']}; see lmkl status. Log: {first['log']}", first


def add_status(subparsers: Any) -> argparse.ArgumentParser:
    text = "show a job's progress and time left, or its scores or error"
    parser = add_command(subparsers, "status", text, lambda args: _told(status(args.folder)))
    parser.add_argument("folder", metavar="RUN", help="a run or retraining folder")
    return parser


def add_cancel(subparsers: Any) -> argparse.ArgumentParser:
    text = "stop a job; the command that began it continues it"
    parser = add_command(subparsers, "cancel", text, _cancel)
    parser.add_argument("folder", metavar="RUN", help="a run or retraining folder")
    return parser


def _cancel(args: argparse.Namespace) -> Output:
    if (state := cancel(args.folder))["state"] == "running":
        raise ClusterError(
            f"The job has not stopped yet. It is process {state['pid']} on {state['host']}, and "
            "the request stands."
        )
    return _told(state)


def _told(state: dict[str, Any]) -> Output:
    return status_text(state), state


def add_retrain(subparsers: Any) -> argparse.ArgumentParser:
    text = "train a new version if the data has changed, and promote it unless it is worse"
    return add_training_command(subparsers, "retrain", text, _retrain)


def _retrain(args: argparse.Namespace) -> Output:
    result = retrain(job_from(args, KEYS), args.out, verbose=True)
    return night_text(result), result


def add_versions(subparsers: Any) -> argparse.ArgumentParser:
    text = "list, roll back or prune the versions of a retraining folder"
    parser = add_command(subparsers, "versions", text, _versions)
    parser.add_argument("folder", metavar="FOLDER", help="a retraining folder")
    change = parser.add_mutually_exclusive_group()
    change.add_argument("--rollback", action="store_true", help="go back to the one before")
    change.add_argument("--use", type=int, metavar="N", help="make version N current")
    meaning = "keep only the current, the last N promoted and the last N rejected models"
    change.add_argument("--prune", type=int, metavar="N", help=meaning)
    return parser


def _versions(args: argparse.Namespace) -> Output:
    if args.rollback or args.use is not None:
        use_version(args.folder, args.use)
    if args.prune is not None:
        prune_versions(args.folder, args.prune)
    found = versions(args.folder)
    rows = [
        {key: one[key] for key in ("version", "created", "outcome", "samples")}
        | {"score": figures({one["metric"]: one["scores"].get(one["metric"])}) or "not judged"}
        | {"model": "current" if one["current"] else "kept" if one["kept"] else "pruned"}
        for one in found
    ]
    text = pd.DataFrame(rows).to_string(index=False) if rows else "There is no version yet."
    notices = [removal_notice(one) for one in found if one["current"]]
    return "\n".join(filter(None, [text, *notices])), {"versions": found}
