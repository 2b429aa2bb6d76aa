"""Lets extractors learn their vocabularies and projections from a bounded sample of the photos."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lmkl_dask.arrays import Array, spans
from lmkl_dask.errors import InputError
from lmkl_dask.execution.graph import Graph
from lmkl_dask.execution.session import Session
from lmkl_dask.images.extractors.base import DEPTHS_KEY, Extractor
from lmkl_dask.images.folder import Photos
from lmkl_dask.images.loading import DEPTHS, UnreadableImageError, load_image

_PHOTOS = 200
_DESCRIPTORS = 40_000
_PER_TASK = 8


def learn(session: Session, extractors: Sequence[Extractor], photos: Photos) -> list[Extractor]:
    """The sample depends on the file names alone, and no label is used."""
    # Listed photos give the same sample wherever their folder lies.
    names = {name: name if photos.root else Path(name).name for name in photos.ids}
    chosen = sorted(names, key=lambda name: zlib.crc32(names[name].encode()))[:_PHOTOS]
    paths, quota = tuple(photos.paths(chosen)), _DESCRIPTORS // len(chosen)
    graph = Graph()
    parts = [
        graph.add(_sample, tuple(extractors), paths[span], quota)
        for span in spans(len(paths), _PER_TASK)
    ]
    tasks = [graph.add(_learn, one, place, parts) for place, one in enumerate(extractors)]
    return session.compute(graph, tasks, stage="vocabularies")


def _sample(
    extractors: Sequence[Extractor], paths: Sequence[Path], quota: int
) -> list[list[Array | None] | str]:
    """For each photo, the descriptors for each extractor, or why there are none."""
    found: list[list[Array | None] | str] = []
    for path in paths:
        try:
            image = load_image(path)
        except UnreadableImageError as error:
            found.append(f"{path} {error}")
        else:
            found.append([_at_most(quota, one.sample(image)) for one in extractors])
    return found


def _at_most(quota: int, descriptors: Array | None) -> Array | None:
    if descriptors is None:
        return None
    return np.random.default_rng(0).permutation(descriptors)[:quota].copy()


def _learn(extractor: Extractor, place: int, parts: list[list]) -> Extractor:
    samples = [photo[place] for part in parts for photo in part if not isinstance(photo, str)]
    if not samples:
        raise InputError(f"None of the images tried can be read. For example, {parts[0][0]}.")
    # As they are stored, so that later photos meet exactly the same numbers.
    learned = {
        name: np.ascontiguousarray(values, np.float32)
        for name, values in (extractor.learn(samples) | {DEPTHS_KEY: DEPTHS}).items()
    }
    return replace(extractor, learned=learned)
