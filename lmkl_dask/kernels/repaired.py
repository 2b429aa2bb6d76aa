"""Makes a kernel of a similarity function that is not positive semidefinite."""

from hashlib import sha256
from typing import Annotated, Self

import numpy as np

from lmkl_dask.arrays import Array, Rows, dense, squared_norms
from lmkl_dask.errors import InputError
from lmkl_dask.kernels import settings
from lmkl_dask.kernels.algebra import Wrapper
from lmkl_dask.kernels.base import Kernel
from lmkl_dask.kernels.histograms import spread_out


class Repaired(Wrapper, kind="repaired"):
    """k(x, R) U diag(1/e) Uᵀ k(R, z), from the eigenpairs (e, U) of k on landmarks R.

    The landmarks are at most `n_landmarks` training samples. Each sample is compared with them
    only, so a costly similarity is evaluated N times `n_landmarks` times, not N² times.
    """

    landmarks_: Annotated[Rows, "landmarks(landmark, feature)"]
    projection_: Annotated[Array, "projection(landmark, direction)"]
    landmark_features_: Annotated[Array, "landmark_features(landmark, direction)"]
    discarded_mass_: Annotated[float, "discarded_mass"]

    def __init__(self, kernel: Kernel, n_landmarks: int = 512) -> None:
        self.kernel = kernel
        self.n_landmarks = n_landmarks

    def fit(self, reference: Rows) -> Self:
        chosen = spread_out(reference, settings.whole(self, "n_landmarks"))
        super().fit(reference)
        self.landmarks_ = super().prepare(chosen)
        square = self.kernel_.tile(self.landmarks_, self.landmarks_).astype(np.float64)
        values, vectors = np.linalg.eigh((square + square.T) / 2)
        # Eigenvalues no larger than the defect are noise, and would blow up on new samples.
        kept = values > max(-values[0], np.finfo(reference.dtype).eps * values[-1] * 10)
        if not kept.any():
            raise InputError(
                f"{type(self.kernel).__name__} is too far from a kernel to be repaired: its "
                f"eigenvalues run from {values[0]:.3g} to {values[-1]:.3g}."
            )
        self.projection_ = vectors[:, kept] / np.sqrt(values[kept])
        self.landmark_features_ = square @ self.projection_
        self.discarded_mass_ = float(np.abs(values[~kept]).sum() / np.abs(values).sum())
        return self

    def prepare(self, rows: Rows) -> Rows:
        landmarks, rows = self.landmarks_.astype(rows.dtype, copy=False), super().prepare(rows)
        # In a small training set every row is a landmark, whose similarities `fit` has paid for.
        known = {key: place for place, key in enumerate(_digests(landmarks))}
        places = np.array([known.get(key, -1) for key in _digests(rows)], np.intp)
        features, new = self.landmark_features_[places], np.flatnonzero(places < 0)
        if len(new):
            features[new] = self.kernel_.tile(rows[new], landmarks) @ self.projection_
        return features.astype(rows.dtype, copy=False)

    def tile(self, rows: Rows, cols: Rows) -> Array:
        return rows @ cols.T

    def diagonal(self, rows: Rows) -> Array:
        return squared_norms(rows)


def _digests(rows: Rows) -> list[bytes]:
    return [sha256(dense(rows[at : at + 1]).tobytes()).digest() for at in range(rows.shape[0])]
