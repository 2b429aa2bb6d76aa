"""Clusters in the joint space: fitted on a sample of positions, then assigned block by block."""

from typing import Annotated

import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn.cluster import MiniBatchKMeans
from sklearn.preprocessing import normalize

from lmkl_dask.arrays import Array, Rows, dense, spans
from lmkl_dask.kernels.euclidean import negative_squared_distances
from lmkl_dask.storage.schema import Stored

_SPECTRAL_LANDMARKS = 1000
_SPECTRAL_NEIGHBOUR = 7
_MOST_DENSE = 32


class SpectralMap(Stored, kind="spectral_map"):
    """Ng, Jordan and Weiss's embedding of some landmarks, extended to any sample by Nyström."""

    landmarks: Annotated[Array, "landmarks(landmark, dimension)"]
    width: Annotated[float, "width"]
    vectors: Annotated[Array, "vectors(landmark, direction)"]

    def __init__(self, landmarks: Array, dimensions: int) -> None:
        self.landmarks = landmarks
        near = np.sort(-negative_squared_distances(landmarks, landmarks), axis=1)
        self.width = 2 * float(near[:, min(_SPECTRAL_NEIGHBOUR, len(near) - 1)].mean()) or 1.0
        affinity = np.exp(negative_squared_distances(landmarks, landmarks) / self.width)
        root = affinity.sum(axis=1) ** -0.5
        values, vectors = np.linalg.eigh(affinity * root[:, None] * root)
        self.vectors = (vectors * root[:, None] / np.maximum(values, 1e-6))[:, -dimensions:]

    def __call__(self, positions: Array) -> Array:
        nearness = negative_squared_distances(positions, self.landmarks) / self.width
        return normalize(softmax(nearness, axis=1) @ self.vectors)


class Centroids(Stored, kind="regions"):
    """A sample belongs to its nearest centre, or with a `softness` to all, by its distances."""

    centres: Annotated[Array, "centres(cluster, dimension)"]
    softness: Annotated[float, "softness"]
    spectral: Annotated[SpectralMap | None, "spectral_map"]

    def __init__(
        self, centres: Array, softness: float = 0.0, spectral: SpectralMap | None = None
    ) -> None:
        self.centres, self.softness, self.spectral = centres, softness, spectral

    def __len__(self) -> int:
        return len(self.centres)

    def membership(self, positions: Array, given: Array) -> Rows:
        """Each sample's share in each cluster, as (sample, cluster): CSR for many hard clusters.

        A `given` of 0 or more decides. One past the last cluster is new, and shares in all alike.
        """
        if (new := given >= len(self)).any():
            known = self.membership(positions, np.where(new, -1, given))
            shares = np.where(new[:, None], 1 / len(self), dense(known))
            return sparse.csr_array(shares) if sparse.issparse(known) else shares
        if self.spectral:
            positions = self.spectral(positions)
        if self.softness:
            nearness = negative_squared_distances(positions, self.centres)
            shares = softmax(nearness / self.softness, axis=1)
            shares[given >= 0] = np.eye(len(self))[given[given >= 0]]
            return shares
        nearest = [
            negative_squared_distances(positions[span], self.centres).argmax(axis=1)
            for span in spans(len(positions), 256)
        ]
        clusters = np.where(given >= 0, given, np.concatenate(nearest))
        if len(self) <= _MOST_DENSE:
            return np.eye(len(self))[clusters]
        cells = (np.ones(len(clusters)), clusters, np.arange(len(clusters) + 1))
        return sparse.csr_array(cells, shape=(len(clusters), len(self)))


def find_clusters(positions: Array, count: int, spectral: bool, soft: bool, seed: int) -> Centroids:
    """Mini-batch k-means. `positions` come in a random order, so the first are a fair sample."""
    count = min(count, len(np.unique(positions[: 50 * count].round(9), axis=0)))
    embedding = SpectralMap(positions[:_SPECTRAL_LANDMARKS], count) if spectral else None
    points = embedding(positions) if embedding else positions
    means = MiniBatchKMeans(
        count, n_init=5, max_iter=20, tol=1e-4, reassignment_ratio=0, random_state=seed
    ).fit(points)
    softness = max(means.inertia_ / len(points), 1e-9) / 2 if soft else 0.0
    return Centroids(means.cluster_centers_, softness, embedding)


def given_clusters(positions: Array, given: Array, count: int) -> Centroids:
    """The user's clusters. A sample that comes without one takes the nearest centre."""
    known = given >= 0
    sums = np.zeros((count, positions.shape[1]))
    np.add.at(sums, given[known], positions[known])
    sizes = np.bincount(given[known], minlength=count)[:, None]
    return Centroids(np.where(sizes > 0, sums / np.maximum(sizes, 1), 1e6))
