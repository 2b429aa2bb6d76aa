"""The time by which a fit, or one of its stages, is to end."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Self

from lmkl_dask.validation import parse_duration

_job_start: ContextVar[float | None] = ContextVar("job_start", default=None)


@contextmanager
def as_job(spent: float) -> Iterator[None]:
    """The budget of a fit in this block runs from now, less the seconds that are `spent`."""
    token = _job_start.set(time.monotonic() - spent)
    try:
        yield
    finally:
        _job_start.reset(token)


def seconds_spent() -> float:
    """Of the job that is running, if any."""
    now = time.monotonic()
    return now - (_job_start.get() or now)


@dataclass(frozen=True)
class Deadline:
    """`end` is a reading of the driver's `time.monotonic`."""

    end: float = math.inf

    @classmethod
    def of_budget(cls, time_budget: float | str | None) -> Self:
        """Counted from the start of the job, or else from now."""
        if time_budget is None:
            return cls()
        return cls(time.monotonic() - seconds_spent() + parse_duration("time_budget", time_budget))

    @property
    def seconds_left(self) -> float:
        return self.end - time.monotonic()

    def before(self, seconds: float) -> "Deadline":
        """For a stage after which `seconds` of work remain."""
        return Deadline(self.end - seconds)

    def shared(self, stages: int) -> "Deadline":
        """For the first of this many equal stages."""
        return Deadline(time.monotonic() + self.seconds_left / stages)
