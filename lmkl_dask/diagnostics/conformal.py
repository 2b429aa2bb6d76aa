"""Turns the errors on held-out samples into label sets and intervals of a wanted coverage.

A new sample's error is as likely to take any place among n held-out errors. So it is at most the
⌈coverage · (n + 1)⌉-th smallest of them with a probability of at least `coverage`.
"""

import math
import warnings
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.errors import DataWarning
from lmkl_dask.storage.schema import Stored


@dataclass(frozen=True)
class HeldOutErrors(Stored, kind="held_out_errors"):
    """How far the predictions for some samples were from their labels.

    For classes and tags there is one column: -log of the lowest probability among a sample's
    labels. In regression each target has its absolute `errors`, and `scaled` has the same in
    standard deviations, if those were known.
    """

    errors: Annotated[Array, "errors(sample, column)"]
    scaled: Annotated[Array | None, "scaled(sample, column)"] = None

    @classmethod
    def of_labels(cls, probability: Array) -> "HeldOutErrors":
        with np.errstate(divide="ignore"):
            return cls(-np.log(probability)[:, None])

    @classmethod
    def of_targets(cls, residuals: Array, deviations: Array | None) -> "HeldOutErrors":
        errors = np.abs(residuals)
        return cls(errors, None if deviations is None else errors / deviations.clip(1e-300))

    def least_probability(self, coverage: float) -> float:
        """What a label needs to be in a set."""
        # Rounding must not drop the labels that tie with the cut.
        return float(np.exp(-_cut(self.errors, coverage)[0]) * (1 - 1e-12))

    def half_widths(self, coverage: float, deviations: Array | None) -> Array:
        """Of each target's interval. With the samples' `deviations`, of each sample's."""
        if deviations is None or self.scaled is None:
            return _cut(self.errors, coverage)
        return _cut(self.scaled, coverage) * deviations.clip(1e-300)


def with_margin(coverage: float, count: int) -> float:
    """What to ask of `count` errors of the record: one standard error more, if there is room.

    The weights and the calibration were tuned to them, which makes them a little too small.
    """
    raised = coverage + math.sqrt(coverage * (1 - coverage) / max(count, 1))
    return max(min(raised, count / (count + 1)), coverage)


def _cut(errors: Array, coverage: float) -> Array:
    rank = max(math.ceil(coverage * (len(errors) + 1) - 1e-9), 1)
    if rank <= len(errors):
        return np.partition(errors, rank - 1, axis=0)[rank - 1]
    text = (
        f"A coverage of {coverage:g} needs {math.ceil(coverage / (1 - coverage) - 1e-9):,} "
        f"held-out samples, and there are {len(errors):,}. So no answer is ruled out."
    )
    warnings.warn(text, DataWarning, stacklevel=2)
    return np.full(errors.shape[1], np.inf)
