"""The commands that make and use one model."""

import argparse
import warnings
from collections.abc import Iterator
from typing import Any

import pandas as pd
import xarray as xr

from lmkl_dask.cli.arguments import add_command, add_job_flags, add_training_command, job_from
from lmkl_dask.cli.data_commands import Output, add_read_flags, inspect_data, read_options
from lmkl_dask.data.reading import reading_lines
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.estimators.conformal import require_coverage
from lmkl_dask.estimators.method import method_of
from lmkl_dask.estimators.thresholds import choose_thresholds
from lmkl_dask.gp.deadline import as_job
from lmkl_dask.gram.store import read_gram
from lmkl_dask.runs.evaluation import evaluate
from lmkl_dask.runs.failed_views import faulty_views, named_views, warn_of_faults, without_views
from lmkl_dask.runs.loading import holds_model, load, load_identified
from lmkl_dask.runs.planning import plan
from lmkl_dask.runs.prediction_parts import write_in_parts
from lmkl_dask.runs.predictions import coverage_limits, prediction_frames, require_single_samples
from lmkl_dask.runs.printing import class_lines, figures, model_text
from lmkl_dask.runs.sources import prediction_data
from lmkl_dask.runs.tables import require_table_name, write_table
from lmkl_dask.runs.training import train, write_gram


def add_train(subparsers: Any) -> argparse.ArgumentParser:
    parser = add_training_command(subparsers, "train", "train a model, or continue a run", _train)
    parser.add_argument("--overwrite", action="store_true", help="replace the run that is there")
    return parser


def _train(args: argparse.Namespace) -> Output:
    job = job_from(args)
    run = str(job.folder(args.out))
    with as_job(args.start_up_seconds):
        model = train(job, run, overwrite=args.overwrite, verbose=True)
    description = method_of(model).describe()
    return f"{model_text(description)}\nSaved in {run}", description | {"run": run}


def add_plan(subparsers: Any) -> argparse.ArgumentParser:
    parser = add_command(subparsers, "plan", "say how a job would run, and its cost", _plan)
    add_job_flags(parser)
    return parser


def _plan(args: argparse.Namespace) -> Output:
    made = plan(job_from(args))
    return f"Plan: {made}", made.to_dict()


def add_gram(subparsers: Any) -> argparse.ArgumentParser:
    parser = add_command(
        subparsers, "gram", "write only the kernel matrices, as a Gram tensor", _gram
    )
    add_job_flags(parser)
    meaning = "a store for all samples, or a run folder for those that train will learn on"
    parser.add_argument("--out", required=True, metavar="GRAM.zarr|RUN", help=meaning)
    return parser


def _gram(args: argparse.Namespace) -> Output:
    store = write_gram(job_from(args), args.out)
    tensor = read_gram(store)
    result = {"store": store, "views": tensor["view"].values.tolist(), "samples": tensor.shape[1]}
    return f"{store}: {len(tensor)} views of {tensor.shape[1]} samples", result


def add_predict(subparsers: Any) -> argparse.ArgumentParser:
    parser = add_command(subparsers, "predict", "write a prediction for each sample", _predict)
    add_model_and_data(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="a .csv or .parquet file")
    parser.add_argument("--top-k", type=int, default=1, metavar="K", help="list K classes")
    meaning = "write one row for each group, from the mean over its samples"
    parser.add_argument("--per-group", action="store_true", help=meaning)
    meaning = "add the probability that each view is sound, and the sample's outlier score"
    parser.add_argument("--health", action="store_true", help=meaning)
    meaning = "add each view's contribution, and the ids of the 5 nearest training samples"
    parser.add_argument("--explain", action="store_true", help=meaning)
    meaning = "add label sets or intervals that hold the truth for this share of samples, as 0.9"
    parser.add_argument("--coverage", type=float, metavar="SHARE", help=meaning)
    meaning = "base --coverage on labelled samples that training never saw, for a guarantee"
    parser.add_argument("--conformalize", metavar="LABELLED", help=meaning)
    wanted = parser.add_mutually_exclusive_group()
    meaning = "flag each class or tag so that this share of the flags is right, as 0.9"
    wanted.add_argument("--precision", type=float, metavar="SHARE", help=meaning)
    meaning = "flag each class or tag so that this share of its samples is found"
    wanted.add_argument("--recall", type=float, metavar="SHARE", help=meaning)
    _add_drop_views(parser)
    return parser


def _predict(args: argparse.Namespace) -> Output:
    require_table_name(args.out)
    if args.coverage is not None:
        require_coverage(args.coverage)
    elif args.conformalize:
        raise InputError("--conformalize needs --coverage, as in --coverage 0.9.")
    model, identity = load_identified(args.model)
    _set_options(model, args, args.allow_absent_views)
    dataset, dropped, allow_absent = _without_dropped_views(model, args)
    if args.conformalize:
        require_single_samples(model, args.per_group, coverage=args.coverage)
        labelled = read_for(model, args.conformalize, args)
        model.conformalize(without_views(model, labelled, dropped, allow_absent))
    elif dropped and args.coverage:
        text = "The coverage was set with all views, and may be missed. --conformalize mends that."
        warnings.warn(text, DataWarning, stacklevel=2)
    lines, thresholds, result = _left_out(dropped), None, dict[str, Any]()
    if args.precision is not None or args.recall is not None:
        table = choose_thresholds(model, args.precision, args.recall).to_pandas().rename(index=str)
        thresholds = table["threshold"].to_numpy()
        result["thresholds"] = table.astype(object).where(table.notna(), None).to_dict("index")
        text = table.rename_axis(None).to_string(float_format="{:.4g}".format, na_rep="-")
        lines += ["Thresholds, and what they give on leave-one-out predictions:", text]
        if dropped:
            text = "The thresholds were chosen with all views, and may miss without some."
            warnings.warn(text, DataWarning, stacklevel=2)
    wanted = (args.top_k, args.per_group, args.health, thresholds, args.coverage, args.explain)
    version = {} if identity.version is None else {"version": identity.version}

    def predict(samples: xr.Dataset) -> Iterator[pd.DataFrame]:
        return (frame.assign(**version) for frame in prediction_frames(model, samples, *wanted))

    if args.per_group:  # a group may lie anywhere in the data
        count = write_table(predict(dataset), args.out)
    else:
        question = [identity, wanted, coverage_limits(model, args.coverage)]
        count = write_in_parts(predict, dataset, args.out, question)
    result |= {"samples": count, "out": args.out, "model": identity.fingerprint, **version}
    result |= {"dropped_views": dropped, "faulty_views": warn_of_faults(model, dataset)}
    source = f", by version {identity.version}" if version else ""
    return "\n".join([*lines, f"Wrote {count} rows to {args.out}{source}"]), result


def add_evaluate(subparsers: Any) -> argparse.ArgumentParser:
    parser = add_command(subparsers, "evaluate", "score a model on labelled data", _evaluate)
    add_model_and_data(parser)
    _add_drop_views(parser)
    return parser


def _evaluate(args: argparse.Namespace) -> Output:
    model = load_model(args, args.allow_absent_views)
    dataset, dropped, _ = _without_dropped_views(model, args)
    scores = evaluate(model, dataset)
    lines = [*_left_out(dropped), f"{scores['samples']} samples: {figures(scores)}"]
    if scores["skipped"]:
        lines.append(f"Skipped, as unlabelled or unreadable: {scores['skipped']}")
    if scores.get("unknown_classes"):
        lines.append(f"Counted as wrong, since training lacked them: {scores['unknown_classes']}")
    scores |= {"dropped_views": dropped, "faulty_views": warn_of_faults(model, dataset)}
    return "\n".join([*lines, *class_lines(scores)]), scores


def add_model_and_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="RUN", help="a run, a retraining folder or a saved model")
    parser.add_argument("path", metavar="DATA", help="read as the training data was")
    parser.add_argument("--device", choices=("cpu", "cuda", "torch:cpu"), help="where to predict")
    add_read_flags(parser)


def load_model(args: argparse.Namespace, allow_absent_views: bool) -> Any:
    model = load(args.model)
    _set_options(model, args, allow_absent_views)
    return model


def _set_options(model: Any, args: argparse.Namespace, allow_absent_views: bool) -> None:
    model.verbose = "auto"
    if args.device:
        if not hasattr(model, "device"):
            raise InputError("--device is for the localized Gaussian process.")
        model.device = args.device
    if allow_absent_views:
        model.allow_absent_views = True


def read_for(model: Any, path: str, args: argparse.Namespace) -> xr.Dataset:
    return prediction_data(path, model, getattr(model, "read_options_", {}), read_options(args))


def _add_drop_views(parser: argparse.ArgumentParser) -> None:
    meaning = "treat a view that DATA lacks altogether as missing"
    parser.add_argument("--allow-absent-views", action="store_true", help=meaning)
    meaning = "treat these views as missing; auto takes the faulty ones that tell nothing any more"
    parser.add_argument("--drop-views", metavar="NAME,...|auto", help=meaning)


def _without_dropped_views(
    model: Any, args: argparse.Namespace
) -> tuple[xr.Dataset, list[str], bool]:
    """The data, the views that are left out, and whether the user lets others be absent."""
    allow_absent = getattr(model, "allow_absent_views", False)
    if named := named_views(model, args.drop_views):
        model.allow_absent_views = True  # before reading, since the data may lack them
    dataset = read_for(model, args.path, args)
    if dropped := faulty_views(model, dataset) if named is None else named:
        model.allow_absent_views = True
    return without_views(model, dataset, dropped, allow_absent), dropped, allow_absent


def _left_out(views: list[str]) -> list[str]:
    return [f"View {name!r} is left out." for name in views]


def add_inspect(subparsers: Any) -> argparse.ArgumentParser:
    parser = add_command(subparsers, "inspect", "say what data or a model holds", _inspect)
    parser.add_argument("path", metavar="DATA|RUN", help="data, a run folder or a saved model")
    add_read_flags(parser)
    return parser


def _inspect(args: argparse.Namespace) -> Output:
    if not holds_model(args.path):
        return inspect_data(args)
    description = method_of(load(args.path)).describe()
    origins = reading_lines(description["reading"]) if description["reading"] else []
    return "\n".join([model_text(description), *origins]), description
