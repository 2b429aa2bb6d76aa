"""The validation samples of the methods that use some."""

import numpy as np
import pandas as pd

from lmkl_dask.arrays import Array
from lmkl_dask.data.labels import group_codes
from lmkl_dask.mkl.training import Training


def hold_out(training: Training, fraction: float) -> Array:
    """Marks about `fraction` of each class, in whole groups. Every class keeps a training sample."""
    count, groups = len(training.samples), training.samples.groups
    codes = np.zeros(count, int) if training.codes is None else training.codes
    units = np.arange(count) if groups is None else group_codes(groups)
    _, first, units = np.unique(units, return_index=True, return_inverse=True)
    strata = codes[first]
    rank = pd.Series(training.rng.random(len(first))).groupby(strata).rank().to_numpy()
    held = (rank <= np.round(fraction * np.bincount(strata))[strata])[units]
    for lost in np.setdiff1d(codes, codes[~held]):
        held[units == units[np.argmax(codes == lost)]] = False
    return held
