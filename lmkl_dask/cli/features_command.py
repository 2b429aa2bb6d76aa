"""`lmkl features`"""

import argparse
import time
from typing import Any

from lmkl_dask.data.readers import read
from lmkl_dask.images.extraction import extract, problems


def add_features(subparsers: Any) -> argparse.ArgumentParser:
    summary = "turn a folder of photos into views; run it again to take in changes"
    parser = subparsers.add_parser("features", description=summary)
    parser.add_argument("folder", metavar="FOLDER", help="photos, in class folders or without")
    parser.add_argument("--out", required=True, metavar="DATA.zarr", help="the store to write")
    parser.add_argument(
        "--features",
        metavar="NAME,...",
        help="colour, hog, lbp, spatial_pyramid (these four are default), lbp_grid, pyramid_match, "
        "geometric_blur, paper, or a pretrained model such as facebook/dinov2-small; those that "
        "the store lacks are added",
    )
    parser.add_argument(
        "--like", metavar="DATA.zarr", help="use the extractors and vocabularies of this store"
    )
    parser.add_argument(
        "--nested",
        choices=["groups", "flatten"],
        help="whether folders within a class folder tie related photos together, or mean nothing",
    )
    meaning = "extract everything anew; the store's labels and removals stay"
    parser.add_argument("--overwrite", action="store_true", help=meaning)
    parser.set_defaults(run=_features)
    return parser


def _features(args: argparse.Namespace) -> tuple[str, dict[str, Any]]:
    start = time.monotonic()
    dataset = extract(
        args.folder,
        args.out,
        features=args.features,
        like=None if args.like is None else read(args.like),
        nested=args.nested,
        overwrite=args.overwrite,
    )
    seconds, changes = time.monotonic() - start, dataset.attrs["changes"]
    rate = (changes["added"] + changes["changed"]) / seconds
    views = {str(name): view.shape[1] for name, view in read(args.out).data_vars.items()}
    labels = dataset.coords.get("label")
    labelled = 0 if labels is None else len(labels.dropna("sample"))
    unlabelled = dataset.sizes["sample"] - labelled
    skipped, unused = problems(dataset), dataset.attrs["unused"]
    lines = [
        f"{args.out}: {dataset.sizes['sample']} images, "
        + ", ".join(f"{count} {change}" for change, count in changes.items() if count),
        "Views: " + ", ".join(f"{name} ({width})" for name, width in views.items()),
        *([f"Without a label: {unlabelled}"] if unlabelled else []),
        f"Took {seconds:.1f} s" + (f", {rate:.1f} images per second" if rate else ""),
        *(f"Skipped: {name} {why}" for name, why in skipped.items()),
        *(f"Unused: {line}" for line in unused),
    ]
    return "\n".join(lines), {
        "out": args.out,
        "samples": dataset.sizes["sample"],
        "unlabelled": unlabelled,
        "views": views,
        **changes,
        "skipped": skipped,
        "unused": unused,
        "seconds": seconds,
        "images_per_second": rate,
    }
