"""Similarities that the user computed.

A sample's row holds its similarity to every training sample, then its similarity to itself and
its own place among the training samples. So rows can be subset and reordered like features.
"""

import warnings
from typing import Annotated, Any

import numpy as np

from lmkl_dask.arrays import Array, Rows, dense
from lmkl_dask.errors import InputError, NumericalWarning
from lmkl_dask.kernels import settings
from lmkl_dask.kernels.base import Kernel
from lmkl_dask.kernels.definiteness import defect, inverse_roots

MAX_SAMPLES = 20_000
"""The matrix is checked whole, in memory."""

_SELF, _PLACE = -2, -1
_AXES = "The axes are (sample, training sample, view)."


class Precomputed(Kernel, kind="precomputed"):
    """The view is a matrix (sample, training sample), square in training.

    `normalize` divides by the roots of both samples' self-similarities. `repair` replaces an
    asymmetric or indefinite matrix by the nearest Gram matrix, and maps new samples to match.
    """

    observed_: Annotated[Array, "observed(sample)"]
    factors_: Annotated[Array | None, "factors(observed_sample)"]
    eigenvalues_: Annotated[Array | None, "eigenvalues(direction)"]
    eigenvectors_: Annotated[Array | None, "eigenvectors(observed_sample, direction)"]
    discarded_mass_: Annotated[float, "discarded_mass"]

    def __init__(self, normalize: bool = False, repair: bool = False) -> None:
        self.normalize = normalize
        self.repair = repair

    @property
    def needs_self_similarity(self) -> bool:
        """Whether even predicted means need each new sample's similarity to itself."""
        return bool(self.normalize)

    def training_rows(self, name: str, matrix: Any) -> Rows:
        """Check the training matrix of view `name`, and lay it out in rows."""
        normalize, repair = settings.flag(self, "normalize"), settings.flag(self, "repair")
        _require_training_shape(name, matrix.shape)
        given = np.asarray(dense(matrix), dtype=np.float64)
        # A missing sample is a NaN row. Its column may hold anything.
        self.observed_ = np.asarray(~np.isnan(given).all(axis=1))
        if not self.observed_.any():
            raise InputError(f"Precomputed kernel {name!r} is NaN for every sample.")
        places = np.flatnonzero(self.observed_)
        square = given[np.ix_(places, places)]
        _require_finite(name, square, places)
        self.factors_ = None
        if normalize:
            _require_not_negative(name, np.diag(square), places)
            self.factors_ = inverse_roots(np.diag(square))
            square *= self.factors_
            square *= self.factors_[:, None]
        fault = defect(square)
        if fault and not repair:
            raise InputError(
                f"Precomputed kernel {name!r} {fault}. To use the nearest valid kernel, give it "
                'Precomputed(repair=True), or {kind = "precomputed", repair = true} in a job file.'
            )
        square = (square + square.T) / 2
        self.eigenvalues_ = None
        self.eigenvectors_ = None
        self.discarded_mass_ = 0.0
        if fault:
            square = self._repaired(name, square, fault)
        return self._laid_out(square, np.diag(square), self.observed_, places)

    def _repaired(self, name: str, square: Array, fault: str) -> Array:
        values, vectors = np.linalg.eigh(square)
        kept = values > 1e-10 * np.abs(values).max()
        if not kept.any():
            raise InputError(f"Precomputed kernel {name!r} has no positive eigenvalue to keep.")
        self.eigenvalues_, self.eigenvectors_ = values[kept], vectors[:, kept]
        self.discarded_mass_ = float(np.abs(values[~kept]).sum() / np.abs(values).sum())
        warnings.warn(
            f"Precomputed kernel {name!r} {fault}. The repair discarded "
            f"{self.discarded_mass_:.2%} of its eigenvalue mass.",
            NumericalWarning,
            stacklevel=2,
        )
        root = vectors[:, kept] * np.sqrt(values[kept])
        return root @ root.T

    def test_rows(self, name: str, matrix: Any, self_similarity: Array | None) -> Rows:
        """Lay out the similarities of new samples to the training samples."""
        expected = (matrix.shape[0], len(self.observed_))
        if tuple(matrix.shape) != expected:
            raise InputError(
                f"Precomputed kernel {name!r} has shape {matrix.shape}; expected {expected}. "
                + _AXES
            )
        given = np.asarray(dense(matrix), dtype=np.float64)[:, self.observed_]
        present = np.asarray(~np.isnan(given).all(axis=1))
        block = given[present]
        _require_finite(name, block, np.flatnonzero(present))
        own = self._own_similarities(name, self_similarity, present)
        if self.factors_ is not None:
            block = block * self.factors_ * inverse_roots(own)[:, None]
            own = (own > 0).astype(np.float64)
        if self.eigenvectors_ is not None and self.eigenvalues_ is not None:
            coordinates = block @ self.eigenvectors_
            block = coordinates @ self.eigenvectors_.T
            # Any less would give the sample a negative variance.
            own = np.maximum(own, (coordinates**2 / self.eigenvalues_).sum(axis=1))
        return self._laid_out(block, own, present, 0)

    def _own_similarities(self, name: str, given: Array | None, present: Array) -> Array:
        if given is None and self.needs_self_similarity:
            raise InputError(
                f"Precomputed kernel {name!r} is normalised, so prediction needs each sample's "
                "similarity to itself."
            )
        own = np.zeros(len(present)) if given is None else np.asarray(given, np.float64)
        if own.shape != present.shape:
            raise InputError(
                f"The self-similarities of {name!r} have shape {own.shape}; "
                f"expected {present.shape}."
            )
        _require_finite(name, own[present, None], np.flatnonzero(present))
        if self.normalize or not self.repair:
            _require_not_negative(name, own[present], np.flatnonzero(present))
        return own[present]

    def _laid_out(self, block: Array, own: Array, present: Array, places: Array | int) -> Rows:
        rows = np.zeros((len(present), len(self.observed_) + 2))
        rows[np.ix_(np.flatnonzero(present), np.flatnonzero(self.observed_))] = block
        rows[present, _SELF], rows[present, _PLACE] = own, places
        rows[~present] = np.nan
        return rows

    def tile(self, rows: Rows, cols: Rows) -> Array:
        return np.take(rows, cols[:, _PLACE].astype(np.intp), axis=1)

    def diagonal(self, rows: Rows) -> Array:
        return rows[:, _SELF].copy()


def _require_training_shape(name: str, shape: tuple[int, ...]) -> None:
    if tuple(shape) != (shape[0],) * 2:
        raise InputError(
            f"Precomputed kernel {name!r} has shape {shape}; training needs {(shape[0],) * 2}. "
            + _AXES
        )
    if shape[0] > MAX_SAMPLES:
        raise InputError(
            f"Precomputed kernel {name!r} has {shape[0]:,} samples; the limit is {MAX_SAMPLES:,}. "
            "Give the features and a kernel instead, which are worked on in tiles."
        )


def _require_finite(name: str, block: Array, row_numbers: Array) -> None:
    faulty = row_numbers[~np.isfinite(block).all(axis=1)]
    if len(faulty):
        raise InputError(
            f"Precomputed kernel {name!r}, row {faulty[0]} contains NaN or infinity. Only a row "
            "that is wholly NaN marks a missing sample."
        )


def _require_not_negative(name: str, own: Array, row_numbers: Array) -> None:
    faulty = np.flatnonzero(own < -1e-6 * own.max(initial=0))
    if len(faulty):
        raise InputError(
            f"Precomputed kernel {name!r} is not positive semidefinite: row "
            f"{row_numbers[faulty[0]]} has the similarity {own[faulty[0]]:.3g} to itself."
        )
