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
from lmkl_dask.runs.evaluation import answers_of
from lmkl_dask.runs.retraining.current import Current
from lmkl_dask.runs.retraining.judging import Night, Verdict, judge
from lmkl_dask.runs.retraining.policy import Policy
from lmkl_dask.runs.retraining.roster import enrolled
from lmkl_dask.runs.retraining.tally import Tally

SETTINGS = {"scaling": "standard", "verbose": False, "random_state": 0, "max_iter": 0}
POOL, LOSS = 60_000, 0.05
POLICY = Policy("accuracy", check_labels=False)


def population(rng: np.random.Generator) -> tuple[xr.Dataset, xr.Dataset]:
    """The samples that may be trained on, and those that are held out."""
    labels = rng.integers(3, size=POOL)
    views = {name: 1.2 * np.eye(3, 8)[labels] + rng.normal(size=(POOL, 8)) for name in "ab"}
    data = make_dataset(views, labels, ids=[f"s{row}" for row in range(POOL)])
    held = np.arange(POOL) % 2 == 0
    return data.isel(sample=~held), data.isel(sample=held)


def some(data: xr.Dataset, count: int, rng: np.random.Generator) -> xr.Dataset:
    return data.isel(sample=np.sort(rng.choice(data.sizes["sample"], count, replace=False)))


def night_of(training: xr.Dataset, holdout: xr.Dataset) -> Night:
    data = enrolled(xr.concat([training, holdout], "sample"))
    return Night(data.holding_out(np.arange(len(data.labels)) >= training.sizes["sample"]))


def served(model: LocalizedGPClassifier, night: Night, verdict: Verdict, number: int) -> Current:
    version = verdict.record | {"version": number, "missing": dict.fromkeys("ab", 0)}
    tally = verdict.tally or Tally(number, POLICY.metric)
    return Current(version, model, night.roster, verdict.sheet, tally)


def sound_nights(free: xr.Dataset, held: xr.Dataset, nights: int, rng: np.random.Generator) -> None:
    """Each night trains on other samples, so that the models differ as much as sound ones can."""
    holdout, current, found = some(held, 50, rng), None, []
    for number in range(1, nights + 2):
        model = LocalizedGPClassifier(**SETTINGS).fit(training := some(free, 100, rng))
        night = night_of(training, holdout)
        verdict = judge(model, current, night, POLICY)
        found.append(verdict.record)
        if verdict.record["outcome"] == "promoted":
            current = served(model, night, verdict, number)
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
    trainings = [some(free, count, rng) for count in counts]
    models = [LocalizedGPClassifier(**SETTINGS).fit(training) for training in trainings]
    right = np.array([answers_of(model, held).table["right"] for model in models])
    losses = right[0].mean() - right.mean(axis=1)
    at, rejected = np.abs(losses - LOSS).argmin(), 0
    for _ in range(nights):
        holdout = some(held, 1000, rng)
        first = night_of(trainings[0], holdout)
        current = served(models[0], first, judge(models[0], None, first, POLICY), 1)
        verdict = judge(models[at], current, night_of(trainings[at], holdout), POLICY)
        rejected += verdict.record["outcome"] == "rejected"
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
