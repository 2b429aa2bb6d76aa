"""What a solve leaves: the mean k(x, basis) · coefficients, and its variance."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import reduce
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from lmkl_dask.arrays import Array, RoundedRows, Rows, spans, stack_rows
from lmkl_dask.execution.graph import Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.kernel.covariance import PointKernel, Points
from lmkl_dask.gp.kernel.devices import Device
from lmkl_dask.gp.solvers.variances import (
    LANDMARKS,
    ByColumn,
    VarianceSource,
    exact_variances,
    factor_bytes,
    landmark_variances,
)
from lmkl_dask.storage import stored_rows
from lmkl_dask.storage.schema import Stored
from lmkl_dask.storage.stored_rows import StoredRows
from lmkl_dask.tiles.layout import PANEL, add_up

EXACT_UP_TO = 8192
"""Up to here the factor is made again when first needed, which takes seconds and stores nothing."""


class Posterior(Stored, kind="posterior"):
    """The coefficients (K + noise)⁻¹ Y on a basis of all training samples, whichever solver found
    them. A solver that can say more of the variances returns a subclass."""

    features: Annotated[list[Rows], "features(basis, feature)"]
    gates: Annotated[Array, "gates(basis, layer, rank)"]
    noise: Annotated[Array, "noise(basis)"]
    coefficients: Annotated[Array, "coefficients(basis, output)"]
    tile_size: Annotated[int, "tile_size"]
    jitter: Annotated[float, "jitter"]
    order: Annotated[Array | None, "order(basis)"] = None
    """Each basis sample's place among the training samples, where the solver has moved them."""
    residual: Annotated[float | None, "residual"] = None
    """|Y - K a| / |Y|, where the solver stops short of rounding."""
    noise_factors: Annotated[Array | None, "noise_factors(output)"] = None
    """What each column's noise is multiplied by, where they differ."""
    factor_path: str | None = None
    """A Zarr store that belongs to this posterior. Saving copies it into the model."""

    by_column: ClassVar[tuple[str, ...]] = ("coefficients",)
    """The arrays that have a column for each of Y."""

    def __init__(
        self, basis: Points, coefficients: Array, tile_size: int, jitter: float = 0.0
    ) -> None:
        self.features, self.gates, self.noise = basis
        self.coefficients = coefficients
        self.tile_size, self.jitter = tile_size, jitter

    @property
    def basis(self) -> Points:
        return Points(self.features, self.gates, self.noise)

    @property
    def precision(self) -> str:
        return str(self.features[0].dtype)

    def in_training_order(self) -> Points:
        """The basis, in memory."""
        basis = self.basis.take(slice(None))
        return basis if self.order is None else basis.take(np.argsort(self.order))

    def sample_coefficients(self, entries: Array, misfit: Array) -> Array:
        """The rows of (K + noise)⁻¹ Y at these training samples.

        They equal the `misfit`, (Y - mean) / noise, but that would magnify a solver's residual.
        """
        return self.coefficients[entries if self.order is None else np.argsort(self.order)[entries]]

    def keep_columns(self, count: int) -> None:
        """Forget the answers for all but the first `count` columns of Y."""
        for name in self.by_column:
            whole = getattr(self, name)
            make = StoredRows.temporary if isinstance(whole, StoredRows) else np.empty
            kept = make((len(whole), count), whole.dtype)
            for span in spans(len(whole), 16 * self.tile_size):
                kept[span] = whole[span][:, :count]
            setattr(self, name, kept)
        if self.noise_factors is not None:
            self.noise_factors = self.noise_factors[:count]

    def make_room(self, factors: Array) -> None:
        """For columns with these factors on the noise. Its own are those with a factor of 1."""
        self.noise_factors = factors
        for name in self.by_column:
            own = getattr(self, name)[:]
            setattr(self, name, np.empty((len(own), len(factors))))
            getattr(self, name)[:, factors == 1] = own

    def absorb(self, other: Self, factor: float) -> None:
        """Take in the answer on this basis for the columns with `factor` times the noise."""
        solved = other.coefficients[:]
        solved = solved if other.order is None else solved[np.argsort(other.order)]
        solved = solved if self.order is None else solved[self.order]
        self.coefficients[:, self.noise_factors == factor] = solved
        if other.residual is not None:
            self.residual = max(self.residual or 0, other.residual)

    def at_noise(self, factor: float) -> Self:
        """The posterior of the columns with this noise factor."""
        part = copy(self)
        part.noise = self.noise * factor
        part.noise_factors = None
        part.coefficients = self.coefficients[:][:, self.noise_factors == factor]
        part.factor_path = self.factor_path if factor == 1 else None
        return part

    def column_variances(self, session: Session, kernel: Ref, device: Device) -> VarianceSource:
        """As `variances`, with a column for each target where their noise differs."""
        if self.noise_factors is None:
            return self.variances(session, kernel, device)
        levels, of_columns = np.unique(self.noise_factors, return_inverse=True)
        sources = [self.at_noise(level).variances(session, kernel, device) for level in levels]
        return ByColumn(sources, of_columns)

    def means(self, session: Session, kernel: Ref, size: int | None = None) -> Callable[..., Ref]:
        """Send the basis to the workers. The result adds the means of some points to a graph.

        Given a third argument that is true, it keeps the kernel's terms of each mean apart.
        The basis is cut into blocks of `size`, by default that of a tile.
        """
        cuts = spans(len(self.gates), size or self.tile_size)
        pairs = []
        # A few tiles at a time, since the arrays may be on disk.
        for panel in spans(len(cuts), PANEL):
            parts = [
                part
                for at in cuts[panel]
                for part in (self.basis.take(at).with_norms(), self.coefficients[at])
            ]
            shared = session.share(parts)
            pairs += [shared[pair] for pair in spans(len(shared), 2)]
        return lambda graph, rows, apart=False: add_up(
            graph,
            [
                graph.add(block_mean, kernel, rows, pairs[at], apart)
                for at in spans(len(pairs), PANEL)
            ],
        )

    def variances(self, session: Session, kernel: Ref, device: Device) -> VarianceSource:
        """Get the factors ready once, for the latent variances of any number of blocks."""
        if len(self.gates) > EXACT_UP_TO:
            return landmark_variances(session, kernel, self.basis, self.tile_size)
        parts = self.basis, [self.noise], self.tile_size, self.jitter
        return exact_variances(session, kernel, *parts)

    def variance_bytes(self) -> int:
        """About how much memory the factors of `variances` take."""
        if len(self.gates) > EXACT_UP_TO:
            return 2 * factor_bytes(LANDMARKS, self.tile_size)
        return factor_bytes(len(self.gates), self.tile_size)


def collect(
    session: Session, points: Sequence[Ref], coefficients: Sequence[Ref], count: int
) -> tuple[Points, Array]:
    """Join the workers' blocks one by one. On a cluster, large arrays go to the driver's disk."""
    remote = session.resources().remote
    columns = list[Any]()
    start = 0
    for pair in zip(points, coefficients, strict=True):
        block, solved = session.fetch(pair)
        solved = np.asarray(solved)
        parts = [*block.features, block.gates, block.noise, solved]
        columns = columns or [_room_for(part, count, remote) for part in parts]
        for column, part in zip(columns, parts, strict=True):
            if isinstance(column, list):
                column.append(part)
            else:
                column[start : start + len(solved)] = part
        start += len(solved)
    *features, gates, noise, solved = (stack_rows(c) if isinstance(c, list) else c for c in columns)
    return Points(features, gates, noise), solved


def collect_rows(session: Session, blocks: Sequence[Ref], count: int) -> Array:
    """As `collect`, for one array."""
    whole: Any = None
    start = 0
    for block in blocks:
        (rows,) = session.fetch([block])
        whole = _room_for(rows, count, session.resources().remote) if whole is None else whole
        whole[start : start + len(rows)] = rows
        start += len(rows)
    return whole


def _room_for(part: Rows, count: int, remote: bool) -> Any:
    if isinstance(part, RoundedRows):
        return RoundedRows(*(_room_for(one, count, remote) for one in vars(part).values()))
    if not isinstance(part, np.ndarray):
        return []
    large = remote and part.ndim == 2 and part[0].nbytes * count >= stored_rows.LARGE
    return (StoredRows.temporary if large else np.empty)((count, *part.shape[1:]), part.dtype)


def block_mean(kernel: PointKernel, points: Points, panel: list[list], apart: bool) -> Array:
    """From pairs of basis points and their coefficients. With `apart`, by the kernel's terms."""
    if apart:
        return reduce(np.add, (kernel.terms(points, *pair) for pair in panel))
    mean = np.zeros((len(points.gates), panel[0][1].shape[1]))
    for basis, coefficients in panel:
        tile = kernel.tile(points, basis)
        mean += tile @ coefficients.astype(tile.dtype)
    return mean
