"""`lmkl suggest`: lists the samples to label next."""

import argparse
from typing import Any

import xarray as xr
from upath import UPath

from lmkl_dask.catalogue import read
from lmkl_dask.cli.arguments import add_command
from lmkl_dask.cli.data_commands import Output, add_read_flags, read_options
from lmkl_dask.cli.model_commands import read_for
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.suggesting import suggest
from lmkl_dask.runs.loading import load
from lmkl_dask.runs.suggestions import label_studio_project, suggestion_table
from lmkl_dask.runs.tables import write_table
from lmkl_dask.storage.files import write_json, writing
from lmkl_dask.storage.paths import resolve_path


def add_suggest(subparsers: Any) -> argparse.ArgumentParser:
    parser = add_command(subparsers, "suggest", "list the samples to label next", _suggest)
    parser.add_argument("path", metavar="DATA", help="the pool; rows with a label are not offered")
    parser.add_argument("-n", type=int, default=100, metavar="N", help="how many; by default 100")
    meaning = "a run, a retraining folder or a saved model, whose doubt guides the choice"
    parser.add_argument("--model", metavar="RUN", help=meaning)
    meaning = "a new .csv or .parquet file to fill in, or a .json file of tasks for Label Studio"
    parser.add_argument("--out", required=True, metavar="FILE", help=meaning)
    parser.add_argument("--overwrite", action="store_true", help="replace FILE and its labels")
    meaning = "for Label Studio: where the folder of the photos is served, if not by itself"
    parser.add_argument("--photo-url", metavar="URL", help=meaning)
    add_read_flags(parser)
    return parser


def _suggest(args: argparse.Namespace) -> Output:
    out = resolve_path(args.out)
    if out.suffix.lower() not in (".csv", ".parquet", ".json") or out.is_dir():
        raise InputError(f"{args.out} must be a file name that ends in .csv, .parquet or .json.")
    as_tasks = out.suffix.lower() == ".json"
    for path in (out, out.with_suffix(".xml")) if as_tasks else (out,):
        if path.exists() and not args.overwrite:
            raise InputError(f"{path} exists and may hold your work. Rename it, or --overwrite.")
    model = load(args.model) if args.model else None
    if model is None:
        pool = read(args.path, **read_options(args))
    else:
        model.verbose = "auto"
        pool = read_for(model, args.path, args)
    found = suggest(pool, args.n, model)
    result = {"samples": found.sizes["sample"], "out": args.out}
    lines = [f"{args.out} lists {result['samples']:,} samples to label, the best first."]
    if as_tasks:
        lines += _write_tasks(found, pool, out, args.photo_url)
        result["config"] = str(out.with_suffix(".xml"))
    else:
        write_table([suggestion_table(found, pool)], out)
    filled = "EXPORT.json" if as_tasks else args.out
    lines.append(f"Once they are labelled: lmkl convert {filled} --out STORE --labels")
    return "\n".join(lines), result


def _write_tasks(found: xr.Dataset, pool: xr.Dataset, out: UPath, url: str | None) -> list[str]:
    project, config = label_studio_project(found, pool, url), out.with_suffix(".xml")
    with writing(config) as draft:
        draft.write_text(project.config + "\n", encoding="utf-8")
    write_json(out, project.tasks)
    lines = [f"In Label Studio, paste {config} as the labelling interface, and import the tasks."]
    if project.folder and url:
        lines.append(f"{url} must serve the folder {project.folder}.")
    elif project.folder:
        lines += [
            f"To see the photos, add {project.folder} as a local source storage, and start it with",
            "  LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true",
            f"  LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={project.folder.parent}",
        ]
    return lines
