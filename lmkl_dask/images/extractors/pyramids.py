"""The features of the two pyramid match kernels over SIFT."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL.Image import Image
from sklearn.cluster import MiniBatchKMeans

from lmkl_dask.arrays import Array, squared_norms
from lmkl_dask.images.extractors.base import Extractor, View, setting
from lmkl_dask.images.extractors.projection import learn_projection, pooled, project
from lmkl_dask.images.extractors.sift import PATCH, STRIDE, dense_sift
from lmkl_dask.images.loading import WORKING_SIDE, grey_within
from lmkl_dask.kernels import pack_sets


@dataclass(frozen=True, eq=False)
class _OverSift(Extractor):
    size: int = setting(300, 32, WORKING_SIDE)

    def sample(self, image: Image) -> Array:
        return dense_sift(grey_within(image, self.size))[0]


@dataclass(frozen=True, eq=False)
class SiftSet(_OverSift):
    """The set of an image's descriptors, reduced to a few principal components."""

    kind = "pyramid_match"
    components: int = setting(10, 1, 128)

    def learn(self, samples: Sequence[Array]) -> dict[str, Array]:
        return learn_projection(self.kind, samples, self.components)

    def views(self) -> list[View]:
        kernel = {"kind": "pyramid_match", "dimension": self.components}
        return [View(self.kind, 1 + self._capacity * self.components, kernel)]

    def describe(self, image: Image) -> list[Array]:
        return list(pack_sets([project(self.sample(image), self.learned)], self._capacity))

    @property
    def _capacity(self) -> int:
        return ((self.size - PATCH) // STRIDE + 1) ** 2


@dataclass(frozen=True, eq=False)
class SpatialPyramid(_OverSift):
    """Counts of visual words in ever finer grids, weighted so that they sum to 1."""

    kind = "spatial_pyramid"
    words: int = setting(200, 2, 2000)
    levels: int = setting(2, 0, 3)

    def learn(self, samples: Sequence[Array]) -> dict[str, Array]:
        clusters = MiniBatchKMeans(self.words, batch_size=4096, n_init=1, random_state=0)
        return {"words": clusters.fit(pooled(self.kind, samples, self.words)).cluster_centers_}

    def views(self) -> list[View]:
        cells = sum(4**level for level in range(self.levels + 1))
        return [View(self.kind, self.words * cells, "intersection")]

    def describe(self, image: Image) -> list[Array]:
        descriptors, places = dense_sift(grey_within(image, self.size))
        vocabulary = self.learned["words"]
        words = (squared_norms(vocabulary) - 2 * descriptors @ vocabulary.T).argmin(axis=1)
        parts = []
        for level in range(self.levels + 1):
            cells = (places * 2**level).astype(np.intp) @ [2**level, 1]
            counts = np.bincount(cells * self.words + words, minlength=self.words * 4**level)
            parts.append(counts * 2.0 ** (max(level - 1, 0) - self.levels))
        return [np.concatenate(parts) / len(words)]
