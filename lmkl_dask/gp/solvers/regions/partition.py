"""The training samples on the workers, in the order of their regions."""

import math
from functools import cached_property

import numpy as np

from lmkl_dask.arrays import spans
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.gp.kernel.covariance import Covariance
from lmkl_dask.gp.plan import ProblemSize
from lmkl_dask.gp.solvers.base import SolveOptions, Targets
from lmkl_dask.gp.solvers.regions.order import deal, gather, neighbour_order
from lmkl_dask.storage.schema import digest

_PANEL_BYTES = 2**26
"""Of a panel's features and one block's columns."""


def region_sizes(
    shape: ProblemSize, itemsize: int, wanted: float, panels: float
) -> tuple[int, int]:
    """The samples in a region, at most `wanted`, and in each of at least this many `panels`."""
    regions = math.ceil(shape.samples / wanted)
    size = math.ceil(shape.samples / regions)
    fitting = _PANEL_BYTES / (shape.row_bytes(itemsize) + itemsize * shape.columns) / size
    return size, size * max(int(min(regions / panels, fitting)), 1)


class Partition:
    """Sorts the samples into regions, and keeps their points in `panels`, cut at `cuts`.

    `order` gives each row's entry in the training set, and `landmarks` are rows. Their number
    is a share of the rows of a region.
    """

    def __init__(
        self,
        covariance: Covariance,
        options: SolveOptions,
        precision: str,
        landmarks_per_row: float,
    ) -> None:
        count = len(covariance)
        self.covariance = covariance
        self.precision = precision
        self.region_size = min(options.region_size or count, count)
        self.cuts = spans(count, options.panel_size or count)
        blocks = covariance.points(precision)
        self.order = neighbour_order(covariance, blocks, self.region_size)
        covariance.forget_points()
        size = self.cuts[0].stop
        self.panels = deal(covariance.session, blocks, covariance.tile_size, self.order, size)
        covariance.session.release_memory()
        drawn = covariance.data.draw(math.ceil(landmarks_per_row * self.region_size))
        self.landmarks = np.argsort(self.order)[drawn]

    @cached_property
    def fingerprint(self) -> str:
        matrix = self.covariance.fingerprints(self.precision)[-1]
        return digest([matrix, self.order, self.cuts, self.landmarks])

    def landmark_points(self) -> Ref:
        graph = Graph()
        gathered = gather(graph, self.panels, self.cuts, self.landmarks)
        return self.covariance.session.keep(graph, [gathered])[0]

    def dealt(self, values: Targets) -> list[Ref]:
        """Send values to the workers in panels. The driver makes one region's rows at a time."""
        session = self.covariance.session
        panels = []
        for cut in self.cuts:
            rows = self.order[cut]
            graph = Graph()
            parts = [
                session.share([values[rows[at]].astype(self.precision)])[0]
                for at in spans(len(rows), self.region_size)
            ]
            panels += session.keep(graph, [graph.add(np.concatenate, parts)])
        return panels
