"""From samples to the stack of kernels that a solver takes."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array, Rows, spans, stack_rows
from lmkl_dask.data.blocks import RowBlocks, gather_rows
from lmkl_dask.data.checks import MISSING, row_states
from lmkl_dask.data.samples import Samples
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.execution.graph import Graph
from lmkl_dask.execution.session import Session
from lmkl_dask.gram.layers import Layer, Prepared, fit_layers, scalings_by_view
from lmkl_dask.gram.tensor import GramTensor, PreparedBlocks, gram_tile
from lmkl_dask.kernels import Kernel
from lmkl_dask.tiles.layout import lower_pairs
from lmkl_dask.tiles.store import TileStore

_REFERENCE_ROWS = 2048


@dataclass(frozen=True)
class Training:
    """What a method is given. `targets` is (sample, output); `codes` is None for regression."""

    session: Session
    samples: Samples
    layers: list[Layer]
    grams: Array
    targets: Array
    codes: Array | None
    rng: np.random.Generator


def require_complete(present: Array, names: list[str], first_row: int = 0) -> None:
    for row, view in np.argwhere(~present)[:1]:
        raise InputError(
            f"View {names[view]!r}, row {first_row + row} is missing (all NaN), and the classical "
            "methods need every view. Train with missing='mean' to fill in the view's mean, or use "
            "the localized Gaussian process."
        )


def imputing_layers(
    session: Session,
    samples: Samples,
    kernels: Mapping[str, tuple[str, Kernel]],
    scaling: Any,
    present: Array,
    rng: np.random.Generator,
) -> list[Layer]:
    """Each view's scaling and kernels, from a bounded draw of the samples that have it."""
    scalings = scalings_by_view(scaling, samples.views)
    order = rng.permutation(len(samples))
    layers = []
    for position, (view, values) in enumerate(samples.views.items()):
        rows = np.sort(order[present[order, position]][:_REFERENCE_ROWS])
        if not len(rows):
            raise InputError(f"View {view!r} is missing (all NaN) in every sample.")
        (reference,) = gather_rows(session, {view: values}, rows)
        own = [(name, kernel) for name, (owner, kernel) in kernels.items() if owner == view]
        layers += fit_layers(own, scalings[view], partial(imputing_layer, position, reference))
    return layers


def imputing_layer(
    position: int, reference: Rows, name: str, kernel: Kernel, scaling: str
) -> Layer:
    """A layer in which the mean of `reference` stands in for a missing row."""
    layer = Layer(name, position, kernel, reference, "standard" if scaling == "auto" else scaling)
    observed = reference[row_states(reference) < MISSING]
    mean = np.asarray(observed.mean(axis=0, dtype=np.float64))[None]
    layer.stand_in = sparse.csr_array(mean) if layer.sparse else mean
    return layer


def gather_stack(
    blocks: RowBlocks, layers: list[Layer], store: TileStore | None, log: bool = False
) -> Array:
    """The Gram tensor, made in tiles on the cluster and put together here, a few at a time."""
    session, cuts = blocks.session, blocks.spans
    samples = PreparedBlocks.of(blocks, layers)
    tensor = GramTensor(samples, store, keep=False, log=log)
    grams = np.empty((len(layers), cuts[-1].stop, cuts[-1].stop))
    pairs = list(lower_pairs(len(cuts)))
    with session.progress.stage("gather", len(pairs)) as advance:
        for wave in spans(len(pairs), session.resources().cores):
            graph = Graph()
            tasks = [graph.add(gram_tile, tensor.source(i, j)) for i, j in pairs[wave]]
            for (i, j), tile in zip(pairs[wave], session.compute(graph, tasks), strict=True):
                grams[:, cuts[i], cuts[j]] = tile
                if i != j:
                    grams[:, cuts[j], cuts[i]] = tile.swapaxes(1, 2)
            advance(len(tasks))
    if store:
        _fill_missing(grams, layers, session.fetch(samples.blocks), log)
    return grams


def _fill_missing(grams: Array, layers: list[Layer], blocks: list[Prepared], log: bool) -> None:
    """The store holds 0 for a missing view, where the stand-in's similarities are wanted."""
    present = np.concatenate([block.present for block in blocks])
    for at in np.flatnonzero(~present.all(axis=0)):
        features = stack_rows([block.features[at] for block in blocks])
        missing = np.flatnonzero(~present[:, at])
        tile = layers[at].tile(features[missing], features, log)
        grams[at, missing], grams[at][:, missing] = tile, tile.T


def normalize_stack(grams: Array, layers: list[Layer]) -> None:
    """To a mean diagonal of 1, in place. The layers apply the same factors to new samples."""
    for gram, layer in zip(grams, layers, strict=True):
        mean = np.diagonal(gram).mean()
        if not layer.exponential and mean > 0:
            gram /= mean
            layer.factor /= mean


def warn_of_flat_kernels(layers: list[Layer], n_samples: int) -> None:
    """A layer's variance is 0 for a constant kernel, and largest for the identity."""
    ceiling = 1 - 1.01 / min(n_samples, 200)
    faults = {
        "constant": [one for one in layers if one.variance <= 1e-6 * one.diagonal_mean],
        "nearly the identity": [
            one for one in layers if one.exponential and one.variance > ceiling
        ],
    }
    for fault, found in faults.items():
        if found:
            names = ", ".join(repr(layer.name) for layer in found[:5]) + ", ..." * (len(found) > 5)
            text = f"Kernel {names} is {fault} on this data. Check the features and the width."
            warnings.warn(text, DataWarning, stacklevel=5)
