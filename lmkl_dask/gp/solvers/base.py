"""What a solver is: its cost for a shape, and a posterior from a covariance and targets."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.gp.covariance import Covariance
from lmkl_dask.gp.plan import Cost, Plan, Shape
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


class Solver:
    """One way from K + noise and Y to a posterior. The parameter `solver` picks it by `name`."""

    name: ClassVar[str]
    likelihood: ClassVar[str] = "gaussian"
    preference: ClassVar[int] = 0
    """solver="auto" takes the highest that fits in memory, and never one at 0."""
    spills: ClassVar[bool] = False
    """Whether it still works when the workers must move tiles to disk."""
    remedy: ClassVar[str] = "use another solver"
    """What a user can do when it does not fit."""

    def landmarks(self, shape: Shape, settings: Settings) -> int:
        """How many landmarks it wants, if any. It may refuse the problem here."""
        return 0

    def cost(self, shape: Shape, plan: Plan, cores: int) -> Cost:
        raise NotImplementedError

    def solve(self, covariance: Covariance, y: Targets, options: SolveOptions) -> Posterior:
        raise NotImplementedError
