"""How alike two samples are, by a model's kernel or by one that is made without labels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.data.checks import MISSING, row_states
from lmkl_dask.errors import InputError
from lmkl_dask.gp.blocks import RowCodes
from lmkl_dask.gp.kernel.covariance import Points
from lmkl_dask.gp.kernel.gates.base import Structure
from lmkl_dask.gp.kernel.gates.clusters import ClusterWeights
from lmkl_dask.gp.kernel.gates.views import ViewTerm
from lmkl_dask.gp.kernel.localized import LocalizedKernel, gate_inputs
from lmkl_dask.gp.kernel.neighbours import Neighbours
from lmkl_dask.gp.kernel.weights import Levels, Weights, Widths
from lmkl_dask.gp.learning.view_priors import with_view_priors
from lmkl_dask.gp.likelihoods import Calibration, Classes, Likelihood
from lmkl_dask.gp.model import Model
from lmkl_dask.gp.selection.scalings import candidates
from lmkl_dask.gram.layers import Layer, fit_layers, prepare
from lmkl_dask.kernels import Kernel
from lmkl_dask.kernels.names import assign_kernels

ANCHORS = 512
"""Random samples, whose mean is the centre of the pool."""


class Similarity:
    """The cosine between samples in the kernel's feature space, seen from the pool's centre.

    By the kernel itself, bland samples near the centre would resemble all others.
    """

    def __init__(self, kernel: LocalizedKernel, views: Sequence[Rows]) -> None:
        self.kernel = kernel
        self.points = points = embed(kernel, views).with_norms()
        tile = kernel.tile(points, points.take(slice(ANCHORS)))
        self._means = _inner_with_centre(tile)
        self._centre = _inner_with_centre(self._means[None])[0]
        self._lengths = self._lengths_of(points, self._means)

    def of(self, others: Points) -> Array:
        """(other, point)"""
        tile = self.kernel.tile(others, self.points)
        means = _inner_with_centre(tile)
        tile -= means[:, None]
        tile -= self._means - self._centre
        tile /= self._lengths_of(others, means)[:, None]
        tile /= self._lengths
        return tile

    def _lengths_of(self, points: Points, means: Array) -> Array:
        squares = self.kernel.diagonal(points) - 2 * means + self._centre
        return np.sqrt(squares.clip(1e-12)).astype(np.float32)


class Rarity:
    """A sample's distance to its third nearest of some random ones, over their own such distance.

    Like the local outlier factor, it shows a rare class that lies beside a dense one.
    """

    def __init__(self, kernel: LocalizedKernel, views: Sequence[Rows]) -> None:
        self.kernel = kernel
        self.points = embed(kernel, views).with_norms()
        reach = self._nearest(self.points, 4).distances[:, -1]
        self._reach = reach + 0.1 * reach.mean() + 1e-9  # that of copies is 0

    def of(self, others: Points) -> Array:
        distances, places = self._nearest(others, 3)
        return distances[:, -1] / self._reach[places].mean(axis=1)

    def _nearest(self, others: Points, count: int) -> Neighbours:
        distances = -2 * self.kernel.tile(others, self.points)
        distances += self.kernel.diagonal(others)[:, None]
        distances += self.kernel.diagonal(self.points)
        return Neighbours.among(distances, np.arange(distances.shape[1]), count)


def _inner_with_centre(tile: Array) -> Array:
    """The origin counts as one more anchor, so that a lone sample has a direction too."""
    anchors = tile[:, :ANCHORS]
    return anchors.sum(axis=1) / (anchors.shape[1] + 1)


def embed(kernel: LocalizedKernel, views: Sequence[Rows]) -> Points:
    return kernel.embed(views, RowCodes.new(np.full(views[0].shape[0], -1)), np.float32)


def model_kernel(model: Model) -> LocalizedKernel:
    """With the average gates for all samples, since a copy would get others than its original."""
    weights = model.kernel.weights
    flat = replace(
        weights,
        structure=replace(weights.structure, intercept=0.0),
        clusters=ClusterWeights(None, np.sqrt(model.summary.trust)[:, None, None]),
        levels=Levels(0.0),
        terms=[],
    )
    return LocalizedKernel(model.kernel.layers, None, flat, model.kernel.rounded)


def with_gates_of(kernel: LocalizedKernel, basis: Points) -> Points:
    """A model's training samples as its `model_kernel` takes them."""
    gates = basis.gates.any(axis=2, keepdims=True) * kernel.weights.cluster_gates[:, 0]
    return basis._replace(gates=gates).astype(np.float32)


def pool_kernel(views: Sequence[Rows], attributes: dict[str, dict[str, Any]]) -> LocalizedKernel:
    """The kernel that a fit starts from, on some raw rows of the views with these attributes."""
    kernels = assign_kernels(None, {name: own.get("kernel") for name, own in attributes.items()})
    layers = []
    for at, (view, own) in enumerate(attributes.items()):
        if (row_states(views[at]) < MISSING).any():
            named = [(name, kernel) for name, (of, kernel) in kernels.items() if of == view]
            layers += fit_layers(named, own.get("scaling", "auto"), partial(_layer, at, views[at]))
    layers = [layer for layer in layers if layer.variance > 1e-12 * layer.diagonal_mean] or layers
    if not layers:
        raise InputError("Every view is missing in the samples of the pool.")
    structure = Structure.of(layers, joint_view=True, intercept=False)
    zeros = np.zeros(structure.n_layers)
    equal = ClusterWeights.start(None, structure.n_layers, rank=1, seed=0)
    start = Weights(
        structure, equal, Levels(0.0), Widths(zeros), Calibration(zeros[:0]), [ViewTerm(zeros)]
    )
    codes = RowCodes.new(np.full(views[0].shape[0], -1))
    inputs = gate_inputs(layers, None, prepare(views, layers), codes)
    return LocalizedKernel(layers, None, with_view_priors(start, layers, inputs, 0))


def _layer(position: int, rows: Rows, name: str, kernel: Kernel, scaling: Any) -> Layer:
    if scaling == "auto":
        scaling = candidates(cast(Likelihood, Classes), rows.shape[1])[0]
    return Layer(name, position, kernel, rows, scaling, normalize=True)
