"""Soft reliability clusters: how typical each view of a sample is, and what that usually means."""

from typing import Annotated

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.gp.kernel.reference import Comparison
from lmkl_dask.storage.schema import Stored

_RIDGE = 10.0
BINS = 6


class Reliability(Stored, kind="typicality"):
    """Measures how typical each view of a sample is. Fitted on the reference set, with no label.

    A view's distances to its neighbours and to its centre each fall softly into low, usual and
    high. A spoiled view disagrees with the others, so the bins also predict that agreement.
    """

    mean: Annotated[Array, "mean(view, measure)"]
    deviation: Annotated[Array, "deviation(view, measure)"]
    usual: Annotated[Array, "usual(view, bin)"]
    slopes: Annotated[Array, "slopes(view, bin, output)"]
    centres: Annotated[Array, "centres(level)"]
    """Of low, usual and high, in deviations."""
    width: Annotated[float, "width"]

    def __init__(self, reference: Comparison) -> None:
        self.centres = np.array([-1.2, 0.0, 1.2])
        self.width = 0.6
        self.mean, self.deviation = _moments(_measures(reference))
        self.usual = np.zeros((reference.agreement.shape[1], BINS))
        bins = self.bins(reference)
        measured = ~np.isnan(reference.centre_distance)
        self.usual = bins.sum(axis=0) / np.maximum(measured.sum(axis=0), 1)[:, None]
        mean, deviation = _moments(reference.agreement)
        known = ~np.isnan(reference.agreement)
        agreement = np.where(known, (reference.agreement - mean) / deviation, 0)
        bins = self.bins(reference) * known[:, :, None]
        gram = np.einsum("ivb,ivc->vbc", bins, bins) + _RIDGE * np.eye(BINS)
        self.slopes = np.linalg.solve(gram, np.einsum("ivb,iv->vb", bins, agreement)[..., None])

    def bins(self, comparison: Comparison) -> Array:
        """(sample, view, bin), centred; 0 where a view cannot be measured."""
        scores = ((_measures(comparison) - self.mean) / self.deviation).clip(-3, 3)
        bumps = np.exp(-0.5 * ((scores[..., None] - self.centres) / self.width) ** 2)
        bumps *= 2 / bumps.sum(axis=-1, keepdims=True)
        bins = bumps.reshape(*scores.shape[:2], -1) - self.usual
        return np.where(np.isnan(bins), 0, bins)

    def expected_agreement(self, bins: Array) -> Array:
        return np.einsum("ivb,vb->iv", bins, self.slopes[..., 0])


def _measures(comparison: Comparison) -> Array:
    both = [comparison.neighbour_distance, comparison.centre_distance]
    return np.log(np.stack(both, axis=-1) + 1e-3)


def _moments(values: Array) -> tuple[Array, Array]:
    """Over samples, without NaN. The floor keeps rounding errors from being read as signal."""
    masked = np.ma.masked_invalid(values)
    return masked.mean(axis=0).filled(0), np.maximum(masked.std(axis=0).filled(1), 1e-3)
