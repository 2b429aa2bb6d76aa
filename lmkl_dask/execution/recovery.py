"""Starts work again when a worker took with it data that only the driver can give."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from lmkl_dask.errors import ClusterError
from lmkl_dask.execution.base import Session

T = TypeVar("T")

MOST_LOSSES = 10


class LostWorkError(ClusterError):
    """Dask can repeat a task, but not bring back what the driver sent to a worker."""


def retrying(session: Session, work: Callable[[], T]) -> T:
    """`work` must share its inputs anew at each call."""
    (result,) = resuming(session, lambda: iter([work()]))
    return result


def resuming(session: Session, parts: Callable[[], Iterator[T]]) -> Iterator[T]:
    """After a loss, `parts` is called again, and must go on after the last that it gave.

    Inside other such work the outermost starts again, since what it shared may be lost too.
    """
    if session.recovers:
        yield from parts()
        return
    session.recovers = True
    try:
        yield from _until_done(session, parts)
    finally:
        session.recovers = False


def _until_done(session: Session, parts: Callable[[], Iterator[T]]) -> Iterator[T]:
    losses = 0
    while True:
        try:
            if losses:
                session.check_workers()
            with session.working():
                yield from parts()
            return
        except LostWorkError as error:
            if (losses := losses + 1) > MOST_LOSSES:
                raise ClusterError(
                    f"Work was lost {losses} times, since workers keep dying. If memory is short, "
                    "give them more, or lower tile_size or memory_budget."
                ) from error
        session.progress.say("a worker was lost with its data; that work is done again")
