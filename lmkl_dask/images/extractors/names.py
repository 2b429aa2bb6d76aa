"""Extractors by name, as Python arguments, flags and job files give them."""

from collections.abc import Mapping
from typing import Any

from lmkl_dask.errors import InputError, unknown_name
from lmkl_dask.images.extractors.base import Extractor
from lmkl_dask.images.extractors.embedding import Embedding
from lmkl_dask.images.extractors.geometric_blur import GeometricBlur
from lmkl_dask.images.extractors.histograms import Colour, Hog, Lbp, LbpGrid
from lmkl_dask.images.extractors.pyramids import SiftSet, SpatialPyramid

_BY_KIND: dict[str, Any] = {
    one.kind: one
    for one in (Colour, Hog, Lbp, LbpGrid, SiftSet, SpatialPyramid, GeometricBlur, Embedding)
}
_SETS = {
    "default": ["colour", "hog", "lbp", "spatial_pyramid"],
    "paper": ["pyramid_match", "spatial_pyramid", "geometric_blur"],
}
CLASSICAL_NOTE = (
    "The default features are classical ones. A pretrained network is usually far better: 99% "
    "against 81% on 21 classes of Caltech-101. To use one, install 'lmkl-dask[embeddings]' and "
    "set features (--features) to facebook/dinov2-small."
)


def make_extractors(features: Any) -> list[Extractor]:
    """From a list, or from text with commas: `"paper,hog:cells=4,facebook/dinov2-small"`."""
    items = features.split(",") if isinstance(features, str) else features
    if not isinstance(items, list | tuple) or not items:
        raise InputError(f'features must list extractors, such as ["hog"], not {features!r}.')
    extractors = [make_extractor(table) for item in items for table in _tables(item)]
    names = [one.name for one in extractors]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"features has the extractor {twice[0]!r} twice.")
    return extractors


def make_extractor(table: Mapping[str, Any]) -> Extractor:
    settings = dict(table)
    kind = settings.pop("kind", None)
    if not isinstance(kind, str) or kind not in _BY_KIND:
        raise unknown_name("extractor", kind, [*_BY_KIND, *_SETS])
    known = _BY_KIND[kind]().settings
    for key in settings.keys() - known.keys():
        raise unknown_name(f"setting of extractor {kind!r}", key, known)
    return _BY_KIND[kind](**settings)


def _tables(item: Any) -> list[Mapping[str, Any]]:
    if isinstance(item, Mapping):
        return [item]
    text = str(item).strip()
    if text in _SETS:
        return [{"kind": kind} for kind in _SETS[text]]
    kind, *pairs = text.split(":")
    if "/" in kind:
        return [{"kind": "embedding", "model": text}]
    settings = (pair.partition("=") for pair in pairs)
    return [{"kind": kind} | {k: int(v) if v.isdecimal() else v for k, _, v in settings}]
