"""Runs the extractors over photos, in tasks that read their own files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from lmkl_dask.arrays import Array, spans
from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.execution.graph import Graph
from lmkl_dask.execution.session import Session
from lmkl_dask.images.extractors.base import Extractor, View
from lmkl_dask.images.folder import Photos
from lmkl_dask.images.loading import UnreadableImageError, load_image
from lmkl_dask.images.records import EXTRACTOR, record_of

PROBLEM = "problem"
_PHOTOS_PER_TASK = 8
_TASKS_PER_CORE = 4


def views_of(extractors: Sequence[Extractor]) -> list[View]:
    return [view for extractor in extractors for view in extractor.views()]


def compute_features(
    session: Session, extractors: Sequence[Extractor], photos: Photos, samples: xr.Dataset
) -> Iterator[xr.Dataset]:
    """`samples` holds coordinates. Yields it in order, a wave of tasks at a time, with views."""
    wave_size = _PHOTOS_PER_TASK * _TASKS_PER_CORE * session.resources().cores
    with session.progress.stage("images", samples.sizes["sample"]) as advance:
        for wave in spans(samples.sizes["sample"], wave_size):
            part, graph = samples.isel(sample=wave), Graph()
            paths = tuple(photos.paths(part["sample"].to_numpy()))
            tasks = [
                graph.add(_describe, tuple(extractors), paths[span])
                for span in spans(len(paths), _PHOTOS_PER_TASK)
            ]
            *views, problems = map(np.concatenate, zip(*session.compute(graph, tasks), strict=True))
            described = _dataset(extractors, views).assign_coords(part.coords)
            advance(len(paths))
            yield described.assign_coords({PROBLEM: ("sample", problems)}).assign_attrs(part.attrs)


def _describe(extractors: Sequence[Extractor], paths: Sequence[Path]) -> list[Array]:
    """The rows of each view, then each photo's problem, which is empty if it has none."""
    views = [np.full((len(paths), view.features), np.nan, "f4") for view in views_of(extractors)]
    problems = np.full(len(paths), "", object)
    for number, path in enumerate(paths):
        try:
            image = load_image(path)
        except UnreadableImageError as error:
            problems[number] = str(error)
            continue
        rows = [row for one in extractors for row in one.describe(one.seen(image))]
        for view, row in zip(views, rows, strict=True):
            view[number] = row
    return [*views, problems]


def no_features(extractors: Sequence[Extractor]) -> xr.Dataset:
    """The views without any sample."""
    rows = [np.empty((1, view.features), "f4") for view in views_of(extractors)]
    return _dataset(extractors, rows).assign_coords({PROBLEM: ("sample", [""])}).isel(sample=[])


def _dataset(extractors: Sequence[Extractor], rows: Sequence[Array]) -> xr.Dataset:
    names = [view.name for view in views_of(extractors)]
    dataset = make_dataset(dict(zip(names, rows, strict=True)))
    for extractor in extractors:
        record = record_of(extractor)
        for view in extractor.views():
            dataset[view.name].attrs = {"kernel": view.kernel, EXTRACTOR: record}
    return dataset
