"""`lmkl report`"""

import argparse
from typing import Any

from lmkl_dask.cli.arguments import add_command
from lmkl_dask.cli.data_commands import Output, add_read_flags, read_options


def add_report(subparsers: Any) -> argparse.ArgumentParser:
    text = "write one HTML page on what to fix, and what a model learned"
    parser = add_command(subparsers, "report", text, _report)
    parser.add_argument("model", metavar="RUN", help="a run, a retraining folder or a saved model")
    parser.add_argument("--out", required=True, metavar="FILE", help="an .html file")
    meaning = "new samples to check and score; without them, scores are by leave-one-out"
    parser.add_argument("--data", metavar="DATA", help=meaning)
    parser.add_argument("--comparison", metavar="FILE", help="the table from lmkl compare --out")
    add_read_flags(parser)
    return parser


def _report(args: argparse.Namespace) -> Output:
    # Imported late, so that other commands do not wait for matplotlib.
    from lmkl_dask.report import write_report

    given = {"data": args.data, "comparison": args.comparison, "read_options": read_options(args)}
    path = write_report(args.model, args.out, **given)
    return f"Report: {path}", {"report": str(path)}
