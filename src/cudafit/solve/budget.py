"""How long a search may take, and what it says it is doing meanwhile."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from cudafit.files.progress import Advance, display

Narrator = Callable[[float, str], None]
"""Is told the seconds so far, and the next step."""

_running: ContextVar["_Budget | None"] = ContextVar("budget", default=None)


class OutOfTimeError(Exception):
    pass


class _Budget:
    def __init__(self, seconds: float, narrator: Narrator) -> None:
        self._start, self._seconds, self._narrator = time.monotonic(), seconds, narrator

    def spend(self, step: str = "") -> None:
        elapsed = time.monotonic() - self._start
        if elapsed > self._seconds:
            raise OutOfTimeError
        if step:
            self._narrator(elapsed, step)


@contextmanager
def limited(seconds: float, narrator: Narrator = lambda *_: None) -> Iterator[None]:
    """Past the limit, the next step or the next bytes of a read raise OutOfTimeError."""
    budget, shown = _Budget(seconds, narrator), display.get()

    @contextmanager
    def watched(label: str, total_bytes: int | None) -> Iterator[Advance]:
        def advance(size: int) -> None:
            budget.spend()
            show(size)

        with shown(label, total_bytes) as show:
            yield advance

    tokens = _running.set(budget), display.set(watched)
    try:
        yield
    finally:
        _running.reset(tokens[0])
        display.reset(tokens[1])


def next_step(step: str) -> None:
    if budget := _running.get():
        budget.spend(step)
