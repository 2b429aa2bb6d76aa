"""What a plan may count on of the workers' GPUs."""

import math
from collections import Counter
from typing import NamedTuple

from dask.utils import format_bytes

from lmkl_dask.errors import InputError
from lmkl_dask.execution.gpus import gpu_of
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.kernel.torch_device import TorchDevice
from lmkl_dask.gp.plan import Cost, Plan, ProblemSize

TORCH_BYTES = 665 * 2**20
"""Of the host's memory, in each process that uses PyTorch."""
_CONTEXT_BYTES = 2**30
"""Of the GPU's memory, for each process: CUDA's context and its libraries' work space."""
_USABLE = 0.85
"""The rest is lost between the blocks of PyTorch's allocator."""
_TASK_TILES, _TASK_REGIONS = 6, 10
"""The square matrices that the running task holds."""


class Gpus(NamedTuple):
    """How many distinct GPUs the `workers` have, and the bytes that the poorest worker may use."""

    number: int
    workers: int
    room: float

    @classmethod
    def of(cls, session: Session) -> "Gpus":
        """Workers that share a GPU share its memory. A fit refuses a worker that has none."""
        found = list(session.ask_workers(gpu_of).values())
        users = Counter(filter(None, found))
        rooms = [_USABLE * gpu.memory / count - _CONTEXT_BYTES for gpu, count in users.items()]
        return cls(len(users) or len(found), len(found), min(rooms, default=math.inf))

    def costed(self, shape: ProblemSize, plan: Plan, cost: Cost) -> Cost:
        """A worker holds its share of the solve, its running task, and what passes bring to all."""
        tile = min(TorchDevice.tile_size, shape.samples)
        task = _TASK_TILES * tile**2 + _TASK_REGIONS * plan.region_size**2
        of_others = shape.samples * (1 - 1 / self.workers) * bool(cost.passes)
        copies = of_others * (shape.features + shape.columns)
        return cost._replace(on_gpu=cost.memory / self.workers + plan.itemsize * (task + copies))

    def require(self, need: float, way_out: str) -> None:
        if need > self.room:
            raise InputError(
                f"The solve needs {format_bytes(int(need))} of GPU memory in each worker, and "
                f"{format_bytes(int(max(self.room, 0)))} is left. Give each worker a GPU of its "
                f"own, add GPUs, or {way_out}."
            )
