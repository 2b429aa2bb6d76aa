"""Array types, and the few operations that treat dense and sparse rows alike."""

import weakref
from collections.abc import Sequence
from copy import copy
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array: TypeAlias = NDArray[Any]
Rows: TypeAlias = Any
"""Samples in rows, in memory: a 2-D NumPy array or a SciPy CSR array."""

_NORMS: dict[int, Array] = {}


def dense(rows: Rows) -> Array:
    return rows.toarray() if sparse.issparse(rows) else rows


def stack_rows(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)


def with_norms(rows: Rows) -> Rows:
    """The same rows, which must no longer change, with `squared_norms` worked out for good."""
    twin, norms = copy(rows) if sparse.issparse(rows) else rows.view(), squared_norms(rows)
    _NORMS[id(twin)] = norms
    weakref.finalize(twin, _NORMS.pop, id(twin))
    return twin


def squared_norms(rows: Rows) -> Array:
    if (known := _NORMS.get(id(rows))) is not None:
        return known.copy()  # kernels work in place
    if sparse.issparse(rows):
        return np.asarray(rows.multiply(rows).sum(axis=1)).ravel()
    return np.einsum("ij,ij->i", rows, rows)


def mean_squared_distance(rows: Rows) -> float:
    """Over all pairs of rows, without forming the pairs."""
    if not sparse.issparse(rows):
        return 2 * float(rows.var(axis=0, dtype=np.float64).sum())
    centre = rows.mean(axis=0)
    return 2 * max(float(squared_norms(rows).mean() - centre @ centre), 0.0)


def row_means(values: Array) -> Array:
    """Along the last axis. This and the softmax skip checks that outweigh a few rows' work."""
    return np.add.reduce(values, axis=-1) / values.shape[-1]


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def softmax(logits: Array) -> Array:
    shares = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return shares / shares.sum(axis=-1, keepdims=True)


def spans(length: int, size: int) -> list[slice]:
    """Cut a range into pieces of one size; the last may be shorter."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
