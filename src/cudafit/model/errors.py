"""`CudafitError`, the one error that callers see, and its kinds."""

from collections.abc import Iterator
from contextlib import contextmanager

from cudafit.model.logins import without_logins


class CudafitError(Exception):
    """A wrong call or unreadable input. The message is one line, fit to show to a user."""

    def __str__(self) -> str:
        return without_logins(super().__str__())


class DamagedError(CudafitError):
    """Bytes that claim a format and break it. Whoever knows the file's name adds it."""


class OutOfReachError(CudafitError):
    """A server gave no answer at all."""


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Turns a DamagedError or an OSError in the block into an error that starts with `name`."""
    try:
        yield
    except DamagedError as error:
        raise CudafitError(f"{name}: {error}") from None
    except OSError as error:
        raise CudafitError(f"{name}: {error.strerror or error}") from None
