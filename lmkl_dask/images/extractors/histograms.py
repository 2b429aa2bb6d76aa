"""Histograms of colours, gradients and local binary patterns."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from PIL.Image import Image
from skimage import feature

from lmkl_dask.arrays import Array
from lmkl_dask.images.extractors.base import Extractor, View, setting
from lmkl_dask.images.loading import WORKING_SIDE, grey_square

_PATTERNS = 59
_RADII = (1, 2, 3)


@dataclass(frozen=True, eq=False)
class Colour(Extractor):
    """The joint histogram of hue, saturation and value."""

    kind = "colour"
    hues: int = setting(12, 1, 64)
    levels: int = setting(4, 1, 16)

    def views(self) -> list[View]:
        return [View(self.kind, self.hues * self.levels**2, "chi2")]

    def describe(self, image: Image) -> list[Array]:
        hue, saturation, value = np.asarray(image.convert("HSV"), np.int32).reshape(-1, 3).T
        # Red lies where hue wraps around, so the first bin is centred there.
        bins = (hue * self.hues + 128) // 256 % self.hues
        for channel in (saturation, value):
            bins = bins * self.levels + channel * self.levels // 256
        return [_shares(bins, self.views()[0].features)]


@dataclass(frozen=True, eq=False)
class Hog(Extractor):
    """Oriented gradients in `cells` by `cells` cells, normalised in blocks of 2 by 2."""

    kind = "hog"
    cells: int = setting(8, 2, 32)
    cell_size: int = setting(16, 4, 32)

    def views(self) -> list[View]:
        return [View(self.kind, 36 * (self.cells - 1) ** 2, "rbf")]

    def describe(self, image: Image) -> list[Array]:
        grey = grey_square(image, self.cells * self.cell_size)
        return [feature.hog(grey, 9, (self.cell_size, self.cell_size), cells_per_block=(2, 2))]


@dataclass(frozen=True, eq=False)
class Lbp(Extractor):
    """Uniform local binary patterns of the whole image, at three radii."""

    kind = "lbp"
    size: int = setting(128, 16, WORKING_SIDE)

    def views(self) -> list[View]:
        return [View(self.kind, _PATTERNS * len(_RADII), "chi2")]

    def describe(self, image: Image) -> list[Array]:
        grey = grey_square(image, self.size)
        return [np.concatenate([_shares(_patterns(grey, r), _PATTERNS) for r in _RADII])]


@dataclass(frozen=True, eq=False)
class LbpGrid(Extractor):
    """A view for each patch of an aligned image, such as a face."""

    kind = "lbp_grid"
    cells: int = setting(6, 1, 16)
    cell_size: int = setting(20, 4, 64)

    def views(self) -> list[View]:
        places = product(range(self.cells), repeat=2)
        return [View(f"lbp_r{row}c{col}", _PATTERNS, "rbf") for row, col in places]

    def describe(self, image: Image) -> list[Array]:
        codes = _patterns(grey_square(image, self.cells * self.cell_size + 2), radius=1)
        bands = np.vsplit(codes, self.cells)
        return [_shares(one, _PATTERNS) for band in bands for one in np.hsplit(band, self.cells)]


def _patterns(grey: Array, radius: int) -> Array:
    """Without the border, where a pixel lacks neighbours."""
    codes = feature.local_binary_pattern(grey, 8, radius, method="nri_uniform")
    return codes[radius:-radius, radius:-radius].astype(np.intp)


def _shares(bins: Array, count: int) -> Array:
    return np.bincount(bins.ravel(), minlength=count) / bins.size
