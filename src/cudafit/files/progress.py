"""Lets whoever runs a long read show how far it has come."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Advance = Callable[[int], None]
Display = Callable[[str, int | None], AbstractContextManager[Advance]]


@contextmanager
def _silent(label: str, total_bytes: int | None) -> Iterator[Advance]:
    yield lambda _: None


display: ContextVar[Display] = ContextVar("display", default=_silent)


def reading(label: str, total_bytes: int | None) -> AbstractContextManager[Advance]:
    """Shows a progress bar, if a display is set. The block gets a function that adds bytes."""
    return display.get()(label, total_bytes)
