"""Notices a driver that gets nowhere, such as one that hangs on a disk."""

import time

from lmkl_dask.errors import ClusterError
from lmkl_dask.execution.watch import STALL_SECONDS
from lmkl_dask.waits import Wait, open_waits

_BUSY_SHARE = 0.02
"""Of one core. The heartbeats of a driver that hangs take far less."""
_GAP_SECONDS = 60.0


class StallError(ClusterError):
    """The driver hangs, perhaps in a call that nothing can end."""


class DriverWatch:
    """A driver moves while it makes steps, computes, or is in a wait that has its own end."""

    def __init__(self) -> None:
        self.moved()
        self._looked = time.monotonic()

    def moved(self) -> None:
        self._since = time.monotonic(), time.process_time()

    def look(self, stage: str) -> tuple[str | None, StallError | None]:
        """What holds the job up, if anything, and the error that ends it once that is due."""
        start, work = self._since
        idle, waits = time.monotonic() - start, open_waits()
        # A process that was suspended, and this thread with it, did not hang.
        suspended, self._looked = time.monotonic() - self._looked > _GAP_SECONDS, time.monotonic()
        if (
            waits
            or suspended
            or time.process_time() - work > _BUSY_SHARE * max(idle, STALL_SECONDS / 20)
        ):
            self.moved()
            return max((wait.trouble for wait in waits), default=None) or None, None
        if idle < STALL_SECONDS / 10:
            return None, None
        trouble = f"The driver has done nothing for {idle:.0f} s, in the stage {stage}."
        Wait().tell(trouble)
        remedy = "Check the disks of its data and its folder; the same command then continues."
        return trouble, StallError(f"{trouble} {remedy}") if idle > STALL_SECONDS else None
