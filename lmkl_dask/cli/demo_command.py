"""`lmkl demo`: a whole job on built-in data."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from lmkl_dask.cli.arguments import add_command
from lmkl_dask.cli.data_commands import Output
from lmkl_dask.data.examples import digits
from lmkl_dask.estimators.method import method_of
from lmkl_dask.runs.evaluation import evaluate
from lmkl_dask.runs.printing import figures, model_text
from lmkl_dask.runs.training import train

_TRAINING_SAMPLES = 1000


def add_demo(subparsers: Any) -> argparse.ArgumentParser:
    text = "train on handwritten digits in four views, on a local cluster"
    parser = add_command(subparsers, "demo", text, _demo)
    parser.add_argument("--out", metavar="RUN", help="the run folder; by default a temporary one")
    parser.set_defaults(default_workers=2)
    return parser


def _demo(args: argparse.Namespace) -> Output:
    # Imported late, so that other commands do not wait for matplotlib.
    from lmkl_dask.report import write_report

    data, run = digits(), args.out or tempfile.mkdtemp(prefix="lmkl-demo-")
    order = np.random.default_rng(0).permutation(data.sizes["sample"])
    seen, unseen = (data.isel(sample=rows) for rows in np.split(order, [_TRAINING_SAMPLES]))
    model = train(seen, run, verbose=True)
    description, scores = method_of(model).describe(), evaluate(model, unseen)
    lines = [model_text(description), f"On {scores['samples']} unseen digits: {figures(scores)}"]
    report = str(write_report(run, Path(run) / "report.html", data=unseen))
    lines += [f"Saved in {run}", f"Report: {report}"]
    return "\n".join(lines), description | scores | {"run": run, "report": report}
