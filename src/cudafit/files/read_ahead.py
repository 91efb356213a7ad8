"""Reads on a second core. Parsing holds Python's lock, so only another process can help."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar

may_fork: ContextVar[bool] = ContextVar("may_fork", default=False)
"""Only the command line sets it. A program that uses the library may not survive a fork."""


@contextmanager
def reading_ahead(read: Callable[[str], object], paths: Sequence[str]) -> Iterator[None]:
    """Has a child call `read` on each path while this lasts. The child is to fill the cache.

    Nothing depends on it: it may not start at all, and it is stopped wherever it has got to.
    """
    child = None
    is_possible = may_fork.get() and hasattr(os, "fork") and threading.active_count() == 1
    if paths and is_possible and (os.cpu_count() or 1) > 1:
        with suppress(OSError):
            child = os.fork()
    if child == 0:
        try:
            for path in paths:
                read(path)
        finally:
            os._exit(0)
    try:
        yield
    finally:
        if child:
            os.kill(child, signal.SIGKILL)
            with suppress(ChildProcessError):
                os.waitpid(child, 0)
