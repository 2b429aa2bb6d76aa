"""Progress on standard error: bars on a terminal and in Jupyter, plain lines in a log."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

_QUIET_SECONDS = 3.0
_LINE_SECONDS = 10.0


class Advance(Protocol):
    def __call__(self, steps: int = 1, note: str = "", loss: float | None = None) -> None: ...


class Observer(Protocol):
    def expect(self, seconds: float) -> None: ...

    def step(self, stage: str, done: int, total: int | None, loss: float | None) -> None: ...


_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


@contextmanager
def observed_by(observer: Observer) -> Iterator[None]:
    """It hears of all progress in this thread, shown or not."""
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


class Progress:
    """Shows the stages of a job and records their times.

    `verbose="auto"` stays silent for the first seconds, so that quick fits print nothing.
    """

    def __init__(self, verbose: bool | str = False) -> None:
        self._start = time.monotonic()
        self._delay = _QUIET_SECONDS if verbose == "auto" else 0.0 if verbose else math.inf
        self.seconds: dict[str, float] = {}

    def expect(self, seconds: float) -> None:
        """How long the work will take, by its plan."""
        if observer := _observer.get():
            observer.expect(seconds)

    def say(self, text: str, at_once: bool = False) -> None:
        """With `at_once`, also in the first seconds, which "auto" keeps silent."""
        elapsed = time.monotonic() - self._start
        if elapsed >= self._delay or (at_once and self._delay < math.inf):
            print(f"[{elapsed:7.1f} s] {text}", file=sys.stderr, flush=True)

    @contextmanager
    def stage(self, name: str, total: int | None = None) -> Iterator[Advance]:
        start = time.monotonic()
        interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
        show: Callable = self._bar if interactive and self._delay < math.inf else self._lines
        observer, done = _observer.get(), 0
        with show(name, total) as shown:

            def advance(steps: int = 1, note: str = "", loss: float | None = None) -> None:
                nonlocal done
                done += steps
                shown(steps, note if loss is None else f"loss {loss:.6g}")
                if observer:
                    observer.step(name, done, total, loss)

            if observer:
                observer.step(name, 0, total, None)
            yield advance
        self.seconds[name] = self.seconds.get(name, 0.0) + time.monotonic() - start

    @contextmanager
    def _bar(self, name: str, total: int | None) -> Iterator[Callable[[int, str], None]]:
        from tqdm.auto import tqdm

        delay = max(self._start + self._delay - time.monotonic(), 0.0)
        with tqdm(desc=name, total=total, delay=delay, unit="step") as bar:

            def advance(steps: int = 1, note: str = "") -> None:
                bar.set_postfix_str(note, refresh=False)
                bar.update(steps)

            yield advance

    @contextmanager
    def _lines(self, name: str, total: int | None) -> Iterator[Callable[[int, str], None]]:
        done, last_line = 0, time.monotonic()

        def advance(steps: int = 1, note: str = "") -> None:
            nonlocal done, last_line
            done += steps
            if note or time.monotonic() - last_line > _LINE_SECONDS:
                last_line = time.monotonic()
                count = f"{done}/{total}" if total else str(done)
                self.say(f"{name} {count} {note}".rstrip())

        self.say(name)
        yield advance
