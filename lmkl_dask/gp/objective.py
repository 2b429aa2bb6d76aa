"""The loss and its gradient, on tiles. The driver sends gates and gets back reductions.

An objective supplies W = ∂loss/∂K as c · M + P Qᵀ, where M is tiled and P and Q are thin.
"""

from typing import Any, NamedTuple

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.gp.leave_out import Folds, HeldOut
from lmkl_dask.gp.mixture import Mixture
from lmkl_dask.gp.targets import Observed, Targets, cross_entropy, log_density_loss
from lmkl_dask.gp.weights import Traits, Values, Weights
from lmkl_dask.gram.tensor import GramTensor, gram_tile
from lmkl_dask.tiles import blas
from lmkl_dask.tiles.cholesky import cholesky, log_determinant
from lmkl_dask.tiles.inverse import inverse
from lmkl_dask.tiles.jitter import add_to_diagonal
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
    """`kind` is "loo" or "likelihood". Priors are not included."""

    def __init__(
        self,
        gram: GramTensor,
        traits: Traits,
        targets: Targets,
        observed: Observed,
        kind: str,
        learn_powers: bool,
    ) -> None:
        self.traits, self.targets, self.observed = traits, targets, observed
        self._gram, self._session = gram, gram.session
        self._kind, self._learn_powers = kind, learn_powers
        self._folds = Folds(observed.groups)
        self._pattern = Pattern(gram.session, self._folds.rows, self._folds.cols, gram.spans)
        self._y = self._share(observed.y)

    def held_out(self, weights: Weights, jitter: float) -> HeldOut:
        return self._solve(weights, jitter).held

    def evaluate(self, weights: Weights, jitter: float) -> tuple[float, Values]:
        """Raises `NotPositiveDefiniteError` where K does not factorize."""
        solved, graph = self._solve(weights, jitter), Graph()
        a, columns = solved.coefficients, self.observed.y.shape[1]
        direct: Values = {}
        if self._kind == "likelihood":
            loss = (columns * solved.log_determinant + float(np.vdot(self.observed.y, a))) / 2
            blocks = self._share(a)
            w = (columns / 2, solved.inverse, [[[block, block]] for block in blocks])
        else:
            loss, d_mean, d_variance, direct = self._held_out_loss(weights, solved.held)
            thin, entries = self._folds.pull_back(solved.held, d_mean, d_variance)
            pairs = zip(
                multiply(graph, solved.inverse, self._share(thin)), self._share(a), strict=True
            )
            sandwich = self._pattern.sandwich(graph, solved.inverse, entries)
            w = (-1.0, sandwich, [[[one, two], [two, one]] for one, two in pairs])
        d_gates, trace, d_powers = self._reduce(graph, weights.mixture, solved.gates, *w)
        d_noise = trace / self.observed.weights
        if not self.targets.classification:
            extra, d_extra = _replicate_loss(self.observed, solved.noise)
            loss, d_noise = loss + extra, d_noise + d_extra
        return loss, weights.pull_back(self.traits, d_gates, d_noise, d_powers) | direct

    def _solve(self, weights: Weights, jitter: float) -> _Solved:
        gates, noise = self._share(weights.gates(self.traits)), weights.noise(self.traits)
        graph, matrix, mixture = Graph(), {}, weights.mixture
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

    def _held_out_loss(self, weights: Weights, held: HeldOut) -> tuple[float, Array, Array, Values]:
        """The loss, and its gradient by the means, the variances and the softmax's own numbers."""
        if not self.targets.classification:
            columns, squares = held.residual.shape[1], (held.residual**2).sum(axis=1)
            loss = log_density_loss(held.residual, held.variance)
            d_variance = (columns - squares / held.variance) / held.variance / 2
            return loss, -held.residual / held.variance[:, None], d_variance, {}
        tau = np.exp(weights.values["log_temperature"])
        scores = self.observed.y - held.residual + self.targets.shift + weights.values["bias"]
        # Uneven weights count as their effective sample size, or a few heavy samples would
        # outweigh the priors.
        given = self.observed.weights
        effective = self.observed._replace(weights=given * given.sum() / (given @ given))
        loss, d_logits = cross_entropy(tau * scores, effective)
        direct = {"log_temperature": tau * np.vdot(d_logits, scores), "bias": tau * d_logits.sum(0)}
        return loss, tau * d_logits, np.zeros(len(scores)), direct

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
        for i, j in tiles:
            terms = [[left[0], right[1]] for left, right in zip(thin[i], thin[j], strict=True)]
            w, source = [scale, tiles[i, j], terms], self._gram.source(i, j)
            arguments = (mixture, source, w, gates[i], gates[j], i, j, self._learn_powers)
            parts.append(graph.add(_reduce_tile, *arguments))
        (sums,) = self._session.compute(graph, [add_up(graph, parts)])
        d_gates, trace = ([sums[name, i] for i in range(len(gates))] for name in ("gates", "trace"))
        return np.concatenate(d_gates), np.concatenate(trace), sums["powers"]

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
    return np.concatenate(blocks), picked, log_det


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


def _replicate_loss(observed: Observed, noise: Array) -> tuple[float, Array]:
    """What different targets at the same features say of the noise, and the gradient."""
    count = (observed.replicates - 1) * observed.y.shape[1]
    noise = np.where(count > 0, noise, 1.0)
    loss = float((observed.scatter / noise + count * np.log(noise)).sum()) / 2
    return loss, (count - observed.scatter / noise) / noise / 2
