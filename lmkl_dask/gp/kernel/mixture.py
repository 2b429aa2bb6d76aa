"""One tile of K = Σ_l (g_l g_lᵀ) ∘ K_l^t_l, and the gradient that a tile of W = ∂loss/∂K gives.

Gates have the shape (sample, layer, rank). Exponential layers come as their logarithm.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lmkl_dask.arrays import Array, spans

_STRIP_BYTES = 2**19
"""The work goes in strips of rows that stay in the cache."""


class TermTiles(NamedTuple):
    """A tile by its terms: the `gated` layers as (layer, row, column), and the intercept."""

    gated: Array
    intercept: float

    def times(self, block: Array, rows: Array | None = None) -> Array:
        """tile[rows] @ block as (row, term, column)."""
        gated = self.gated if rows is None else self.gated.take(rows, axis=1)
        products = gated.reshape(-1, len(block)) @ block.astype(gated.dtype, copy=False)
        out = np.empty((gated.shape[1], len(gated) + 1, block.shape[1]))
        out[:, :-1] = products.reshape(len(gated), -1, block.shape[1]).transpose(1, 0, 2)
        out[:, -1] = self.intercept * (np.ones(len(block)) @ block)
        return out


class Mixture(NamedTuple):
    """`joint` lists the layers whose geometric mean is one more layer, the last."""

    exponential: tuple[bool, ...]
    joint: tuple[int, ...]
    powers: Array
    intercept: float

    def tile(self, gram: Sequence[Array] | Array, row_gates: Array, col_gates: Array) -> Array:
        out = np.full(gram[0].shape, self.intercept, gram[0].dtype)
        for strip, _, values in self._gated(gram, row_gates, col_gates):
            out[strip] += values
        return out

    def terms(self, gram: list[Array], row_gates: Array, col_gates: Array, block: Array) -> Array:
        """tile @ block as (row, term, column): one term for each layer, and then the intercept."""
        out = np.empty((len(row_gates), len(self.powers) + 1, block.shape[1]))
        out[:, -1] = self.intercept * (np.ones(len(block)) @ block)
        block = block.astype(gram[0].dtype, copy=False)
        for strip, layer, values in self._gated(gram, row_gates, col_gates):
            out[strip, layer] = values @ block
        return out

    def layers(self, gram: Sequence[Array], row_gates: Array, col_gates: Array) -> Array:
        """Each layer's gated tile, as (layer, row, column)."""
        out = np.empty((len(gram) + bool(self.joint), *gram[0].shape), gram[0].dtype)
        for strip, layer, values in self._gated(gram, row_gates, col_gates):
            out[layer, strip] = values
        return out

    def diagonal(self, diagonals: Sequence[Array], gates: Array) -> Array:
        """From each layer's own diagonal, which is 1 for an exponential kernel at any power."""
        each = np.column_stack([*diagonals, *[np.ones(len(gates))] * bool(self.joint)])
        return np.einsum("il,ilm,ilm->i", each, gates, gates) + self.intercept

    def gradient(
        self, gram: Array, w: Array, row_gates: Array, col_gates: Array, powers: bool
    ) -> tuple[Array, Array, Array]:
        """Of Σ W ∘ tile: by the rows' gates, the columns' gates, and (if asked) the powers."""
        row_gates, col_gates = _by_layer(row_gates, w.dtype), _by_layer(col_gates, w.dtype)
        d_rows, d_cols = np.zeros_like(row_gates), np.zeros_like(col_gates)
        d_powers = np.zeros(len(self.powers))
        for strip, layer, values, logs in self._strips(gram):
            values *= w[strip]
            d_rows[layer, strip] = values @ col_gates[layer]
            d_cols[layer] += values.T @ row_gates[layer, strip]
            if powers and logs is not None:
                values *= logs
                d_powers[layer] += np.vdot(row_gates[layer, strip], values @ col_gates[layer])
        return d_rows.transpose(1, 0, 2), d_cols.transpose(1, 0, 2), d_powers

    def _gated(
        self, gram: Sequence[Array] | Array, row_gates: Array, col_gates: Array
    ) -> Iterator[tuple[slice, int, Array]]:
        dtype = gram[0].dtype
        row_gates, col_gates = _by_layer(row_gates, dtype), _by_layer(col_gates, dtype)
        for strip, layer, values, _ in self._strips(gram):
            if row_gates.shape[2] == 1:
                values *= row_gates[layer, strip]
                values *= col_gates[layer, :, 0]
            else:
                values *= row_gates[layer, strip] @ col_gates[layer].T
            yield strip, layer, values

    def _strips(
        self, gram: Sequence[Array] | Array
    ) -> Iterator[tuple[slice, int, Array, Array | None]]:
        """Each layer's values, in a buffer that may be overwritten, and their logarithms."""
        rows, cols = gram[0].shape
        height = max(_STRIP_BYTES // (cols * gram[0].itemsize), 1)
        buffers = np.empty((2, min(height, rows), cols), gram[0].dtype)
        for strip in spans(rows, height):
            values, joint = buffers[:, : strip.stop - strip.start]
            for layer, exponential in enumerate(self.exponential):
                part = gram[layer][strip]
                if exponential:
                    yield strip, layer, _raised(part, self.powers[layer], values), part
                else:
                    values[...] = part
                    yield strip, layer, values, None
            if self.joint:
                np.add(gram[self.joint[0]][strip], gram[self.joint[1]][strip], out=joint)
                for layer in self.joint[2:]:
                    joint += gram[layer][strip]
                joint *= 1 / len(self.joint)
                yield strip, len(self.exponential), _raised(joint, self.powers[-1], values), joint


def _raised(logs: Array, power: float, out: Array) -> Array:
    return np.exp(logs if power == 1 else np.multiply(logs, float(power), out=out), out=out)


def _by_layer(gates: Array, dtype: np.dtype) -> Array:
    return np.ascontiguousarray(gates.transpose(1, 0, 2), dtype)
