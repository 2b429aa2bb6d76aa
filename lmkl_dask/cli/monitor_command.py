"""`lmkl monitor`: checks unlabelled data against a model's training data."""

import argparse
from typing import Any

from lmkl_dask.cli.arguments import add_command
from lmkl_dask.cli.data_commands import Output
from lmkl_dask.cli.model_commands import add_model_and_data, load_model, read_for
from lmkl_dask.estimators.monitoring import monitor


def add_monitor(subparsers: Any) -> argparse.ArgumentParser:
    text = "say which views of new data are faulty, and why"
    parser = add_command(subparsers, "monitor", text, _monitor)
    add_model_and_data(parser)
    return parser


def _monitor(args: argparse.Namespace) -> Output:
    model = load_model(args, allow_absent_views=True)
    found = monitor(model, read_for(model, args.path, args))
    width = max(map(len, found["views"]))
    lines = [
        f"{name:{width}}  {view['status']:6}  {view['reason']}".rstrip()
        for name, view in found["views"].items()
    ]
    checked = f"Checked {found['checked']:,} of {found['samples']:,} samples."
    return "\n".join([checked, *lines, *found["notes"]]), found
