"""`lmkl audit`"""

import argparse
from typing import Any

from sklearn.base import is_classifier

from lmkl_dask.cli.arguments import add_command
from lmkl_dask.cli.data_commands import Output, add_read_flags, read_options
from lmkl_dask.errors import InputError
from lmkl_dask.runs.loading import load
from lmkl_dask.runs.review import (
    audit_of,
    flags_of,
    rejected_candidate,
    review_table,
    wrong_share_sentence,
)
from lmkl_dask.runs.tables import require_table_name, write_table
from lmkl_dask.storage.paths import resolve_path


def add_audit(subparsers: Any) -> argparse.ArgumentParser:
    text = "list the training samples that look wrongly labelled, foreign or copied"
    parser = add_command(subparsers, "audit", text, _audit)
    parser.add_argument("model", metavar="RUN", help="a run, a retraining folder or a saved model")
    parser.add_argument("--out", required=True, metavar="FILE", help="a new .csv or .parquet file")
    meaning = "the labelled samples to check; by default those of training, or of a rejected night"
    parser.add_argument("--data", metavar="DATA", help=meaning)
    parser.add_argument("--overwrite", action="store_true", help="replace FILE and its corrections")
    add_read_flags(parser)
    return parser


def _audit(args: argparse.Namespace) -> Output:
    require_table_name(args.out)
    if resolve_path(args.out).exists() and not args.overwrite:
        raise InputError(f"{args.out} exists and may hold corrections. Rename it, or --overwrite.")
    model = load(args.model)
    audit = audit_of(model, args.model, args.data, read_options(args))
    count = write_table([review_table(audit, is_classifier(model))], args.out)
    wrong, foreign, copies = flags_of(audit).sum().tolist()
    text = (
        f"{args.out} lists {count:,} samples, the worst first. Suspect labels: {wrong:,}. "
        f"Foreign: {foreign:,}. Copies: {copies:,}. {wrong_share_sentence(audit)}"
    ).strip()
    if args.data is None and (number := rejected_candidate(args.model)):
        text = f"Version {number} was rejected, so its labels are checked too.\n{text}"
    counts = {"samples": count, "suspect_labels": wrong, "foreign": foreign, "copies": copies}
    return text, {"audit": args.out, **counts, **audit.attrs}
