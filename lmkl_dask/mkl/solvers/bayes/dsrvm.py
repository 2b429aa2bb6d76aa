"""The doubly sparse RVM (Kaltwang, Todorovic and Pantic 2016).

y = Σ_m Σ_k w_m v_k κ_k(x, x_m), with a sparse prior on both w and v, and independent Gaussian
posteriors. Given one factor, the other is an RVM whose inner products Ω are expectations.
"""

from dataclasses import dataclass

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.mkl.solvers.bayes.regression import ACTIONS_PER_ROUND, MAX_NOISE_PRECISION
from lmkl_dask.mkl.solvers.bayes.search import Products, RelevanceSearch, posterior_covariance
from lmkl_dask.mkl.solvers.columns import Columns
from lmkl_dask.mkl.solvers.expansion import side_by_side
from lmkl_dask.mkl.solvers.solution import Solution, Stopping, shares, summed_history

KERNELS, VECTORS = 0, 1
_HALF_STEP_PAIRS = 10
_PATIENCE = 5


@dataclass
class Factor:
    """The posterior of v or of w. `log_volume` is log det Σ + Σ log α."""

    active: Array
    precisions: Array
    mean: Array
    covariance: Array
    log_volume: float = 0.0

    @classmethod
    def single(cls, index: int) -> "Factor":
        return cls(np.array([index]), np.ones(1), np.ones(1), np.zeros((1, 1)))

    @property
    def second_moment(self) -> Array:
        return self.covariance + np.outer(self.mean, self.mean)

    @property
    def divergence(self) -> float:
        """From the prior."""
        spread = self.precisions @ (self.mean**2 + np.diag(self.covariance))
        return (spread - len(self.active) - self.log_volume) / 2

    def rescale(self, factor: float) -> None:
        self.mean = self.mean * factor
        self.covariance = self.covariance * factor**2
        self.precisions = self.precisions / factor**2


class DoublySparseModel:
    """`columns` is (kernel, vector, sample). `side` is KERNELS or VECTORS, its first two axes."""

    def __init__(self, columns: Array, target: Array, kernel: int, vector: int) -> None:
        self._columns, self._target = columns, target
        self._alignments = columns @ target
        self.factors = [Factor.single(kernel), Factor.single(vector)]
        self.noise_precision = 1.0
        self.bound = -np.inf
        self._candidates: dict[int, tuple[Array, Array, Array]] = {}
        # Inner products of the active columns, as (kernel, kernel, vector, vector). With them
        # a half-step does not depend on the number of samples.
        self._inner = np.full((1, 1, 1, 1), np.sum(columns[kernel, vector] ** 2))

    def half_step(self, side: int) -> None:
        """The best posterior of one factor given the other, then the best noise."""
        own, other = self.factors[side], self.factors[1 - side]
        inner = self._inner.reshape(self._inner.shape[0] ** 2, -1)
        omega = (inner if side == KERNELS else inner.T) @ other.second_moment.ravel()
        omega = omega.reshape(len(own.active), -1)
        projections = self._projections(side, own.active)
        tau, n_samples = self.noise_precision, len(self._target)
        own.covariance, own.log_volume = posterior_covariance(own.precisions, tau * omega)
        own.mean = tau * own.covariance @ projections
        misfit = self._target @ self._target - 2 * projections @ own.mean
        misfit += np.vdot(omega, own.second_moment)
        tau = self.noise_precision = 1 / max(misfit / n_samples, 1 / MAX_NOISE_PRECISION)
        fit = (n_samples * np.log(tau / (2 * np.pi)) - tau * misfit) / 2
        self.bound = fit - own.divergence - other.divergence

    def settle(self, side: int, tol: float) -> None:
        """Alternate half-steps, beginning with `side`."""
        for _ in range(_HALF_STEP_PAIRS):
            before = self.bound
            self.half_step(side)
            self.half_step(1 - side)
            if self.bound - before <= tol:
                break
        self.rebalance()

    def rebalance(self) -> None:
        """(w / c, c v) is the same model; keep the two from drifting apart."""
        lengths = [np.linalg.norm(factor.mean) for factor in self.factors]
        if min(lengths) > 0:
            for factor, length in zip(self.factors, lengths, strict=True):
                factor.rescale(np.sqrt(np.prod(lengths)) / length)

    def act(self, side: int, tol: float, min_gain: float = 0.0) -> None:
        """The best action on one factor's precisions, then those that need no new column."""
        own = self.factors[side]
        search = RelevanceSearch(
            self.products(side), own.active, own.precisions, self.noise_precision
        )
        search.improve(1, tol, min_gain, keep_one=True)
        search.improve(ACTIONS_PER_ROUND, tol, min_gain=np.inf, keep_one=True)
        before, own.active, own.precisions = own.active, search.active, search.precisions
        kept = np.flatnonzero(np.isin(before, own.active))
        if len(kept) < len(before):
            self._inner = self._inner.take(kept, 2 * side).take(kept, 2 * side + 1)
        if len(kept) < len(own.active):
            self._grow(side)

    def products(self, side: int) -> Products:
        """Those of Ω, which is never formed as a whole."""
        other = self.factors[1 - side]
        if side not in self._candidates or not np.array_equal(
            self._candidates[side][0], other.active
        ):
            self._candidates.pop(side, None)
            block = np.ascontiguousarray(self._columns.swapaxes(0, side)[:, other.active])
            self._candidates[side] = (other.active, block, block @ block.swapaxes(1, 2))
        _, block, own_inner = self._candidates[side]
        moment, flat = other.second_moment, block.reshape(len(block), -1)
        return Products(
            squares=np.tensordot(own_inner, moment),
            projections=self._projections(side, np.arange(len(block)))[:, None],
            rows=lambda chosen: (moment @ block[chosen]).reshape(len(chosen), -1) @ flat.T,
        )

    def _projections(self, side: int, chosen: Array) -> Array:
        other = self.factors[1 - side]
        return self._alignments.swapaxes(0, side)[chosen[:, None], other.active] @ other.mean

    def _grow(self, side: int) -> None:
        """Extend the inner products by the last active index of `side`."""
        own, other = self.factors[side].active, self.factors[1 - side].active
        block = self._columns.swapaxes(0, side)[own[:, None], other]
        new = block @ block[-1].T
        self._inner = np.pad(self._inner, [(0, int(axis // 2 == side)) for axis in range(4)])
        inner = self._inner if side == KERNELS else self._inner.transpose(2, 3, 0, 1)
        inner[:, -1], inner[-1] = new, new.swapaxes(1, 2)


def raise_bound(model: DoublySparseModel, stopping: Stopping) -> tuple[list[float], bool]:
    """The history of minus the bound, and whether several rounds gained under `tol` nats each."""
    history: list[float] = []
    model.settle(VECTORS, stopping.tol)
    stopping.record(history, -model.bound)
    stale = 0
    while stale < _PATIENCE and len(history) <= stopping.max_iter:
        for side in (VECTORS, KERNELS):
            model.act(side, stopping.tol, stopping.min_gain)
            model.settle(side, stopping.tol)
        stopping.record(history, -model.bound)
        stale = stale + 1 if history[-2] - history[-1] <= stopping.tol else 0
    return history, stale >= _PATIENCE


def fit_dsrvm(
    grams: Array, targets: Array, n_init: int, stopping: Stopping, rng: np.random.Generator
) -> Solution:
    """One model per output. The weights are the shares of |v|, averaged over the outputs."""
    columns = Columns.centred(grams)
    parts = [_fit_output(columns, target, n_init, stopping, rng) for target in targets.T]
    return Solution(
        side_by_side([part.expansion for part in parts]),
        shares(np.sum([part.weights for part in parts], axis=0)),
        summed_history([part.history for part in parts]),
        all(part.converged for part in parts),
    )


def _fit_output(
    columns: Columns, target: Array, n_init: int, stopping: Stopping, rng: np.random.Generator
) -> Solution:
    """Starts from the column best aligned with the target, then from others of the better half."""
    centre, spread = target.mean(), target.std() or 1.0
    standard = (target - centre) / spread
    ranking = np.argsort(-np.abs(columns.flat @ standard), kind="stable")
    starts = [ranking[0], *rng.choice(ranking[: (len(ranking) + 1) // 2], n_init - 1)]

    def fit_from(start: int) -> Solution:
        model = DoublySparseModel(columns.values, standard, *divmod(start, len(target)))
        history, converged = raise_bound(model, stopping)
        kernels, vectors = model.factors
        signed = np.zeros(len(columns.values))
        signed[kernels.active] = kernels.mean
        expansion = columns.mixed_expansion(
            vectors.active, signed[:, None], spread * vectors.mean[:, None], np.array([centre])
        )
        history = [value + len(target) * np.log(spread) for value in history]
        return Solution(expansion, shares(np.abs(signed)), history, converged)

    return min(map(fit_from, starts), key=lambda one: one.history[-1])
