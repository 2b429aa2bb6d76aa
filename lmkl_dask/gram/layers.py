"""A layer of the Gram tensor is one kernel on one view, with the scaling that comes before it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from copy import deepcopy
from typing import Annotated, Any, NamedTuple

import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array, Rows, dense, stack_rows, unrounded
from lmkl_dask.data.checks import MISSING, row_states
from lmkl_dask.data.scaling import WIDE, Scaling
from lmkl_dask.errors import InputError, unknown_name
from lmkl_dask.kernels import ExponentialKernel, Gaussian, HeavyTailed, Kernel, Linear, Precomputed
from lmkl_dask.storage.schema import Stored

LINEAR = ":linear"
"""Ends the name of the linear term that a fit adds to a view."""

_PROBE = 200
"""Rows on which a kernel's spread is measured."""

INNER_PRODUCT_KERNELS = (Gaussian, HeavyTailed, Linear)


class Layer(Stored, kind="layer"):
    """One kernel on the view at `position`, fitted on a bounded sample of its raw rows.

    With `normalize`, a kernel that is not exponential is divided by its variance in feature
    space, the mean diagonal less the mean entry, so that its units do not decide its weight.
    """

    name: Annotated[str, "name"]
    position: Annotated[int, "view"]
    sparse: Annotated[bool, "sparse"]
    stand_in: Annotated[Rows, "stand_in(row, feature)"]
    scaling: Annotated[Scaling, "scaling"]
    kernel: Annotated[Kernel, "kernel"]
    factor: Annotated[float, "factor"]
    diagonal_mean: Annotated[float, "diagonal_mean"]
    variance: Annotated[float, "variance"]
    similarity: Annotated[float, "similarity"]

    def __init__(
        self,
        name: str,
        position: int,
        kernel: Kernel,
        reference: Rows,
        scaling: str | Scaling = "none",
        normalize: bool = False,
    ) -> None:
        self.name, self.position = name, position
        self.sparse = sparse.issparse(reference) and reference.shape[1] > WIDE
        rows = self._as_trained(reference)
        rows = rows[row_states(reference) < MISSING]
        self.stand_in = rows[:1].copy()
        self.scaling = Scaling(scaling, rows) if isinstance(scaling, str) else scaling
        scaled = self._for_kernel(kernel, self.scaling.apply(rows))
        try:
            self.kernel = deepcopy(kernel).fit(scaled)
            probe = self.kernel.prepare(scaled[:_PROBE])
        except InputError as error:
            raise InputError(f"Kernel {name!r}: {error}") from None
        tile = self.kernel.tile(probe, probe)
        if not np.isfinite(tile).all():
            raise InputError(f"Kernel {name!r} gives values that are not finite.")
        self.diagonal_mean = float(np.diagonal(tile).mean())
        self.variance = self.diagonal_mean - float(tile.mean())
        # How alike a typical sample and its nearest other are.
        self.similarity = float(np.median(np.sort(tile, axis=1)[:, -min(2, len(tile))]))
        usable = self.variance > 1e-9 * self.diagonal_mean
        self.factor = 1 / self.variance if normalize and usable and not self.exponential else 1.0

    @property
    def exponential(self) -> bool:
        return isinstance(self.kernel, ExponentialKernel)

    @property
    def is_inner_product(self) -> bool:
        """Whether inner products and norms give its tile. A user's subclass may have another."""
        return type(self.kernel) in INNER_PRODUCT_KERNELS

    def rescaled(self, scaling: Scaling, reference: Rows) -> "Layer":
        """The same kernel at the same size, on features of another scaling."""
        other = Layer(self.name, self.position, self.kernel, reference, scaling)
        if not self.exponential and other.variance > 0:
            other.factor = self.factor * self.variance / other.variance
        return other

    def prepare(self, raw: Rows, present: Array, dtype: Any = np.float64) -> Rows:
        """Missing rows become a stand-in, which the caller must give no weight."""
        rows = self._as_trained(raw)
        if not present.all():
            rows = stack_rows([self.stand_in, rows[present]])
        try:
            rows = self.kernel.prepare(self._for_kernel(self.kernel, self.scaling.apply(rows)))
        except InputError as error:
            raise InputError(f"Kernel {self.name!r}: {error}") from None
        rows = rows.astype(dtype, copy=False)
        return rows if present.all() else rows[np.cumsum(present) * present]

    def tile(self, rows: Rows, cols: Rows, log: bool = False) -> Array:
        """With `log`, an exponential kernel gives its logarithm."""
        rows, cols = unrounded(rows), unrounded(cols)
        if log and isinstance(self.kernel, ExponentialKernel):
            return self.kernel.log_tile(rows, cols)
        tile = self.kernel.tile(rows, cols)
        return tile if self.factor == 1 else np.multiply(tile, self.factor, out=tile)

    def squared_distances(self, tile: Array, rows: Rows, cols: Rows) -> Array:
        """As a new array, from the `tile` of these rows and columns that `log` gives."""
        if isinstance(self.kernel, HeavyTailed):
            return self.kernel.squared_distances(tile)
        if self.exponential:
            return -tile
        return self.diagonal(rows)[:, None] + self.diagonal(cols) - 2 * tile

    def diagonal(self, rows: Rows) -> Array:
        return self.kernel.diagonal(rows) * self.factor

    def _as_trained(self, raw: Rows) -> Rows:
        rows = sparse.csr_array(raw) if self.sparse else dense(raw)
        return rows.astype(np.float64, copy=False)

    @staticmethod
    def _for_kernel(kernel: Kernel, rows: Rows) -> Rows:
        return rows if kernel.accepts_sparse else dense(rows)


def as_trained(raw: Rows) -> Rows:
    """The form in which a layer fitted on these rows holds them."""
    return (raw if raw.shape[1] > WIDE else dense(raw)).astype(np.float64, copy=False)


def scalings_by_view(scaling: Any, views: Collection[str]) -> dict[str, str]:
    """The parameter `scaling`, which is one name or a map, as a name for every view."""
    if not isinstance(scaling, Mapping):
        return dict.fromkeys(views, scaling)
    for view in scaling.keys() - views:
        raise unknown_name("view in scaling", view, views)
    return {view: scaling.get(view, "auto") for view in views}


def fit_layers(
    kernels: Sequence[tuple[str, Kernel]], scaling: str, fit: Callable[[str, Kernel, Any], Layer]
) -> list[Layer]:
    """Fit the named kernels of one view, each by `fit(name, kernel, scaling)`.

    `fit` settles "auto" for the first kernel on Euclidean features, and the others share its
    choice. The remaining kernels then take the features as they are.
    """
    layers = []
    chosen: str | Scaling = scaling
    for name, kernel in kernels:
        if isinstance(kernel, Precomputed) and scaling not in ("auto", "none"):
            raise InputError(f"Kernel {name!r} is precomputed, so its scaling must be 'none'.")
        as_given = scaling == "auto" and not kernel.euclidean
        layers.append(fit(name, kernel, "none" if as_given else chosen))
        if chosen == "auto" and kernel.euclidean:
            chosen = layers[-1].scaling
    return layers


class Prepared(NamedTuple):
    """A block of samples, ready for the kernels. `present` is (sample, layer)."""

    features: list[Rows]
    present: Array


def prepare(views: Sequence[Rows], layers: Sequence[Layer], dtype: Any = np.float64) -> Prepared:
    seen = {at: row_states(views[at]) < MISSING for at in {layer.position for layer in layers}}
    return Prepared(
        [layer.prepare(views[layer.position], seen[layer.position], dtype) for layer in layers],
        np.column_stack([seen[layer.position] for layer in layers]),
    )
