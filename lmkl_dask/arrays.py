"""Array types, and the few operations that treat dense, sparse and rounded rows alike."""

import weakref
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array: TypeAlias = NDArray[Any]
Rows: TypeAlias = Any
"""Samples in rows, in memory: a 2-D NumPy array, a SciPy CSR array, or `RoundedRows`."""

_NORMS: dict[int, Array] = {}


@dataclass(frozen=True, eq=False)
class RoundedRows:
    """Rows in 8-bit integers. Each stands for its `codes` times its scale, in the scales' type."""

    codes: Any
    """(row, feature), in memory or in a store."""
    scales: Array
    squares: Array
    """The sum of each row's squared codes."""

    LARGEST: ClassVar[int] = 127
    WIDEST: ClassVar[int] = 2**31 // LARGEST**2
    """With more features, a product might not fit 32 bits."""

    def __post_init__(self) -> None:
        if len(self.codes) != len(self.scales):
            raise ValueError(f"{len(self.codes)} rows of codes have {len(self.scales)} scales.")

    @classmethod
    def of(cls, rows: Array) -> Self:
        """The scales have the digits of float32, so both precisions mean the same points."""
        narrow = rows.astype(np.float32, copy=False)
        scales = np.abs(narrow).max(axis=1) / cls.LARGEST
        # A row too small for a scale of full precision counts as zeros.
        usable = np.where(scales >= np.finfo(np.float32).tiny, scales, 1)
        steps = narrow / usable[:, None]
        codes = np.rint(steps, out=steps).astype(np.int8, order="C")
        return cls.of_codes(codes, scales.astype(rows.dtype))

    @classmethod
    def of_codes(cls, codes: Array, scales: Array) -> Self:
        return cls(codes, scales, np.einsum("ij,ij->i", codes, codes, dtype=np.int32))

    @property
    def shape(self) -> tuple[int, int]:
        return self.codes.shape

    @property
    def dtype(self) -> np.dtype:
        return self.scales.dtype

    @property
    def nbytes(self) -> int:
        return len(self) * self.shape[1] + self.scales.nbytes + self.squares.nbytes

    def astype(self, dtype: Any, copy: bool = False) -> Self:
        return replace(self, scales=self.scales.astype(dtype, copy=copy))

    def __len__(self) -> int:
        return len(self.scales)

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(self.codes[rows], self.scales[rows], self.squares[rows])

    def __setitem__(self, rows: slice, other: Self) -> None:
        self.codes[rows], self.scales[rows] = other.codes, other.scales
        self.squares[rows] = other.squares

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self.codes[:] * self.scales[:, None], dtype)

    def __sizeof__(self) -> int:
        """By which Dask decides what to spill and where to run a task."""
        return self.nbytes


def unrounded(rows: Rows) -> Rows:
    """Rounded rows as the floats that they stand for, and others as they are."""
    return np.asarray(rows) if isinstance(rows, RoundedRows) else rows


def dense(rows: Rows) -> Array:
    return rows.toarray() if sparse.issparse(rows) else unrounded(rows)


def stack_rows(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    if all(isinstance(part, RoundedRows) for part in parts):
        fields = zip(*((part.codes, part.scales, part.squares) for part in parts), strict=True)
        return RoundedRows(*map(np.concatenate, fields))
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)


def with_norms(rows: Rows) -> Rows:
    """The same rows, which must no longer change, with `squared_norms` worked out for good."""
    if isinstance(rows, RoundedRows):
        return rows
    twin, norms = copy(rows) if sparse.issparse(rows) else rows.view(), squared_norms(rows)
    _NORMS[id(twin)] = norms
    weakref.finalize(twin, _NORMS.pop, id(twin))
    return twin


def squared_norms(rows: Rows) -> Array:
    if (known := _NORMS.get(id(rows))) is not None:
        return known.copy()  # kernels work in place
    if isinstance(rows, RoundedRows):
        return rows.squares.astype(rows.dtype) * rows.scales**2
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
