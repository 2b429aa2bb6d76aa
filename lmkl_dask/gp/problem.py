"""What a fit is given, and the one bundle in which its stages see it."""

from dataclasses import dataclass, field
from functools import cached_property

import dask.array as da
import numpy as np
from scipy import sparse
from upath import UPath

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.data.blocks import stored_width
from lmkl_dask.data.checks import Scan
from lmkl_dask.data.labels import group_codes
from lmkl_dask.data.samples import Samples
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.deadline import Deadline
from lmkl_dask.gp.likelihoods import Likelihood, Observed
from lmkl_dask.gp.plan import NARROWEST_ROUNDED, Plan, ProblemSize
from lmkl_dask.gp.pool.drawing import PoolRows
from lmkl_dask.gp.settings import Settings
from lmkl_dask.gp.training_set import TrainingSet
from lmkl_dask.gram.layers import INNER_PRODUCT_KERNELS
from lmkl_dask.kernels import Kernel, Precomputed


@dataclass(frozen=True)
class FitInputs:
    """The user's data, with a row for every sample. For classes, `values` is one-hot, sparse.

    `kernels` maps each layer's name to its view and kernel. `clusters` is -1 where none is given.
    `cells` spares a pass over the data to a caller who has already made it. The fit picks the shape
    of the kernel on the `unnamed` views.
    """

    samples: Samples
    kernels: dict[str, tuple[str, Kernel]]
    values: Rows
    likelihood: type[Likelihood]
    weights: Array
    clusters: Array
    pools: list[Samples]
    seed: int
    cells: Scan | None = None
    unnamed: frozenset[str] = frozenset()

    @cached_property
    def groups(self) -> Array:
        """A code for each sample's group, or -1."""
        if self.samples.groups is None:
            return np.full(len(self.samples), -1)
        codes = group_codes(self.samples.groups)
        return np.where(codes == np.arange(len(codes)), -1, codes)

    @property
    def shape(self) -> ProblemSize:
        views, kernels = self.samples.views, self.kernels
        features = sum(stored_width(views[view]) for view, _ in kernels.values())
        rounded = sum(
            views[view].shape[1]
            for view, kernel in kernels.values()
            if type(kernel) in INNER_PRODUCT_KERNELS
            and not sparse.issparse(views[view])
            and views[view].shape[1] >= NARROWEST_ROUNDED
        )
        held = sum(
            stored_width(view) * view.shape[0] * view.dtype.itemsize
            for view in views.values()
            if not isinstance(view, da.Array)
        )
        columns, classes = self.values.shape[1], self.likelihood.has_classes
        shape = ProblemSize(
            len(self.samples), features, len(kernels), columns, held, classes, rounded
        )
        takes_soft_labels = self.likelihood.takes_soft_labels and not self.precomputed
        return shape._replace(pool=sum(map(len, self.pools)) * takes_soft_labels)

    @property
    def precomputed(self) -> set[str]:
        """The views that are kernels."""
        return {view for view, kernel in self.kernels.values() if isinstance(kernel, Precomputed)}


@dataclass(frozen=True)
class Problem:
    """One fit: its inputs, the samples of them that are used, its plan, and where it runs."""

    session: Session
    settings: Settings
    plan: Plan
    inputs: FitInputs
    data: TrainingSet
    likelihood: Likelihood
    checkpoints: UPath | None
    deadline: Deadline = field(default_factory=Deadline)
    pool: PoolRows | None = None
    pool_size: int = 0
    """Of the unlabelled samples that were given, from which the `pool` was drawn."""

    def observed(self, entries: Array | slice) -> Observed:
        return self.likelihood.observed(self.data, entries)
