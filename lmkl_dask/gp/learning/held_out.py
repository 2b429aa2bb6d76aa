"""Predicts each sample of the *panel* from the other samples, as if it were new.

Of a large set, the panel is a part that the scalings and the weights have not seen. Of a small set
it is all samples. Each is then seen through scalings that were fitted without it
(`selection.cross_fit`), but the few weights have seen it. A sample is left out with its group and
its round (`Likelihood.rounds`). The panel is also the experts' basis.
"""

from collections.abc import Sequence
from dataclasses import replace
from operator import getitem
from typing import NamedTuple

import numpy as np

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.data.checks import MISSING, row_states
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.gp.fusion.experts import ExpertKernels, ExpertTiles
from lmkl_dask.gp.fusion.looks import Looks
from lmkl_dask.gp.kernel.covariance import Points
from lmkl_dask.gp.kernel.localized import LocalizedKernel
from lmkl_dask.gp.kernel.mixture import Mixture
from lmkl_dask.gp.learning.leave_one_out import (
    Folds,
    HeldOut,
    factor,
    into_inverse,
    solve,
    unit_codes,
)
from lmkl_dask.gp.likelihoods import Likelihood, Observed
from lmkl_dask.gram.layers import Layer

_FLOAT32_NOISE = 2e-4
"""The least noise, as a share of its kernel's diagonal, with which an expert is fit for float32."""


class PanelPredictions(NamedTuple):
    """Of some `rows` of the panel, in the units of Y."""

    rows: Array
    terms: Array
    """(sample, term, column): they add up to the joint model's mean."""
    variance: Array
    """(sample, column): the joint model's, with the noise."""
    plain: Array
    """The mean under equal weights on the views."""
    experts: Array
    """(sample, expert, column)"""
    looks: Array
    of_pool: Array
    """What soft labels would add to the `terms`. It is empty if there are none."""

    @classmethod
    def join(cls, parts: Sequence["PanelPredictions"]) -> "PanelPredictions":
        fields = [np.concatenate(field) for field in zip(*parts, strict=True)]
        return cls(*(field[np.argsort(fields[0])] for field in fields))


class Rounds:
    """Leaves out each round of samples in turn."""

    def __init__(self, likelihood: Likelihood, observed: Observed) -> None:
        self.codes = likelihood.rounds(observed)
        self.y, self.groups = observed.y, observed.groups
        self._folds = Folds(self.codes), Folds(observed.groups)

    def predict(
        self, inverse: Array, solved: Array, columns: Array | slice
    ) -> tuple[HeldOut, float]:
        """Also the factor that makes the predictions as large as those of the whole model.

        Without a round they are smaller, and a temperature fitted to them would be too high.
        """
        y = self.y[:, columns]
        held, alone = (one.hold_out(one.entries(inverse), solved) for one in self._folds)
        sizes = [np.var(y - one.residual, axis=0).sum() + 1e-12 for one in (alone, held)]
        return held, float(np.sqrt(sizes[0] / sizes[1]))

    def mean(self, inverse: Array, solved: Array) -> Array:
        held, stretch = self.predict(inverse, solved, slice(None))
        centre = self.y.mean(axis=0)
        return centre + stretch * (self.y - held.residual - centre)


class PanelKernel(NamedTuple):
    """The panel under one version of the layers, with the tiles that all its models share."""

    kernel: LocalizedKernel
    points: Points
    gram: list[Array]

    @classmethod
    def of(
        cls,
        kernel: LocalizedKernel,
        points: Points,
        layers: Sequence[Layer | None],
        raw: Sequence[Rows],
        wide: bool,
    ) -> "PanelKernel":
        """With other `layers` on the `raw` rows, where there are any. `wide` asks for float64."""
        kernel, points = through_layers(kernel, layers, points, raw)
        points = points.astype(np.float64) if wide else points
        return cls(kernel, points, kernel.gram(points, points))


class PanelExperts(NamedTuple):
    """The experts' kernels on the panel, and the joint model's `noise`."""

    kernels: ExpertKernels
    tiles: ExpertTiles
    noise: Array

    @classmethod
    def of(cls, panel: PanelKernel, kernels: ExpertKernels) -> "PanelExperts":
        """In the panel's precision, unless an expert has too little noise for float32."""
        kernel, points, gram = panel
        is_quiet = (kernels.noises < _FLOAT32_NOISE * kernels.sizes).any()
        if is_quiet and gram[0].dtype == np.float32:
            points = points.astype(np.float64)
            gram = kernel.gram(points, points)
        tiles = ExpertTiles(kernels, kernel, gram, points.gates, points.gates)
        return cls(kernels, tiles, points.noise)

    def factor(self, at: int) -> Array:
        return self.kernels.factor(self.tiles, at, self.noise)

    def coefficients(self, rounds: Rounds, at: int) -> Array:
        return solve(self.factor(at), rounds.y)

    def hold_out(self, rounds: Rounds, rows: Array, at: int) -> tuple[Array, Array]:
        """One expert's held-out means, and its coefficients."""
        root = self.factor(at)
        solved = solve(root, rounds.y)
        return rounds.mean(into_inverse(root), solved)[rows], solved


def hold_out(
    graph: Graph,
    panel: Ref,
    experts: Ref,
    count: int,
    rounds: Ref,
    rows: Ref,
    of_pool: Ref | None,
    by_term: bool,
) -> tuple[Ref, list[Ref]]:
    """Tasks that predict these `rows` from the rest of a `PanelKernel`, one for each model.

    They give the `PanelPredictions`, whose joint mean is a single term unless `by_term`, and the
    coefficients of each of the `count` experts.
    """
    joint = graph.add(_joint, panel, rounds, rows, by_term)
    plain = graph.add(_plain, panel, rounds, rows)
    looks = graph.add(_looks, panel, rounds, rows) if count else None
    each = [graph.add(PanelExperts.hold_out, experts, rounds, rows, at) for at in range(count)]
    predictions = graph.add(_predictions, rows, joint, plain, each, looks, of_pool)
    return predictions, [graph.add(getitem, one, 1) for one in each]


def through_layers(
    kernel: LocalizedKernel, layers: Sequence[Layer | None], points: Points, raw: Sequence[Rows]
) -> tuple[LocalizedKernel, Points]:
    """The gates stay."""
    features = list(points.features)
    for at, layer in enumerate(layers):
        if layer:
            rows = raw[layer.position]
            features[at] = layer.prepare(rows, row_states(rows) < MISSING)
    chosen = [other or own for own, other in zip(kernel.layers, layers, strict=True)]
    return replace(kernel, layers=chosen), points._replace(features=features)


def _joint(panel: PanelKernel, rounds: Rounds, rows: Array, by_term: bool) -> tuple[Array, Array]:
    """Leaving out G turns the coefficients a = A Y into a - A[:, G] residual[G]."""
    weights, points, columns = panel.kernel.weights, panel.points, rounds.y.shape[1]
    mixture = weights.mixture
    factors = weights.calibration.factors(columns)
    matrix = mixture.tile(panel.gram, points.gates, points.gates)
    terms = np.empty((len(rows), len(mixture.powers) + 1 if by_term else 1, columns))
    variance = np.empty((len(rows), columns))
    for level in np.unique(factors):
        own = factors == level
        root = factor(matrix, level * points.noise)
        solved = solve(root, rounds.y[:, own])
        inverse = into_inverse(root)
        held, stretch = rounds.predict(inverse, solved, own)
        if by_term:
            gram = [tile[rows] for tile in panel.gram]
            block = np.hstack([solved, inverse])
            both = mixture.terms(gram, points.gates[rows], points.gates, block)
            whole, pulls = np.split(both, [own.sum()], axis=2)
            pulls *= _same(rounds.codes, rows)[:, None]
            terms[..., own] = stretch * (whole - pulls @ held.residual)
        else:
            terms[..., own] = stretch * (rounds.y[:, own] - held.residual)[rows, None]
        terms[:, -1, own] += (1 - stretch) * rounds.y[:, own].mean(axis=0)
        variance[:, own] = held.variance[rows, None]
    return terms, variance


def _plain(panel: PanelKernel, rounds: Rounds, rows: Array) -> Array:
    """Equal weights on the layers at their first widths, with this model's level of noise."""
    weights, points, gram = panel.kernel.weights, panel.points, panel.gram
    present = points.gates[:, : len(gram)].any(axis=2, keepdims=True)
    gates = present / np.sqrt(present.sum(axis=1, keepdims=True).clip(1))
    structure = weights.structure
    mixture = Mixture(structure.exponential, (), np.ones(len(gram)), structure.intercept)
    noise = points.noise * np.exp(-2 * weights.levels.log_scale)
    root = factor(mixture.tile(gram, gates, gates), noise)
    solved = solve(root, rounds.y)
    return rounds.mean(into_inverse(root), solved)[rows]


def _looks(panel: PanelKernel, rounds: Rounds, rows: Array) -> Array:
    gram = [tile[rows] for tile in panel.gram]
    points = panel.points
    related = _same(rounds.groups, rows)
    return Looks().measure(panel.kernel, gram, points.take(rows), points, related)


def _predictions(
    rows: Array,
    joint: tuple[Array, Array],
    plain: Array,
    experts: list[tuple[Array, Array]],
    looks: Array | None,
    of_pool: Array | None,
) -> PanelPredictions:
    nothing = plain[:, :0]
    means = np.stack([mean for mean, _ in experts], axis=1) if experts else nothing
    looks, of_pool = (nothing if one is None else one for one in (looks, of_pool))
    return PanelPredictions(rows, *joint, plain, means, looks, of_pool)


def _same(codes: Array, rows: Array) -> Array:
    """(row, sample): the sample itself, and those that share its code."""
    codes = unit_codes(codes)
    return np.asarray(codes[rows, None] == codes)
