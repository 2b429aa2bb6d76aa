"""Retrains for thirty nights on a collection of CIFAR-100 photos that changes as real ones do.

python jobs/operations/thirty_nights.py CIFAR_FOLDER WORK [--no-ids] [--worse hog] [--seed 0]

CIFAR_FOLDER has dinov2.npz, resnet18.npz, hog.npz, colour.npz and labels.npz. With ids the
collection is a store that is changed in place. Without, it is a file that is written anew each
night. The view `embedding` is ResNet-18 at first, then DINOv2, and for one night `--worse`.
`--set KEY=VALUE` takes settings of the job, as TOML.

It fails if a model is asked about a photo that it trained on, if random labels or HOG are promoted,
or if sound nights are rejected more often than 5% explains. ResNet-18 is only a few points worse
than DINOv2, which so few samples need not show: its outcome is reported, and fails nothing.
"""

import argparse
import tomllib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import xarray as xr
from scipy.stats import binom

from lmkl_dask import convert, load, make_dataset, remove_samples, retrain
from lmkl_dask.estimators.localized_method import LocalizedMethod

FIRST_LABELS, FIRST_CLASSES, NIGHTLY, TRAINING_IMAGES = 40, 4, 30, 50_000
WIDTH = 384
SLIPS = 0.04
"""The share of labels that are wrong until a night of corrections."""
EVENTS = {
    **dict.fromkeys((3, 6, 10, 15, 19, 26), "new classes"),
    **dict.fromkeys((8, 17, 28), "corrections"),
    **dict.fromkeys((5, 13, 24), "removals"),
    12: "better view",
    20: "worse view",
    21: "better view",
    22: "spoiled labels",
    23: "corrections",
}
SOUND_REJECTIONS = 0.05


def features(path: Path) -> np.ndarray:
    with np.load(path) as file:
        return file["codes"] * file["step"] + file["low"]


def embedding(path: Path) -> np.ndarray:
    """Cut, or with columns repeated, so that all have one width."""
    return features(path).take(np.arange(WIDTH), axis=1, mode="wrap")


class Collection:
    """`labels` has the given label of each photo, by its row in CIFAR-100."""

    def __init__(self, cifar: Path, path: Path, worse: str, seed: int) -> None:
        self.path = path
        self.rng = np.random.default_rng(seed)
        with np.load(cifar / "labels.npz") as file:
            self.truth = file["classes"][file["y"]]
        self.order = self.rng.permutation(np.unique(self.truth))
        self.classes = self.order[:FIRST_CLASSES]
        self.colour = features(cifar / "colour.npz")
        self.strong = embedding(cifar / "dinov2.npz")
        self.weak = embedding(cifar / f"{worse}.npz")
        self.embedding = embedding(cifar / "resnet18.npz")
        self.labels = pd.Series(dtype=object)
        self.unused = np.arange(len(self.truth)) < TRAINING_IMAGES
        self.in_store = path.suffix == ".zarr"

    def dataset(self, labels: pd.Series, embedding: np.ndarray) -> xr.Dataset:
        rows = labels.index.to_numpy(int)
        views = {"embedding": embedding[rows], "colour": self.colour[rows]}
        return make_dataset(views, labels.to_numpy(str), ids=[f"photo{row}" for row in rows])

    def add(self, count: int, slips: float) -> None:
        candidates = np.flatnonzero(self.unused & np.isin(self.truth, self.classes))
        rows = self.rng.choice(candidates, count, replace=False)
        self.unused[rows] = False
        wrong = self.rng.random(count) < slips
        given = np.where(wrong, self.rng.choice(self.classes, count), self.truth[rows])
        labels = pd.Series(given, rows, object)
        self.labels = pd.concat([self.labels, labels])
        if self.in_store:
            # The photos come first, and their labels later, by id.
            convert(self.dataset(labels, self.embedding).drop_vars("label"), self.path, "append")
            self._label(labels)

    def _label(self, labels: pd.Series) -> None:
        ids = [f"photo{row}" for row in labels.index]
        convert(pd.DataFrame({"id": ids, "label": labels.to_numpy(str)}), self.path, "labels")

    def change(self, event: str) -> None:
        if event == "new classes":
            self.classes = self.order[: len(self.classes) + 2]
        elif event == "corrections":
            self.labels[:] = self.truth[self.labels.index.to_numpy(int)]
            if self.in_store:
                self._label(self.labels)
        elif event == "removals":
            rows = self.rng.choice(self.labels.index, len(self.labels) // 20, replace=False)
            self.labels = self.labels.drop(rows)
            if self.in_store:
                remove_samples(self.path, [f"photo{row}" for row in rows])
        elif event.endswith("view"):
            self.embedding = self.strong if event == "better view" else self.weak
            if self.in_store:
                views = self.dataset(self.labels, self.embedding)[["embedding"]]
                convert(views.drop_vars("label"), self.path, "replace_views")

    def write(self) -> None:
        if not self.in_store:
            data = self.dataset(self.labels, self.embedding)
            np.savez(self.path, y=data["label"].to_numpy(), **data.data_vars)

    def unseen(self) -> xr.Dataset:
        """CIFAR-100's test images of the classes so far."""
        rows = np.flatnonzero(np.isin(self.truth, self.classes))
        rows = rows[rows >= TRAINING_IMAGES]
        return self.dataset(pd.Series(self.truth[rows], rows), self.embedding)


@contextmanager
def watching_for_leaks() -> Iterator[list[int]]:
    """For each call for predictions, how many of its photos the model was trained on.

    A photo is known by its colours and a model by its weights, whatever retraining calls them.
    """
    fit, batches = LocalizedMethod.fit, LocalizedMethod.batches
    trained, leaks = {}, []

    def photos(dataset: xr.Dataset) -> set[bytes]:
        return {row.astype(np.float32).tobytes() for row in dataset["colour"].to_numpy()}

    def name(method: LocalizedMethod) -> bytes:
        return method.estimator.weights_.to_numpy().tobytes()

    def watched_fit(method: LocalizedMethod, dataset: xr.Dataset, *others: Any) -> None:
        fit(method, dataset, *others)
        trained[name(method)] = photos(dataset)

    def watched_batches(method: LocalizedMethod, dataset: xr.Dataset, *others: Any) -> Any:
        leaks.append(len(trained[name(method)] & photos(dataset)))
        return batches(method, dataset, *others)

    with patch.multiple(LocalizedMethod, fit=watched_fit, batches=watched_batches):
        yield leaks


def main(cifar: Path, work: Path, no_ids: bool, worse: str, seed: int, settings: list[str]) -> None:
    warnings.simplefilter("ignore")
    work.mkdir(parents=True)
    collection = Collection(cifar, work / ("data.npz" if no_ids else "data.zarr"), worse, seed)
    job, nights = tomllib.loads("\n".join(settings)), []
    with watching_for_leaks() as leaks:
        for number in range(1, 31):
            event = EVENTS.get(number, "new samples")
            collection.change(event)
            slips = 1 if event == "spoiled labels" else SLIPS
            collection.add(NIGHTLY if number > 1 else FIRST_LABELS, slips)
            collection.write()
            night = retrain(collection.path, work / "models", verbose=False, **job)
            nights.append({"event": event, "rejected": night["outcome"] == "rejected"})
            if event == "worse view":
                figures = night["compared"]
            score = night["scores"].get("accuracy", np.nan)
            real = load(work / f"models/versions/{night['version']}").score(collection.unseen())
            print(
                f"{number:2} {event:14} {night['samples']:3} of {len(collection.labels):3} trained "
                f"on, {score:.1%} (unseen: {real:.1%}), {night['outcome']}. {night['reason']}",
                flush=True,
            )
    rejected = pd.DataFrame(nights).set_index("event")["rejected"]
    labels, view = rejected["spoiled labels"], rejected["worse view"]
    sound = rejected.drop(["spoiled labels", "worse view"])
    print(
        f"The spoiled labels were {'rejected' if labels else 'promoted'}. The worse view was "
        f"{'rejected' if view else 'promoted'}, at {figures['candidate']:.3f} against "
        f"{figures['current']:.3f} (p = {figures['p_value']:.2g}). {sound.sum()} of {len(sound)} "
        f"sound nights were rejected. {len(leaks)} calls for predictions held {sum(leaks)} photos "
        "that the model was trained on."
    )
    assert labels and not sum(leaks)
    assert view or worse == "resnet18"
    assert sound.sum() <= binom.ppf(0.95, len(sound), SOUND_REJECTIONS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--no-ids", action="store_true")
    parser.add_argument("--worse", choices=("resnet18", "hog"), default="resnet18")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", dest="settings", action="append", default=[])
    main(**vars(parser.parse_args()))
