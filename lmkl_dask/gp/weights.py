"""From the learned numbers to each sample's gates and noise, and the chain rule back.

    h[i, l] = Σ_p membership[i, p] α[l, p] · exp(view[l] + reliability[i, l]), or 0 if missing
    g[i, l] = h[i, l] · exp(scale + gap_scale · gap[i]) / (Σ_l h[i, l]²)^(balance / 2)

`gap` is half the log of all layers over those present. The published model is α alone.
"""

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.clustering.reliability import BINS
from lmkl_dask.gp.mixture import Mixture
from lmkl_dask.gram.layers import Layer
from lmkl_dask.storage.state import Stored

Values = dict[str, Array]


class Traits(NamedTuple):
    """All that the weights know of some samples."""

    present: Array
    """(sample, layer), without the joint view"""
    membership: Rows
    """(sample, cluster), sparse"""
    bins: Array
    """(sample, view, bin)"""
    agreement: Array
    """(sample, view): the agreement with the other views that the bins lead one to expect"""


class Weights(Stored):
    """`values` start as the plain average of the layers."""

    def __init__(
        self,
        layers: Sequence[Layer],
        joint_view: bool,
        intercept: bool,
        shape: tuple[int, int, int],
        noise: float,
    ) -> None:
        clusters, rank, columns = shape
        self.exponential = tuple(layer.exponential for layer in layers)
        self.intercept = float(intercept)
        positions, view_of = np.unique([layer.position for layer in layers], return_inverse=True)
        members = np.flatnonzero(self.exponential)
        joined = joint_view and len(set(view_of[members])) > 1
        self.joint = tuple(map(int, members)) if joined else ()
        # Which views' reliability each layer follows.
        self.follows = np.eye(len(positions))[view_of]
        if joined:
            self.follows = np.vstack([self.follows, self.follows[members].mean(axis=0)])
        count = len(self.follows)
        alpha = np.zeros((count, clusters, rank))
        alpha[..., 0] = count**-0.5
        zero = np.zeros(())
        self.values: Values = {
            "alpha": alpha,
            "scale": zero,
            "view": np.zeros(count),
            "balance": zero,
            "gap_scale": np.ones(()),
            "bin_trust": np.zeros(BINS),
            "agreement_trust": zero,
            "log_power": np.zeros(count),
            "shared_log_power": zero,
            "log_noise": np.log(np.array(max(noise, 1e-300))),
            "bin_noise": np.zeros(BINS),
            "agreement_noise": zero,
            "gap_noise": zero,
            "log_temperature": np.log(np.array(2.0)),
            "bias": np.zeros(columns),
        }

    def replace(self, values: Values) -> "Weights":
        changed = copy(self)
        changed.values = self.values | values
        return changed

    def plain_average(self) -> "Weights":
        """Equal weights on the views, at their first widths, with this model's noise level."""
        views = len(self.exponential)
        values = {name: np.zeros_like(value) for name, value in self.values.items()}
        values["alpha"][:views, :, 0] = views**-0.5
        values["balance"] = np.ones(())
        values["log_noise"] = self.values["log_noise"] - 2 * self.values["scale"]
        return self.replace(values)

    @property
    def mixture(self) -> Mixture:
        powers = np.exp(self.values["log_power"] + self.values["shared_log_power"])
        return Mixture(self.exponential, self.joint, powers, self.intercept)

    def gates(self, traits: Traits) -> Array:
        """(sample, layer, rank)"""
        local, factor, _, common = self._parts(traits)
        return local * (factor * common[:, None])[..., None]

    def noise(self, traits: Traits) -> Array:
        """The variance of an observation of weight 1."""
        terms = self._noise_terms(traits)
        slopes = sum(terms[name] @ np.ravel(self.values[name]) for name in terms)
        return np.exp(self.values["log_noise"] + slopes)

    def pull_back(self, traits: Traits, d_gates: Array, d_noise: Array, d_powers: Array) -> Values:
        local, factor, total, common = self._parts(traits)
        raw = local * factor[..., None]
        d_log_common = np.einsum("ilm,ilm->i", d_gates, raw) * common
        d_raw = d_gates * common[:, None, None]
        d_raw -= (self.values["balance"] * d_log_common / total)[:, None, None] * raw
        d_log_factor = np.einsum("ilm,ilm->il", d_raw, raw)
        d_trust = d_log_factor @ self.follows
        d_alpha = traits.membership.T @ (d_raw * factor[..., None]).reshape(len(raw), -1)
        d_log_noise = d_noise * self.noise(traits)
        d_log_power = d_powers * self.mixture.powers
        return {
            "alpha": d_alpha.reshape(-1, *raw.shape[1:]).transpose(1, 0, 2),
            "scale": d_log_common.sum(),
            "view": d_log_factor.sum(axis=0),
            "balance": -0.5 * d_log_common @ np.log(total),
            "gap_scale": d_log_common @ self._gap(traits),
            "bin_trust": np.einsum("iv,ivb->b", d_trust, traits.bins),
            "agreement_trust": np.asarray(np.vdot(d_trust, traits.agreement)),
            "log_power": d_log_power,
            "shared_log_power": d_log_power.sum(),
            "log_noise": d_log_noise.sum(),
            **{name: d_log_noise @ term for name, term in self._noise_terms(traits).items()},
        }

    def _parts(self, traits: Traits) -> tuple[Array, Array, Array, Array]:
        values = self.values
        count, clusters, rank = values["alpha"].shape
        by_cluster = values["alpha"].transpose(1, 0, 2).reshape(clusters, -1)
        local = (traits.membership @ by_cluster).reshape(-1, count, rank)
        trust = traits.bins @ values["bin_trust"] + traits.agreement * values["agreement_trust"]
        factor = np.exp(values["view"] + trust @ self.follows.T) * self._present(traits)
        total = np.einsum("ilm,ilm,il->i", local, local, factor**2) + 1e-100
        log_common = values["scale"] + values["gap_scale"] * self._gap(traits)
        return local, factor, total, np.exp(log_common - values["balance"] / 2 * np.log(total))

    def _present(self, traits: Traits) -> Array:
        """The joint view needs all its members: a mean over those shared would be indefinite."""
        if not self.joint:
            return traits.present
        return np.column_stack([traits.present, traits.present[:, self.joint].all(axis=1)])

    def _gap(self, traits: Traits) -> Array:
        present = self._present(traits)
        return 0.5 * np.log(present.shape[1] / np.maximum(present.sum(axis=1), 1))

    def _noise_terms(self, traits: Traits) -> Values:
        root = np.sqrt(traits.bins.shape[1])
        return {
            "bin_noise": traits.bins.sum(axis=1) / root,
            "agreement_noise": traits.agreement.sum(axis=1, keepdims=True) / root,
            "gap_noise": self._gap(traits)[:, None],
        }
