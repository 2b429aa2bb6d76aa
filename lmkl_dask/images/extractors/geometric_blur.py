"""Geometric blur, after Berg and Malik: edges around a point, blurred more the farther they are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL.Image import Image
from scipy import linalg, ndimage

from lmkl_dask.arrays import Array
from lmkl_dask.images.extractors.base import Extractor, View, setting
from lmkl_dask.images.extractors.projection import learn_projection, project
from lmkl_dask.images.loading import WORKING_SIDE, grey_within
from lmkl_dask.kernels import pack_sets

_RINGS = {0: 1, 4: 8, 8: 8, 16: 10, 32: 12, 50: 12}
"""Radius in pixels, and the number of angles."""

_ACROSS_EDGE = ((0, 1), (1, 1), (1, 0), (1, -1))
_SPACING = 5
_LEAST_EDGE = 1e-3
_DISTORTION = 0.25 / 270


@dataclass(frozen=True, eq=False)
class GeometricBlur(Extractor):
    """Two views of the same placed descriptors: one kernel ignores places, the other does not."""

    kind = "geometric_blur"
    size: int = setting(300, 32, WORKING_SIDE)
    points: int = setting(200, 1, 1000)
    components: int = setting(32, 1, 204)

    def sample(self, image: Image) -> Array:
        return blur_descriptors(grey_within(image, self.size), self.points)[0]

    def learn(self, samples: Sequence[Array]) -> dict[str, Array]:
        return learn_projection(self.kind, samples, self.components)

    def views(self) -> list[View]:
        match = {"kind": "best_match", "dimension": self.components + 2}
        return [
            View(
                name,
                1 + self.points * (self.components + 2),
                {"kind": "repaired", "kernel": match | {"distortion": distortion}},
            )
            for name, distortion in ((self.kind, 0.0), (f"{self.kind}_distortion", _DISTORTION))
        ]

    def describe(self, image: Image) -> list[Array]:
        grey = grey_within(image, self.size)
        descriptors, places = blur_descriptors(grey, self.points)
        # From the centre, so that images of different shapes line up.
        points = np.hstack([project(descriptors, self.learned), places - np.divide(grey.shape, 2)])
        return 2 * list(pack_sets([points], self.points))


def blur_descriptors(grey: Array, count: int) -> tuple[Array, Array]:
    """Unit descriptors (point, 204) on strong edges, and their pixels (point, 2)."""
    channels = _edge_channels(grey)
    places = _spaced_points(channels.sum(axis=0), count)
    rings = []
    for radius, angles in _RINGS.items():
        turn = 2 * np.pi * np.arange(angles) / angles
        offsets = np.rint(radius * np.column_stack([np.sin(turn), np.cos(turn)])).astype(np.intp)
        rows, cols = (places[:, None] + offsets + radius).transpose(2, 0, 1)
        down, across = (_blurring(length, radius) for length in grey.shape)
        blurred = down @ channels @ across.T
        rings.append(blurred[:, rows, cols].transpose(1, 0, 2).reshape(len(places), 4 * angles))
    descriptors = np.hstack(rings)
    return descriptors / np.linalg.norm(descriptors, axis=1, keepdims=True), places


def _blurring(length: int, radius: int) -> Array:
    """A Gaussian blur as a matrix, with `radius` rows of zeros for either side of the image."""
    sigma = 0.5 * radius + 1
    apart = np.arange(length) / sigma
    weights = (apart <= 4) * np.exp(-(apart**2) / 2) / (sigma * np.sqrt(2 * np.pi))
    return np.pad(linalg.toeplitz(weights.astype(np.float32)), ((radius, radius), (0, 0)))


def _edge_channels(grey: Array) -> Array:
    """(direction, row, column): the gradient's strength, where it peaks across the edge."""
    down, across = np.gradient(ndimage.gaussian_filter(grey, 1.5))
    strength = np.hypot(down, across)
    turn = np.arctan2(down, across) % np.pi * (4 / np.pi)
    nearest, peaks = np.rint(turn) % 4, np.zeros(grey.shape, bool)
    for direction, step in enumerate(_ACROSS_EDGE):
        ahead, behind = (np.roll(strength, np.multiply(sign, step), (0, 1)) for sign in (1, -1))
        peaks |= (nearest == direction) & (strength > ahead) & (strength >= behind)
    thinned = np.pad((strength * (peaks & (strength > _LEAST_EDGE)))[1:-1, 1:-1], 1)
    apart = np.abs(turn - np.arange(4, dtype=np.float32)[:, None, None])
    return np.maximum(1 - np.minimum(apart, 4 - apart), 0) * thinned


def _spaced_points(strength: Array, count: int) -> Array:
    """The strongest edge pixels, none within the spacing of a stronger one that was taken."""
    candidates = np.argwhere(strength > 0)
    ranked = candidates[np.argsort(-strength[strength > 0], kind="stable")]
    taken: list[tuple[int, int]] = []
    blocked = np.zeros(np.add(strength.shape, 2 * _SPACING), bool)
    for row, col in ranked.tolist():
        if len(taken) == count:
            break
        if not blocked[row + _SPACING, col + _SPACING]:
            taken.append((row, col))
            blocked[row + 1 : row + 2 * _SPACING, col + 1 : col + 2 * _SPACING] = True
    return np.array(taken, np.intp).reshape(-1, 2)
