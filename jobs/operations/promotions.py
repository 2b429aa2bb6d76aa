"""Measures how often retraining rejects a sound model, and how often a worse one.

python jobs/operations/promotions.py [--nights 200] [--seed 0]

All models are real ones, on synthetic classes that overlap. They meet the gate of `lmkl retrain`
in memory, without being saved.
"""

import argparse

import numpy as np
import xarray as xr

from lmkl_dask import LocalizedGPClassifier
from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.data.samples import Samples
from lmkl_dask.runs.evaluation import answers_of
from lmkl_dask.runs.retraining.judging import Current, judge
from lmkl_dask.runs.retraining.policy import Policy
from lmkl_dask.runs.retraining.roster import make_roster
from lmkl_dask.runs.retraining.tally import Tally

SETTINGS = {"scaling": "standard", "verbose": False, "random_state": 0, "max_iter": 0}
SHARE, POOL, LOSS = 0.5, 60_000, 0.05


def population(rng: np.random.Generator) -> tuple[xr.Dataset, xr.Dataset]:
    """The samples that may be trained on, and those that are held out."""
    labels = rng.integers(3, size=POOL)
    views = {name: 1.2 * np.eye(3, 8)[labels] + rng.normal(size=(POOL, 8)) for name in "ab"}
    data = make_dataset(views, labels, ids=[f"s{row}" for row in range(POOL)])
    held = make_roster(Samples.from_dataset(data), None, SHARE).held_out
    return data.isel(sample=~held), data.isel(sample=held)


def some(data: xr.Dataset, count: int, rng: np.random.Generator) -> xr.Dataset:
    return data.isel(sample=np.sort(rng.choice(data.sizes["sample"], count, replace=False)))


def sound_nights(free: xr.Dataset, held: xr.Dataset, nights: int, rng: np.random.Generator) -> None:
    """Each night trains on other samples, so that the models differ as much as sound ones can."""
    holdout, policy, current, found = some(held, 50, rng), Policy("accuracy"), None, []
    for number in range(1, nights + 2):
        model = LocalizedGPClassifier(**SETTINGS).fit(training := some(free, 100, rng))
        data = xr.concat([holdout, training], "sample")
        roster = make_roster(Samples.from_dataset(data), None, SHARE)
        verdict, tally = judge(model, current, data, roster, policy)
        found.append(verdict)
        if verdict["outcome"] == "promoted":
            version = verdict | {"version": number}
            current = Current(version, model, roster, tally or Tally(number, policy.metric))
    rejected = sum(night["outcome"] == "rejected" for night in found)
    compared = [night["compared"] for night in found[1:]]
    fixed = sum(one["candidate"] < one["current"] - 0.01 for one in compared)
    print(
        f"Holdout of 50: {rejected} of {nights} sound nights are rejected, and "
        f"{sum(not one['decided'] for one in compared)} say that it is too small to decide. "
        f"{fixed} lose more than a point."
    )


def worse_nights(free: xr.Dataset, held: xr.Dataset, nights: int, rng: np.random.Generator) -> None:
    """Of models with less data, the one whose true loss is nearest 5 points meets many holdouts."""
    counts = (1000, *range(30, 130, 5))
    models = [LocalizedGPClassifier(**SETTINGS).fit(some(free, count, rng)) for count in counts]
    right = np.array([answers_of(model, held).table["right"] for model in models])
    losses = right[0].mean() - right.mean(axis=1)
    at, policy, rejected = np.abs(losses - LOSS).argmin(), Policy("accuracy"), 0
    for _ in range(nights):
        data = some(held, 1000, rng)
        roster = make_roster(Samples.from_dataset(data), None, SHARE)
        current = Current({"version": 1}, models[0], roster, Tally(1, policy.metric))
        rejected += judge(models[at], current, data, roster, policy)[0]["outcome"] == "rejected"
    print(
        f"Holdout of 1,000: a candidate {100 * losses[at]:.2f} points below {right[0].mean():.1%}, "
        f"with {(right[0] != right[at]).mean():.0%} other outcomes, is rejected in {rejected} of "
        f"{nights} nights."
    )


def main(nights: int, seed: int) -> None:
    free, held = population(rng := np.random.default_rng(seed))
    sound_nights(free, held, nights, rng)
    worse_nights(free, held, nights, rng)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"nights": 200, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    main(**vars(parser.parse_args()))
