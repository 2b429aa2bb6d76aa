"""Which GPU a process uses, and how its threads share it."""

import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from lmkl_dask.errors import InputError

_TURN = threading.RLock()


class Gpu(NamedTuple):
    uuid: str
    memory: int


def import_torch() -> Any:
    """Imported where it is used, since a driver needs no PyTorch."""
    try:
        import torch
    except ImportError:
        raise InputError("This device needs PyTorch: pip install 'lmkl-dask[gpu]'.") from None
    return torch


def gpu_of(worker: Any) -> Gpu | None:
    """The GPU of the worker with this name, if this process sees any."""
    cuda = import_torch().cuda
    if not cuda.is_available():
        return None
    properties = cuda.get_device_properties(_number(worker))
    return Gpu(str(properties.uuid), properties.total_memory)


@contextmanager
def taking_turn(place: str) -> Iterator[None]:
    """Run PyTorch at this `place`, "cuda" or "cpu", in one thread at a time and in full float32.

    A GPU runs the threads' work in turn anyway. This way only one task's arrays take its memory,
    and no two threads load its linear algebra, which PyTorch cannot bear.
    """
    torch = import_torch()
    number = _number(_own_name()) if place == "cuda" else -1  # PyTorch ignores -1
    with _TURN, torch.cuda.device(number), _without_tf32(torch):
        yield


def _number(worker: Any) -> int:
    """Dask numbers the workers that start together: 0, 1, ..., or name-0, name-1, ..."""
    numbered = re.fullmatch(r"(?:.*-)?(\d+)", str(worker))
    return int(numbered[1]) % max(import_torch().cuda.device_count(), 1) if numbered else 0


def _own_name() -> Any:
    try:
        return sys.modules["distributed"].get_worker().name
    except (KeyError, ValueError):
        return None


@contextmanager
def _without_tf32(torch: Any) -> Iterator[None]:
    """Products with 10 bits would make a kernel matrix indefinite."""
    try:
        chosen = torch.get_float32_matmul_precision()
    except RuntimeError:  # it was lowered through torch.backends' fp32_precision
        chosen = "high"
    if chosen == "highest":
        yield
        return
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(chosen)
