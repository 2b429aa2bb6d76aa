"""What a term of a gate is: its features, its parameters, its share of log g, and the gradient."""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from lmkl_dask.arrays import Array, Rows, row_means
from lmkl_dask.gp.kernel.parameters import Gradient, ParameterGroup
from lmkl_dask.gp.kernel.reference import Comparison
from lmkl_dask.gp.settings import Settings
from lmkl_dask.gram.layers import Layer, Prepared
from lmkl_dask.storage.schema import Stored


@dataclass(frozen=True)
class Structure(Stored, kind="structure"):
    """Which layers K sums: one for each kernel on a view, and then perhaps the joint view."""

    exponential: Annotated[tuple[bool, ...], "exponential"]
    joint: Annotated[tuple[int, ...], "joint"]
    """The layers whose geometric mean is the joint view."""
    view_shares: Annotated[Array, "view_shares(layer, view)"]
    """How much of each layer comes from each view. Rows sum to 1."""
    intercept: Annotated[float, "intercept"]
    slack: Annotated[float, "slack"] = 1.0
    """Scales the priors on how far gates differ between samples. A steep line allows little."""

    @classmethod
    def of(cls, layers: list[Layer], joint_view: bool, intercept: bool, slack: float = 1.0) -> Self:
        exponential = tuple(layer.exponential for layer in layers)
        positions, view_of = np.unique([layer.position for layer in layers], return_inverse=True)
        members = np.flatnonzero(exponential)
        shares = np.eye(len(positions))[view_of]
        if not (joint_view and len(set(view_of[members])) > 1):
            return cls(exponential, (), shares, float(intercept), slack)
        shares = np.vstack([shares, shares[members].mean(axis=0)])
        return cls(exponential, tuple(map(int, members)), shares, float(intercept), slack)

    @property
    def n_layers(self) -> int:
        """With the joint view."""
        return len(self.view_shares)

    def for_all_layers(self, values: Array) -> Array:
        """Extend (sample, layer) to the joint view, if there is one, by its members' mean."""
        joint = [row_means(values[:, self.joint])] if self.joint else []
        return np.column_stack([values, *joint])

    def layer_health(self, health: Array) -> Array:
        """(sample, layer): that all of a layer's views are sound. A missing one has NaN."""
        return np.where(self.view_shares > 0, np.nan_to_num(health)[:, None], 1).prod(axis=2)

    def with_joint(self, present: Array) -> Array:
        """Extend `present` likewise. A joint view of only some members would be indefinite."""
        return self.for_all_layers(present) == 1


class GateInputs(NamedTuple):
    """A block of samples, with all that a term may take its features from."""

    prepared: Prepared
    """Each layer's scaled `features`, and `present` (sample, layer); without the joint view."""
    comparison: Comparison | None
    """With the reference set. None where the fit has neither clusters nor reliability."""
    clusters: Array
    """The user's cluster of each sample, or -1."""


class LogShares(NamedTuple):
    """What a term adds to three logarithms, or the gradient of the loss by those."""

    gate: Any = 0.0
    """(sample, layer): of each gate, before a sample's gates are balanced against each other."""
    scale: Any = 0.0
    """(sample,): of all gates of a sample, afterwards."""
    noise: Any = 0.0
    """(sample,): of the noise variance."""


class GateTerm(ParameterGroup):
    """One factor of every sample's gates and noise. Subclasses are frozen dataclasses."""

    @classmethod
    def start(cls, settings: Settings, structure: Structure, inputs: GateInputs) -> Self | None:
        """The term before learning, or None to stay out. `inputs` are some training samples."""
        raise NotImplementedError

    def features(self, inputs: GateInputs, structure: Structure) -> tuple[Rows, ...]:
        """Arrays with one row for each sample. They must not depend on what is learned."""
        return ()

    def shares(self, features: tuple[Rows, ...]) -> LogShares:
        raise NotImplementedError

    def gradient(self, features: tuple[Rows, ...], d: LogShares) -> Gradient:
        """The gradient by each attribute that may be learned, from that by the shares."""
        raise NotImplementedError

    @property
    def constant(self) -> Any:
        """The part of `shares(...).gate` that all samples have, which reports count into α."""
        return 0.0
