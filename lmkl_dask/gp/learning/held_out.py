"""Predicts each sample of the *panel* from the other samples, as if it were new.

Of a large set, the panel is a part that the scalings and the weights have not seen. Of a small set
it is all samples. Each is then seen through scalings that were fitted without it
(`selection.cross_fit`), but the few weights have seen it. A sample is left out with its group and
its round (`Likelihood.rounds`). The panel is also the experts' basis.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.data.checks import MISSING, row_states
from lmkl_dask.gp.fusion.experts import ExpertKernels, ExpertTiles
from lmkl_dask.gp.fusion.looks import Looks
from lmkl_dask.gp.kernel.covariance import Points
from lmkl_dask.gp.kernel.localized import LocalizedKernel
from lmkl_dask.gp.kernel.mixture import Mixture
from lmkl_dask.gp.learning.leave_one_out import Folds, HeldOut, invert
from lmkl_dask.gp.likelihoods import Likelihood, Observed
from lmkl_dask.gram.layers import Layer


class PanelPredictions(NamedTuple):
    """Of some `rows` of the panel, in the units of Y."""

    rows: Array
    terms: Array
    """(sample, term, column): of the joint model's mean."""
    variance: Array
    """(sample, column): the joint model's, with the noise."""
    plain: Array
    """The mean under equal weights on the views."""
    experts: Array
    """(sample, expert, column)"""
    looks: Array

    @classmethod
    def join(cls, parts: Sequence["PanelPredictions"]) -> "PanelPredictions":
        fields = [np.concatenate(field) for field in zip(*parts, strict=True)]
        return cls(*(field[np.argsort(fields[0])] for field in fields))


def hold_out(
    kernel: LocalizedKernel,
    likelihood: Likelihood,
    experts: ExpertKernels | None,
    points: Points,
    observed: Observed,
    rows: Array,
) -> PanelPredictions:
    """Predict these `rows` from the rest of the panel."""
    points = points.astype(np.float64)
    gram = kernel.gram(points, points)
    rounds = _Rounds(likelihood, observed)
    terms, variance = _joint(kernel, gram, points, rounds, rows)
    plain = rounds.mean(_plain_inverse(kernel, gram, points))[rows]
    if experts is None:
        return PanelPredictions(rows, terms, variance, plain, terms[:, :0], terms[:, :0])
    tiles = ExpertTiles(experts, kernel, gram, points.gates, points.gates)
    inverses = (experts.inverse(tiles, at, points.noise) for at in range(len(experts.members)))
    means = np.stack([rounds.mean(inverse)[rows] for inverse in inverses], axis=1)
    related = _same(observed.groups, rows)
    own = [tile[rows] for tile in gram]
    looks = Looks().measure(kernel, own, points.take(rows), points, related)
    return PanelPredictions(rows, terms, variance, plain, means, looks)


def through_layers(
    kernel: LocalizedKernel, layers: Sequence[Layer | None], points: Points, raw: Sequence[Rows]
) -> tuple[LocalizedKernel, Points]:
    """With other `layers` on the `raw` rows, where there are any. The gates stay."""
    features = list(points.features)
    for at, layer in enumerate(layers):
        if layer:
            rows = raw[layer.position]
            features[at] = layer.prepare(rows, row_states(rows) < MISSING)
    chosen = [other or own for own, other in zip(kernel.layers, layers, strict=True)]
    return replace(kernel, layers=chosen), points._replace(features=features)


class _Rounds:
    """Leaves out each round of samples in turn."""

    def __init__(self, likelihood: Likelihood, observed: Observed) -> None:
        self.codes = likelihood.rounds(observed)
        self.y = observed.y
        self._rounds = Folds(self.codes)
        self._groups = Folds(observed.groups)

    def predict(self, inverse: Array, columns: Array | slice) -> tuple[HeldOut, float]:
        """Also the factor that makes the predictions as large as those of the whole model.

        Without a round they are smaller, and a temperature fitted to them would be too high.
        """
        y = self.y[:, columns]
        held, alone = (one.predict(inverse, y) for one in (self._rounds, self._groups))
        sizes = [np.var(y - one.residual, axis=0).sum() + 1e-12 for one in (alone, held)]
        return held, float(np.sqrt(sizes[0] / sizes[1]))

    def mean(self, inverse: Array) -> Array:
        held, stretch = self.predict(inverse, slice(None))
        centre = self.y.mean(axis=0)
        return centre + stretch * (self.y - held.residual - centre)


def _joint(
    kernel: LocalizedKernel, gram: list[Array], points: Points, rounds: _Rounds, rows: Array
) -> tuple[Array, Array]:
    """Leaving out G turns the coefficients a = A Y into a - A[:, G] residual[G]."""
    mixture, columns = kernel.weights.mixture, rounds.y.shape[1]
    matrix = mixture.tile(gram, points.gates, points.gates)
    factors = kernel.weights.calibration.factors(columns)
    terms = np.empty((len(rows), len(mixture.powers) + 1, columns))
    variance = np.empty((len(rows), columns))
    own_gram, together = [tile[rows] for tile in gram], _same(rounds.codes, rows)
    for factor in np.unique(factors):
        own = factors == factor
        inverse = invert(matrix, factor * points.noise)
        held, stretch = rounds.predict(inverse, own)
        solved = inverse @ rounds.y[:, own]
        both = mixture.terms(
            own_gram, points.gates[rows], points.gates, np.hstack([solved, inverse])
        )
        whole, pulls = np.split(both, [own.sum()], axis=2)
        terms[..., own] = stretch * (whole - (pulls * together[:, None]) @ held.residual)
        terms[:, -1, own] += (1 - stretch) * rounds.y[:, own].mean(axis=0)
        variance[:, own] = held.variance[rows, None]
    return terms, variance


def _plain_inverse(kernel: LocalizedKernel, gram: list[Array], points: Points) -> Array:
    """Equal weights on the layers at their first widths, with this model's level of noise."""
    structure, levels = kernel.weights.structure, kernel.weights.levels
    present = points.gates[:, : len(gram)].any(axis=2, keepdims=True)
    gates = present / np.sqrt(present.sum(axis=1, keepdims=True).clip(1))
    mixture = Mixture(structure.exponential, (), np.ones(len(gram)), structure.intercept)
    noise = points.noise * np.exp(-2 * levels.log_scale)
    return invert(mixture.tile(gram, gates, gates), noise)


def _same(codes: Array, rows: Array) -> Array:
    """(row, sample): the sample itself, and those that share its code."""
    codes = codes if codes.max() >= 0 else np.arange(len(codes))
    return np.asarray(codes[rows, None] == codes)
