"""Tracks the wheels that were judged by the catalogue's row for another Python."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_borrowed: ContextVar[dict[str, str]] = ContextVar("borrowed")


@contextmanager
def borrowings() -> Iterator[dict[str, str]]:
    """Yields a dict that fills with each wheel judged by a sibling's reading, and that sibling."""
    token = _borrowed.set({})
    try:
        yield _borrowed.get()
    finally:
        _borrowed.reset(token)


def note_borrowed(wheel: str, sibling: str) -> None:
    _borrowed.get({})[wheel] = sibling
