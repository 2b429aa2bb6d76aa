"""The check at the door: every cell is a finite number, or its whole row is NaN."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.data.blocks import RowBlocks, block_size
from lmkl_dask.data.sparse_view import missing_sparse_rows
from lmkl_dask.errors import InputError
from lmkl_dask.execution.session import Session

_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)

OBSERVED, ALL_ZERO, MISSING, SOME_NAN, INFINITE, TOO_LARGE = range(6)
LARGEST = 1e100
"""Sums of the squares of larger cells could overflow."""


@dataclass(frozen=True)
class Scan:
    """`states` is (sample, view). `hashes` is equal for samples of equal content."""

    states: Array
    hashes: Array

    @property
    def present(self) -> Array:
        return self.states < MISSING


def scan(session: Session, views: Mapping[str, Any]) -> Scan:
    """One pass over all rows. It reports faults; `require_finite` refuses them."""
    parts = list(RowBlocks(session, views, block_size(views)).map(_scan_block, stage="check"))
    return Scan(*map(np.concatenate, zip(*parts, strict=True)))


def require_finite(states: Array, names: Sequence[str], first_row: int = 0) -> None:
    if not (faults := states > MISSING).any():
        return
    row, view = np.argwhere(faults)[0]
    where = f"View {names[view]!r}, row {first_row + row}"
    if states[row, view] == INFINITE:
        raise InputError(f"{where} contains infinity.")
    if states[row, view] == TOO_LARGE:
        raise InputError(f"{where} has a cell beyond ±{LARGEST:g}. Mend it, or rescale the view.")
    raise InputError(
        f"{where} contains NaN in some cells. Only a row that is wholly NaN marks a missing "
        "view; fill those cells in, or read the training data with the option impute."
    )


def row_states(rows: Rows) -> Array:
    if sparse.issparse(rows):
        owner = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))

        def any_in_row(flags: Array) -> Array:
            return np.bincount(owner[flags], minlength=rows.shape[0]) > 0

        states = np.where(any_in_row(rows.data != 0), OBSERVED, ALL_ZERO).astype(np.int8)
        states[any_in_row(np.abs(rows.data, dtype=np.float64) > LARGEST)] = TOO_LARGE
        states[any_in_row(np.isnan(rows.data))] = SOME_NAN
        states[any_in_row(np.isinf(rows.data))] = INFINITE
        states[missing_sparse_rows(rows)] = MISSING
        return states
    lowest = rows.min(axis=1, initial=0).astype(np.float64)
    largest = np.maximum(rows.max(axis=1, initial=0), -lowest)
    states = (largest == 0).astype(np.int8)  # OBSERVED or ALL_ZERO
    (odd,) = (~(largest <= LARGEST)).nonzero()
    if len(odd):
        gaps = np.isnan(rows[odd])
        states[odd] = TOO_LARGE
        states[odd[gaps.any(axis=1)]] = SOME_NAN
        states[odd[np.isinf(rows[odd]).any(axis=1)]] = INFINITE
        states[odd[gaps.all(axis=1)]] = MISSING
    return states


def _scan_block(views: list[Rows]) -> tuple[Array, Array]:
    states = np.column_stack([row_states(rows) for rows in views])
    hashes = np.zeros(len(states), np.uint64)
    for rows, state in zip(views, states.T, strict=True):
        hashes = _mix(hashes * _ODD + np.where(state == MISSING, _ODD, _row_hashes(rows)))
    return states, hashes


def _row_hashes(rows: Rows) -> Array:
    """A sum over cells to which zeros add nothing, so that sparse and dense rows agree."""
    salts = _mix(np.arange(1, rows.shape[1] + 1, dtype=np.uint64) * _ODD) | np.uint64(1)
    values = rows.data if sparse.issparse(rows) else rows
    cells = _mix(np.add(values, 0.0, dtype=np.float64).view(np.uint64))  # adding turns -0 into 0
    if not sparse.issparse(rows):
        return np.einsum("ij,j->i", cells, salts)
    running = np.cumsum(cells * salts[rows.indices])
    return np.diff(np.concatenate([np.zeros(1, np.uint64), running])[rows.indptr])


def _mix(bits: Array) -> Array:
    bits ^= bits >> _HALF
    bits *= _ODD
    bits ^= bits >> _HALF
    return bits
