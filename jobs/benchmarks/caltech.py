"""Image features on a Caltech-101 folder with 30 images per class, 15 of them for training.

python jobs/benchmarks/caltech.py FOLDER extract fixed random direct rates --work WORK
"""

import argparse
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.model_selection import StratifiedShuffleSplit

from lmkl_dask import LocalizedGPClassifier, read
from lmkl_dask.errors import NumericalWarning
from lmkl_dask.execution.session import ThreadSession, current_session
from lmkl_dask.images import extract
from lmkl_dask.images.extractors.names import make_extractors
from lmkl_dask.images.features import compute_features
from lmkl_dask.images.folder import find_photos
from lmkl_dask.images.records import recorded_extractors, view_attributes
from lmkl_dask.images.vocabularies import learn
from lmkl_dask.kernels.names import make_kernel

PER_CLASS = 15
FEATURES = "colour,hog,lbp,paper,facebook/dinov2-small"
PAPER = ["pyramid_match", "spatial_pyramid", "geometric_blur", "geometric_blur_distortion"]
CHOICES = {
    **{view: [view] for view in PAPER},
    "the four combined": PAPER,
    "default features": ["colour", "hog", "lbp", "spatial_pyramid"],
    "dinov2_small": ["dinov2_small"],
    "the four and dinov2_small": [*PAPER, "dinov2_small"],
}


def first_of_each_class(ids: np.ndarray) -> np.ndarray:
    names = pd.Series(ids).sort_values()
    return (names.groupby(names.str.split("/").str[0]).cumcount() < PER_CLASS).sort_index().values


def extract_features(folder: Path, store: Path) -> None:
    """Vocabularies are learned on the training images of the fixed split alone."""
    if store.exists():
        extract(folder, store, features=FEATURES)
        return
    photos, session = find_photos(folder), current_session(verbose=True)
    ids = np.array(photos.ids)
    training = replace(photos, ids=list(ids[first_of_each_class(ids)]))
    extractors = learn(session, make_extractors(FEATURES), training)
    (template,) = compute_features(
        session, extractors, photos, xr.Dataset(coords={"sample": ids[:1]})
    )
    extract(folder, store, like=template)


def accuracy(training: xr.Dataset, test: xr.Dataset, views: list[str]) -> float:
    return 100 * LocalizedGPClassifier(random_state=0).fit(training[views]).score(test[views])


def direct(data: xr.Dataset) -> None:
    """The fixed split, with the views and their kernels just as `lmkl train` takes them."""
    chosen, start = first_of_each_class(data["sample"].values), time.monotonic()
    score = accuracy(data.isel(sample=chosen), data.isel(sample=~chosen), PAPER)
    print(f"The four combined: {score:.1f}% in {time.monotonic() - start:.0f} s")


def similarities(data: xr.Dataset, view: str, work: Path) -> np.ndarray:
    """Between all images, unrepaired, and kept in `work`."""
    file = work / f"{view}.npy"
    if not file.exists():
        spec, rows = data[view].attrs["kernel"], data[view].values.astype(np.float64)
        kernel = make_kernel(spec.get("kernel", spec) if isinstance(spec, dict) else spec)
        np.save(file, kernel.fit(rows[first_of_each_class(data["sample"].values)])(rows))
    return np.load(file)


def compare(data: xr.Dataset, work: Path, splits: list[tuple[np.ndarray, np.ndarray]]) -> None:
    """The paper's kernels are computed once and given as precomputed, which is far quicker."""
    grams = {view: similarities(data, view, work) for view in PAPER}
    kernel = {"kernel": {"kind": "precomputed", "repair": True}}
    warnings.filterwarnings("ignore", "Precomputed kernel", NumericalWarning)

    def part(rows: np.ndarray, training: np.ndarray) -> xr.Dataset:
        chosen = data.drop_vars(PAPER).isel(sample=rows)
        for view, gram in grams.items():
            chosen[view] = (("sample", f"{view}_feature"), gram[np.ix_(rows, training)], kernel)
            chosen.coords[f"{view}_self_similarity"] = ("sample", gram[rows, rows])
        return chosen

    parts = [(part(training, training), part(test, training)) for training, test in splits]
    for name, views in CHOICES.items():
        scores = np.array([accuracy(*split, views) for split in parts])
        spread = f" ± {scores.std(ddof=1):.1f}" if len(scores) > 1 else ""
        each = " ".join(f"{score:.1f}" for score in scores)
        print(f"| {name} | {scores.mean():.1f}{spread} | {each} |", flush=True)


def rates(folder: Path, data: xr.Dataset) -> None:
    """On one core, decoding included, with vocabularies and networks ready."""
    samples, session = (
        xr.Dataset(coords={"sample": data["sample"][::10].values}),
        ThreadSession(cores=1),
    )
    stored, photos = recorded_extractors(view_attributes(data)), find_photos(folder)
    for extractor in [*stored, *make_extractors("lbp_grid")]:
        list(compute_features(session, [extractor], photos, samples.isel(sample=[0])))
        start = time.monotonic()
        list(compute_features(session, [extractor], photos, samples))
        rate = samples.sizes["sample"] / (time.monotonic() - start)
        print(f"| {extractor.name} | {rate:.1f} images per second |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "steps", nargs="+", choices=["extract", "fixed", "random", "direct", "rates"]
    )
    parser.add_argument("--work", type=Path, required=True, help="keeps features and kernels")
    parser.add_argument("--splits", type=int, default=5)
    args = parser.parse_args()
    store = args.work / "features.zarr"
    if "extract" in args.steps:
        extract_features(args.folder, store)
    data = read(store).compute()
    if sorted(data["sample"].values) != find_photos(args.folder).ids:
        parser.error(f"{store} does not hold every image yet. Run the step extract again.")
    if "fixed" in args.steps:
        chosen = first_of_each_class(data["sample"].values)
        compare(data, args.work, [(np.flatnonzero(chosen), np.flatnonzero(~chosen))])
    if "random" in args.steps:
        labels = data["label"].values
        size = PER_CLASS * len(set(labels))
        splitter = StratifiedShuffleSplit(args.splits, train_size=size, random_state=0)
        compare(data, args.work, list(splitter.split(labels, labels)))
    if "direct" in args.steps:
        direct(data)
    if "rates" in args.steps:
        rates(args.folder, data)


if __name__ == "__main__":
    main()
