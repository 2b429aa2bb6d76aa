"""The time by which a fit, or one of its stages, is to end."""

import math
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Deadline:
    """`end` is a reading of the driver's `time.monotonic`."""

    end: float = math.inf

    @property
    def seconds_left(self) -> float:
        return self.end - time.monotonic()

    def before(self, seconds: float) -> "Deadline":
        """For a stage after which `seconds` of work remain."""
        return Deadline(self.end - seconds)
