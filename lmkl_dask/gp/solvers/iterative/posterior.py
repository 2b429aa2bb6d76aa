"""The posterior of the iterative solver. Its variances come from the preconditioner."""

from typing import Annotated

import numpy as np

from lmkl_dask.arrays import Array, spans
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.kernel.devices import Device
from lmkl_dask.gp.solvers.iterative.preconditioner import Preconditioner, make_preconditioner
from lmkl_dask.gp.solvers.iterative.regions import gather
from lmkl_dask.gp.solvers.posterior import EXACT_UP_TO, Posterior
from lmkl_dask.gp.solvers.variances import VarianceSource


class IterativePosterior(Posterior, kind="iterative_posterior"):
    """The basis is in the order of the regions, and `landmarks` are rows of it.

    `residual` is |Y - K a| / |Y| after the last of the `passes`.
    """

    region_size: Annotated[int, "region_size"]
    landmarks: Annotated[Array, "landmarks(landmark)"]
    passes: Annotated[int, "passes"]

    def variances(self, session: Session, kernel: Ref, device: Device) -> VarianceSource:
        if len(self.gates) <= EXACT_UP_TO:
            return super().variances(session, kernel, device)
        return self.preconditioner(session, kernel, device)

    def variance_bytes(self) -> int:
        count, rank = len(self.gates), len(self.landmarks)
        if count <= EXACT_UP_TO:
            return super().variance_bytes()
        return np.dtype(self.precision).itemsize * (count * (self.region_size + rank) + 2 * rank**2)

    def preconditioner(self, session: Session, kernel: Ref, device: Device) -> Preconditioner:
        """It is made again, since it is several times as large as the model."""
        cuts, graph = spans(len(self.gates), self.region_size), Graph()
        panels = [session.share([self.basis.take(cut)])[0] for cut in cuts]
        (landmarks,) = session.keep(graph, [gather(graph, panels, cuts, self.landmarks)])
        return make_preconditioner(session, kernel, device, panels, landmarks, self.region_size)
