"""What a solver is: its cost for a shape, and a posterior from a covariance and targets."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.gp.deadline import Deadline
from lmkl_dask.gp.kernel.covariance import Covariance
from lmkl_dask.gp.kernel.devices import Device
from lmkl_dask.gp.plan import TIGHTEST, Cost, Plan, ProblemSize
from lmkl_dask.gp.settings import Settings
from lmkl_dask.gp.solvers.posterior import Posterior


class Targets(Protocol):
    """Y as (sample, column). Rows are made as they are asked for: `y[:]` gives all."""

    def __getitem__(self, rows: Array | slice, /) -> Array: ...


@dataclass(frozen=True)
class SolveOptions:
    """How to solve. A solver ignores what does not apply to it."""

    precisions: tuple[str, ...] = ("float64",)
    """To try in turn, until one is accurate enough."""
    n_landmarks: int = 0
    seed: int = 0
    checkpoints: UPath | None = None
    """A folder for work in progress, which belongs to this job on this data."""
    keep_factor: bool | None = None
    factor_store: UPath | None = None
    """Where a kept factor goes; by default into a temporary folder."""
    warm_start: Posterior | None = None
    """The answer for the same kernel on earlier data."""
    guess: Targets | None = None
    """Its coefficients, for each of today's samples."""
    same_basis: Posterior | None = None
    """The answer for other targets of these samples, whose basis this one must share."""
    device: Device = field(default_factory=Device)
    region_size: int = 0
    """This and the rest are as in `Plan`. A size of 0 takes all samples."""
    panel_size: int = 0
    kept_tiles: float = 1.0
    planned_precision: str = "float64"
    tolerance: float = TIGHTEST
    deadline: Deadline = field(default_factory=Deadline)


class Solver:
    """One way from K + noise and Y to a posterior. The parameter `solver` picks it by `name`."""

    name: ClassVar[str]
    likelihood: ClassVar[str] = "gaussian"
    preference: ClassVar[int] = 0
    """solver="auto" takes the fastest of the highest that fit, and never one at 0."""
    has_factor: ClassVar[bool] = False
    """Whether it makes a Cholesky factor, which gives exact variances."""
    on_devices: ClassVar[bool] = False
    spills: ClassVar[bool] = False
    """Whether it still works when the workers must move tiles to disk."""
    remedy: ClassVar[str] = "use another solver"
    """What a user can do when it does not fit."""

    def plans(
        self, shape: ProblemSize, settings: Settings, plan: Plan, cores: int
    ) -> Iterator[Plan]:
        """`plan` with the solver's own choices, from the best to the smallest. It may refuse."""
        yield plan

    def cost(self, shape: ProblemSize, plan: Plan, cores: int) -> Cost:
        raise NotImplementedError

    def solve(self, covariance: Covariance, y: Targets, options: SolveOptions) -> Posterior:
        raise NotImplementedError
