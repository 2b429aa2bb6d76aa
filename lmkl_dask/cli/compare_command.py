"""`lmkl compare`"""

import argparse
from typing import Any

from lmkl_dask.cli.arguments import add_command, add_job_flags, job_from
from lmkl_dask.cli.data_commands import Output
from lmkl_dask.runs.compare import MAX_SAMPLES, compare
from lmkl_dask.runs.comparison.results import as_json, as_text, per_split
from lmkl_dask.runs.methods import METHOD_NAMES
from lmkl_dask.runs.tables import require_table_name, write_table


def add_compare(subparsers: Any) -> argparse.ArgumentParser:
    text = "score the model beside its baselines and other methods, on the same splits"
    parser = add_command(subparsers, "compare", text, _compare)
    add_job_flags(parser)
    parser.add_argument(
        "--methods",
        action="append",
        metavar="NAME[:KEY=VALUE],...",
        help=f"also these, as in svm,rvm:basis=best. Names: {', '.join(METHOD_NAMES)}",
    )
    parser.add_argument("--no-baselines", action="store_true", help="leave the baselines out")
    parser.add_argument(
        "--max-samples",
        type=int,
        default=MAX_SAMPLES,
        metavar="N",
        help=f"classical methods train on at most this many; by default {MAX_SAMPLES}",
    )
    parser.add_argument("--out", metavar="FILE", help="write every split's scores: .csv, .parquet")
    group = parser.add_argument_group("splits")
    group.add_argument(
        "--splits",
        type=lambda text: int(text) if text.removeprefix("-").isdecimal() else text,
        metavar="N|FILE",
        help="how many, by default 5; or a CSV file with a column of train and test for each",
    )
    group.add_argument("--train-fraction", type=float, metavar="F", help="by default 0.7")
    group.add_argument("--per-class", type=int, metavar="N", help="train on N of each class")
    group.add_argument("--test", metavar="DATA", help="test on this data, and train on all of DATA")
    group.add_argument("--test-part", metavar="NAME", help="as --part, for the test data")
    return parser


def _compare(args: argparse.Namespace) -> Output:
    job = job_from(args)
    if args.out:
        require_table_name(args.out)
    result = compare(
        job,
        methods=",".join(args.methods) if args.methods else (),
        baselines=not args.no_baselines,
        splits=args.splits,
        train_fraction=args.train_fraction,
        per_class=args.per_class,
        test=args.test,
        test_part=args.test_part,
        max_samples=args.max_samples,
    )
    if args.out:
        write_table([per_split(result)], args.out)
    return as_text(result), as_json(result)
