"""The experts: for each view, a small Gaussian process on it alone, and one on all the others.

They take their layers from the learned kernel, and share one basis of bounded size. Where the
joint model has seen more samples than that, an expert also leans on that model's terms for its
layers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from scipy.optimize import nnls

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.gp.kernel.covariance import Points
from lmkl_dask.gp.kernel.localized import LocalizedKernel
from lmkl_dask.gp.learning.leave_one_out import HeldOut, factor
from lmkl_dask.gp.likelihoods import Likelihood, Observed
from lmkl_dask.gp.selection.screening import Screen
from lmkl_dask.storage.schema import Stored

_NOISES = np.geomspace(1e-7, 10, 17)
_TUNING_SAMPLES = 300
_PRIOR_SAMPLES = 10
"""What the first guess at an expert's share of its own prediction is worth."""


@dataclass(frozen=True)
class ExpertKernels(Stored, kind="expert_kernels"):
    """`alone` and `without` name each view's two experts. With two views, they coincide."""

    members: Annotated[Array, "members(expert, layer)"]
    joint_shares: Annotated[Array, "joint_shares(expert, layer)"]
    """Of each layer in the expert's own joint view."""
    alone: Annotated[Array, "alone(view)"]
    without: Annotated[Array, "without(view)"]
    usual_gates: Annotated[Array, "usual_gates(layer)"]
    sizes: Annotated[Array, "sizes(expert)"]
    """Of each kernel's diagonal, which is also its intercept."""
    noises: Annotated[Array, "noises(expert)"]

    @classmethod
    def fit(
        cls, kernel: LocalizedKernel, points: Points, likelihood: Likelihood, observed: Observed
    ) -> Self:
        """Fewer views leave more unexplained, so each expert gets its own noise."""
        members, (alone, without) = expert_members(kernel)
        own = members[alone]
        in_joint = members & np.isin(np.arange(own.shape[1]), kernel.weights.structure.joint)
        in_joint &= (in_joint @ own.T).sum(axis=1, keepdims=True) > 1
        squares = (points.gates**2).sum(axis=2)
        usual = np.sqrt(squares.sum(axis=0) / (squares > 0).sum(axis=0).clip(1))
        shares = in_joint / in_joint.sum(axis=1, keepdims=True).clip(1)
        sizes, noises = np.zeros((2, len(members)))
        made = cls(members, shares, alone, without, usual, sizes, noises)

        few = points.take(slice(_TUNING_SAMPLES)).astype(np.float64)
        tiles = ExpertTiles(made, kernel, kernel.gram(few, few), few.gates, few.gates)
        screen = Screen(likelihood, observed.take(slice(_TUNING_SAMPLES)))
        curved = kernel.weights.structure.exponential
        for at, layers in enumerate(members):
            (matrix,) = tiles.of(slice(at, at + 1))
            blind = np.diagonal(matrix) == 0
            sizes[at] = 1.0 if blind.all() else np.diagonal(matrix)[~blind].mean()
            # Beside a linear term, which may be far larger than the targets, noise is far smaller.
            choices = _NOISES[_NOISES > 1e-4] if np.compress(layers, curved).all() else _NOISES
            noises[at] = (
                sizes[at] * screen.tuned(matrix / sizes[at] + np.diag(blind), choices).noise
            )
        return made

    def norms(self, gates: Array) -> Array:
        """(expert, sample): what brings a sample's gates on the expert's layers to the usual size.

        The joint model raises gates where a view is missing or odd, which an expert must not feel.
        """
        layers = self.members.shape[1]
        squares = np.einsum("ilm,ilm->li", gates[:, :layers], gates[:, :layers])
        usual = (squares > 0) * self.usual_gates[:layers, None] ** 2
        return np.sqrt(self.members @ usual / (self.members @ squares + 1e-300))

    def factors(self, gates: Array) -> Array:
        """(2, expert, sample): the `norms`, and the gates of each expert's own joint view."""
        has_all = self.joint_shares @ gates[:, : self.members.shape[1]].any(axis=2).T > 1 - 1e-9
        return np.array([self.norms(gates), self.usual_gates[-1] * has_all])

    def own_terms(self, terms: Array, gates: Array) -> Array:
        """(sample, expert, column): the joint model's `terms` on each expert's layers."""
        return self.members @ terms[:, : self.members.shape[1]] * self.norms(gates).T[..., None]

    def factor(self, tiles: "ExpertTiles", at: int, noise: Array) -> Array:
        """The Cholesky factor of one expert. The joint model's `noise` says who has more."""
        (matrix,) = tiles.of(slice(at, at + 1))
        relative = noise / noise.mean() if noise.any() else 1.0
        blind = np.diagonal(matrix) == 0
        matrix += self.sizes[at]
        return factor(matrix, self.noises[at] * relative + self.sizes[at] * blind)


def expert_members(kernel: LocalizedKernel) -> tuple[Array, Array]:
    """The layers of each expert, as (expert, layer), and each view's `alone` and `without`."""
    own = kernel.views[:, None] == [layer.position for layer in kernel.layers]
    members, places = np.unique(np.vstack([own, ~own]), axis=0, return_inverse=True)
    return members, places.reshape(2, -1)


class ExpertTiles:
    """The experts' kernels between two blocks of samples, without their intercepts.

    `col_factors` are the `factors` of the columns' gates, where these are known.
    """

    def __init__(
        self,
        experts: ExpertKernels,
        kernel: LocalizedKernel,
        gram: Sequence[Array],
        row_gates: Array,
        col_gates: Array,
        col_factors: Array | None = None,
    ) -> None:
        mixture, dtype = kernel.weights.mixture, gram[0].dtype
        layers = mixture._replace(joint=()).layers(gram, row_gates, col_gates)
        self._shape = (-1, *gram[0].shape)
        self._members = experts.members.astype(dtype)
        self._layers = layers.reshape(len(gram), -1)
        col_factors = experts.factors(col_gates) if col_factors is None else col_factors
        sides = experts.factors(row_gates).astype(dtype), col_factors.astype(dtype, copy=False)
        self._norms, self._joint = zip(*sides, strict=True)
        self._joint_shares = (experts.joint_shares * mixture.powers[-1]).astype(dtype)
        if self._joint_shares.any():
            self._logs = np.reshape(gram, (len(gram), -1))

    def of(self, experts: slice, heard: Array | None = None) -> Array:
        """(expert, row, column). `heard` picks the layers to sum, the joint view being the last."""
        members, shares = self._members[experts], self._joint_shares[experts]
        if heard is not None:
            members = members * heard[: members.shape[1]]
        tiles = (members @ self._layers).reshape(self._shape)
        tiles *= self._norms[0][experts, :, None]
        tiles *= self._norms[1][experts, None]
        if shares.any() and (heard is None or heard[-1]):
            (wanted,) = shares.any(axis=1).nonzero()
            joint = np.exp(shares[wanted] @ self._logs).reshape(self._shape)
            joint *= self._joint[0][experts][wanted, :, None]
            joint *= self._joint[1][experts][wanted, None]
            tiles[wanted] += joint
        return tiles


@dataclass(frozen=True)
class Experts(Stored, kind="experts"):
    """An expert's scores are tile · coefficients + term_slopes · the joint's terms + offsets."""

    kernels: Annotated[ExpertKernels, "kernels"]
    features: Annotated[list[Rows], "features(basis, feature)"]
    gates: Annotated[Array, "gates(basis, layer, rank)"]
    coefficients: Annotated[Array, "coefficients(expert, basis, output)"]
    term_slopes: Annotated[Array, "term_slopes(expert, output)"]
    offsets: Annotated[Array, "offsets(expert, output)"]

    @classmethod
    def of(cls, kernels: ExpertKernels, points: Points, coefficients: Sequence[Array]) -> Self:
        """Experts that predict Y, each by itself with its `coefficients`."""
        solved = np.array(coefficients)
        offsets = kernels.sizes[:, None] * solved.sum(axis=1)
        return cls(kernels, points.features, points.gates, solved, np.zeros_like(offsets), offsets)

    def calibrated(
        self,
        likelihood: Likelihood,
        observed: Observed,
        means: Array,
        terms: Array,
        gates: Array,
        own_share: float,
    ) -> tuple[Self, Array]:
        """Experts that give scores, and their held-out scores as (sample, expert, column).

        `means` are their own held-out predictions of Y, and `terms` the joint model's. `own_share`
        is a first guess at how much the former count.
        """
        parts = np.stack([means, self.kernels.own_terms(terms, gates)], axis=3)
        slopes = np.empty((*self.offsets.shape, 2))
        offsets = np.empty_like(self.offsets)
        for at, has_views in enumerate(self.kernels.norms(gates) > 0):
            rows = has_views if has_views.any() else slice(None)
            known = observed.take(rows)
            shares, bias = _stacked(parts[rows, at], known, own_share)
            held = HeldOut(known.y - parts[rows, at] @ shares - bias, np.ones(len(known.y)), [])
            calibration = likelihood.calibrated(held, known, likelihood.starting_calibration())
            slope, offset = likelihood.line(calibration)
            slopes[at] = np.outer(slope, shares)
            offsets[at] = slope * bias + offset
        made = replace(
            self,
            coefficients=self.coefficients * slopes[:, None, :, 0],
            term_slopes=slopes[..., 1],
            offsets=self.offsets * slopes[..., 0] + offsets,
        )
        return made, (parts * slopes).sum(axis=3) + offsets

    @property
    def basis(self) -> Points:
        return Points(self.features, self.gates, np.zeros(len(self.gates)))

    @cached_property
    def _factors(self) -> Array:
        return self.kernels.factors(self.gates)

    def tiles(self, kernel: LocalizedKernel, gram: Sequence[Array], gates: Array) -> ExpertTiles:
        """Between the samples with these `gates` and the basis."""
        return ExpertTiles(self.kernels, kernel, gram, gates, self.gates, self._factors)

    def scores(self, tiles: Array, terms: Array, gates: Array) -> Array:
        """(sample, expert, column), from the experts' `tiles` between the samples and the basis."""
        own = (tiles @ self.coefficients.astype(tiles.dtype, copy=False)).transpose(1, 0, 2)
        return own + self.kernels.own_terms(terms, gates) * self.term_slopes + self.offsets


def _stacked(parts: Array, observed: Observed, guess: float) -> tuple[Array, Array]:
    """The shares of two predictions (sample, column, part) that fit Y best, and a bias."""
    weights = observed.weights / observed.weights.mean() * ~observed.lone
    means = np.average(parts, axis=0, weights=observed.weights)
    centre = np.average(observed.y, axis=0, weights=observed.weights)
    roots = np.sqrt(weights)[:, None]
    design = ((parts - means) * roots[..., None]).reshape(-1, 2)
    wanted = ((observed.y - centre) * roots).ravel()
    # The prior counts as some samples with the errors of the guess, so it spares an exact line.
    errors = observed.y - centre - (parts - means) @ [guess, 1 - guess]
    pull = np.sqrt(_PRIOR_SAMPLES * np.mean(errors**2)) + 1e-12
    system = np.vstack([design, pull * np.eye(2)])
    shares = nnls(system, np.append(wanted, [pull * guess, pull * (1 - guess)]))[0]
    return shares, centre - means @ shares
