"""The loss and its gradient, on tiles. The driver sends gates and gets back reductions.

An objective supplies W = ∂loss/∂K as c · M + P Qᵀ, where M is tiled and P and Q are thin.
"""

from typing import Any, NamedTuple

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.gp.kernel.mixture import Mixture
from lmkl_dask.gp.kernel.parameters import Context, Gradient
from lmkl_dask.gp.kernel.weights import GateFeatures, Weights
from lmkl_dask.gp.learning.leave_one_out import Folds, HeldOut
from lmkl_dask.gp.likelihoods import Likelihood, Observed
from lmkl_dask.gp.settings import Settings
from lmkl_dask.gram.tensor import GramTensor, gram_tile
from lmkl_dask.tiles import blas
from lmkl_dask.tiles.cholesky import cholesky, log_determinant
from lmkl_dask.tiles.inverse import inverse
from lmkl_dask.tiles.jitter import add_to_diagonal, with_jitter
from lmkl_dask.tiles.layout import Tiles, add_up, lower_pairs
from lmkl_dask.tiles.sandwich import Pattern
from lmkl_dask.tiles.solve import multiply, solve


class _Solved(NamedTuple):
    gates: list[Ref]
    noise: Array
    inverse: Tiles
    coefficients: Array
    log_determinant: float
    held: HeldOut


class Objective:
    """The leave-one-out loss or the negative log marginal likelihood, without the priors."""

    def __init__(
        self,
        gram: GramTensor,
        features: GateFeatures,
        likelihood: Likelihood,
        observed: Observed,
        settings: Settings,
    ) -> None:
        self.features, self.observed = features, observed
        self._gram, self._session = gram, gram.session
        self._likelihood, self._settings = likelihood, settings
        self._folds = Folds(observed.groups)
        self._pattern = Pattern(gram.session, self._folds.rows, self._folds.cols, gram.spans)
        self._y = self._share(observed.y)

    def context(self, weights: Weights) -> Context:
        """What the parameters of `weights` need to know to choose their priors."""
        structure, columns = weights.structure, self.observed.y.shape[1]
        return Context(
            self._settings,
            classes=columns * self._likelihood.has_classes,
            columns=columns,
            views=structure.view_shares.shape[1],
            missing=not self.features.present.all(),
            has_widths=any(structure.exponential),
            slack=structure.slack,
        )

    def held_out(self, weights: Weights, jitter: float = 0.0) -> HeldOut:
        return with_jitter(lambda amount: self._solve(weights, amount).held, jitter)[0]

    def screening_loss(self, weights: Weights) -> float:
        """The leave-one-out loss at the best calibration."""
        return self._likelihood.screening_loss(self.held_out(weights).residual, self.observed)

    def evaluate(self, weights: Weights, jitter: float = 0.0) -> tuple[float, list[Gradient]]:
        """The loss, and its gradient by each of `weights.groups`.

        Raises `NotPositiveDefiniteError` where K does not factorize.
        """
        solved = self._solve(weights, jitter)
        graph = Graph()
        a, columns = solved.coefficients, self.observed.y.shape[1]
        direct: Gradient = {}
        if self._settings.objective == "likelihood":
            loss = (columns * solved.log_determinant + float(np.vdot(self.observed.y, a))) / 2
            blocks = self._share(a)
            w = (columns / 2, solved.inverse, [[[block, block]] for block in blocks])
        else:
            loss, d_mean, d_variance, direct = self._likelihood.loss(
                solved.held, self.observed, weights.calibration
            )
            thin, entries = self._folds.pull_back(solved.held, d_mean, d_variance)
            pairs = zip(
                multiply(graph, solved.inverse, self._share(thin)), self._share(a), strict=True
            )
            sandwich = self._pattern.sandwich(graph, solved.inverse, entries)
            w = (-1.0, sandwich, [[[one, two], [two, one]] for one, two in pairs])
        d_gates, trace, d_powers = self._reduce(graph, weights.mixture, solved.gates, *w)
        extra, d_extra = self._likelihood.noise_loss(self.observed, solved.noise)
        d_noise = trace / self.observed.weights + d_extra
        return loss + extra, weights.gradients(self.features, d_gates, d_noise, d_powers, direct)

    def _solve(self, weights: Weights, jitter: float) -> _Solved:
        whole, noise = weights.gates_and_noise(self.features)
        gates = self._share(whole)
        graph = Graph()
        matrix = {}
        mixture = weights.mixture
        for i, j in lower_pairs(len(gates)):
            span = self._gram.spans[i]
            own = noise[span] / self.observed.weights[span] if i == j else None
            source = self._gram.source(i, j)
            matrix[i, j] = graph.add(_covariance, mixture, source, gates[i], gates[j], own, jitter)
        factor = cholesky(graph, matrix)
        tiles = inverse(graph, factor)
        thin = [solve(graph, factor, self._y), self._pattern.pick(graph, tiles)]
        reductions = graph.add(_gather, *thin, log_determinant(graph, factor))
        kept = self._session.keep(graph, [reductions, *tiles.values()])
        ((coefficients, picked, log_det),) = self._session.fetch(kept[:1])
        held = self._folds.hold_out(self._pattern.ordered(picked), coefficients)
        tiles = dict(zip(tiles, kept[1:], strict=True))
        return _Solved(gates, noise, tiles, coefficients, log_det, held)

    def _reduce(
        self,
        graph: Graph,
        mixture: Mixture,
        gates: list[Ref],
        scale: float,
        tiles: Tiles,
        thin: list[Any],
    ) -> tuple[Array, Array, Array]:
        """∂loss by the gates, by the diagonal of K, and by the powers."""
        parts = []
        learn_powers = self._settings.widths == "learned"
        for i, j in tiles:
            terms = [[left[0], right[1]] for left, right in zip(thin[i], thin[j], strict=True)]
            w = [scale, tiles[i, j], terms]
            source = self._gram.source(i, j)
            arguments = (mixture, source, w, gates[i], gates[j], i, j, learn_powers)
            parts.append(graph.add(_reduce_tile, *arguments))
        (sums,) = self._session.compute(graph, [add_up(graph, parts)])
        d_gates, trace = (
            np.concatenate([sums[name, i] for i in range(len(gates))], dtype=np.float64)
            for name in ("gates", "trace")
        )
        return d_gates, trace, sums["powers"]

    def _share(self, array: Array) -> list[Ref]:
        return self._session.share([array[span] for span in self._gram.spans])


class _Sums(dict):
    def __add__(self, other: "_Sums") -> "_Sums":
        return _Sums({key: self.get(key, 0) + other.get(key, 0) for key in self | other})


def _covariance(
    mixture: Mixture, source: Any, rows: Array, cols: Array, noise: Array | None, jitter: float
) -> Array:
    tile = mixture.tile(gram_tile(source), rows, cols)
    return tile if noise is None else add_to_diagonal(tile, noise, jitter)


def _gather(blocks: list[Array], picked: list[Array], log_det: float) -> tuple[Any, ...]:
    return np.concatenate(blocks, dtype=np.float64), picked, log_det


def _reduce_tile(
    mixture: Mixture,
    source: Any,
    parts: list[Any],
    row_gates: Array,
    col_gates: Array,
    i: int,
    j: int,
    powers: bool,
) -> _Sums:
    scale, tile, terms = parts
    w = np.multiply(tile, scale, order="C")
    for left, right in terms:
        blas.add_product(w, -0.5, left, right, False, True)
    d_rows, d_cols, d_powers = mixture.gradient(gram_tile(source), w, row_gates, col_gates, powers)
    if i == j:
        trace = np.diagonal(w).copy()
        return _Sums({("gates", i): d_rows + d_cols, ("trace", i): trace, "powers": d_powers})
    # The tile also stands for its mirror image.
    return _Sums({("gates", i): 2 * d_rows, ("gates", j): 2 * d_cols, "powers": 2 * d_powers})
