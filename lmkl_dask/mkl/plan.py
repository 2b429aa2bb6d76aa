"""What a classical fit needs. Its kernels are made on the cluster, but solved in one process."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from dask.utils import format_bytes

from lmkl_dask.errors import InputError
from lmkl_dask.execution.session import ThreadSession
from lmkl_dask.validation import parse_size

_WORK_MATRICES = 6
_TILE_BYTES = 2**25
_SHARE = 0.7


@dataclass(frozen=True)
class StackPlan:
    """Sizes are in bytes. `copies` is how many times the solver holds its kernels."""

    n_samples: int
    n_kernels: int
    copies: int
    tile_size: int
    budget: int

    @property
    def memory(self) -> int:
        return self._bytes_per_pair * self.n_samples**2

    @property
    def most_samples(self) -> int:
        return int(np.sqrt(self.budget / self._bytes_per_pair))

    @property
    def _bytes_per_pair(self) -> int:
        return 8 * (self.copies * self.n_kernels + _WORK_MATRICES)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"peak_memory": self.memory}

    def __str__(self) -> str:
        return (
            f"The solver needs its kernels in one process: {self.n_kernels} of {self.n_samples:,} "
            f"samples take {format_bytes(self.memory)}, and {format_bytes(self.budget)} is allowed."
        )

    def require_fits(self) -> None:
        if self.memory > self.budget:
            raise InputError(
                f"{self} More workers do not help. Train on at most {self.most_samples:,} samples, "
                "use fewer kernels, give this process more memory (memory_budget), or use the "
                "localized Gaussian process, which works in tiles."
            )


def plan_stack(
    n_samples: int, n_kernels: int, copies: int, memory_budget: Any, tile_size: Any
) -> StackPlan:
    if tile_size in (None, "auto"):
        tile_size = int(np.clip(np.sqrt(_TILE_BYTES / (8 * n_kernels)), 256, 1024))
    budget = int(_SHARE * ThreadSession().resources().memory)
    if memory_budget is not None:
        budget = parse_size("memory_budget", memory_budget)
    return StackPlan(n_samples, n_kernels, copies, tile_size, budget)
