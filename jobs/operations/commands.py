"""Starts `lmkl` commands by forking, since a soak would spend half of its time on imports."""

import os
import sys
from collections.abc import Mapping
from multiprocessing.connection import Connection

import dask
from distributed.utils import get_mp_context

from lmkl_dask.cli.main import main

dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})
_FORKS = get_mp_context()
_FORKS.set_forkserver_preload(["lmkl_dask.cli.main", "distributed", "s3fs"])


class Command:
    """A process of its own. `log` has the lines of both its outputs."""

    def __init__(self, arguments: list[str], variables: Mapping[str, str] | None = None) -> None:
        reading, writing = _FORKS.Pipe(duplex=False)
        with reading, writing:
            self.process = _FORKS.Process(target=_run, args=(arguments, variables or {}, writing))
            self.process.start()
            self.log = os.fdopen(os.dup(reading.fileno()))

    def end(self) -> tuple[int, str]:
        """The exit status, and the rest of the log."""
        with self.log:
            rest = self.log.read()
        self.process.join()
        return self.process.exitcode, rest


def _run(arguments: list[str], variables: Mapping[str, str], log: Connection) -> None:
    os.environ.update(variables)
    for output in (sys.stdout, sys.stderr):
        os.dup2(log.fileno(), output.fileno())
    sys.exit(main(arguments))
