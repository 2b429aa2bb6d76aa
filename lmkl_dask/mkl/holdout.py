"""Random parts of the samples, with each class in proportion and each group whole."""

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.data.labels import group_codes
from lmkl_dask.mkl.training import Training


def deal(classes: Array, groups: Array | None, rng: np.random.Generator) -> Array:
    """Numbers the groups at random, one class after another, and gives each sample its group's.

    So any evenly spaced choice of numbers is stratified.
    """
    units = np.arange(len(classes)) if groups is None else group_codes(groups)
    _, first, units = np.unique(units, return_index=True, return_inverse=True)
    draws = rng.random(len(classes))[first]
    return np.argsort(np.lexsort([draws, classes[first]]))[units]


def hold_out(
    classes: Array, groups: Array | None, fraction: float, rng: np.random.Generator
) -> Array:
    """Marks about `fraction` of the groups. Every class keeps a sample that is not marked."""
    numbers = deal(classes, groups, rng)
    total = numbers.max() + 1
    count = max(round(fraction * total), int(fraction > 0))
    held = np.isin(numbers, ((np.arange(count) + rng.random()) * total / max(count, 1)).astype(int))
    for lost in np.setdiff1d(classes, classes[~held]):
        held[numbers == numbers[np.argmax(classes == lost)]] = False
    return held


def validation_samples(training: Training, fraction: float) -> Array:
    classes = np.zeros(len(training.samples), int) if training.codes is None else training.codes
    return hold_out(classes, training.samples.groups, fraction, training.rng)
