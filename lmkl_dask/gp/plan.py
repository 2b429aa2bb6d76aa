"""A plan: the size of a problem, what it costs, and the choices made for it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from dask.utils import format_bytes, format_time

from lmkl_dask.storage.schema import Stored

REFERENCE_SAMPLES = 800
EXPERT_SAMPLES = 2000
"""The most samples that are held out, which are also the experts' basis."""
SOFT_LABELS = 5000
FOLDS = 4
"""Scalings are fitted again without each."""
_SAMPLES_PER_PROBED = 600
"""Samples that share a probe are one in this many, which keeps their errors near 3%."""

PASS_TILE = 1024
"""The largest tile of a pass, which then stays in the cache."""
TIGHTEST = 1e-10
"""The relative residual of an iterative solve in float64."""
FEWEST_AUTO = 256
"""The planner shrinks the learning set and the landmarks to fit, but not below this."""

NARROWEST_ROUNDED = 16
"""With fewer features in a layer, integers gain no time."""
CELL_FLOPS = 250
"""One cell of one layer costs as much, in passes and exp, as this many operations of a product."""
_FUSED_CELL_FLOPS = 100
_SAVED_BY_ROUNDING = 0.7
"""Of the two operations for a feature, as measured with AVX2."""


class ProblemSize(NamedTuple):
    """The size of a problem.

    `features` counts the stored numbers of a sample over all layers, `columns` the classes or
    targets, and `held` the bytes of data that the driver holds. Of the features, some may be
    `rounded` to 8 bits. Each level of noise takes one of the `solves`. The `pool` counts the
    unlabelled samples that could take soft labels.
    """

    samples: int
    features: float
    layers: int
    columns: int
    held: float
    classes: bool = True
    rounded: float = 0.0
    solves: int = 1
    measured_cell_flops: float = 0.0
    pool: int = 0

    @property
    def cell_flops(self) -> float:
        """The operations that one entry of K takes."""
        each = _FUSED_CELL_FLOPS if self.rounded else CELL_FLOPS
        counted = 2 * self.features - _SAVED_BY_ROUNDING * self.rounded + each * self.layers
        return self.measured_cell_flops or counted

    def row_bytes(self, itemsize: int) -> float:
        """Of one sample's features."""
        return itemsize * (self.features - self.rounded) + self.rounded


class Cost(NamedTuple):
    """Of a solve: bytes on all workers, operations, bytes of factor, and bytes on the driver.

    An iterative solver adds the operations of one pass, and how many it expects.
    """

    memory: float
    flops: float
    stored: float = 0.0
    driver: float = 0.0
    pass_flops: float = 0.0
    passes: int = 0
    basis_met: float = math.inf
    """The points that one prediction is compared with, if they are not all samples."""
    on_gpu: float = 0.0
    """The bytes that each worker needs of its GPU."""


@dataclass(frozen=True)
class Plan(Stored, kind="plan"):
    """How a fit runs: the choices, then the estimates. Memory is in bytes."""

    solver: Annotated[str, "solver"]
    precision: Annotated[str, "precision"]
    tile_size: Annotated[int, "tile_size"]
    n_landmarks: Annotated[int, "n_landmarks"]
    learn_samples: Annotated[int, "learn_samples"]
    learn_tile_size: Annotated[int, "learn_tile_size"]
    keep_gram: Annotated[bool, "keep_gram"]
    spills: Annotated[bool, "spills"] = False
    float64_fits: Annotated[bool, "float64_fits"] = True
    seconds: Annotated[float, "seconds"] = 0.0
    peak_memory: Annotated[int, "peak_memory"] = 0
    model_size: Annotated[int, "model_size"] = 0
    expert_samples: Annotated[int, "expert_samples"] = EXPERT_SAMPLES
    region_size: Annotated[int, "region_size"] = 0
    panel_size: Annotated[int, "panel_size"] = 0
    kept_tiles: Annotated[float, "kept_tiles"] = 0.0
    """The share of K that stays in memory between passes, or of the regions' factors."""
    tolerance: Annotated[float, "tolerance"] = TIGHTEST
    limit: Annotated[str, "limit"] = ""
    """What keeps solver="auto" from the exact answer: "memory", "time", or nothing."""
    driver_memory: Annotated[int, "driver_memory"] = 0
    worker_memory: Annotated[int, "worker_memory"] = 0
    """Of all workers together. Threads share the driver's process."""
    soft_labels: Annotated[int, "soft_labels"] = 0
    """The most unlabelled samples that get one."""

    @property
    def itemsize(self) -> int:
        """The bytes of one number in the final solve."""
        return np.dtype(self.precision).itemsize

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """An older record may have choices that are no longer made."""
        return cls(**{one.name: values[one.name] for one in fields(cls) if one.name in values})

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        solver = f"{self.n_landmarks:,} landmarks" if self.n_landmarks else self.solver
        if self.solver == "regions":
            solver = f"on landmarks and regions of {self.region_size:,}"
        kept = f" ({self.kept_tiles:.0%} kept)" * bool(self.region_size)
        short = f", short of the exact answer for lack of {self.limit}" * bool(self.limit)
        soft = f"; {self.soft_labels:,} soft labels" * bool(self.soft_labels)
        return (
            f"learn on {self.learn_samples:,} samples (Gram tiles "
            f"{'kept' if self.keep_gram else 'remade'}); solve {solver} in {self.precision}, tiles "
            f"of {self.tile_size:,}{kept}{', spilling to disk' * self.spills}{short}{soft}; "
            f"about {format_time(self.seconds)}, {format_bytes(self.peak_memory)} of memory "
            f"(driver {format_bytes(self.driver_memory)}, workers "
            f"{format_bytes(self.worker_memory)}), and a model of {format_bytes(self.model_size)}"
        )


def shrinking(count: int, allowed: bool) -> Iterator[int]:
    """Yield `count`, and then ever smaller counts if that is `allowed`."""
    yield count
    while allowed and count > FEWEST_AUTO:
        yield (count := max(count * 3 // 4, FEWEST_AUTO))


def held_out_count(samples: int, most: int) -> int:
    """How many samples are held out: all of a few. Of many, most are left to learn from."""
    return samples if samples <= most else min(most, 2 * samples // 5)


def probe_count(samples: int, panel: int) -> int:
    """The columns that holding out the `panel` adds to the solve."""
    return 0 if panel == samples else min(math.ceil(_SAMPLES_PER_PROBED * panel / samples), panel)


def triangle(count: int, size: int) -> float:
    """The cells in the lower tiles of a matrix of `count` rows."""
    return count * (count + min(size, count)) / 2


def task_memory(shape: ProblemSize, plan: Plan, cores: int) -> float:
    """The bytes that the running tasks of a solve need to make their tiles."""
    size = min(plan.tile_size, shape.samples)
    return cores * size * (plan.itemsize * size * (shape.layers + 3) + 16 * shape.features)
